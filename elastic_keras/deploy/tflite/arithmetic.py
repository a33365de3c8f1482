"""Add int8 operators to a graph. Each is also worked out on sample rows, which then set its range."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from elastic_keras.deploy.tflite.graph import Graph, options


@dataclass(frozen=True)
class Grid:
    """An int8 stands for `scale * (int8 - zero_point)`."""

    scale: float
    zero_point: int

    @classmethod
    def over(cls, low: float, high: float) -> "Grid":
        """Zero is always on it."""
        low = min(float(low), 0)
        scale = (max(float(high), 0) - low) / 255 or 1.0
        return cls(scale, round(-low / scale) - 128)

    @classmethod
    def around(cls, values: np.ndarray, headroom: float) -> "Grid":
        """With that share of their range to spare on each side."""
        margin = headroom * np.ptp(values)
        return cls.over(values.min() - margin, values.max() + margin)

    @classmethod
    def of(cls, graph: Graph, tensor: int) -> "Grid":
        stored = graph.tensors[tensor].quantization
        return cls(float(stored.scale[0]), int(stored.zeroPoint[0]))

    def integers(self, values: np.ndarray) -> np.ndarray:
        return (np.rint(values / self.scale) + self.zero_point).clip(-128, 127).astype(np.int8)

    def rounded(self, values: np.ndarray) -> np.ndarray:
        return (self.integers(values).astype(np.float32) - self.zero_point) * np.float32(self.scale)


_PROBABILITIES = Grid(1 / 256, -128)  # LiteRT allows no other


@dataclass(frozen=True, eq=False)
class Vector:
    """An int8 tensor of the shape [1, width]. `rows` are what it holds for the sample."""

    graph: Graph
    tensor: int
    grid: Grid
    rows: np.ndarray

    @classmethod
    def of_output(cls, graph: Graph, output: int, rows: np.ndarray) -> "Vector":
        """The integers behind one of a quantised graph's outputs."""
        last = graph.maker(output, "DEQUANTIZE")
        if last is None:  # the operator that computes it has no integer form
            return _added(graph, "QUANTIZE", [output], rows, Grid.over(rows.min(), rows.max()))
        grid = Grid.of(graph, last.inputs[0])
        return cls(graph, last.inputs[0], grid, grid.rounded(rows))

    def times(self, factors: np.ndarray, grid: Grid) -> tuple["Vector", np.ndarray]:
        """Also the factors, as they were rounded. They are positive, and stay so."""
        stored = Grid.over(0, factors.max())
        factors = np.maximum(stored.rounded(factors), np.float32(stored.scale))
        inputs = [self.tensor, self._constant(factors[None], stored)]
        return _added(self.graph, "MUL", inputs, self.rows * factors, grid, options("Mul")), factors

    def squared(self, grid: Grid) -> "Vector":
        return _added(self.graph, "MUL", [self.tensor, self.tensor], self.rows**2, grid, options("Mul"))

    def minus(self, other: "Vector", grid: Grid) -> "Vector":
        inputs = [self.tensor, other.tensor]
        return _added(self.graph, "SUB", inputs, self.rows - other.rows, grid, options("Sub"))

    def dense(self, kernel: np.ndarray, bias: np.ndarray | float, grid: Grid) -> "Vector":
        """The weights have one scale, as Coral asks. What their rounding does on average leaves the bias."""
        typical = self.rows.mean(axis=0)
        least = np.abs(bias).max() / self.grid.scale / 2**30  # or the bias would overflow
        stored = Grid(float(max(np.abs(kernel).max() / 127, least)) or 1.0, 0)
        rounded = stored.rounded(kernel)
        bias = bias + typical @ (kernel - rounded)
        bias_scale = self.grid.scale * stored.scale
        inputs = [
            self.tensor,
            self._constant(kernel.T, stored),
            self.graph.add_constant(np.rint(bias / bias_scale).astype(np.int32), bias_scale),
        ]
        rows = self.rows @ rounded + bias
        return _added(self.graph, "FULLY_CONNECTED", inputs, rows, grid, options("FullyConnected"))

    def activated(self, activation: str) -> "Vector":
        """By 'softmax' or 'sigmoid'."""
        if activation == "sigmoid":
            return _added(self.graph, "LOGISTIC", [self.tensor], expit(self.rows), _PROBABILITIES)
        rows = softmax(self.rows, axis=1)
        return _added(
            self.graph, "SOFTMAX", [self.tensor], rows, _PROBABILITIES, options("Softmax", beta=1.0)
        )

    def largest(self) -> "Vector":
        inputs = [self.tensor, self.graph.add_constant(np.array([1], np.int32))]
        rows = self.rows.max(axis=1, keepdims=True)
        return _added(self.graph, "REDUCE_MAX", inputs, rows, self.grid, options("Reducer", keepDims=True))

    def maximum(self, other: "Vector") -> "Vector":
        """Both must be on one grid."""
        rows = np.maximum(self.rows, other.rows)
        return _added(self.graph, "MAXIMUM", [self.tensor, other.tensor], rows, self.grid)

    def flattened(self) -> "Vector":
        """Without the axis of the batch."""
        shape = [self.rows.shape[1]]
        tensor = self.graph.add_tensor(shape, np.int8, self.grid.scale, self.grid.zero_point)
        self.graph.add_operator(
            "RESHAPE", [self.tensor, self.graph.add_constant(np.array(shape, np.int32))], tensor
        )
        return Vector(self.graph, tensor, self.grid, self.rows)

    def as_uint8(self) -> int:
        return in_uint8(self.graph, self.tensor, self.grid)

    def as_float(self, offsets: np.ndarray | None = None) -> int:
        shape = self.graph.shape(self.tensor)
        tensor = self.graph.add_tensor(shape, np.float32)
        self.graph.add_operator("DEQUANTIZE", [self.tensor], tensor)
        if offsets is None:
            return tensor
        moved = self.graph.add_tensor(shape, np.float32)
        inputs = [tensor, self.graph.add_constant(offsets.astype(np.float32))]
        self.graph.add_operator("ADD", inputs, moved, options("Add"))
        return moved

    def _constant(self, values: np.ndarray, grid: Grid) -> int:
        return self.graph.add_constant(grid.integers(values), grid.scale, grid.zero_point)


def in_uint8(graph: Graph, tensor: int, grid: Grid) -> int:
    """A new tensor, with the values of that one on this grid."""
    result = graph.add_tensor(graph.shape(tensor), np.uint8, grid.scale, grid.zero_point + 128)
    graph.add_operator("QUANTIZE", [tensor], result)
    return result


def side_by_side(parts: list[Vector]) -> Vector:
    """They must be on one grid."""
    first, *others = parts
    if not others:
        return first
    inputs = [part.tensor for part in parts]
    rows = np.hstack([part.rows for part in parts])
    return _added(first.graph, "CONCATENATION", inputs, rows, first.grid, options("Concatenation", axis=1))


def _added(
    graph: Graph, kind: str, inputs: list[int], rows: np.ndarray, grid: Grid, more: Any = None
) -> Vector:
    tensor = graph.add_tensor([1, rows.shape[1]], np.int8, grid.scale, grid.zero_point)
    graph.add_operator(kind, inputs, tensor, more)
    return Vector(graph, tensor, grid, grid.rounded(rows))
