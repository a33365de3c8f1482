"""Test scores for the rows of history and for the final model, and TensorBoard's copy of those rows."""

from typing import Any

import numpy as np
import tensorflow as tf

from elastic_keras.data.examples import MAX_SKIPPED_SHARE, Examples
from elastic_keras.errors import warn
from elastic_keras.features.classifier import Classifier
from elastic_keras.runs import scoring
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.results import UNTESTED
from elastic_keras.tasks.choice import TASKS
from elastic_keras.tasks.scores import no_better_than_largest_class
from elastic_keras.tasks.task import Task, Thresholds

_TAGS = {
    "train_accuracy": "train/accuracy",
    "train_loss": "train/classification_loss",
    "learning_rate": "train/learning_rate",
    "test_accuracy": "test/accuracy",
    "test_loss": "test/classification_loss",
}

History = list[dict[str, Any]]


class Tester:
    """Tests every `every` epochs, or only at the end for 0. `task` is the one that the model trains for."""

    def __init__(
        self, classify: Classifier, task: Task, test: Examples | None, every: int, outputs: Outputs
    ) -> None:
        self.classify, self._task, self._test, self._every = classify, TASKS[task.name], test, every
        self._units = task.units
        self._logs, self._suffix = outputs.tensorboard, f".{outputs.tag}.v2"
        self._latest: tuple[dict[str, Any], np.ndarray, np.ndarray] | None = None
        self._writer: Any = None
        self._written: set[tuple[int, str]] = set()

    def end_epoch(self, history: History) -> None:
        if self._every and history[-1]["epoch"] % self._every == 0:
            self._add_test(history[-1])
        self._write(history)

    def finish(self, history: History, class_names: list[str], thresholds: Thresholds) -> dict[str, Any]:
        """Test the final model, whose row is the last. Returns the result's fields about the test."""
        last, self._units = history[-1], (1.0, 0.0)
        if not self._latest or self._latest[0] is not last:
            self._add_test(last)
        self._write(history)
        if not self._test or not self._latest:
            return dict(UNTESTED)
        _, indices, logits = self._latest
        return scoring.scores(self._task, class_names, thresholds, self._test.subset(indices), logits)

    def _add_test(self, row: dict[str, Any]) -> None:
        if self._test:
            with self._test.ledger.lenient():
                indices, logits = self.classify(self._test, "Testing")
            if (lost := len(self._test) - len(indices)) > MAX_SKIPPED_SHARE * len(self._test):
                warn(f"{lost} of the {len(self._test)} test images are unreadable, and were not scored.")
            if not len(indices):
                return
            logits = logits * self._units[0] + self._units[1]
            score = self._task.score(logits, self._test.labels[indices])
            row.update(test_accuracy=score.accuracy, test_loss=score.loss)
            self._latest = row, indices, logits

    def _write(self, history: History) -> None:
        if self._logs is None:
            return
        if self._writer is None:
            for path in self._logs.glob(f"events.*{self._suffix}"):  # an interrupted attempt's
                path.unlink()
            self._writer = tf.summary.create_file_writer(str(self._logs), filename_suffix=self._suffix)
        for step, row in enumerate(history, 1):
            for key in {key for key in _TAGS if key in row and (step, key) not in self._written}:
                with self._writer.as_default(step):
                    tf.summary.scalar(_TAGS[key], row[key])
                self._written.add((step, key))
        self._writer.flush()


def warn_if_trivial(result: dict[str, Any]) -> None:
    if verdict := no_better_than_largest_class(result):
        warn(f"The test accuracy is {verdict}.")
