"""A model that finds objects, in int8. Its last convolutions are solved again on what int8 gives them."""

from itertools import islice

import numpy as np

from elastic_keras import interpreter
from elastic_keras.common import console
from elastic_keras.common.geometry import Size
from elastic_keras.common.tiles import Tiles
from elastic_keras.deploy.conversion import Conversion
from elastic_keras.deploy.tflite import backbone
from elastic_keras.deploy.tflite.arithmetic import Grid, in_uint8
from elastic_keras.deploy.tflite.graph import Graph, Operator
from elastic_keras.deploy.tflite.integers import take_bytes
from elastic_keras.heads.finding.finder import Reader
from elastic_keras.heads.finding.sums import Products
from elastic_keras.heads.linear import one_thread
from elastic_keras.tasks.detection.maps import LEAST_LOGIT, NAME, SHAPE

_CALIBRATED = 48
_FITTED = 160  # images or tiles
_TILES_EACH = 4
_PLACES_EACH = 200
_LOWEST_LOGIT = LEAST_LOGIT - 1
_NEAR_A_FIND = -2.5  # the logit from which on a place is likelier to be fitted
_PENALTY = 300.0


def finder_in_integers(conversion: Conversion) -> Graph:
    """With uint8 the result takes and gives integers too."""
    graph = _fitted(Graph(conversion.in_litert(conversion.forward())), _typical_inputs(conversion))
    if conversion.quantize == "uint8":
        take_bytes(graph)
        last = graph.maker(graph.outputs[NAME], "DEQUANTIZE")
        assert last
        graph.outputs = {NAME: in_uint8(graph, last.inputs[0], Grid.of(graph, last.inputs[0]))}
    return graph


def _fitted(whole: Graph, inputs: np.ndarray) -> Graph:
    """The logits of places without a find give up their range. This uses the graph up."""
    exact = interpreter.runner(whole.content())
    graph, _ = backbone.quantised(whole, inputs[:_CALIBRATED], is_whole=True, least=_LOWEST_LOGIT)
    convolutions = _last_convolutions(graph)
    levels = [int(convolution.inputs[0]) for convolution in convolutions]
    grids = [Grid.of(graph, level) for level in levels]
    outputs = graph.outputs
    graph.outputs = {**outputs, **{str(level): level for level in levels}}
    rounded = interpreter.runner(graph.content())
    graph.outputs = outputs

    reader = Reader([graph.shape(level)[-1] for level in levels])
    errors = Products.none(reader.width, graph.shape(outputs[NAME])[-1])
    rng = np.random.default_rng(0)
    with one_thread(), console.progress("Solving the head", len(inputs), "image") as bar:
        for pixels in inputs[:, None]:
            [wanted] = exact(pixels.astype(np.float32))[NAME]
            found = rounded(pixels.astype(np.float32))
            features = [
                grid.scale * (found[str(level)][0].astype(np.float32) - grid.zero_point)
                for level, grid in zip(levels, grids, strict=True)
            ]
            places = _places(wanted, rng)
            errors.add(reader.rows(features, *places), (wanted.clip(_LOWEST_LOGIT) - found[NAME][0])[places])
            bar.update()
        change = reader.finder(errors.solved(_PENALTY))
    for convolution, (kernel, bias) in zip(convolutions, change.weights().values(), strict=True):
        _add_to(graph, convolution, kernel, bias)
    return graph


def _typical_inputs(conversion: Conversion) -> np.ndarray:
    """Images, or a few tiles of each."""
    tiles = Tiles(Size(*conversion.model.input_shape[1:3]), *conversion.about.tiles or ())
    rng = np.random.default_rng(0)
    images = conversion.images.batches(range(len(conversion.images)), 1)
    chosen = (tile for _, x in images for [tile] in rng.permutation(tiles.batches(x, 1))[:_TILES_EACH].copy())
    return np.array(list(islice(chosen, _FITTED)))


def _last_convolutions(graph: Graph) -> list[Operator]:
    """Those whose outputs add up to the map, the finest first."""
    makers = {int(tensor): operator for operator in graph.operators for tensor in operator.outputs}

    def behind(tensor: int) -> list[Operator]:
        operator = makers.get(int(tensor))
        if operator is None or graph.kind(operator) == "CONV_2D":
            return [operator] if operator else []
        return [found for source in operator.inputs for found in behind(source)]

    return sorted(behind(graph.outputs[NAME]), key=lambda found: -graph.shape(found.outputs[0])[1])


def _places(wanted: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The rows and the columns of some. Half are near finds, where there are so many."""
    is_near = wanted[..., :-SHAPE].max(axis=2) > _NEAR_A_FIND
    kinds = np.flatnonzero(is_near), np.flatnonzero(~is_near)
    chosen = np.concatenate([rng.permutation(kind)[: _PLACES_EACH // 2] for kind in kinds])
    return np.unravel_index(chosen, is_near.shape)


def _add_to(graph: Graph, convolution: Operator, kernel: np.ndarray, bias: np.ndarray) -> None:
    """The `kernel` has Keras's order of axes."""
    source, old_kernel, old_bias = convolution.inputs
    old_steps = np.array(graph.tensors[old_kernel].quantization.scale)
    step = Grid.of(graph, source).scale
    kernel = kernel.transpose(3, 0, 1, 2) + old_steps[:, None, None, None] * graph.constant(
        old_kernel, np.int8
    )
    bias = bias + step * old_steps * graph.constant(old_bias, np.int32)
    steps = np.maximum(np.abs(kernel).max(axis=(1, 2, 3)) / 127, np.abs(bias) / step / 2**30).clip(1e-12)
    convolution.inputs = [
        source,
        _with_steps(graph, np.rint(kernel / steps[:, None, None, None]).astype(np.int8), steps),
        _with_steps(graph, np.rint(bias / (step * steps)).astype(np.int32), step * steps),
    ]


def _with_steps(graph: Graph, integers: np.ndarray, steps: np.ndarray) -> int:
    """A constant with a scale for each output channel."""
    tensor = graph.add_constant(integers, 1.0)
    graph.tensors[tensor].quantization.scale = steps.tolist()
    graph.tensors[tensor].quantization.zeroPoint = [0] * len(steps)
    return tensor
