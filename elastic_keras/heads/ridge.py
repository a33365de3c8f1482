"""The one-pass head for up to a few thousand examples: ridge regression on all taps, in its dual form."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from elastic_keras.heads.leave_out import (
    COPY,
    Calibrated,
    blocks_of,
    close_in,
    errors_without_group,
    left_out_errors,
    near_duplicates,
)
from elastic_keras.heads.logistic import Linear
from elastic_keras.heads.scaling import Scaling, Widths, width_of
from elastic_keras.tasks.task import Task

# Penalties are on the summed square error, for features with a mean square norm of 1.
USUAL_PENALTY, _PENALTY_STEP, _PENALTY_STEPS = 0.3, 3.0, 4
# A setting changes only if the loss falls by this share, and by this much in its sum over the examples.
_LEAST_GAIN, _LEAST_SUMMED_GAIN = 0.01, 1.0
_WORTH_A_DEPTH = 1.04  # a small sample overrates the deep ones, whose features need fewer examples


@dataclass(frozen=True)
class Tuning:
    """The weight of each depth, which add up to 1, and the penalty."""

    weights: list[float]
    penalty: float = USUAL_PENALTY

    @classmethod
    def of(cls, weights: Iterable[float], penalty: float = USUAL_PENALTY) -> "Tuning":
        shares = np.array(list(weights), float)
        return cls((shares / shares.sum()).tolist(), penalty)

    @classmethod
    def window(cls, first: int, end: int, depths: int) -> "Tuning":
        return cls.of(first <= depth < end for depth in range(depths))


def best_tuning(
    loss: Callable[[Tuning], float], depths: int, judged: int, out_of_time: Callable[[], bool] = lambda: False
) -> Tuning:
    """From equal weights, it leaves out early depths, moves the penalty, and then each weight.

    `loss` is a mean over `judged` examples, and is asked for the same tuning many times.
    """
    best = Tuning.window(0, depths, depths)

    def improves(new: Tuning) -> bool:
        return loss(best) - loss(new) > max(_LEAST_GAIN * loss(best), _LEAST_SUMMED_GAIN / judged)

    def follow(candidates: Iterable[Tuning]) -> bool:
        """Take them in turn for as long as each is a gain."""
        nonlocal best
        start = best
        for candidate in candidates:
            if out_of_time() or not improves(candidate):
                break
            best = candidate
        return best is not start

    for first in range(1, depths):
        follow([Tuning.window(first, depths, depths)])
    for step in (1 / _PENALTY_STEP, _PENALTY_STEP):
        if follow([Tuning(best.weights, best.penalty * step**n) for n in range(1, _PENALTY_STEPS)]):
            break
    for depth in np.flatnonzero(best.weights)[::-1]:
        for factor in (3, 1 / 3):
            moved = np.where(np.arange(depths) == depth, factor, 1) * best.weights
            if follow([Tuning.of(moved, best.penalty)]):
                break
    return best


@dataclass(frozen=True, eq=False)
class Solution:
    """`head` takes unscaled features and gives logits.

    `left_out` has the first examples' cross-validated logits. `copies` numbers their likely copies, or is -1.
    """

    head: Linear
    left_out: np.ndarray
    copies: np.ndarray

    @classmethod
    def of(
        cls,
        kernel: np.ndarray,
        bias: np.ndarray,
        scaling: Scaling,
        penalty: float,
        scores: Calibrated,
        copies: np.ndarray,
    ) -> "Solution":
        """From the weights on scaled features, which it uses up."""
        kernel *= scores.scale * scaling.factor[:, None]
        bias = scores.scale * bias + scores.offset - np.einsum("f,fo", scaling.mean, kernel, dtype=float)
        return cls(
            Linear(kernel.astype(np.float32, copy=False), bias.astype(np.float32), penalty),
            scores.logits,
            copies,
        )


@dataclass(frozen=True, eq=False)
class Sample:
    """Labelled features: these `rows` of `x`, which is not copied. The first `judged` are scored.

    `stated` numbers the groups that the user named, which are left out whole.
    """

    x: np.ndarray
    rows: np.ndarray
    labels: np.ndarray
    widths: Widths
    task: Task
    outputs: int
    judged: int
    stated: np.ndarray | None = None

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling.of(self.x, self.rows, self.widths)

    @cached_property
    def targets(self) -> np.ndarray:
        return self.task.encoded(self.labels, self.outputs)

    @cached_property
    def weights(self) -> np.ndarray:
        return self.task.weights(self.labels)

    def first(self, count: int) -> "Sample":
        rows, labels = self.rows[:count], self.labels[:count]
        stated = None if self.stated is None else self.stated[:count]
        return replace(self, rows=rows, labels=labels, judged=min(self.judged, count), stated=stated)

    def left_out(self, inverse: np.ndarray, duals: np.ndarray, groups: np.ndarray) -> Calibrated:
        errors = left_out_errors(inverse, duals, groups[: self.judged])
        if self.stated is not None:
            sizes = np.bincount(self.stated)[self.stated]
            with_views = np.tile(self.stated, len(duals) // len(self.stated))
            for row, error in errors_without_group(inverse, duals, with_views).items():
                if row < self.judged and sizes[row] > 1:
                    errors[row] = error
        return Calibrated.of(self.targets[: self.judged] - errors, self.labels[: self.judged], self.task)


class Search:
    """Cross-validates a sample under many weights and penalties. It holds a Gram matrix for each depth."""

    def __init__(self, sample: Sample) -> None:
        self._sample, self._depths = sample, len(sample.widths)
        self._grams = [
            _gram([sample.x], sample.rows, sample.scaling, range(d, d + 1)) for d in range(self._depths)
        ]
        self._groups = near_duplicates(self._inverse(Tuning.of([1] * self._depths), weighted=False))
        self._tried: dict[str, tuple[float, float]] = {}

    def _inverse(self, tuning: Tuning, weighted: bool = True) -> np.ndarray:
        gram = np.zeros_like(self._grams[0])
        for weight, part in zip(tuning.weights, self._grams, strict=True):
            blas.saxpy(part.ravel("F"), gram.ravel("F"), a=weight)
        return _inverted(gram, tuning.penalty / self._sample.weights if weighted else tuning.penalty)

    def _scores(self, tuning: Tuning) -> tuple[float, float]:
        """The left-out loss and accuracy."""
        if (key := repr(tuning)) not in self._tried:
            sample, inverse = self._sample, self._inverse(tuning)
            scores = sample.left_out(inverse, inverse @ sample.targets, self._groups)
            self._tried[key] = (
                scores.loss,
                sample.task.main_score(scores.logits, sample.labels[: sample.judged]),
            )
        return self._tried[key]

    def _loss(self, tuning: Tuning) -> float:
        return self._scores(tuning)[0]

    def accuracy_alone(self) -> list[float]:
        return [
            self._scores(Tuning.window(depth, depth + 1, self._depths))[1] for depth in range(self._depths)
        ]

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
        return _solution(self._sample, [self._sample.x], tuning, self._inverse(tuning), self._groups)


def solve(sample: Sample, tuning: Tuning, views: Iterable[np.ndarray] = ()) -> Solution:
    """Each of `views` is like `sample.x`, but of altered examples. They are left out with their originals."""
    parts, depths = [sample.x, *views], range(len(sample.widths))

    def inverse(parts: list[np.ndarray], tuning: Tuning, weights: np.ndarray | float = 1.0) -> np.ndarray:
        gram = _gram(parts, sample.rows, sample.scaling.weighted(tuning.weights), depths)
        return _inverted(gram, tuning.penalty * len(parts) / weights)

    groups = near_duplicates(inverse(parts[:1], Tuning.of([1] * len(depths))))
    return _solution(
        sample, parts, tuning, inverse(parts, tuning, np.tile(sample.weights, len(parts))), groups
    )


def bytes_needed(rows: int, searched_rows: int, widths: Widths, outputs: int) -> int:
    """About the peak memory of a search and a solve, without the features."""
    grams = max((len(widths) + 2) * searched_rows**2, rows**2)
    return 4 * (grams + outputs * (2 * width_of(widths) + 8 * rows))


def least_squares(x: np.ndarray, targets: np.ndarray) -> Linear:
    """With the usual scaling and penalty, and no cross-validation."""
    rows = np.arange(len(x))
    scaling = Scaling.of(x, rows, [[x.shape[1]]])
    duals = _inverted(_gram([x], rows, scaling, range(1)), USUAL_PENALTY) @ targets
    kernel = (x - scaling.mean).T @ duals * scaling.factor[:, None] ** 2
    return Linear(kernel, duals.sum(axis=0) - scaling.mean @ kernel, USUAL_PENALTY)


def _solution(
    sample: Sample, parts: list[np.ndarray], tuning: Tuning, inverse: np.ndarray, groups: np.ndarray
) -> Solution:
    scaling, count = sample.scaling.weighted(tuning.weights), len(sample.rows)
    duals = inverse @ np.tile(sample.targets, (len(parts), 1))
    kernel = np.zeros((len(scaling.mean), sample.outputs), np.float32)
    for tap, values in scaling.taps(parts, sample.rows, range(len(sample.widths))):
        kernel[tap] = values.T @ duals
    copies = np.where(close_in(blocks_of(inverse, groups), COPY), groups, -1)[: sample.judged, 1:]
    groups = np.hstack([np.where(groups < 0, -1, groups + count * number) for number in range(len(parts))])
    scores = sample.left_out(inverse, duals, groups)
    return Solution.of(kernel, duals.sum(axis=0), scaling, tuning.penalty, scores, copies)


def _gram(parts: list[np.ndarray], rows: np.ndarray, scaling: Scaling, depths: range) -> np.ndarray:
    """Only its upper triangle is filled."""
    gram = np.zeros((len(parts) * len(rows),) * 2, np.float32, order="F")
    for _, values in scaling.taps(parts, rows, depths):
        gram = blas.ssyrk(1.0, values.T, 1.0, gram, trans=True, overwrite_c=True)
    return gram


def _inverted(gram: np.ndarray, penalty: np.ndarray | float) -> np.ndarray:
    """In place. The bias is the weight of one more feature, which is always 1.

    An example counts for more where its `penalty` is smaller.
    """
    gram += 1
    gram[np.diag_indices_from(gram)] += penalty
    inverse = lapack.spotri(cholesky(gram), overwrite_c=True)[0]
    for row in range(1, len(inverse)):
        inverse[row, :row] = inverse[:row, row]
    return inverse.T


def cholesky(matrix: np.ndarray) -> np.ndarray:
    """The upper factor, in place."""
    factor, failure = lapack.spotrf(matrix, overwrite_a=True, clean=False)
    if failure:
        raise np.linalg.LinAlgError("The head's equations have no solution.")
    return factor
