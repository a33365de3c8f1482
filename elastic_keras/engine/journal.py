"""The selections made so far, each with the real times of the steps that it ran."""

import statistics
from collections import deque
from copy import deepcopy

import numpy as np

from elastic_keras.engine.policies import Policy
from elastic_keras.records.training import Selection

_TIMES_KEPT = 1000


class Journal:
    """To carry on from an earlier journal, pass its `steps` and `selections`."""

    def __init__(self, steps: int = 0, selections: list[Selection] | None = None) -> None:
        self.steps = steps
        self.epoch = 0
        self._entries = deepcopy(selections or [])
        self._times: deque[float] = deque(maxlen=_TIMES_KEPT)

    def note_selection(self, policy: Policy, reason: str) -> None:
        self._settle()
        self._times.clear()
        positions = np.flatnonzero(policy.mask).tolist()
        self._entries.append(
            Selection(
                step=self.steps,
                epoch=self.epoch,
                reason=reason,
                positions=positions,
                tensors=[policy.tensors[i].path for i in positions],
                predicted_seconds=float(policy.costs.step(policy.mask)) if policy.costs else None,
            )
        )

    def note_joined(self, position: int, mean_square_gradient: float) -> None:
        self._entries[-1].joined.append((position, mean_square_gradient))

    def note_step(self, seconds: float | None) -> None:
        """None for a step that included a trace."""
        self.steps += 1
        if seconds is not None:
            self._times.append(seconds)

    def selections(self) -> list[Selection]:
        self._settle()
        return deepcopy(self._entries)

    def _settle(self) -> None:
        if self._times:
            self._entries[-1].measured_seconds = statistics.median(self._times)
