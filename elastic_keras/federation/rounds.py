"""The server's part of an elastic round: merge what the boards trained, and ask whether that helped.

An *exit* is a small head on one depth. Through it a board trains that depth without running the later ones.
"""

import uuid
from collections import Counter

import numpy as np

from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.backbone import Backbone, tensor_key
from elastic_keras.federation.messages import Fields, Message, Refusal
from elastic_keras.federation.roster import Weights
from elastic_keras.federation.shared_head import Scored, SharedHead

LARGEST_CHANGE = 100.0


def exit_keys(depth: int) -> tuple[str, str]:
    return f"exit-{depth}-kernel", f"exit-{depth}-bias"


def first_weights(backbone: Backbone, head: SharedHead) -> Weights:
    """An exit for each depth up to the last that the head uses, and the moments that scale their inputs."""
    arrays: Fields = {"moments": head.moments}
    for depth in range(np.flatnonzero(head.tuning.weights)[-1] + 1):
        kernel = np.zeros((sum(backbone.taps.widths[depth]), len(head.bias)), np.float32)
        arrays.update(zip(exit_keys(depth), (kernel, kernel[0]), strict=True))
    return Weights(uuid.uuid4().hex, arrays)


class Merger:
    """Each tensor moves by the mean of its changes on the boards that trained it, weighed by their photos."""

    def __init__(self, backbone: Backbone, start: Weights) -> None:
        self._backbone, self._start = backbone, start.arrays
        self._positions = {tensor_key(p): p for p in np.flatnonzero(~backbone.anatomy.head).tolist()}
        self._sums: dict[str, np.ndarray] = {}
        self._counts = Counter[str]()

    def _value(self, key: str) -> np.ndarray:
        if key in self._start and key != "moments":
            return self._start[key]
        if key not in self._positions:
            raise Refusal(f"it trained {key!r:.40}, which the model does not have")
        return self._backbone.pretrained(self._positions[key])

    def add(self, reply: Message, examples: int) -> None:
        keys = reply.texts("trained", len(self._positions) + len(self._start))
        changes = {key: reply.array(key, self._value(key).shape, LARGEST_CHANGE) for key in keys}
        for key, change in changes.items():
            self._sums[key] = self._sums.get(key, 0) + examples * change.astype(np.float32)
            self._counts[key] += examples

    def merged(self) -> Weights:
        moved = {key: self._value(key) + total / self._counts[key] for key, total in self._sums.items()}
        return Weights(uuid.uuid4().hex, {**self._start, **moved})

    def importance(self) -> list[float]:
        """How far the boards together moved each tensor. What they disagree on cancels."""
        found = [0.0] * len(self._backbone.anatomy.tensors)
        for key in self._positions.keys() & self._sums.keys():
            found[self._positions[key]] = float(np.square(self._sums[key] / self._counts[key]).sum())
        return found


def helped(new: Scored, old: Scored | None, agreement: Agreement) -> bool:
    """Whether the loss on held-out images fell. An exit that is not trained yet gives zeros."""
    paired = new.paired_with(old) if old else (new.logits, np.zeros_like(new.logits), new.labels)
    if not paired:
        return False
    after, before = (agreement.task.score(logits, paired[2]).calibrated_loss for logits in paired[:2])
    return after < before
