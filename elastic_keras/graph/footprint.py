"""An estimate of the memory that a step needs, from the shapes in the forward graph."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

# The gradients of these ops do not need their inputs.
_FORGETFUL = {
    *("AddV2", "BiasAdd", "Cast", "ConcatV2", "ExpandDims", "Identity", "Mean", "Pad", "Relu", "Relu6"),
    *("Reshape", "Shape", "Squeeze", "StridedSlice", "Sub", "Sum", "Transpose"),
}
# A trained tensor has a gradient, up to two optimizer slots, and a copy to go back to.
_COPIES = 4
# Activations and gradients in flight, and the ops' work space, in units of the largest activation.
_IN_FLIGHT = 8
# The heap has holes that fit nothing.
_HOLES = 1.2
# What the traces of a probe and a step keep, for each op of the forward pass.
_TRACE_BYTES = 120_000


@dataclass(frozen=True, eq=False)
class Footprint:
    """Bytes, on top of the model's own weights. The arrays run over tensors, output-most first.

    `held[i]` is what the forward pass keeps for a backward pass that goes down to tensor i.
    """

    held: np.ndarray
    sizes: np.ndarray
    widest: int
    ops: int

    @classmethod
    def of(
        cls, ops: list[tf.Operation], data: set[str], upstream: dict[str, int], sizes: list[int]
    ) -> "Footprint":
        """`data` names the ops that depend on the input. `upstream` has the tensors behind each, as bits."""
        kept: dict[str, tuple[int, int]] = {}
        widest = 0
        for op in ops:
            feeding = upstream[op.name]
            for tensor in (t for t in op.inputs if t.op.name in data and t.dtype.is_floating):
                size = (tensor.shape.num_elements() or 0) * tensor.dtype.size
                widest = max(widest, size)
                if feeding and op.type not in _FORGETFUL:
                    nearest = (feeding & -feeding).bit_length() - 1
                    kept[tensor.name] = min(kept.get(tensor.name, (nearest, size)), (nearest, size))
        held = np.zeros(len(sizes), np.int64)
        for nearest, size in kept.values():
            held[nearest:] += size
        return cls(held, np.array(sizes, np.int64), widest, len(ops))

    def between(self, first: int, end: int) -> "Footprint":
        """Of a model that had only these tensors."""
        held = self.held[first:end] - (self.held[first - 1] if first else 0)
        return Footprint(held, self.sizes[first:end], self.widest, self.ops * (end - first) // len(self.held))

    @property
    def forward(self) -> int:
        return _IN_FLIGHT * self.widest + _TRACE_BYTES * self.ops // 2

    @property
    def by_depth(self) -> np.ndarray:
        """For training all the tensors down to each."""
        return (self._fixed + _HOLES * (self.held + _COPIES * np.cumsum(self.sizes))).astype(np.int64)

    def step(self, mask: np.ndarray) -> int:
        return int(self._fixed + _HOLES * (self.held[mask].max(initial=0) + _COPIES * self.sizes[mask].sum()))

    @property
    def profiling(self) -> int:
        """A full step, beside the traces of the other steps that are timed."""
        return int(self.by_depth[-1] + 2 * _TRACE_BYTES * self.ops)

    @property
    def _fixed(self) -> int:
        return _IN_FLIGHT * self.widest + _TRACE_BYTES * self.ops
