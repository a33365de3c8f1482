"""End Keras's `fit` within a budget, with time for its last validation and the callbacks that follow."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

import keras
import tensorflow as tf

from elastic_keras.common.units import format_duration
from elastic_keras.errors import warn

_USABLE, _LATE, _SAFETY = 0.97, 1.02, 1.15
_VALIDATION_STEP = 0.8  # of a training step, until a validation has been timed
_UNKNOWN_VALIDATION = 0.25  # of the budget, if its length is not known either
_Found = TypeVar("_Found")


class FitTimer(keras.callbacks.Callback):
    """It must be the last callback, so that it sees how long the others take."""

    def __init__(self, budget: float) -> None:
        super().__init__()
        self._budget = budget

    def start(self, arguments: dict[str, Any]) -> None:
        """With the arguments of `fit`."""
        self._start, self._arguments = time.perf_counter(), arguments
        self._steps: deque[float] = deque(maxlen=9)
        self._selecting = 0.0
        self._closing: float | None = None
        self._last_step: float | None = None
        self._validated = False

    def _left(self) -> float:
        return self._start + _USABLE * self._budget - time.perf_counter() - _SAFETY * self._closing_seconds()

    def off_the_clock(self, work: Callable[[], _Found]) -> _Found:
        before, found = time.perf_counter(), work()
        self._start += time.perf_counter() - before
        return found

    def step(self, train: Callable[[bool], _Found], reselect: bool) -> _Found:
        """Stop the fit unless there is time for another step. A selection needs time to pay off."""
        reselect = reselect and self._left() > 3 * self._selecting
        before = time.perf_counter()
        logs, now = train(reselect), time.perf_counter()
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
        self._last_step, self._validated = None, False
        if self._left() < 2 * statistics.median(self._steps or [0]):
            self.model.stop_training = True

    def on_train_end(self, logs: Any = None) -> None:
        if (took := time.perf_counter() - self._start) > _LATE * self._budget:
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
        return (
            steps and _VALIDATION_STEP * steps * statistics.median(self._steps or [0]) + self._selecting / 4
        )

    def _validation_steps(self) -> float | None:
        """In batches of the size that training uses. None if that is not known."""
        given = self._arguments
        data, share = given.get("validation_data"), given.get("validation_split") or 0
        if data is None:
            return math.ceil((self.params.get("steps") or 0) * share / (1 - share))
        if isinstance(data, tuple | list):
            return math.ceil(keras.tree.flatten(data[0])[0].shape[0] / (given.get("batch_size") or 32))
        if given.get("validation_steps"):
            return given["validation_steps"]
        if isinstance(data, tf.data.Dataset):
            return length if (length := int(data.cardinality())) >= 0 else None
        return getattr(data, "num_batches", None)
