"""The callbacks that the recipes give to `fit`."""

import math
from collections.abc import Callable
from typing import Any

import keras

from elastic_keras import console
from elastic_keras.options import Clock


class Progress(keras.callbacks.Callback):
    """One bar for the whole fit. `on_epoch` gets each epoch's row of history."""

    def __init__(self, label: str, clock: Clock, on_epoch: Callable[[dict[str, Any]], None]) -> None:
        super().__init__()
        self._label, self._clock, self._on_epoch = label, clock, on_epoch
        self.steps = 0

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if hasattr(self, "_bar"):
            self._bar.close()

    def on_train_begin(self, logs: Any = None) -> None:
        self._bar = console.progress(self._label, self.params["epochs"] * self.params["steps"], "step")

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Not at the batch's end: a hook there makes Keras start threads and copy the logs at each step.
        self._bar.update(self.steps - self._bar.n)
        self.steps += 1

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._bar.set_postfix(epoch=epoch + 1, loss=f"{logs['loss']:.3f}", refresh=False)
        self._bar.update(self.steps - self._bar.n)
        self._on_epoch(
            {
                "epoch": epoch + 1,
                "seconds": self._clock(),
                "train_loss": float(logs["loss"]),
                "train_accuracy": float(logs["accuracy"]),
                "learning_rate": float(self.model.optimizer.learning_rate),
            }
        )


class RateUntilDeadline(keras.callbacks.Callback):
    """A short warm-up and a cosine decay, which ends at the last step or the deadline, whichever is first."""

    _WARM_UP = 0.1

    def __init__(self, peak: float, clock: Clock, deadline: float) -> None:
        super().__init__()
        self._peak, self._clock, self._deadline = peak, clock, deadline
        self._step = 0
        self._progress = 0.0
        self._step_seconds = 0.0
        self._last = clock()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        now = self._clock()
        if self._step > 1:  # the first step includes its trace
            self._step_seconds += (now - self._last - self._step_seconds) / min(self._step - 1, 10)
        self._last = now
        steps_left = float(self.params["epochs"] * self.params["steps"] - self._step)
        if self._step_seconds:
            steps_left = min(steps_left, (self._deadline - now) / self._step_seconds)
        if steps_left < 2 or now >= self._deadline:
            self.model.stop_training = True  # after the step that is about to run

        stride = (1 - self._progress) / max(steps_left, 1)
        middle = self._progress + stride / 2
        share = min(middle / self._WARM_UP, 1) * (1 + math.cos(math.pi * middle)) / 2
        self.model.optimizer.learning_rate.assign(self._peak * share)
        self._progress += stride
        self._step += 1
