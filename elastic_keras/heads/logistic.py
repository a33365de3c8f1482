"""Fit a classifier's head exactly, as a logistic regression on its input features."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController

from elastic_keras.tasks.task import Score, Task

# L2 penalties on the summed loss, for features scaled to a mean square norm of 1. Strongest first, since
# each fit starts from the last one's answer.
PENALTIES = (1e-1, 1e-2, 1e-3, 1e-4)
DEFAULT_PENALTY = 1e-2
_ITERATIONS = 60


@dataclass(frozen=True, eq=False)
class Linear:
    kernel: np.ndarray
    bias: np.ndarray
    penalty: float = DEFAULT_PENALTY

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.kernel + self.bias

    def then(self, scale: Any, offset: Any) -> "Linear":
        """The head whose outputs are this one's, times `scale` and plus `offset`."""
        kernel, bias = self.kernel * np.asarray(scale, np.float32), self.bias * scale + offset
        return Linear(kernel, bias.astype(np.float32), self.penalty)


def softened(head: Linear, task: Task, x: np.ndarray, y: np.ndarray, smoothing: float) -> Linear:
    """The head scaled to suit smoothed labels. Its predictions are the same.

    A fitted head is all but certain of its training images. Trained on as it is, the first updates would
    bend the backbone only to take that certainty back.
    """
    logits = head(x)
    scale = np.float32(min(np.geomspace(0.05, 1, 14), key=lambda s: task.loss(s * logits, y, smoothing)))
    return Linear(head.kernel * scale, head.bias * scale, head.penalty)


@dataclass(frozen=True)
class Regression:
    """Minimises the task's loss by L-BFGS. A fit stops early once `out_of_time()` says so."""

    task: Task
    outputs: int
    use_bias: bool
    out_of_time: Callable[[], bool]

    def fit(self, x: np.ndarray, y: np.ndarray, penalty: float, start: Linear | None = None) -> Linear:
        centre = x.mean(axis=0) * self.use_bias
        z = x - centre
        scale = float(np.sqrt(np.einsum("ij,ij->i", z, z).mean())) or 1.0
        z /= scale
        shape = (x.shape[1] + 1, self.outputs)
        # A bias multiplies a constant as large as a strong feature, which keeps the problem well conditioned.
        constant = 0.2 * self.use_bias

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = flat.reshape(shape).astype(np.float32)
            loss, errors = self.task.summed_loss_and_gradient(z @ weights[:-1] + constant * weights[-1], y)
            gradient = np.vstack([z.T @ errors, constant * errors.sum(axis=0)])
            return loss + penalty / 2 * np.square(flat).sum(), gradient.ravel() + penalty * flat

        def check_time(_: Any) -> None:
            if self.out_of_time():
                raise StopIteration

        initial = np.zeros(shape)
        if start is not None:
            initial[:-1], initial[-1] = start.kernel * scale, start(centre) / (constant or 1)
        settings = {"maxiter": _ITERATIONS, "maxcor": 6, "ftol": 1e-4}
        with one_thread():
            found = minimize(
                objective, initial.ravel(), jac=True, method="L-BFGS-B", callback=check_time, options=settings
            )
        weights = found.x.reshape(shape).astype(np.float32)
        kernel = weights[:-1] / scale
        return Linear(kernel, constant * weights[-1] - centre @ kernel, penalty)

    def tune(
        self, x: np.ndarray, y: np.ndarray, val_x: np.ndarray, val_y: np.ndarray
    ) -> tuple[Linear, Score]:
        """Weaken the penalty for as long as the validation loss falls."""
        best: tuple[Linear, Score] | None = None
        for penalty in PENALTIES:
            head = self.fit(x, y, penalty, best[0] if best else None)
            score = self.task.score(head(val_x), val_y)
            if best and score.calibrated_loss >= best[1].calibrated_loss:
                break
            best = head, score
            if self.out_of_time():
                break
        assert best is not None
        return best


def seconds_to_fit(examples: int, features: int, classes: int) -> float:
    """An estimate of one fit, from the time of its two matrix products on this device."""
    rows = min(examples, 512)
    x, w = np.ones((rows, features), np.float32), np.ones((features, classes), np.float32)
    times = []
    for _ in range(3):
        start = time.perf_counter()
        with one_thread():
            x.T @ (x @ w)
        times.append(time.perf_counter() - start)
    return 0.1 + _ITERATIONS * 1.5 * min(times) * examples / rows


def bytes_to_fit(examples: int, features: int, classes: int) -> int:
    """L-BFGS keeps about 25 copies of the weights, in double precision."""
    return 200 * features * classes + 4 * examples * (2 * features + 4 * classes)


def one_thread() -> AbstractContextManager[Any]:
    """NumPy and SciPy each bring a pool of threads that spin while they wait, and so starve each other."""
    return _thread_pools().limit(limits=1, user_api="blas")


_thread_pools = cache(ThreadpoolController)
