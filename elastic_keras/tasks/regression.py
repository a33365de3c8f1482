"""Numbers as targets: squared error. Labels have one column for each output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from elastic_keras.errors import ElasticError
from elastic_keras.tasks.task import Score, Task, Thresholds

_POINTS = 1000
_CURVATURE = 0.1  # about a classifier's, so that the same penalties suit a fitted last layer
_LARGEST = 1e30


@dataclass(frozen=True, eq=False)
class Regression(Task):
    """Its accuracy is R². In training, outputs are targets less their `mean`, in units of their `spread`."""

    mean: Any = 0.0
    spread: Any = 1.0
    name, score_name = "regression", "R²"

    @classmethod
    def of(cls, labels: np.ndarray, centred: bool = True) -> "Regression":
        """A head without a bias cannot be `centred`."""
        mean = labels.mean(axis=0) * centred
        spread = np.sqrt(np.square(labels - mean).mean(axis=0))
        return cls(mean, np.where(spread > 0, spread, 1))

    @property
    def units(self) -> tuple[Any, Any]:
        return self.spread, self.mean

    def labels(self, given: np.ndarray, name: str) -> np.ndarray:
        if given.dtype.kind not in "biuf" or given.ndim > 2 or not (np.abs(1.0 * given) <= _LARGEST).all():
            raise ElasticError(
                f"The targets of {name} must be finite numbers, in one column for each output. "
                "Leave out the examples whose target is missing."
            )
        return given.reshape(len(given), -1).astype(np.float64)

    def encoded(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        return ((labels - self.mean) / self.spread).astype(np.float32)

    def answers(self, logits: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        return logits.astype(float) * self.spread + self.mean

    def main_score(self, logits: np.ndarray, labels: np.ndarray) -> float:
        errors, variance = np.square(self.answers(logits) - labels).mean(axis=0), labels.var(axis=0)
        return float(np.mean(1 - errors / np.where(variance > 0, variance, np.square(self.spread))))

    def losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.square((self.answers(logits) - labels) / self.spread).mean(axis=1)

    def loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float:
        return float(self.losses(logits, labels).mean())

    def summed_loss_and_gradient(self, logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
        errors = logits - self.encoded(labels, labels.shape[1])
        return _CURVATURE / 2 * np.square(errors).sum(dtype=np.float64), _CURVATURE * errors

    def score(self, logits: np.ndarray, labels: np.ndarray) -> Score:
        return Score(self.main_score(logits, labels), loss := self.loss(logits, labels), loss)

    def summary(
        self, logits: np.ndarray, labels: np.ndarray, thresholds: Thresholds = None
    ) -> dict[str, Any]:
        errors = self.answers(logits) - labels
        return {
            "mean_absolute_error": float(np.abs(errors).mean()),
            "root_mean_square_error": float(np.square(errors).mean() ** 0.5),
            "r_squared": self.main_score(logits, labels) if np.ptp(labels, axis=0).all() else None,
        }

    def details(
        self, logits: np.ndarray, labels: np.ndarray, names: Sequence[str], thresholds: Thresholds = None
    ) -> dict[str, Any]:
        pairs = np.c_[labels[:, 0], self.answers(logits)[:, 0]][:: 1 + len(labels) // _POINTS]
        return {"test_points": [[float(f"{value:.7g}") for value in pair] for pair in pairs]}

    def by_output(self, logits: np.ndarray, labels: np.ndarray) -> list[float | None]:
        return np.abs(self.answers(logits) - labels).mean(axis=0).tolist()

    def keras_objective(self, smoothing: float, from_logits: bool) -> tuple[dict[str, Any], None]:
        return {"class_name": "MeanSquaredError", "config": {}}, None


REGRESSION = Regression()
