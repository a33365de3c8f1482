"""Taps: the places in a classifier whose outputs are pooled and handed to the one-pass head."""

import math

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from elastic_keras.graph.blocks import block_outputs, kernels_of, taps_by_depth
from elastic_keras.graph.pooling import pooling_layers, recorded_taps
from elastic_keras.graph.replay import Call, bottlenecks, leading_to, make_names_unique, makers, replay


class Taps:
    """The taps of a Functional model that ends in its head, input-most first.

    There is one for each block, up to the deepest that the head takes. So a model that cannot be opened has
    only its head's input. `depths` has them in groups, each of which the one-pass head weighs as a whole.
    `widths` has the sizes of each depth's pooled vectors, and `pools` has the calls that make them.
    With `only_recorded`, they are exactly those that the model's head takes. An ordinary head takes one.
    """

    def __init__(self, model: keras.Model, example: tf.TensorSpec, *, only_recorded: bool = False) -> None:
        self.name = model.name
        self.input = keras.Input(example.shape, dtype=example.dtype.name, name="pixels")
        calls: list[Call] = []
        replay(calls, model, self.input)
        recorded = recorded_taps(calls)
        self._deepest = recorded[-1][-1]
        self._calls = leading_to(calls, self._deepest)
        make_names_unique(self._calls, {self.input.name})
        self.depths = recorded if only_recorded else taps_by_depth(self._calls, self._deepest)
        self.pools = [self._pools(depth) for depth in range(len(self.depths))]
        self.widths = [[pool.outputs[0].shape[-1] for pool in pools] for pools in self.pools]

    @property
    def names(self) -> list[str]:
        """Each depth is named after the layer that makes its last tap."""
        if not self._calls:
            return ["input"]
        made_by = makers(self._calls)
        return [made_by[id(taps[-1])].operation.name for taps in self.depths]

    @property
    def block_outputs(self) -> list[keras.KerasTensor]:
        return block_outputs(self._calls, self._deepest)

    @property
    def work(self) -> list[int]:
        """About how many products each depth takes for one example."""
        return [sum(map(_products, self.stretch(depth)[1])) for depth in range(len(self.depths))]

    def keep_first(self, depths: int) -> None:
        del self.depths[depths:]
        del self.pools[depths:]
        del self.widths[depths:]

    def end(self, depth: int) -> keras.KerasTensor:
        """The first tensor that carries everything, from the depth's last tap on. Often it is that tap."""
        tap = self.depths[depth][-1]
        passed = False
        for call, tensor in zip(self._calls, bottlenecks(self._calls, [self._deepest]), strict=True):
            passed = passed or any(output is tap for output in call.outputs)
            if passed and tensor is not None:
                return tensor
        return self._deepest

    def stretch(self, depth: int) -> tuple[keras.KerasTensor, list[Call]]:
        """The tensor that a depth starts from, and the calls that take it to the depth's `end`."""
        start = self.end(depth - 1) if depth else self.input
        done = len(leading_to(self._calls, start))
        return start, leading_to(self._calls, self.end(depth))[done:]

    def features(self, depths: list[int]) -> keras.KerasTensor:
        """The pooled taps of these depths, side by side."""
        vectors = [pool.outputs[0] for depth in depths for pool in self.pools[depth]]
        if len(vectors) == 1:
            return vectors[0]
        return layers.Concatenate(name=self.unused("taps"), dtype="float32")(vectors)

    def classifier(self, depths: list[int], kernel: np.ndarray, bias: np.ndarray) -> keras.Model:
        """In stock layers, which it shares with the model. It has none behind the last of `depths`.

        `kernel` has rows for every depth up to that one.
        """
        head = layers.Dense(len(bias), name=self.unused("head"), dtype="float32")
        model = keras.Model(self.input, head(self.features(depths)), name=self.name)
        depth_of_row = np.repeat(range(len(self.widths)), [sum(widths) for widths in self.widths])
        used = np.isin(depth_of_row[: len(kernel)], depths)
        head.set_weights([kernel[used], bias])
        return model

    def unused(self, name: str) -> str:
        """`name`, lengthened until no layer of the model has it."""
        taken = {call.operation.name for call in self._calls}
        while name in taken:
            name += "_"
        return name

    def _pools(self, depth: int) -> list[Call]:
        calls: list[Call] = []
        for number, tap in enumerate(self.depths[depth]):
            for layer in pooling_layers(tap, depth, number):
                layer.name = self.unused(layer.name)
                replay(calls, layer, tap)
        return calls


def _products(call: Call) -> int:
    if isinstance(call.operation, layers.Embedding):
        return 0
    places = math.prod(side or 1 for side in call.outputs[0].shape[1:-1])
    return places * sum(math.prod(kernel.shape) for kernel in kernels_of(call))
