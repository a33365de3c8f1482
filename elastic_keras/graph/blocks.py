"""Find a network's blocks from its graph, and the tensor of each that is worth tapping."""

import math
from dataclasses import dataclass
from itertools import groupby

import keras
from keras import layers

from elastic_keras.graph.pooling import POOLS
from elastic_keras.graph.replay import Call, bottlenecks, makers

_MOST_TAPS = 32
_MOST_DEPTHS = 6
_TAPS_PER_DEPTH = 4
_LINEAR = (layers.Add, layers.BatchNormalization, layers.Dropout)


@dataclass(frozen=True, eq=False)
class _Block:
    output: keras.KerasTensor
    tap: keras.KerasTensor


def taps_by_depth(calls: list[Call], last: keras.KerasTensor) -> list[list[keras.KerasTensor]]:
    """A tap for each block of `calls`, which lead to `last`. Neighbouring blocks of one shape form a depth.

    `last` is a depth of its own, since on data like the pretraining's it is the best tap by far.
    """
    blocks = _blocks(calls, last)
    stride = math.ceil(len(blocks) / _MOST_TAPS)
    blocks = blocks[::-stride][::-1]

    depths = []
    for _, group in groupby(blocks[:-1], lambda block: block.output.shape):
        alike = [block.tap for block in group]
        parts = math.ceil(len(alike) / _TAPS_PER_DEPTH)
        size = math.ceil(len(alike) / parts)
        depths += [alike[start : start + size] for start in range(0, len(alike), size)]
    while len(depths) >= _MOST_DEPTHS:  # the earliest are the least likely to need a weight of their own
        at = min(range(len(depths) - 1), key=lambda i: len(depths[i]) + len(depths[i + 1]) + i)
        depths[at : at + 2] = [depths[at] + depths[at + 1]]
    return [*depths, [last]]


def block_outputs(calls: list[Call], last: keras.KerasTensor) -> list[keras.KerasTensor]:
    return [block.output for block in _blocks(calls, last)]


def kernels_of(call: Call) -> list[keras.Variable]:
    return [weight for weight in getattr(call.operation, "weights", []) if len(weight.shape) > 1]


def _blocks(calls: list[Call], last: keras.KerasTensor) -> list[_Block]:
    """A block's tap is its output, or else the wide activation that the block narrows to that output."""
    made_by = makers(calls)
    blocks: list[_Block] = []
    earlier: set[int] = set()
    for output in _outputs_ahead_of(calls, last):
        source = _linear_source(output, made_by, earlier)
        earlier.add(id(output))
        if source and isinstance(source.operation, layers.DepthwiseConv2D):
            continue  # with no activation, it only prepares the block that it is part of
        if not (source and _narrows(source)):
            blocks.append(_Block(output, output))
            continue
        wide = source.inputs[0]
        # Without a shortcut around them, the wide layers have each passed for a block.
        while blocks and blocks[-1].output.shape[-1] == wide.shape[-1]:
            blocks.pop()
        blocks.append(_Block(output, wide))
    return [*blocks, _Block(last, last)]


def _outputs_ahead_of(calls: list[Call], last: keras.KerasTensor) -> list[keras.KerasTensor]:
    """Each tensor that carries everything, and is the last to do so before the next layer with a kernel."""
    by_kernels_passed: dict[int, keras.KerasTensor] = {}
    passed = 0
    for call, tensor in zip(calls, bottlenecks(calls, [last]), strict=True):
        if kernels_of(call):
            passed += 1
        if tensor is not None and passed and len(tensor.shape) in (2, *POOLS):
            by_kernels_passed[passed] = tensor
    by_kernels_passed.pop(passed, None)
    return list(by_kernels_passed.values())


def _linear_source(tensor: keras.KerasTensor, made_by: dict[int, Call], earlier: set[int]) -> Call | None:
    """The convolution that reaches `tensor` with no activation, if any does since the `earlier` blocks."""
    if id(tensor) in earlier or id(tensor) not in made_by:
        return None
    call = made_by[id(tensor)]
    if isinstance(call.operation, _LINEAR):
        sources = (_linear_source(source, made_by, earlier) for source in call.inputs)
        return next(filter(None, sources), None)
    convolves = isinstance(call.operation, layers.Conv2D | layers.DepthwiseConv2D)
    return call if convolves and call.operation.activation is keras.activations.linear else None


def _narrows(convolution: Call) -> bool:
    """A mobile network's blocks end in a 1x1 convolution to few channels, which pool poorly."""
    is_pointwise = convolution.operation.kernel_size == (1, 1)
    return is_pointwise and convolution.inputs[0].shape[-1] > convolution.outputs[0].shape[-1]
