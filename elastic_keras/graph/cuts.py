"""Cut a model in two wherever a single tensor carries everything from the one part to the other."""

import math
from dataclasses import dataclass

import keras

from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.graph.modes import all_layers
from elastic_keras.graph.replay import Call, bottlenecks, graph_of, replay, symbolic


@dataclass(frozen=True, eq=False)
class Cut:
    """`tensor` is None for the cut at the input. The first `behind` of the anatomy's tensors follow it."""

    name: str
    tensor: keras.KerasTensor | None
    shape: tuple[int, ...]
    behind: int
    layers_ahead: frozenset[int]


class Sections:
    """The cuts of a single-input model, input-most first. The parts share the model's weights.

    A subclassed model has no graph to cut, so it has only the cut at its input.
    """

    def __init__(self, anatomy: Anatomy) -> None:
        self._anatomy = anatomy
        spec = anatomy.inputs
        self._input = keras.Input(spec.shape[1:], dtype=spec.dtype.name)
        self._calls: list[Call] = []
        self.cuts = [Cut("the input", None, tuple(spec.shape[1:]), len(anatomy.tensors), frozenset())]
        if graph_of(anatomy.model) is not None:
            self._output = replay(self._calls, anatomy.model, self._input)
            self.cuts += self._inner_cuts()

    def prefix(self, cut: Cut) -> keras.Model | None:
        return None if cut.tensor is None else self.between(self.cuts[0], cut)

    def suffix(self, cut: Cut) -> keras.Model:
        return self._anatomy.model if cut.tensor is None else self.between(cut, None)

    def between(self, start: Cut, end: Cut | None) -> keras.Model:
        """From one cut to a later one, or to the output."""
        source = self._input if start.tensor is None else start.tensor
        return keras.Model(source, end.tensor if end else self._output)

    def tapped(self, cuts: list[Cut]) -> keras.Model | None:
        """A model that returns what crosses each of the inner `cuts`, and then the output."""
        return keras.Model(self._input, [*(cut.tensor for cut in cuts), self._output]) if cuts else None

    def _inner_cuts(self) -> list[Cut]:
        position_of = {id(tensor): i for i, tensor in enumerate(self._anatomy.tensors)}
        behind = len(self._anatomy.tensors)
        ahead: set[int] = set()
        frozen: set[int] = set()
        by_depth: dict[int, Cut] = {}
        narrow = bottlenecks(self._calls, symbolic(self._output))
        for (operation, *_), tensor in zip(self._calls, narrow, strict=True):
            if isinstance(operation, keras.Layer):
                ahead.update(id(layer) for layer in all_layers(operation))
                frozen.update(position_of[id(v)] for v in operation.weights if id(v) in position_of)
                behind = min(frozen, default=behind)
            if tensor is None or self._anatomy.head[behind:].any() or not behind:
                continue
            cut = Cut(operation.name, tensor, tuple(tensor.shape[1:]), behind, frozenset(ahead))
            # Of the cuts that leave the same tensors to train, keep the smallest, and then the latest.
            if behind not in by_depth or math.prod(cut.shape) <= math.prod(by_depth[behind].shape):
                by_depth[behind] = cut
        return list(by_depth.values())
