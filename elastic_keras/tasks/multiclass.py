"""One class per example: softmax and cross-entropy. Labels are class numbers."""

from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax

from elastic_keras.errors import ElasticError
from elastic_keras.tasks.scores import wilson
from elastic_keras.tasks.task import Score, Task

_TEMPERATURES = np.geomspace(0.2, 5, 21)


class Multiclass(Task):
    def labels(self, given: np.ndarray, name: str) -> np.ndarray:
        if given.dtype.kind in "biuf":
            if given.ndim == 2 and given.shape[1] > 1 and np.allclose(given.sum(axis=1), 1, atol=1e-3):
                given = given.argmax(axis=1)
            if given.size == len(given) and np.all(np.isfinite(given) & (given >= 0) & (given % 1 == 0)):
                return given.ravel().astype(np.int64)
        raise ElasticError(
            f"The labels of {name} must be class numbers from 0, or one-hot. "
            "Number any named classes. For other targets, use ElasticModel."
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

    def accuracy(self, logits: np.ndarray, labels: np.ndarray) -> float:
        return float((logits.argmax(axis=1) == labels).mean())

    def interval(self, logits: np.ndarray, labels: np.ndarray) -> list[float]:
        return wilson(self.accuracy(logits, labels), len(labels))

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

    def score(self, logits: np.ndarray, labels: np.ndarray) -> Score:
        calibrated = min(self.loss(logits / temperature, labels) for temperature in _TEMPERATURES)
        return Score(self.accuracy(logits, labels), self.loss(logits, labels), calibrated)

    def targets(self, labels: np.ndarray, outputs: int, smoothing: float) -> np.ndarray:
        """Keras can smooth only one-hot targets."""
        return self.encoded(labels, outputs) if smoothing else labels

    def keras_objective(self, smoothing: float, from_logits: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        kind = "Categorical" if smoothing else "SparseCategorical"
        settings = {"from_logits": from_logits, **({"label_smoothing": smoothing} if smoothing else {})}
        metric = {"class_name": f"{kind}Accuracy", "config": {"name": "accuracy"}}
        return {"class_name": f"{kind}Crossentropy", "config": settings}, metric


MULTICLASS = Multiclass()
