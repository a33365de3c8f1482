"""A solved head, with the scores that it is judged by and the statistics that it came from."""

from dataclasses import dataclass

import numpy as np

from elastic_keras.heads.leave_out import Calibration, clearly_better
from elastic_keras.heads.linear import Linear
from elastic_keras.heads.statistics import Statistics
from elastic_keras.heads.tuning import Tuning
from elastic_keras.records.training import Training
from elastic_keras.tasks.calibration import LOGIT_SCALES
from elastic_keras.tasks.task import Task


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A model's logits for examples that it was not fitted to. `examples` has a number or a name for each."""

    examples: np.ndarray
    logits: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def score(self, task: Task) -> float:
        return task.main_score(self.logits, self.labels)

    def calibrated(self, task: Task) -> "HeldOut":
        """A trained model is then not judged by how sure of itself it is."""
        calibration = Calibration.of(self.logits, self.labels, task, LOGIT_SCALES)
        return HeldOut(self.examples, calibration(self.logits), self.labels)

    def among(self, other: "HeldOut") -> "HeldOut":
        """Of the examples that the other has scored too."""
        shared = np.isin(self.examples, other.examples)
        return HeldOut(self.examples[shared], self.logits[shared], self.labels[shared])

    def beats(self, other: "HeldOut", task: Task) -> bool:
        """On the examples that both have scored."""
        _, ours, theirs = np.intersect1d(self.examples, other.examples, return_indices=True)
        if not len(ours):
            return False
        return clearly_better(self.logits[ours], other.logits[theirs], self.labels[ours], task)


@dataclass(frozen=True, eq=False)
class Head:
    """`linear` gives logits from the features of every depth that `tuning` has a weight for, even one of 0.

    A head that was solved on one device has the indices of its `examples`, in the order of the statistics'
    rows, and their `groups`. `copies` are the indices of the held-out examples' likely copies, filled up with
    -1.
    """

    linear: Linear
    tuning: Tuning
    held_out: HeldOut
    statistics: Statistics | None
    examples: np.ndarray | None = None
    groups: np.ndarray | None = None
    copies: np.ndarray | None = None

    def describe(self, training: Training) -> None:
        training.chosen.head_penalty = self.tuning.penalty
        if self.statistics:
            training.train_examples = self.statistics.count
        elif self.examples is not None:
            training.train_examples = len(self.examples)
