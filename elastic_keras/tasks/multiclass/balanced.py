"""The task with every class counting the same, however few examples it has."""

from typing import Any

import numpy as np

from elastic_keras.tasks.calibration import Bounds, with_offsets
from elastic_keras.tasks.intervals import interval_of_mean
from elastic_keras.tasks.multiclass.task import Multiclass


class Balanced(Multiclass):
    """Its main score is the mean of the classes' recalls, and its losses are weighted to match."""

    is_balanced = True

    def class_weights(self, counts: np.ndarray) -> np.ndarray:
        return np.sum(counts) / np.count_nonzero(counts) / np.maximum(counts, 1)

    def weights(self, labels: np.ndarray, class_weights: np.ndarray | None = None) -> np.ndarray:
        if class_weights is None:
            class_weights = self.class_weights(np.bincount(labels))
        return super().weights(labels, class_weights)

    def main_score(self, logits: np.ndarray, labels: np.ndarray) -> float:
        return float(np.mean([recall for recall, _ in _recalls(logits, labels)]))

    def interval(self, logits: np.ndarray, labels: np.ndarray) -> list[float]:
        return interval_of_mean(_recalls(logits, labels))

    def losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self.weights(labels) * super().losses(logits, labels)

    def summed_loss_and_gradient(self, logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
        gradient = super().summed_loss_and_gradient(logits, labels)[1]
        loss = float(self.losses(logits, labels).sum(dtype=np.float64))
        return loss, self.weights(labels)[:, None] * gradient

    def calibration(self, scores: np.ndarray, labels: np.ndarray, bounds: Bounds) -> tuple[Any, Any]:
        """A ridge scores a rare class too low on new examples, however much it weighs the few that it has.

        A class's only example says nothing about that, since the head that scored it lacked the class.
        """
        recurs = np.bincount(labels, minlength=scores.shape[1]) > 1
        if recurs.sum() < 2:
            return super().calibration(scores, labels, bounds)
        rows = recurs[labels]
        scores = scores[rows][:, recurs]
        labels = (np.cumsum(recurs) - 1)[labels[rows]]
        first_scale = np.array([super().calibration(scores, labels, bounds)[0]])
        offset = np.zeros(len(recurs))
        scale, offset[recurs] = with_offsets(
            scores,
            lambda logits: self.summed_loss_and_gradient(logits, labels),
            first_scale,
            offset[recurs],
            bounds,
        )
        return scale, offset


def _recalls(logits: np.ndarray, labels: np.ndarray) -> list[tuple[float, int]]:
    counts = np.bincount(labels)
    right = np.bincount(labels, logits.argmax(axis=1) == labels)
    return [(float(right[label] / counts[label]), int(counts[label])) for label in np.flatnonzero(counts)]


BALANCED = Balanced()
