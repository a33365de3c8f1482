"""Test scores for the rows of the history and for the final model."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from elastic_keras import runtime
from elastic_keras.data.examples import MAX_SKIPPED_SHARE, Dataset, Examples
from elastic_keras.device import memory
from elastic_keras.errors import warn
from elastic_keras.features.classifier import Classifier
from elastic_keras.recipes.problem import Problem
from elastic_keras.records.scores import Scorecard
from elastic_keras.records.training import Moment, Training
from elastic_keras.reports.weakness import no_better_than_guessing
from elastic_keras.runs import scoring
from elastic_keras.runs.folder import Outputs
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.heat import Heat
from elastic_keras.tasks.task import Units

if TYPE_CHECKING:
    from elastic_keras.runs.tensorboard import TensorBoard


class _Test(NamedTuple):
    """The readable test images, their logits and any heat maps, at one moment."""

    moment: Moment
    examples: Examples
    logits: np.ndarray
    maps: list[Heat]


class Tester:
    """Tests every `every` epochs, or only at the end for 0."""

    def __init__(self, problem: Problem, data: Dataset, every: int, outputs: Outputs) -> None:
        self._problem = problem
        self._data = data
        self._every = every
        self._task = TASKS.of(data)
        self._is_paper = problem.options.recipe == "paper"
        self._latest: _Test | None = None
        self._log = _log_of(outputs)
        if self._is_paper:
            problem.profile()  # tests take the forms of its convolutions

    def end_epoch(self, history: list[Moment]) -> None:
        moment = history[-1]
        if self._every and moment.epoch and moment.epoch % self._every == 0:
            as_it_is = self._problem.network.in_keras.classifier
            self._test(as_it_is, self._data.test, moment, self._problem.task.units)
        if self._log:
            self._log.write(history)

    def finish(self, classifier: Classifier, test: Examples | None, training: Training) -> Scorecard:
        """Test the finished model, whose row becomes the last of the history. `test` is at its size."""
        memory.release()
        if not self._is_paper:  # the last round may have been undone
            training.history.append(Moment(seconds=training.train_seconds))
        last = training.history[-1]
        if self._latest is None or self._latest.moment is not last:
            self._test(classifier, test, last, self._task.units)
        if self._log:
            self._log.write(training.history)
        if self._latest is None:
            return Scorecard()
        _, examples, logits, maps = self._latest
        card = scoring.scorecard(
            self._task, self._data.class_names, training.thresholds, examples, logits, dict(enumerate(maps))
        )
        if verdict := no_better_than_guessing(card):
            warn(f"The test accuracy is {verdict}.")
        return card

    def _test(self, classify: Classifier, test: Examples | None, moment: Moment, units: Units) -> None:
        """`units` make the user's of the model's present outputs."""
        if not test:
            return
        with test.ledger.lenient():
            indices, outputs, maps = classify.with_maps(test, "Testing")
        lost = len(test) - len(indices)
        if lost > MAX_SKIPPED_SHARE * len(test):
            warn(f"{lost} of the {len(test)} test images are unreadable, and were not scored.")
        if not len(indices):
            return
        factor, offset = units
        logits = outputs * factor + offset
        examples = test.subset(indices)
        score = self._task.main_score(logits, examples.labels)
        moment.test_accuracy = None if np.isnan(score) else score
        moment.test_loss = self._task.loss(logits, examples.labels)
        self._latest = _Test(moment, examples, logits, maps)


def _log_of(outputs: Outputs) -> "TensorBoard | None":
    if outputs.tensorboard is None:
        return None
    runtime.start_quietly()
    from elastic_keras.runs.tensorboard import TensorBoard

    return TensorBoard(outputs.tensorboard, outputs.tag)
