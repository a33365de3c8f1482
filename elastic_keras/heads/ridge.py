"""The head for up to a few thousand examples: ridge regression on all taps, in its dual form."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from elastic_keras.heads import bursts, leave_out
from elastic_keras.heads.leave_out import Calibration
from elastic_keras.heads.linear import Linear
from elastic_keras.heads.sample import Sample, Solution
from elastic_keras.heads.scaling import Scaling, Widths, width_of
from elastic_keras.heads.tuning import USUAL_PENALTY, Tuning, best_tuning

_WORTH_A_DEPTH = 1.04  # a small sample overrates the deep ones, whose features need fewer examples


@dataclass(frozen=True, eq=False)
class _Relations:
    """What is left out with an example: its whole group, or if it has none, its `neighbours`."""

    groups: np.ndarray
    neighbours: np.ndarray
    judged_groups: list[np.ndarray]

    @classmethod
    def of(cls, sample: Sample, gram: np.ndarray) -> "_Relations":
        """From the Gram matrix with equal weights for the depths, which it uses up."""
        _mirror(gram)
        norms = gram.diagonal().copy()
        distances = (norms[row] + norms - 2 * gram[:, row] for row in range(len(gram)))
        groups = bursts.joined(len(gram), sample.groups, bursts.burst_pairs(distances, sample.class_sizes))
        judged = [rows for rows in bursts.members_of(groups) if len(rows) > 1 and rows[0] < sample.judged]
        return cls(groups, leave_out.neighbourhoods(_inverted(gram, USUAL_PENALTY)), judged)

    def left_out_scores(self, sample: Sample, inverse: np.ndarray, duals: np.ndarray) -> np.ndarray:
        """An example's views are left out with it."""
        starts = range(0, len(duals), len(sample.rows))
        own = self.neighbours[: sample.judged]
        neighbours = np.hstack([np.where(own < 0, -1, own + start) for start in starts])
        errors = leave_out.errors_without_neighbours(inverse, duals, neighbours)
        for rows in self.judged_groups:
            judged = rows[rows < sample.judged]
            members = np.concatenate([rows + start for start in starts])
            errors[judged] = leave_out.errors_without_group(inverse, duals, members)[: len(judged)]
        return sample.targets[: sample.judged] - errors


@dataclass(frozen=True)
class _Trial:
    loss: float
    score: float


class Search:
    """Cross-validates a sample under many weights and penalties. It holds a Gram matrix for each depth."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._depths = len(sample.widths)
        self._grams = [
            _gram([sample.x], sample.rows, sample.scaling, range(depth, depth + 1))
            for depth in range(self._depths)
        ]
        self._relations = _Relations.of(sample, self._gram(Tuning.of([1] * self._depths)))
        self._tried: dict[str, _Trial] = {}

    def _gram(self, tuning: Tuning) -> np.ndarray:
        gram = np.zeros_like(self._grams[0])
        for weight, part in zip(tuning.weights, self._grams, strict=True):
            blas.saxpy(part.ravel("F"), gram.ravel("F"), a=weight)
        return gram

    def _inverse(self, tuning: Tuning) -> np.ndarray:
        return _inverted(self._gram(tuning), tuning.penalty / self._sample.weights)

    def _trial(self, tuning: Tuning) -> _Trial:
        key = repr(tuning)
        if key not in self._tried:
            sample = self._sample
            labels = sample.labels[: sample.judged]
            inverse = self._inverse(tuning)
            scores = self._relations.left_out_scores(sample, inverse, inverse @ sample.targets)
            logits = Calibration.of(scores, labels, sample.task)(scores)
            loss = sample.task.loss(logits, labels, 1 / (len(labels) + 1))
            self._tried[key] = _Trial(loss, sample.task.main_score(logits, labels))
        return self._tried[key]

    def _loss(self, tuning: Tuning) -> float:
        return self._trial(tuning).loss

    def scores_alone(self) -> list[float]:
        """The task's main score with each depth on its own."""
        windows = (Tuning.window(depth, depth + 1, self._depths) for depth in range(self._depths))
        return [self._trial(window).score for window in windows]

    def depths_needed(self) -> int:
        """Up to half of the depths go, from the last one on, while the head does as well without them."""
        deeper: list[float] = []
        for end in range(self._depths, (self._depths - 1) // 2, -1):
            loss = min(self._loss(Tuning.window(first, end, self._depths)) for first in range(end))
            if deeper and loss > _WORTH_A_DEPTH * min(deeper):
                break
            deeper.append(loss)
        return self._depths + 1 - len(deeper)

    def best(self, out_of_time: Callable[[], bool] = lambda: False) -> Tuning:
        return best_tuning(self._loss, self._depths, self._sample.judged, out_of_time)

    def solve(self, tuning: Tuning) -> Solution:
        """As `solve` does for a sample without views, but from the Gram matrices that are at hand."""
        scaling = self._sample.scaling.weighted(tuning.weights)
        return _solution(self._sample, scaling, self._inverse(tuning), self._relations)


def solve(sample: Sample, tuning: Tuning) -> Solution:
    depths = range(len(sample.widths))
    evenly = sample.scaling.weighted(Tuning.of([1] * len(depths)).weights)
    relations = _Relations.of(sample, _gram([sample.x], sample.rows, evenly, depths))
    scaling = sample.scaling.weighted(tuning.weights)
    gram = _gram(sample.parts, sample.rows, scaling, depths)
    views = len(sample.parts)
    inverse = _inverted(gram, tuning.penalty * views / np.tile(sample.weights, views))
    return _solution(sample, scaling, inverse, relations)


def solve_scaled(sample: Sample, gram: np.ndarray, penalty: float) -> Solution:
    """For features that are scaled already, and whose Gram matrix the caller keeps up to date."""
    relations = _Relations.of(sample, gram.copy().T)
    inverse = _inverted(gram.copy().T, penalty / sample.weights)
    zeros = np.zeros(sample.x.shape[1], np.float32)
    return _solution(sample, Scaling(sample.widths, zeros, zeros + 1), inverse, relations)


def fit_scaled(x: np.ndarray, gram: np.ndarray, targets: np.ndarray, penalty: float) -> Linear:
    """The same without cross-validation, so it gives scores and not logits."""
    duals = _inverted(gram.copy().T, penalty) @ targets
    return Linear(x.T @ duals, duals.sum(axis=0))


def bytes_needed(rows: int, searched_rows: int, widths: Widths, outputs: int) -> int:
    """About the peak memory of a search and a solve, without the features."""
    grams = max((len(widths) + 2) * searched_rows**2, rows**2)
    return 4 * (grams + outputs * (2 * width_of(widths) + 8 * rows))


def least_squares(x: np.ndarray, targets: np.ndarray) -> Linear:
    """With the usual scaling and penalty, and no cross-validation."""
    rows = np.arange(len(x))
    scaling = Scaling.of(x, rows, [[x.shape[1]]])
    scaled = (x - scaling.mean) * scaling.factor
    head = fit_scaled(scaled, _gram([x], rows, scaling, range(1)).T, targets, USUAL_PENALTY)
    return head.after_scaling(scaling.mean, scaling.factor)


def _solution(sample: Sample, scaling: Scaling, inverse: np.ndarray, relations: _Relations) -> Solution:
    duals = inverse @ np.tile(sample.targets, (len(sample.parts), 1))
    scores = relations.left_out_scores(sample, inverse, duals)
    calibration = Calibration.of(scores, sample.labels[: sample.judged], sample.task)
    kernel = np.zeros((len(scaling.mean), sample.outputs), np.float32)
    for tap, values in scaling.taps(sample.parts, sample.rows, range(len(sample.widths))):
        kernel[tap] = values.T @ duals
    head = calibration.after(Linear(kernel, duals.sum(axis=0)))
    del kernel  # with thousands of classes, each copy counts
    copies = leave_out.likely_copies(inverse, relations.neighbours[: sample.judged])
    return Solution(
        head.after_scaling(scaling.mean, scaling.factor), calibration(scores), relations.groups, copies
    )


def _gram(parts: list[np.ndarray], rows: np.ndarray, scaling: Scaling, depths: range) -> np.ndarray:
    """Only its upper triangle is filled."""
    gram = np.zeros((len(parts) * len(rows),) * 2, np.float32, order="F")
    for _, values in scaling.taps(parts, rows, depths):
        gram = blas.ssyrk(1.0, values.T, 1.0, gram, trans=True, overwrite_c=True)
    return gram


def _mirror(matrix: np.ndarray) -> None:
    """Fill the lower triangle from the upper one, in place."""
    for row in range(1, len(matrix)):
        matrix[row, :row] = matrix[:row, row]


def _inverted(gram: np.ndarray, penalty: np.ndarray | float) -> np.ndarray:
    """In place. The bias is the weight of one more feature, which is always 1.

    An example counts for more where its `penalty` is smaller.
    """
    gram += 1
    gram[np.diag_indices_from(gram)] += penalty
    inverse = lapack.spotri(cholesky(gram), overwrite_c=True)[0]
    _mirror(inverse)
    return inverse.T


def cholesky(matrix: np.ndarray) -> np.ndarray:
    """The upper factor, in place."""
    factor, failure = lapack.spotrf(matrix, overwrite_a=True, clean=False)
    if failure:
        raise np.linalg.LinAlgError("The head's equations have no solution.")
    return factor
