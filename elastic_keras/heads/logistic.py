"""A logistic head in place of the ridge, where few features have to tell many classes apart.

Least squares then blurs neighbouring classes. A logistic regression has no shortcut to cross-validation, but
on so few features it is cheap to fit once for each fold.
"""

import timeit

import numpy as np
from scipy.optimize import minimize

from elastic_keras.heads import bursts
from elastic_keras.heads.leave_out import Calibration
from elastic_keras.heads.linear import Linear, one_thread
from elastic_keras.heads.sample import Sample, Solution
from elastic_keras.heads.tuning import Tuning
from elastic_keras.tasks.calibration import LOGIT_SCALES
from elastic_keras.tasks.task import Task

# L2 penalties on the summed loss, for features scaled to a mean square norm of 1. Strongest first, since
# each fit starts from the last one's answer.
_PENALTIES = (1e-1, 1e-2, 1e-3, 1e-4)
_ITERATIONS = 60
_CONSTANT = (
    0.2  # that the bias multiplies. As large as a strong feature, it keeps the problem well conditioned
)
_FOLDS = 5
_FEWEST_CLASSES = 10
_FEWEST_PER_CLASS = 10
_MOST_FEATURES = 1024


def _used(sample: Sample, tuning: Tuning) -> np.ndarray:
    return np.flatnonzero(sample.scaling.weighted(tuning.weights).factor)


def may_help(sample: Sample, tuning: Tuning) -> bool:
    rows = len(sample.rows)
    many_classes = _FEWEST_CLASSES <= sample.outputs <= rows / _FEWEST_PER_CLASS
    few_features = 0 < len(_used(sample, tuning)) <= min(rows, _MOST_FEATURES)
    return sample.task.may_try_logistic and many_classes and few_features and not sample.views


def seconds_needed(sample: Sample, tuning: Tuning) -> float:
    """An estimate, from the time of a fit's two matrix products on this device."""
    x = np.ones((min(len(sample.rows), 512), len(_used(sample, tuning))), np.float32)
    weights = np.ones((x.shape[1], sample.outputs), np.float32)
    with one_thread():
        products = min(timeit.repeat(lambda: x.T @ (x @ weights), number=1, repeat=3))
    one_fit = 0.1 + _ITERATIONS * 1.5 * products * len(sample.rows) / len(x)
    return (_FOLDS + 3) * one_fit


def solve(sample: Sample, tuning: Tuning, ridge: Solution) -> Solution:
    """The `ridge` knows the groups and the copies, which stay in one fold. With too few groups, it is
    returned.
    """
    examples, columns = np.nonzero(ridge.copies >= 0)
    groups = bursts.joined(len(sample.rows), ridge.groups, np.c_[examples, ridge.copies[examples, columns]])
    if groups.max() + 1 < 4 * _FOLDS:
        return ridge
    folds = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _FOLDS
    used = _used(sample, tuning)
    scaling = sample.scaling.weighted(tuning.weights)
    x = (sample.x[np.ix_(sample.rows, used)] - scaling.mean[used]) * scaling.factor[used]
    labels = sample.labels

    head, penalty = _tuned(sample, x, folds == 0)
    scores = np.zeros((len(labels), sample.outputs), np.float32)
    for fold in range(_FOLDS):
        if fold:
            head = fit(sample.task, x[folds != fold], labels[folds != fold], sample.outputs, penalty)
        scores[folds == fold] = head(x[folds == fold])
    scores = scores[: sample.judged]
    calibration = Calibration.of(scores, labels[: sample.judged], sample.task, LOGIT_SCALES)
    head = calibration.after(fit(sample.task, x, labels, sample.outputs, penalty, head))
    kernel = np.zeros_like(ridge.head.kernel)
    kernel[used] = head.kernel
    whole = Linear(kernel, head.bias).after_scaling(scaling.mean, scaling.factor)
    return Solution(whole, calibration(scores), ridge.groups, ridge.copies)


def _tuned(sample: Sample, x: np.ndarray, held: np.ndarray) -> tuple[Linear, float]:
    """Weaken the penalty for as long as the `held` examples' loss falls. Returns the last head, and its
    penalty.
    """
    task = sample.task
    heads: list[Linear] = []
    least = np.inf
    for penalty in _PENALTIES:
        head = fit(
            task, x[~held], sample.labels[~held], sample.outputs, penalty, heads[-1] if heads else None
        )
        scores = head(x[held])
        logits = Calibration.of(scores, sample.labels[held], task, LOGIT_SCALES)(scores)
        loss = task.loss(logits, sample.labels[held])
        if heads and loss >= least:
            break
        heads.append(head)
        least = loss
    return heads[-1], _PENALTIES[len(heads) - 1]


def fit(
    task: Task, x: np.ndarray, labels: np.ndarray, outputs: int, penalty: float, start: Linear | None = None
) -> Linear:
    """Minimises the task's loss by L-BFGS."""
    centre = x.mean(axis=0)
    z = x - centre
    scale = float(np.sqrt(np.einsum("ij,ij->i", z, z).mean())) or 1.0
    z /= scale
    initial = np.zeros((x.shape[1] + 1, outputs))
    if start is not None:
        initial[:-1] = start.kernel * scale
        initial[-1] = start(centre) / _CONSTANT

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(initial.shape).astype(np.float32)
        loss, errors = task.summed_loss_and_gradient(z @ weights[:-1] + _CONSTANT * weights[-1], labels)
        gradient = np.vstack([z.T @ errors, _CONSTANT * errors.sum(axis=0)])
        return loss + penalty / 2 * np.square(flat).sum(), gradient.ravel() + penalty * flat

    settings = {"maxiter": _ITERATIONS, "maxcor": 6, "ftol": 1e-4}
    with one_thread():
        found = minimize(objective, initial.ravel(), jac=True, method="L-BFGS-B", options=settings)
    weights = found.x.reshape(initial.shape).astype(np.float32)
    kernel = weights[:-1] / scale
    return Linear(kernel, _CONSTANT * weights[-1] - centre @ kernel)
