"""The server's part of an elastic round: merge what the boards have trained.

An *exit* is a small head on one depth. Through it a board trains that depth without running the later ones.
"""

import uuid
from collections import Counter

import numpy as np

from elastic_keras.federation.backbone import Backbone, tensor_key
from elastic_keras.federation.messages import Changes, Weights
from elastic_keras.federation.wire import Refusal, checked
from elastic_keras.heads.head import Head

LARGEST_CHANGE = 100.0
MOMENTS = "moments"  # the key of those that scale the exits' inputs


def exit_keys(depth: int) -> tuple[str, str]:
    return f"exit-{depth}-kernel", f"exit-{depth}-bias"


def first_weights(backbone: Backbone, head: Head, moments: np.ndarray) -> Weights:
    """An exit of zeros for each depth, up to the last that the head uses."""
    outputs = len(head.linear.bias)
    arrays = {MOMENTS: moments}
    for depth in range(head.tuning.used.stop):
        kernel_key, bias_key = exit_keys(depth)
        arrays[kernel_key] = np.zeros((sum(backbone.taps.widths[depth]), outputs), np.float32)
        arrays[bias_key] = np.zeros(outputs, np.float32)
    return Weights(uuid.uuid4().hex, arrays)


class Merger:
    """Each tensor moves by the mean of its changes on the boards that trained it, weighed by their photos."""

    def __init__(self, backbone: Backbone, start: Weights) -> None:
        self._backbone = backbone
        self._start = start.arrays
        self._positions = {tensor_key(p): p for p in np.flatnonzero(~backbone.anatomy.head).tolist()}
        self._sums: dict[str, np.ndarray] = {}
        self._counts = Counter[str]()

    def _value(self, key: str) -> np.ndarray:
        if key in self._start and key != MOMENTS:
            return self._start[key]
        if key not in self._positions:
            raise Refusal(f"it trained {key!r:.40}, which the model does not have")
        return self._backbone.pretrained(self._positions[key])

    def add(self, changes: Changes, examples: int) -> int:
        """Returns how many of the backbone's tensors they are to."""
        for key, change in changes.arrays.items():
            checked(change, f"change to {key:.40}", self._value(key).shape, LARGEST_CHANGE)
        for key, change in changes.arrays.items():
            self._sums[key] = self._sums.get(key, 0) + examples * change.astype(np.float32)
            self._counts[key] += examples
        return len(self._positions.keys() & changes.arrays.keys())

    def merged(self) -> Weights:
        moved = {key: self._value(key) + total / self._counts[key] for key, total in self._sums.items()}
        return Weights(uuid.uuid4().hex, {**self._start, **moved})

    def importance(self) -> list[float]:
        """How far the boards together moved each tensor. What they disagree on cancels."""
        found = [0.0] * len(self._backbone.anatomy.tensors)
        for key in self._positions.keys() & self._sums.keys():
            found[self._positions[key]] = float(np.square(self._sums[key] / self._counts[key]).sum())
        return found
