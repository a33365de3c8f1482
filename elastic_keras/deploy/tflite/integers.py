"""A model in 8-bit integers. A classifier's head is built on what its quantised backbone gives."""

import numpy as np

from elastic_keras import interpreter
from elastic_keras.common import console
from elastic_keras.data.examples import Examples
from elastic_keras.deploy.about import UNKNOWN
from elastic_keras.deploy.conversion import Conversion
from elastic_keras.deploy.tflite import backbone
from elastic_keras.deploy.tflite.arithmetic import Vector
from elastic_keras.deploy.tflite.graph import Graph
from elastic_keras.deploy.tflite.head import Features
from elastic_keras.errors import ElasticError, some, warn
from elastic_keras.graph.head import installed

_CALIBRATED = 48
_ALTERED = 16
# The operators in Coral's table of supported ones that TFLite Micro has too.
_ON_SMALL_DEVICES = {
    *("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "RSQRT", "QUANTIZE"),
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "L2_NORMALIZATION"),
    *("AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"),
    *("LOGISTIC", "PRELU", "RELU", "RELU6", "SOFTMAX", "TANH"),
    *("CONCATENATION", "EXPAND_DIMS", "PACK", "PAD", "RESHAPE", "SLICE", "SPACE_TO_DEPTH", "SPLIT"),
    *("SQUEEZE", "STRIDED_SLICE", "TRANSPOSE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
}


def in_integers(body: Graph, conversion: Conversion) -> Graph:
    """`body` gives the head's input, in float32. With uint8 the result takes and gives integers too."""
    features = _quantised_features(body, conversion)
    graph = features.vector.graph
    is_uint8 = conversion.quantize == "uint8"
    head = installed(conversion.model.layers[-1])
    offsets = None
    if not is_uint8 and conversion.task.activation is None:
        # An integer's range always includes zero, which wastes it on values such as 990 to 1,010.
        offsets = head(features.exact).mean(axis=0)
        head = head.then(1, -offsets)

    logits = features.logits(head)
    answer = logits.activated(conversion.activation) if conversion.activation else logits
    graph.outputs = {conversion.output_name: answer.as_uint8() if is_uint8 else answer.as_float(offsets)}
    if conversion.novelty:
        unknown = features.unknown(conversion.novelty, logits)
        graph.outputs[UNKNOWN] = unknown.as_uint8() if is_uint8 else unknown.as_float()
    if is_uint8:
        take_bytes(graph)
    return graph


def _quantised_features(body: Graph, conversion: Conversion) -> Features:
    """Of the images at hand, and of those whose features the run has kept, which cover all its classes."""
    [output] = body.outputs.values()
    body.outputs = body.parts(output, "part")
    names = list(body.outputs)
    edges = np.cumsum([body.shape(part)[-1] for part in body.outputs.values()])[:-1]

    indices, at_hand = _features(body, names, conversion.images, "Reading features")
    images = conversion.images.subset(indices)
    kept = conversion.kept_features().reshape(-1, at_hand.shape[1])
    exact = np.vstack([at_hand, kept])
    graph, part_gains = backbone.quantised(body, calibration_images(images), np.split(exact, edges, axis=1))

    gains = np.concatenate(part_gains)
    rounded = _features(graph, names, images, "Solving the head")[1]
    # A kept row's image may be gone, so it borrows the errors of one that is at hand.
    lenders = np.random.default_rng(0).integers(len(rounded), size=len(kept))
    rounded = np.vstack([rounded, gains * (kept - at_hand[lenders]) + rounded[lenders]])
    columns = np.split(rounded, edges, axis=1)
    vectors = [Vector.of_output(graph, graph.outputs[n], x) for n, x in zip(names, columns, strict=True)]
    return Features.of(vectors, gains, exact)


def _features(graph: Graph, names: list[str], images: Examples, label: str) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the readable images, and for each the outputs of these names, side by side."""
    run = interpreter.runner(graph.content())
    indices = []
    rows = []
    with console.progress(label, len(images), "image") as bar:
        for [index], pixels in images.batches(range(len(images)), 1):
            outputs = run(pixels.astype(np.float32))
            indices.append(index)
            rows.append(np.concatenate([outputs[name][0] for name in names]))
            bar.update(1)
    if not rows:
        raise ElasticError("None of the training images is readable. Give typical ones as --images.")
    return np.array(indices), np.array(rows)


def calibration_images(images: Examples) -> np.ndarray:
    """Some have their colours swapped and their contrast stretched. That leaves room for unlike classes."""
    plain = next(images.batches(range(min(len(images), _CALIBRATED)), _CALIBRATED))[1].astype(np.float32)
    altered = []
    for number in range(_ALTERED):
        image = np.roll(plain[number % len(plain)], number, axis=-1)
        low, high = np.quantile(image, [0.02, 0.98], axis=(0, 1))
        altered.append((255 * (image - low) / np.maximum(high - low, 1)).clip(0, 255))
    return np.stack([*plain, *altered])


def take_bytes(graph: Graph) -> None:
    """Make the input uint8, and see that no float is left but the outputs."""
    floats = graph.input
    graph.input = graph.add_tensor(graph.shape(floats), np.uint8, scale=1.0)
    for operator in graph.operators:
        if graph.kind(operator) == "QUANTIZE" and operator.inputs[0] == floats:
            operator.inputs = [graph.input]

    operators = graph.schedule()
    in_float = {graph.kind(op) for op in operators if any(map(graph.is_float, op.outputs))} - {"DEQUANTIZE"}
    if in_float:
        raise ElasticError(
            f"This model needs {some(sorted(in_float))}, which LiteRT cannot compute in integers. "
            "Use --quantize int8, which leaves that in float32, or train a ResNet."
        )
    if others := set(map(graph.kind, operators)) - _ON_SMALL_DEVICES - {"DEQUANTIZE"}:
        warn(
            f"This model needs {some(sorted(others))}, which Coral does not list, and TFLite Micro "
            "may lack. A ResNet needs none such."
        )
