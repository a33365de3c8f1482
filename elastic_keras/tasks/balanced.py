"""One class per example, where every class counts the same however few examples it has."""

from typing import Any

import numpy as np
from scipy.special import log_softmax

from elastic_keras.tasks.calibration import Bounds, with_offsets
from elastic_keras.tasks.multiclass import MULTICLASS, Multiclass
from elastic_keras.tasks.scores import interval_of_mean

VERY_UNEQUAL = 5  # times as many examples in the largest class as in the smallest


class Balanced(Multiclass):
    """Its accuracy is the mean of the classes' recalls, and its losses are weighted to match."""

    is_balanced = True

    def weights(self, labels: np.ndarray) -> np.ndarray:
        return class_weights(np.bincount(labels))[labels].astype(np.float32)

    def main_score(self, logits: np.ndarray, labels: np.ndarray) -> float:
        return float(np.mean([recall for recall, _ in _recalls(logits, labels)]))

    def interval(self, logits: np.ndarray, labels: np.ndarray) -> list[float]:
        return interval_of_mean(_recalls(logits, labels))

    def losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self.weights(labels) * super().losses(logits, labels)

    def loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float:
        logs = log_softmax(logits, axis=1)
        each = (1 - smoothing) * logs[np.arange(len(labels)), labels] + smoothing * logs.mean(axis=1)
        return float(-np.mean(self.weights(labels) * each))

    def summed_loss_and_gradient(self, logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
        gradient = super().summed_loss_and_gradient(logits, labels)[1]
        loss = float(self.losses(logits, labels).sum(dtype=np.float64))
        return loss, self.weights(labels)[:, None] * gradient

    def calibration(self, scores: np.ndarray, labels: np.ndarray, bounds: Bounds) -> tuple[Any, Any]:
        """A ridge scores a rare class too low on new examples, however much it weighs the few that it has.

        A class's only example says nothing about that, since the head that scored it lacked the class.
        """
        known = np.bincount(labels, minlength=scores.shape[1]) > 1
        if known.sum() < 2:
            return super().calibration(scores, labels, bounds)
        scores, labels = scores[known[labels]][:, known], (np.cumsum(known) - 1)[labels[known[labels]]]
        start = np.array([super().calibration(scores, labels, bounds)[0]]), np.zeros(known.sum())
        offset = np.zeros(len(known))
        scale, offset[known] = with_offsets(
            scores, lambda logits: self.summed_loss_and_gradient(logits, labels), *start, bounds
        )
        return scale, offset


def _recalls(logits: np.ndarray, labels: np.ndarray) -> list[tuple[float, int]]:
    counts, right = np.bincount(labels), np.bincount(labels, logits.argmax(axis=1) == labels)
    return [(float(right[label] / counts[label]), int(counts[label])) for label in np.flatnonzero(counts)]


BALANCED = Balanced()


def class_weights(counts: np.ndarray) -> np.ndarray:
    """What one example of each class counts for, if all the classes are to count the same."""
    return counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)


def for_counts(counts: np.ndarray, balance: str) -> Multiclass:
    """The task for classes with so many training examples, where `balance` is 'auto', 'on' or 'off'."""
    is_unequal = counts.max() >= VERY_UNEQUAL * counts[counts > 0].min()
    return BALANCED if balance == "on" or (balance == "auto" and is_unequal) else MULTICLASS
