"""Test scores for the rows of the history and for the final model, and TensorBoard's copy of those rows."""

from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.data.examples import MAX_SKIPPED_SHARE, Dataset, Examples
from elastic_keras.device import memory
from elastic_keras.errors import warn
from elastic_keras.features.classifier import Classifier
from elastic_keras.profiling.profiler import forms_of
from elastic_keras.recipes.problem import Problem
from elastic_keras.records.scores import Scorecard
from elastic_keras.records.training import Moment, Training
from elastic_keras.reports.weakness import no_better_than_guessing
from elastic_keras.runs import scoring
from elastic_keras.runs.folder import Outputs
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.task import Units

_TAGS = {
    "train_accuracy": "train/accuracy",
    "train_loss": "train/classification_loss",
    "learning_rate": "train/learning_rate",
    "test_accuracy": "test/accuracy",
    "test_loss": "test/classification_loss",
}


class _Test(NamedTuple):
    """The readable test images and their logits, at one moment."""

    moment: Moment
    examples: Examples
    logits: np.ndarray


class Tester:
    """Tests every `every` epochs, or only at the end for 0."""

    def __init__(self, problem: Problem, data: Dataset, every: int, outputs: Outputs) -> None:
        self._problem = problem
        self._data = data
        self._every = every
        self._task = TASKS[data.task]
        self._is_paper = problem.options.recipe == "paper"
        forms = forms_of(problem.profile()) if self._is_paper else None
        self._classify = Classifier(
            problem.anatomy.model, problem.anatomy.inputs, forms, problem.profiler.xla
        )
        self._latest: _Test | None = None
        self._log = _TensorBoard(outputs.tensorboard, outputs.tag) if outputs.tensorboard else None

    def end_epoch(self, history: list[Moment]) -> None:
        moment = history[-1]
        if self._every and moment.epoch and moment.epoch % self._every == 0:
            self._test(moment, self._problem.task.units)
        if self._log:
            self._log.write(history)

    def finish(self, model: keras.Model, training: Training) -> Scorecard:
        """Test the finished `model`, whose row becomes the last of the history."""
        problem = self._problem
        if model is not problem.anatomy.model:
            self._classify = Classifier(model, problem.anatomy.inputs, None, problem.profiler.xla)
        memory.release()
        if not self._is_paper:  # the last round may have been undone
            training.history.append(Moment(seconds=training.train_seconds))
        last = training.history[-1]
        if self._latest is None or self._latest.moment is not last:
            self._test(last, self._task.units)
        if self._log:
            self._log.write(training.history)
        if self._latest is None:
            return Scorecard()
        _, examples, logits = self._latest
        card = scoring.scorecard(self._task, self._data.class_names, training.thresholds, examples, logits)
        if verdict := no_better_than_guessing(card):
            warn(f"The test accuracy is {verdict}.")
        return card

    def _test(self, moment: Moment, units: Units) -> None:
        """`units` make the user's of the model's present outputs."""
        test = self._data.test
        if not test:
            return
        with test.ledger.lenient():
            indices, outputs = self._classify(test, "Testing")
        lost = len(test) - len(indices)
        if lost > MAX_SKIPPED_SHARE * len(test):
            warn(f"{lost} of the {len(test)} test images are unreadable, and were not scored.")
        if not len(indices):
            return
        factor, offset = units
        logits = outputs * factor + offset
        examples = test.subset(indices)
        moment.test_accuracy = self._task.main_score(logits, examples.labels)
        moment.test_loss = self._task.loss(logits, examples.labels)
        self._latest = _Test(moment, examples, logits)


class _TensorBoard:
    """`tag` marks this run's files, which replace those of an attempt that was interrupted."""

    def __init__(self, folder: Path, tag: str) -> None:
        self._folder = folder
        self._suffix = f".{tag}.v2"
        self._writer: tf.summary.SummaryWriter | None = None
        self._written: set[tuple[int, str]] = set()

    def write(self, history: list[Moment]) -> None:
        """Whatever is new in it."""
        if self._writer is None:
            for path in self._folder.glob(f"events.*{self._suffix}"):
                path.unlink()
            self._writer = tf.summary.create_file_writer(str(self._folder), filename_suffix=self._suffix)
        for step, moment in enumerate(history, 1):
            for field, tag in _TAGS.items():
                value = getattr(moment, field)
                if value is not None and (step, field) not in self._written:
                    with self._writer.as_default(step):
                        tf.summary.scalar(tag, value)
                    self._written.add((step, field))
        self._writer.flush()
