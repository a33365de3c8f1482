"""A logistic head in place of the ridge, where few features have to tell many classes apart.

Least squares then blurs neighbouring classes. A logistic regression has no shortcut to cross-validation, but
on so few features it is cheap to fit once for each fold.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from elastic_keras.heads.logistic import Linear, Regression, seconds_to_fit
from elastic_keras.heads.ridge import Sample, Solution, Tuning
from elastic_keras.tasks.calibration import LOGIT_SCALES

_FOLDS, _FEWEST_CLASSES, _FEWEST_PER_CLASS, _MOST_FEATURES = 5, 10, 10, 1024


def _used(sample: Sample, tuning: Tuning) -> np.ndarray:
    return np.flatnonzero(sample.scaling.weighted(tuning.weights).factor)


def is_narrow(sample: Sample, tuning: Tuning) -> bool:
    rows, enough = len(sample.rows), _FEWEST_CLASSES <= sample.outputs <= len(sample.rows) / _FEWEST_PER_CLASS
    return (
        sample.task.name == "multiclass"
        and enough
        and 0 < len(_used(sample, tuning)) <= min(rows, _MOST_FEATURES)
    )


def seconds_needed(sample: Sample, tuning: Tuning) -> float:
    return (_FOLDS + 3) * seconds_to_fit(len(sample.rows), len(_used(sample, tuning)), sample.outputs)


def solve(sample: Sample, tuning: Tuning, ridge: Solution) -> Solution:
    """The `ridge` knows the copies, which stay in one fold."""
    used, scaling, y = _used(sample, tuning), sample.scaling.weighted(tuning.weights), sample.labels
    x = (sample.x[np.ix_(sample.rows, used)] - scaling.mean[used]) * scaling.factor[used]
    folds, regression = (
        _folds(sample, ridge.copies),
        Regression(sample.task, sample.outputs, True, lambda: False),
    )
    if folds is None:
        return ridge
    head, _ = regression.tune(x[folds > 0], y[folds > 0], x[folds == 0], y[folds == 0])
    logits = np.zeros((len(y), sample.outputs), np.float32)
    for fold in range(_FOLDS):
        head = regression.fit(x[folds != fold], y[folds != fold], head.penalty) if fold else head
        logits[folds == fold] = head(x[folds == fold])
    logits = logits[: sample.judged]
    scale, offset = sample.task.calibration(logits, y[: sample.judged], LOGIT_SCALES)
    head = regression.fit(x, y, head.penalty, head).then(scale, offset)
    kernel = np.zeros_like(ridge.head.kernel)
    kernel[used] = head.kernel * scaling.factor[used, None]
    whole = Linear(kernel, head.bias - scaling.mean @ kernel, tuning.penalty)
    return Solution(whole, (scale * logits + offset).astype(np.float32), ridge.copies)


def _folds(sample: Sample, copies: np.ndarray) -> np.ndarray | None:
    """None if there are too few unrelated examples."""
    count, (rows, columns) = len(sample.rows), np.nonzero(copies >= 0)
    pairs = np.array([rows, copies[rows, columns]])
    if sample.stated is not None:
        _, first, number = np.unique(sample.stated, return_index=True, return_inverse=True)
        pairs = np.hstack([pairs, [np.arange(count), first[number]]])
    total, groups = connected_components(
        sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (count, count))
    )
    return np.random.default_rng(0).permutation(total)[groups] % _FOLDS if total >= 4 * _FOLDS else None
