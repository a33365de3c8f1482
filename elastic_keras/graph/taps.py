"""Taps: the places in a classifier whose outputs are pooled and handed to the one-pass head."""

import math
from itertools import groupby

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from elastic_keras.graph.replay import Call, bottlenecks, leading_to, make_names_unique, replay
from elastic_keras.heads.scaling import Widths

# By the rank of a tap. The average says how much of a feature there is, and the maximum catches a small spot.
POOLS = {
    3: {"average": layers.GlobalAveragePooling1D, "max": layers.GlobalMaxPooling1D},
    4: {"average": layers.GlobalAveragePooling2D, "max": layers.GlobalMaxPooling2D},
    5: {"average": layers.GlobalAveragePooling3D, "max": layers.GlobalMaxPooling3D},
}
_ANY_POOL = tuple(pool for pools in POOLS.values() for pool in pools.values())
_MAX_POOLS = tuple(pools["max"] for pools in POOLS.values())
_MOST_TAPS, _MOST_DEPTHS, _TAPS_PER_DEPTH = 32, 6, 4


class Taps:
    """The taps of a Functional model that ends in its head, input-most first.

    A tap is the output of a block: a tensor that carries everything, and is the last to do so before the
    next layer with a kernel. The last tap is the head's input, so a model that cannot be opened has only
    that one. Neighbouring taps of one shape make up a *depth*, which the head weighs as a whole.
    `widths` has each depth's pooled vectors: a tap's average and its maximum, or a flat tap as it is.
    """

    def __init__(self, model: keras.Model, example: tf.TensorSpec, own: Widths | None = None) -> None:
        """A model that has a one-pass head already keeps its `own` taps, which have those widths."""
        self.name, self.input = (
            model.name,
            keras.Input(example.shape, dtype=example.dtype.name, name="pixels"),
        )
        calls: list[Call] = []
        replay(calls, model, self.input)
        found = _own_taps(calls, sum(map(len, own))) if own else [_deepest_feature(calls)]
        self._calls = leading_to(calls, found[-1])
        make_names_unique(self._calls, {self.input.name})
        self.depths = _depths(found if own else _blocks(self._calls, found[-1]))
        self.widths = [
            [tap.shape[-1] for tap in depth for _ in POOLS.get(len(tap.shape), [tap])]
            for depth in self.depths
        ]

    @property
    def names(self) -> list[str]:
        """Each depth is named after its last layer."""
        return [
            leading_to(self._calls, depth[-1])[-1].operation.name if self._calls else "input"
            for depth in self.depths
        ]

    @property
    def work(self) -> list[int]:
        """About how many products each depth takes for one example."""
        return [
            sum(
                math.prod(weight.shape) * math.prod(side or 1 for side in call.outputs[0].shape[1:-1])
                for call in self.stretch(depth)[1]
                for weight in getattr(call.operation, "weights", [])
                if len(weight.shape) > 1 and not isinstance(call.operation, layers.Embedding)
            )
            for depth in range(len(self.depths))
        ]

    def keep_first(self, depths: int) -> None:
        del self.depths[depths:], self.widths[depths:]

    def stretch(self, depth: int) -> tuple[keras.KerasTensor, list[Call]]:
        """The tensor that a depth starts from, and the calls that take it to the depth's last tap."""
        start = self.depths[depth - 1][-1] if depth else self.input
        return start, leading_to(self._calls, self.depths[depth][-1])[len(leading_to(self._calls, start)) :]

    def features(self, depths: list[int]) -> keras.KerasTensor:
        """The pooled taps of these depths, side by side."""
        pooled = []
        for number, tap in enumerate((tap for depth in depths for tap in self.depths[depth]), 1):
            pools = POOLS.get(len(tap.shape), {}).items()
            pooled += [
                pool("channels_last", name=self.unused(f"{kind}-{number}"))(tap) for kind, pool in pools
            ] or [tap]
        return layers.Concatenate(name=self.unused("taps"))(pooled) if pooled[1:] else pooled[0]

    def classifier(self, depths: list[int], kernel: np.ndarray, bias: np.ndarray) -> keras.Model:
        """In stock layers, which it shares with the model. It has none behind the last of `depths`.

        `kernel` has rows for every depth up to that one.
        """
        head = layers.Dense(len(bias), name=self.unused("head"), dtype="float32")
        model = keras.Model(self.input, head(self.features(depths)), name=self.name)
        used = np.repeat(np.isin(range(len(self.widths)), depths), list(map(sum, self.widths)))
        head.set_weights([kernel[used[: len(kernel)]], bias])
        return model

    def unused(self, name: str) -> str:
        return self.unused(f"{name}_") if any(call.operation.name == name for call in self._calls) else name


def _blocks(calls: list[Call], last: keras.KerasTensor) -> list[keras.KerasTensor]:
    blocks: dict[int, keras.KerasTensor] = {}
    kernels = 0
    for call, tensor in zip(calls, bottlenecks(calls, [last]), strict=True):
        kernels += any(len(weight.shape) > 1 for weight in getattr(call.operation, "weights", []))
        if tensor is not None and kernels and len(tensor.shape) in (2, *POOLS):
            blocks[kernels] = tensor
    found = list({**blocks, kernels: last}.values())
    return found[:: -math.ceil(len(found) / _MOST_TAPS)][::-1]


def _own_taps(calls: list[Call], vectors: int) -> list[keras.KerasTensor]:
    """What `Taps.features` was given, for a head that takes so many pooled vectors."""
    made_by = {id(tensor): call for call in calls for tensor in call.outputs}
    found: list[keras.KerasTensor] = []
    for part in made_by[id(calls[-1].inputs[0])].inputs if vectors > 1 else calls[-1].inputs:
        call, before = made_by.get(id(part)), made_by.get(id(found[-1])) if found else None
        if call and before and isinstance(call.operation, _MAX_POOLS) and call.inputs[0] is before.inputs[0]:
            found[-1] = call.inputs[0]
        else:
            found.append(part)
    return found


def _deepest_feature(calls: list[Call]) -> keras.KerasTensor:
    """The head's input, ahead of any dropout. Of a head that already has taps, the deepest one."""
    made_by = {id(tensor): call for call in calls for tensor in call.outputs}
    tensor = calls[-1].inputs[0]
    while call := made_by.get(id(tensor)):
        joins_taps = isinstance(call.operation, layers.Concatenate) and all(
            id(part) in made_by and _is_side_exit(made_by[id(part)], leading_to(calls, call.inputs[-1]))
            for part in call.inputs[:-1]
        )
        if not (joins_taps or isinstance(call.operation, layers.Dropout)):
            break
        tensor = call.inputs[-1]
        if joins_taps and isinstance((last := made_by[id(tensor)]).operation, _MAX_POOLS):
            return last.inputs[0]
    return tensor


def _is_side_exit(call: Call, main_path: list[Call]) -> bool:
    """Whether `call` is on the main path, or pools a tensor that the path then goes on from."""
    ahead = {id(tensor) for step in main_path for tensor in step.inputs}
    source = call.inputs[0] if isinstance(call.operation, _ANY_POOL) else call.outputs[0]
    return id(source) in ahead or any(call is step for step in main_path)


def _depths(taps: list[keras.KerasTensor]) -> list[list[keras.KerasTensor]]:
    """The last tap stands alone, since on data like the pretraining's it is the best by far."""
    depths = []
    for _, group in groupby(taps[:-1], lambda tap: tap.shape):
        alike = list(group)
        size = math.ceil(len(alike) / math.ceil(len(alike) / _TAPS_PER_DEPTH))
        depths += [alike[start : start + size] for start in range(0, len(alike), size)]
    while len(depths) >= _MOST_DEPTHS:  # the earliest are the least likely to need a weight of their own
        at = min(range(len(depths) - 1), key=lambda i: len(depths[i]) + len(depths[i + 1]) + i)
        depths[at : at + 2] = [depths[at] + depths[at + 1]]
    return [*depths, taps[-1:]]
