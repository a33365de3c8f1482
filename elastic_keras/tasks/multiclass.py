"""One class per example: softmax and cross-entropy. Labels are class numbers."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from elastic_keras.errors import ElasticError
from elastic_keras.tasks.calibration import Bounds, calibration_error, reliability
from elastic_keras.tasks.scores import scores_from, wilson
from elastic_keras.tasks.task import Task, Thresholds


class Multiclass(Task):
    name, score_name = "multiclass", "accuracy"

    def labels(self, given: np.ndarray, name: str) -> np.ndarray:
        if given.dtype.kind in "biuf":
            if given.ndim == 2 and given.shape[1] > 1 and np.allclose(given.sum(axis=1), 1, atol=1e-3):
                given = given.argmax(axis=1)
            if given.size == len(given) and np.all(np.isfinite(given) & (given >= 0) & (given % 1 == 0)):
                return given.ravel().astype(np.int64)
        raise ElasticError(
            f"The labels of {name} must be class numbers from 0, or one-hot. "
            "Number any named classes. For other targets, state task='multilabel' or 'regression'."
        )

    def check_outputs(self, labels: np.ndarray, outputs: int) -> None:
        if (highest := int(labels.max(initial=0))) >= outputs:
            raise ElasticError(
                f"The labels go up to {highest}, but the model has {outputs} outputs. "
                f"Give it a head with {highest + 1}, and number the classes from 0."
            )

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits, axis=1)

    def are_logits(self, outputs: np.ndarray) -> bool:
        return not (outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=1e-2))

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(probabilities, 1e-30))

    def encoded(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        return (labels[:, None] == np.arange(outputs)).astype(np.float32)

    def main_score(self, logits: np.ndarray, labels: np.ndarray) -> float:
        return float((logits.argmax(axis=1) == labels).mean())

    def interval(self, logits: np.ndarray, labels: np.ndarray) -> list[float]:
        return wilson(self.main_score(logits, labels), len(labels))

    def losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return -log_softmax(logits, axis=1)[np.arange(len(labels)), labels]

    def loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float:
        logs = log_softmax(logits, axis=1)
        return float(-(1 - smoothing) * logs[np.arange(len(labels)), labels].mean() - smoothing * logs.mean())

    def summed_loss_and_gradient(self, logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
        rows, logits = np.arange(len(labels)), logits - logits.max(axis=1, keepdims=True)
        gradient = np.exp(logits)
        sums = gradient.sum(axis=1)
        gradient /= sums[:, None]
        gradient[rows, labels] -= 1
        return (np.log(sums) - logits[rows, labels]).sum(dtype=np.float64), gradient

    def calibration(self, scores: np.ndarray, labels: np.ndarray, bounds: Bounds) -> tuple[Any, Any]:
        """Labels are smoothed by one example's worth, so that a few flawless ones do not imply certainty."""
        best = minimize_scalar(
            lambda power: self.loss(float(np.exp(power)) * scores, labels, 1 / (len(labels) + 1)),
            bounds=np.log(bounds),
            options={"xatol": 0.02},
        )
        return float(np.exp(best.x)), 0.0

    def answers(self, logits: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        return logits.argmax(axis=1)

    def summary(
        self, logits: np.ndarray, labels: np.ndarray, thresholds: Thresholds = None
    ) -> dict[str, Any]:
        return {
            "accuracy": float((self.answers(logits) == labels).mean()),
            "balanced_accuracy": float(np.mean([r for r in self.by_output(logits, labels) if r is not None])),
            "calibration_error": calibration_error(self._reliability(logits, labels)),
        }

    def _reliability(self, logits: np.ndarray, labels: np.ndarray) -> list[list[float]]:
        return reliability(self.probabilities(logits).max(axis=1), self.answers(logits) == labels)

    def details(
        self, logits: np.ndarray, labels: np.ndarray, names: Sequence[str], thresholds: Thresholds = None
    ) -> dict[str, Any]:
        pairs = Counter(zip(labels.tolist(), self.answers(logits).tolist(), strict=True))
        confusion = [[*pair, count] for pair, count in sorted(pairs.items())]
        bands = self._reliability(logits, labels)
        return {"confusion": confusion, **scores_from(confusion, names), "reliability": bands}

    def by_output(self, logits: np.ndarray, labels: np.ndarray) -> list[float | None]:
        counts, right = (
            np.bincount(labels, w, logits.shape[1]) for w in (None, self.answers(logits) == labels)
        )
        return [float(found / count) if count else None for found, count in zip(right, counts, strict=True)]

    def targets(self, labels: np.ndarray, outputs: int, smoothing: float) -> np.ndarray:
        """Keras can smooth only one-hot targets."""
        return self.encoded(labels, outputs) if smoothing else labels

    def keras_objective(self, smoothing: float, from_logits: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        kind = "Categorical" if smoothing else "SparseCategorical"
        settings = {"from_logits": from_logits, **({"label_smoothing": smoothing} if smoothing else {})}
        metric = {"class_name": f"{kind}Accuracy", "config": {"name": "accuracy"}}
        return {"class_name": f"{kind}Crossentropy", "config": settings}, metric


MULTICLASS = Multiclass()
