"""When a selection is due, within Keras's `fit`."""

import math
from typing import Any

import keras


class SelectionSchedule(keras.callbacks.Callback):
    """Every `steps` steps if that is given, or else every `epochs` epochs."""

    def __init__(self, epochs: float, steps: int | None) -> None:
        super().__init__()
        self._epochs = epochs
        self._steps = steps
        self.on_train_begin()

    def on_train_begin(self, logs: Any = None) -> None:
        self.epoch = 0
        self._step_in_epoch = 0
        self._epoch_length = (self.params or {}).get("steps")
        self.since: float = math.inf

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # Data of unknown length shows it by the end of its first epoch.
        self._epoch_length = self._epoch_length or self._step_in_epoch
        self.epoch = epoch
        self._step_in_epoch = 0

    @property
    def interval(self) -> float:
        """In steps. Infinite for as long as the length of an epoch is unknown."""
        if self._steps:
            return self._steps
        return round(self._epochs * self._epoch_length) if self._epoch_length else math.inf

    def tick(self) -> bool:
        """Count a step, and say whether a selection is due before it."""
        due = self.since >= self.interval
        self.since = 1 if due else self.since + 1
        self._step_in_epoch += 1
        return due
