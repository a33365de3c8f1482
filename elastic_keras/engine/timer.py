"""End Keras's `fit` within a budget, with time for its last validation and the callbacks that follow."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import keras
import tensorflow as tf

from elastic_keras.common.units import format_duration
from elastic_keras.errors import warn
from elastic_keras.session.session import LATE, USABLE

_SAFETY = 1.15
_VALIDATION_STEP = 0.8  # of a training step, until a validation has been timed
_UNKNOWN_VALIDATION = 0.25  # of the budget, if its length is not known either
_Found = TypeVar("_Found")


@dataclass(frozen=True)
class Validation:
    """What `fit` was told to validate on."""

    data: Any
    split: float
    steps: int | None
    batch_size: int

    def batches(self, training_steps: int) -> float | None:
        """Of the size that training uses. None if that is not known."""
        if self.data is None:
            return math.ceil(training_steps * self.split / (1 - self.split))
        if isinstance(self.data, tuple | list):
            return math.ceil(keras.tree.flatten(self.data[0])[0].shape[0] / self.batch_size)
        if self.steps:
            return self.steps
        if isinstance(self.data, tf.data.Dataset):
            length = int(self.data.cardinality())
            return length if length >= 0 else None
        return getattr(self.data, "num_batches", None)


class FitTimer(keras.callbacks.Callback):
    """It must be the last callback, so that it sees how long the others take."""

    def __init__(self, budget: float) -> None:
        super().__init__()
        self._budget = budget

    def start(self, validation: Validation) -> None:
        self._start = time.perf_counter()
        self._validation = validation
        self._steps: deque[float] = deque(maxlen=9)
        self._selecting = 0.0
        self._closing: float | None = None
        self._last_step: float | None = None
        self._validated = False

    def _left(self) -> float:
        return self._start + USABLE * self._budget - time.perf_counter() - _SAFETY * self._closing_seconds()

    def off_the_clock(self, work: Callable[[], _Found]) -> _Found:
        before = time.perf_counter()
        found = work()
        self._start += time.perf_counter() - before
        return found

    def step(self, train: Callable[[bool], _Found], reselect: bool) -> _Found:
        """Stop the fit unless there is time for another step. A selection needs time to pay off."""
        reselect = reselect and self._left() > 3 * self._selecting
        before = time.perf_counter()
        logs = train(reselect)
        now = time.perf_counter()
        if reselect or not self._selecting:
            self._selecting = max(self._selecting, now - before)
        else:
            self._steps.append(now - (self._last_step or before))
        self._last_step = now
        if self._left() < 1.5 * statistics.median(self._steps or [0]):
            self.model.stop_training = True
        return logs

    def on_test_end(self, logs: Any = None) -> None:
        self._validated = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._last_step and (self._validated or self._validation_steps() == 0):
            self._closing = max(time.perf_counter() - self._last_step, (self._closing or 0) / 2)
        self._last_step = None
        self._validated = False
        if self._left() < 2 * statistics.median(self._steps or [0]):
            self.model.stop_training = True

    def on_train_end(self, logs: Any = None) -> None:
        if (took := time.perf_counter() - self._start) > LATE * self._budget:
            warn(
                f"The fit took {format_duration(took)}, which is over its budget. It cannot end before one "
                "step and one validation are done, so allow more time or validate on less."
            )

    def _closing_seconds(self) -> float:
        """From the last step to the end of its epoch. The first validation is traced too."""
        if self._closing is not None:
            return self._closing
        if (steps := self._validation_steps()) is None:
            return _UNKNOWN_VALIDATION * self._budget
        if not steps:
            return 0.0
        return _VALIDATION_STEP * steps * statistics.median(self._steps or [0]) + self._selecting / 4

    def _validation_steps(self) -> float | None:
        return self._validation.batches(self.params.get("steps") or 0)
