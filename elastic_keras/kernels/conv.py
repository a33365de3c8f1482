"""Equivalent forms of a plain or depthwise 2-D convolution, and of its two gradients.

TensorFlow's CPU gradients are slowest on small maps with many channels, which is what fine-tuning trains.
No form wins everywhere, so the profiler times them and each pass of each shape gets its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

Pair = tuple[int, int]
# One product per tap can pay only on a small map, where enough of a kernel's reads are of padding.
_TAPS_MAX_PIXELS = 64
_TAPS_MIN_PADDING = 0.3


@dataclass(frozen=True)
class Conv:
    """One convolution's geometry, and its passes in each form. Maps are channels-last."""

    size: Pair
    kernel: Pair
    channels: int
    filters: int
    strides: Pair
    padding: str
    dilation: Pair = (1, 1)

    @property
    def signature(self) -> str:
        size, kernel, strides, gaps = (
            f"{a}x{b}" for a, b in (self.size, self.kernel, self.strides, self.dilation)
        )
        dilation = "" if self.dilation == (1, 1) else f" d{gaps}"
        return f"{size} {self.channels}>{self.filters} k{kernel} s{strides} {self.padding.lower()}{dilation}"

    @property
    def input_shape(self) -> list[int]:
        return [*self.size, self.channels]

    @property
    def kernel_shape(self) -> list[int]:
        return [*self.kernel, self.channels, self.filters]

    @property
    def output_shape(self) -> list[int]:
        return [*self.output_size, self.filters]

    @property
    def patch_values(self) -> int:
        """What the matmul form writes out for one example, beyond its input."""
        return 0 if self.kernel == (1, 1) else self._table[1].size * self.channels

    def _sources(self, axis: int) -> np.ndarray:
        """[output position, tap] -> input position along one axis; outside the map where it meets padding."""
        size = self.size[axis]
        stride = self.strides[axis]
        taps = np.arange(self.kernel[axis]) * self.dilation[axis]
        outputs = -(-size // stride) if self.padding == "SAME" else (size - taps[-1] - 1) // stride + 1
        before = max((outputs - 1) * stride + taps[-1] + 1 - size, 0) // 2
        return np.arange(outputs)[:, None] * stride + taps - before

    @cached_property
    def output_size(self) -> Pair:
        return len(self._sources(0)), len(self._sources(1))

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        """The taps that ever meet the map; and [output pixel, such tap] -> input pixel, or -1 for padding."""
        rows = self._sources(0)[:, None, :, None]
        columns = self._sources(1)[None, :, None, :]
        inside = (rows >= 0) & (rows < self.size[0]) & (columns >= 0) & (columns < self.size[1])
        table = np.where(inside, rows * self.size[1] + columns, -1).reshape(
            -1, self.kernel[0] * self.kernel[1]
        )
        live = np.flatnonzero((table >= 0).any(axis=0))
        return live, table[:, live]

    def offers(self, form: str) -> bool:
        if form == "conv":
            return self.strides == self.dilation == (1, 1) and self.kernel != (1, 1)
        if form == "stock" or not len(self._table[0]):
            return form == "stock"
        small = self.size[0] * self.size[1] <= _TAPS_MAX_PIXELS
        return form != "taps" or bool(small and np.mean(self._table[1] < 0) >= _TAPS_MIN_PADDING)

    def _taps(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """For each live tap: its number, the input pixels that it meets, and their output pixels."""
        live, table = self._table
        return [(tap, c[c >= 0], np.flatnonzero(c >= 0)) for tap, c in zip(live, table.T, strict=True)]

    def _by_tap(self, kernel: tf.Tensor) -> list[tf.Tensor]:
        return tf.unstack(tf.reshape(kernel, [self.kernel[0] * self.kernel[1], -1, self.filters]))

    def forward(self, form: str, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        if form == "stock":
            return self._stock(x, kernel)
        if form == "taps":
            matrices = self._by_tap(kernel)
            terms = [(self._multiply(_rows(x, ins), matrices[tap]), outs) for tap, ins, outs in self._taps()]
            return _add_up(terms, self.output_shape)
        return tf.reshape(self._multiply(self._patches(x), self._matrix(kernel)), [-1, *self.output_shape])

    def input_gradient(self, form: str, dy: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        if form == "stock":
            shape = [tf.shape(dy)[0] if dy.shape[0] is None else dy.shape[0], *self.input_shape]
            return self._stock_input_gradient(shape, dy, kernel)
        if form == "conv":
            before = [self.kernel[axis] - 1 + int(self._sources(axis)[0, 0]) for axis in (0, 1)]
            after = [self.size[a] + self.kernel[a] - 1 - self.output_size[a] - before[a] for a in (0, 1)]
            padding = [[0, 0], [before[0], after[0]], [before[1], after[1]], [0, 0]]
            return self._backwards(dy, tf.reverse(kernel, [0, 1]), padding)
        if form == "taps":
            matrices = self._by_tap(kernel)
            terms = [(self._spread(_rows(dy, outs), matrices[tap]), ins) for tap, ins, outs in self._taps()]
            return _add_up(terms, self.input_shape)

        patches = self._spread(tf.reshape(dy, [-1, self.filters]), self._matrix(kernel))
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
        return tf.reshape(patches, [-1, *self.input_shape])

    def kernel_gradient(self, form: str, x: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
        if form == "stock":
            return self._stock_kernel_gradient(x, dy)
        live = self._table[0]
        taps = self.kernel[0] * self.kernel[1]
        if form == "taps":
            gradient = tf.stack([self._correlate(_rows(x, i), _rows(dy, o)) for _, i, o in self._taps()])
        else:
            gradient = self._correlate(self._patches(x), tf.reshape(dy, [-1, self.filters]))
        if len(live) < taps:
            per_tap = tf.reshape(gradient, [len(live), -1])
            gradient = tf.scatter_nd(live[:, None], per_tap, [taps, int(np.prod(self.kernel_shape)) // taps])
        return tf.reshape(gradient, self.kernel_shape)

    # What differs between the kinds of layer.

    _INPUT_GRADIENT = staticmethod(tf.raw_ops.Conv2DBackpropInput)
    _KERNEL_GRADIENT = staticmethod(tf.raw_ops.Conv2DBackpropFilter)

    def _stock(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return tf.nn.convolution(x, kernel, self.strides, self.padding, dilations=self.dilation)

    def _backwards(self, dy: tf.Tensor, turned: tf.Tensor, padding: list[list[int]]) -> tf.Tensor:
        return tf.nn.conv2d(dy, tf.transpose(turned, [0, 1, 3, 2]), 1, padding)

    def _multiply(self, patches: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
        return patches @ matrix

    def _spread(self, dy: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
        return tf.matmul(dy, matrix, transpose_b=True)

    def _correlate(self, patches: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
        return tf.matmul(patches, dy, transpose_a=True)

    def _stock_input_gradient(self, shape: list[Any], dy: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        if self.dilation != (1, 1):
            return _pull_back(lambda x: self._stock(x, kernel), shape, dy)
        return self._INPUT_GRADIENT(input_sizes=shape, filter=kernel, out_backprop=dy, **self._attributes)

    def _stock_kernel_gradient(self, x: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
        if self.dilation != (1, 1):
            return _pull_back(lambda kernel: self._stock(x, kernel), self.kernel_shape, dy)
        return self._KERNEL_GRADIENT(
            input=x, filter_sizes=self.kernel_shape, out_backprop=dy, **self._attributes
        )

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
        live = self._table[0]
        taps = self.kernel[0] * self.kernel[1]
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


def _rows(maps: tf.Tensor, pixels: np.ndarray) -> tf.Tensor:
    """One row for each of these pixels of each example."""
    height, width, channels = maps.shape[1:]
    return tf.reshape(_gather(maps, height * width, channels, pixels), [-1, channels])


def _add_up(terms: list[tuple[tf.Tensor, np.ndarray]], shape: list[int]) -> tf.Tensor:
    """Maps of `shape`, from pairs of rows as `_rows` makes them and the pixels that they belong to."""
    stacked = tf.concat([tf.reshape(rows, [-1, len(pixels), shape[2]]) for rows, pixels in terms], axis=1)
    belongs = np.arange(shape[0] * shape[1])[:, None] == np.concatenate([pixels for _, pixels in terms])
    return tf.reshape(tf.matmul(tf.constant(belongs, stacked.dtype), stacked), [-1, *shape])


def _pull_back(linear: Callable[[tf.Tensor], tf.Tensor], shape: list[Any], dy: tf.Tensor) -> tf.Tensor:
    """TensorFlow's own gradient of `linear`. Nothing needs its forward op, so a trace prunes that."""
    operand = tf.zeros(shape)
    with tf.GradientTape() as tape:
        tape.watch(operand)
        y = linear(operand)
    return tape.gradient(y, operand, dy)


class Depthwise(Conv):
    """Each channel has one filter of its own, so the matmul form's products are element-wise."""

    _INPUT_GRADIENT = staticmethod(tf.raw_ops.DepthwiseConv2dNativeBackpropInput)
    _KERNEL_GRADIENT = staticmethod(tf.raw_ops.DepthwiseConv2dNativeBackpropFilter)

    @property
    def signature(self) -> str:
        return f"depthwise {super().signature}"

    @property
    def kernel_shape(self) -> list[int]:
        return [*self.kernel, self.channels, 1]

    def _stock(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return tf.nn.depthwise_conv2d(x, kernel, dilations=self.dilation, **self._attributes)

    def _backwards(self, dy: tf.Tensor, turned: tf.Tensor, padding: list[list[int]]) -> tf.Tensor:
        return tf.nn.depthwise_conv2d(tf.pad(dy, padding), turned, [1, 1, 1, 1], "VALID")

    def _multiply(self, patches: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.reshape(patches, [-1, *matrix.shape]) * matrix, axis=1)

    def _spread(self, dy: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
        return dy[:, None] * matrix

    def _correlate(self, patches: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
        by_tap = tf.reshape(patches, [-1, patches.shape[1] // self.channels, self.channels])
        return tf.reduce_sum(by_tap * dy[:, None], axis=0)
