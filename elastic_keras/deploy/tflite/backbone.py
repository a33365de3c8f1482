"""Quantise the layers ahead of the head, with less noise than the converter would leave.

A tensor has one scale for all its channels, so a few loud ones cost the others their precision. And a rounded
kernel shifts its outputs' means. We even out the channels, and take that shift from the biases. Both ideas
are from Nagel and others, arXiv 1906.04721.
"""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.python.convert import mlir_quantize

from elastic_keras import interpreter
from elastic_keras.deploy.tflite import swish
from elastic_keras.deploy.tflite.graph import ABSENT, Graph, Operator
from elastic_keras.errors import brief
from elastic_keras.kernels.litert import NotConvertibleError
from elastic_keras.runtime import silenced

# A channel is divided by this power of its peak. At 1, the next kernel would be as uneven as they were.
_EVENNESS = 0.75
# A channel's peak counts as at least this share of the loudest one's, since other images may wake it.
_QUIETEST = 0.02
_OUTPUT_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3}
_POOLS = {"MEAN", "REDUCE_MAX"}
_CHANNELWISE = {"ADD", "AVERAGE_POOL_2D", "MAX_POOL_2D", "PAD", "RELU", "RESIZE_BILINEAR"}
_SCALE_FREE = {schema.ActivationFunctionType.NONE, schema.ActivationFunctionType.RELU}


@dataclass
class Channels:
    """What each channel of a tensor has held."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray

    def cover(self, low: np.ndarray, high: np.ndarray) -> None:
        self.low = np.minimum(self.low, low)
        self.high = np.maximum(self.high, high)

    @property
    def relative_peaks(self) -> np.ndarray:
        peaks = np.maximum(self.high, -self.low)
        return peaks / (peaks.max() or 1)


def quantised(
    graph: Graph,
    images: np.ndarray,
    outputs: Sequence[np.ndarray] = (),
    is_whole: bool = False,
    least: float = -np.inf,
) -> tuple[Graph, list[np.ndarray]]:
    """The graph in int8, and for each output the factors by which its features have grown.

    `outputs` may have the graph's outputs for many more images than these, in the order of `graph.outputs`.
    They widen the ranges of the pooled tensors. If the graph `is_whole`, no head follows that could undo the
    factors, so they are all 1. Outputs below `least` do not matter. This uses the graph up.
    """
    gated = swish.spell_out(graph)
    seen = _observed(graph, images)
    for tensor in gated:
        seen[tensor].low = np.maximum(seen[tensor].low, swish.SHUT)
    for tensor in graph.outputs.values():
        seen[tensor].low = np.maximum(seen[tensor].low, least)
    for tensor, rows in zip(graph.outputs.values(), outputs, strict=False):
        seen[tensor].cover(rows.min(axis=0), rows.max(axis=0))
        pool = graph.maker(tensor, "REDUCE_MAX")
        if pool and _keeps_channels(graph, pool):
            seen[pool.inputs[0]].cover(seen[tensor].low, seen[tensor].high)

    gains = _evening_gains(graph, seen, {graph.input, *(graph.outputs.values() if is_whole else ())})
    for operator in graph.operators:
        if _is_plain_convolution(graph, operator):
            _rescale_and_round(graph, operator, gains, seen[operator.inputs[0]].mean)
    for tensor, channels in seen.items():
        graph.set_range(tensor, (gains[tensor] * channels.low).min(), (gains[tensor] * channels.high).max())
    graph.set_range(graph.input, 0, 255)  # so that every pixel keeps its value
    return _in_int8(graph), [gains[tensor] for tensor in graph.outputs.values()]


def _in_int8(graph: Graph) -> Graph:
    # Coral takes one scale for a dense layer's weights. TensorFlow 2.16 knows no other way, nor this option.
    option = "disable_per_channel_for_dense_layers"
    options = {option: True} if option in inspect.signature(mlir_quantize).parameters else {}
    try:
        with silenced():
            return Graph(mlir_quantize(graph.content(), **options))
    except Exception as error:  # the converter's errors have no public base class
        raise NotConvertibleError(brief(error)) from error


def _observed(graph: Graph, images: np.ndarray) -> dict[int, Channels]:
    """For the input, and for every tensor of floats that is computed from it."""
    outputs = graph.outputs
    computed = [int(tensor) for operator in graph.schedule() for tensor in operator.outputs]
    graph.outputs = {str(tensor): tensor for tensor in computed if graph.is_float(tensor)}
    run = interpreter.runner(graph.content())
    graph.outputs = outputs

    seen: dict[int, Channels] = {}
    for image in images:
        pixels = image[None].astype(np.float32)
        for name, values in {str(graph.input): pixels, **run(pixels)}.items():
            rows = values.reshape(-1, values.shape[-1] if values.ndim else 1)
            channels = seen.setdefault(int(name), Channels(*np.zeros((3, rows.shape[1]), np.float32)))
            channels.cover(rows.min(axis=0), rows.max(axis=0))
            channels.mean += rows.mean(axis=0) / len(images)
    return seen


def _evening_gains(graph: Graph, seen: dict[int, Channels], ends: set[int]) -> dict[int, np.ndarray]:
    """A factor for each channel of each tensor but the `ends`, which convolutions can make up for exactly."""
    alike = {tensor: {tensor} for tensor in seen}  # those that must have the same gains
    fixed = set(ends)
    for operator in graph.schedule():
        touched = {tensor for tensor in [*operator.inputs, *operator.outputs] if tensor in seen}
        activation = getattr(operator.builtinOptions, "fusedActivationFunction", 0)
        if activation not in _SCALE_FREE:
            fixed.update(operator.outputs)
        gate = _gate_of(graph, operator)
        if gate is not None:
            fixed.add(gate)
            touched.remove(gate)
        if gate is not None or _keeps_channels(graph, operator):
            group = set().union(*(alike[tensor] for tensor in touched))
            alike.update(dict.fromkeys(group, group))
        elif not _is_plain_convolution(graph, operator):
            fixed.update(touched)

    gains = {}
    for tensor, group in alike.items():
        if group & fixed:
            gains[tensor] = np.ones_like(seen[tensor].high)
        else:
            peaks = np.max([seen[member].relative_peaks for member in group], axis=0)
            gains[tensor] = np.maximum(peaks, _QUIETEST) ** -_EVENNESS
    return gains


def _gate_of(graph: Graph, operator: Operator) -> int | None:
    """In a product of two computed tensors, the one that scales the other's channels."""
    if graph.kind(operator) != "MUL" or not graph.is_float(operator.outputs[0]):
        return None
    first, second = map(int, operator.inputs)
    if first == second or graph.constant(first) is not None or graph.constant(second) is not None:
        return None
    shape = graph.shape(operator.outputs[0])
    if graph.shape(first) == shape:
        return second
    return first if graph.shape(second) == shape else None


def _keeps_channels(graph: Graph, operator: Operator) -> bool:
    """Whether scaling a channel of the operator's inputs scales that channel of its output, and no other."""
    kind = graph.kind(operator)
    if kind not in _POOLS | _CHANNELWISE or not graph.is_float(operator.outputs[0]):
        return False
    if kind in _POOLS:
        axes = graph.constant(operator.inputs[1], np.int32)
        return len(graph.shape(operator.inputs[0])) == 4 and axes is not None and set(axes.flat) <= {1, 2}
    channels = graph.shape(operator.outputs[0])[-1:]
    sources = operator.inputs if kind == "ADD" else operator.inputs[:1]
    return all(graph.constant(x) is None and graph.shape(x)[-1:] == channels for x in sources)


def _is_plain_convolution(graph: Graph, operator: Operator) -> bool:
    """One with stored weights, without groups, and without a depth multiplier."""
    if graph.kind(operator) not in _OUTPUT_AXES or len(operator.inputs) != 3 or ABSENT in operator.inputs:
        return False
    source, kernel, bias = operator.inputs
    is_stored = graph.constant(kernel) is not None and graph.constant(bias) is not None
    return is_stored and graph.shape(kernel)[-1] == graph.shape(source)[-1]


def _rescale_and_round(
    graph: Graph, convolution: Operator, gains: dict[int, np.ndarray], input_means: np.ndarray
) -> None:
    source = convolution.inputs[0]
    stored: list[Any] = [graph.constant(tensor) for tensor in convolution.inputs[1:]]
    axis = _OUTPUT_AXES[graph.kind(convolution)]
    others = tuple(other for other in range(4) if other != axis)
    output_gains = gains[convolution.outputs[0]]
    kernel = stored[0] * np.expand_dims(output_gains, others) / gains[source]

    steps = np.abs(kernel).max(axis=others, keepdims=True) / 127
    rounded = steps * np.round(kernel / np.where(steps > 0, steps, 1))
    shift = ((rounded - kernel) * (input_means * gains[source])).sum(axis=others)
    bias = stored[1] * output_gains - shift
    convolution.inputs = [source, *(graph.add_constant(x.astype(np.float32)) for x in (rounded, bias))]
