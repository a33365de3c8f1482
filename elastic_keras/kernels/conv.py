"""Equivalent forms of a 2-D convolution and its two gradients.

TensorFlow's CPU gradients are slowest on small maps with many channels, which is what fine-tuning trains.
No form wins everywhere, so the profiler times them and each pass of each shape gets its own.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.graph.modes import all_layers, replaced
from elastic_keras.profiles import Forms

Pair = tuple[int, int]


@dataclass(frozen=True)
class Conv:
    """One convolution's geometry, and its passes in each form. Maps are channels-last."""

    size: Pair
    kernel: Pair
    channels: int
    filters: int
    strides: Pair
    padding: str

    @classmethod
    def of(cls, layer: keras.Layer, shape: tuple[Any, ...]) -> "Conv | None":
        """None for a layer that must stay stock."""
        plain = type(layer) is keras.layers.Conv2D and (layer.groups, *layer.dilation_rate) == (1, 1, 1)
        plain = plain and layer.compute_dtype == "float32"
        if not plain or layer.data_format != "channels_last" or len(shape) != 4 or None in shape[1:]:
            return None
        geometry = (layer.strides, layer.padding.upper())
        return cls((shape[1], shape[2]), layer.kernel_size, shape[3], layer.filters, *geometry)

    @property
    def signature(self) -> str:
        size, kernel, strides = (f"{a}x{b}" for a, b in (self.size, self.kernel, self.strides))
        return f"{size} {self.channels}>{self.filters} k{kernel} s{strides} {self.padding.lower()}"

    def _sources(self, axis: int) -> np.ndarray:
        """[output position, tap] -> input position along one axis; outside the map where it meets padding."""
        size, stride = self.size[axis], self.strides[axis]
        taps = np.arange(self.kernel[axis])
        outputs = -(-size // stride) if self.padding == "SAME" else (size - taps[-1] - 1) // stride + 1
        before = max((outputs - 1) * stride + taps[-1] + 1 - size, 0) // 2
        return np.arange(outputs)[:, None] * stride + taps - before

    @cached_property
    def output_size(self) -> Pair:
        return len(self._sources(0)), len(self._sources(1))

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        """The taps that ever meet the map; and [output pixel, such tap] -> input pixel, or -1 for padding."""
        rows, columns = self._sources(0)[:, None, :, None], self._sources(1)[None, :, None, :]
        inside = (rows >= 0) & (rows < self.size[0]) & (columns >= 0) & (columns < self.size[1])
        table = np.where(inside, rows * self.size[1] + columns, -1).reshape(
            -1, self.kernel[0] * self.kernel[1]
        )
        live = np.flatnonzero((table >= 0).any(axis=0))
        return live, table[:, live]

    def offers(self, form: str) -> bool:
        if form == "conv":
            return self.strides == (1, 1) and self.kernel != (1, 1)
        return form == "stock" or len(self._table[0]) > 0

    def forward(self, form: str, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        if form == "stock":
            return tf.nn.conv2d(x, kernel, self.strides, self.padding)
        return tf.reshape(self._patches(x) @ self._matrix(kernel), [-1, *self.output_size, self.filters])

    def input_gradient(self, form: str, dy: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        if form == "stock":
            shape = [tf.shape(dy)[0] if dy.shape[0] is None else dy.shape[0], *self.size, self.channels]
            return tf.raw_ops.Conv2DBackpropInput(
                input_sizes=shape, filter=kernel, out_backprop=dy, **self._attributes
            )
        if form == "conv":
            before = [self.kernel[axis] - 1 + int(self._sources(axis)[0, 0]) for axis in (0, 1)]
            after = [self.size[a] + self.kernel[a] - 1 - self.output_size[a] - before[a] for a in (0, 1)]
            padding = [[0, 0], [before[0], after[0]], [before[1], after[1]], [0, 0]]
            return tf.nn.conv2d(dy, tf.transpose(tf.reverse(kernel, [0, 1]), [0, 1, 3, 2]), 1, padding)

        patches = tf.matmul(tf.reshape(dy, [-1, self.filters]), self._matrix(kernel), transpose_b=True)
        targets = self._table[1].ravel()
        pixels = self.size[0] * self.size[1]
        if not np.array_equal(targets, np.arange(pixels)):
            # Each pixel sums the patch entries that were read from it. Lists are filled up with -1.
            entries = np.flatnonzero(targets >= 0)
            entries = entries[np.argsort(targets[entries], kind="stable")]
            rank = np.arange(len(entries)) - np.searchsorted(targets[entries], targets[entries])
            readers = np.full((rank.max() + 1, pixels), -1)
            readers[rank, targets[entries]] = entries
            patches = tf.reduce_sum(_gather(patches, len(targets), self.channels, readers), axis=1)
        return tf.reshape(patches, [-1, *self.size, self.channels])

    def kernel_gradient(self, form: str, x: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
        shape = [*self.kernel, self.channels, self.filters]
        if form == "stock":
            return tf.raw_ops.Conv2DBackpropFilter(
                input=x, filter_sizes=shape, out_backprop=dy, **self._attributes
            )
        live, taps = self._table[0], self.kernel[0] * self.kernel[1]
        gradient = tf.matmul(self._patches(x), tf.reshape(dy, [-1, self.filters]), transpose_a=True)
        if len(live) < taps:
            per_tap = tf.reshape(gradient, [len(live), -1])
            gradient = tf.scatter_nd(live[:, None], per_tap, [taps, self.channels * self.filters])
        return tf.reshape(gradient, shape)

    @property
    def _attributes(self) -> dict[str, Any]:
        return {"strides": [1, *self.strides, 1], "padding": self.padding}

    def _patches(self, x: tf.Tensor) -> tf.Tensor:
        """One row per output pixel, holding the input under each live tap."""
        live, table = self._table
        pixels = self.size[0] * self.size[1]
        if not np.array_equal(table.ravel(), np.arange(pixels)):
            x = _gather(x, pixels, self.channels, table)
        return tf.reshape(x, [-1, len(live) * self.channels])

    def _matrix(self, kernel: tf.Tensor) -> tf.Tensor:
        live, taps = self._table[0], self.kernel[0] * self.kernel[1]
        if len(live) < taps:
            kernel = tf.gather(tf.reshape(kernel, [taps, -1]), live)
        return tf.reshape(kernel, [-1, self.filters])

    def differentiable(self, choice: dict[str, str], x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        # Filed like TensorFlow's own gradient ops, so that the profiler can tell whose they are.
        scope = f"gradient_tape/{tf.get_current_name_scope()}/".replace("//", "/")

        @tf.custom_gradient
        def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Any]:
            def backward(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                with tf.name_scope(scope):
                    dy = tf.convert_to_tensor(dy)
                    return (
                        self.input_gradient(choice["input_gradient"], dy, kernel),
                        self.kernel_gradient(choice["kernel_gradient"], x, dy),
                    )

            return self.forward(choice["forward"], x, kernel), backward

        return convolve(x, kernel)


def _gather(x: tf.Tensor, rows: int, width: int, indices: np.ndarray) -> tf.Tensor:
    """Pick from each example's `rows`. An index of -1 picks zeros."""
    x = tf.reshape(x, [-1, rows, width])
    if (indices < 0).any():
        x = tf.pad(x, [[0, 0], [0, 1], [0, 0]])
    return tf.gather(x, np.where(indices < 0, rows, indices).astype(np.int32), axis=1)


def conv_forms(model: keras.Model, forms: Forms) -> AbstractContextManager[None]:
    def chosen(layer: keras.Layer, stock: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
        @tf.autograph.experimental.do_not_convert
        def convolution_op(x: tf.Tensor, kernel: Any) -> tf.Tensor:
            conv = Conv.of(layer, tuple(x.shape))
            if conv is None or conv.signature not in forms:
                return stock(x, kernel)
            return conv.differentiable(forms[conv.signature], x, tf.convert_to_tensor(kernel))

        return convolution_op

    return replaced(
        "convolution_op", [x for x in all_layers(model) if type(x) is keras.layers.Conv2D], chosen
    )
