"""A linear head, and the threads that solving one may use."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import ThreadpoolController

from elastic_keras.tasks.task import Task


@dataclass(frozen=True, eq=False)
class Linear:
    kernel: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.kernel + self.bias

    def then(self, scale: ArrayLike, offset: ArrayLike) -> "Linear":
        """The head whose outputs are this one's, times `scale` and plus `offset`."""
        bias = self.bias * np.asarray(scale) + np.asarray(offset)
        return Linear(self.kernel * np.asarray(scale, np.float32), bias.astype(np.float32))

    def after_scaling(self, mean: np.ndarray, factor: np.ndarray) -> "Linear":
        """The head that gives for `x` what this one gives for `(x - mean) * factor`."""
        kernel = (self.kernel * factor[:, None]).astype(np.float32, copy=False)
        bias = self.bias - np.einsum("f,fo", mean, kernel, dtype=float)
        return Linear(kernel, bias.astype(np.float32))

    def before_scaling(self, mean: np.ndarray, factor: np.ndarray) -> "Linear":
        """The reverse of `after_scaling`."""
        kernel = self.kernel / np.where(factor, factor, np.inf)[:, None]
        return Linear(kernel.astype(np.float32), self(mean).astype(np.float32))

    def without_bias(self, x: np.ndarray) -> "Linear":
        """The nearest head for a layer that has none: the features `x` stand in for the constant as best they
        can.
        """
        x = x.astype(float)
        gram = x @ x.T
        gram[np.diag_indices_from(gram)] += 1e-4 * gram.trace() / len(x) + 1e-30
        constant = x.T @ np.linalg.solve(gram, np.ones(len(x)))
        return Linear(
            (self.kernel + np.outer(constant, self.bias)).astype(np.float32), np.zeros_like(self.bias)
        )

    def softened(self, task: Task, x: np.ndarray, labels: np.ndarray, smoothing: float) -> "Linear":
        """Scaled to suit smoothed labels. Its predictions are the same.

        A fitted head is all but certain of its training images. Trained on as it is, the first updates would
        bend the backbone only to take that certainty back.
        """
        logits = self(x)
        scale = min(
            np.geomspace(0.05, 1, 14), key=lambda factor: task.loss(factor * logits, labels, smoothing)
        )
        return self.then(scale, 0)


def one_thread() -> AbstractContextManager[Any]:
    """NumPy and SciPy each bring a pool of threads that spin while they wait, and so starve each other."""
    return _thread_pools().limit(limits=1, user_api="blas")


_thread_pools = cache(ThreadpoolController)
