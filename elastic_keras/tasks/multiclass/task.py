"""The task with every example counting the same."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from elastic_keras.errors import ElasticError
from elastic_keras.records.scores import Scorecard
from elastic_keras.records.training import Scores
from elastic_keras.tasks.calibration import TIE, Bounds, calibration_error, reliability
from elastic_keras.tasks.forms import Answer, Column, Guess, LastLayer
from elastic_keras.tasks.intervals import wilson
from elastic_keras.tasks.multiclass.confusion import from_confusion
from elastic_keras.tasks.names import places_among
from elastic_keras.tasks.task import Task, Thresholds, Units

VERY_UNEQUAL = 5  # times as many examples in the largest class as in the smallest


class Multiclass(Task):
    name = "multiclass"
    score_name = "accuracy"
    metrics: ClassVar = {
        "accuracy": "Accuracy",
        "balanced_accuracy": "Balanced accuracy",
        "calibration_error": "Calibration error",
    }
    main_metric = "accuracy"
    by_output_name = "accuracy"
    has_classes = True
    is_one_class = True
    may_try_logistic = True
    can_keep_columns = True
    activation = "softmax"
    output_name = "logits"
    output_meaning = "logits"
    answer_columns = ("rank", "class", "probability")

    def from_text(self, column: Column) -> tuple[list[str], np.ndarray]:
        return column.texts, np.arange(len(column.texts))

    def texts(self, labels: np.ndarray, names: list[str]) -> list[str]:
        return [names[label] for label in labels]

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

    def counts(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        return np.bincount(labels, minlength=outputs)

    def renumbered(self, labels: np.ndarray, names: list[str], known: list[str]) -> np.ndarray:
        """A class that is not among the known ones becomes -1."""
        return places_among(names, known)[labels]

    def has_output(self, labels: np.ndarray) -> np.ndarray:
        return labels >= 0

    def check_outputs(self, labels: np.ndarray, outputs: int) -> None:
        if (highest := int(labels.max(initial=0))) >= outputs:
            raise ElasticError(
                f"The labels go up to {highest}, but the model has {outputs} outputs. "
                f"Give it a head with {highest + 1}, and number the classes from 0."
            )

    def for_labels(self, labels: np.ndarray, balance: str = "auto") -> Task:
        return self.for_counts(np.unique(labels, return_counts=True)[1], balance)

    def for_counts(self, counts: np.ndarray, balance: str = "auto", units: Units = (1.0, 0.0)) -> Task:
        from elastic_keras.tasks.multiclass.balanced import BALANCED  # which extends this class

        if balance != "auto":
            return BALANCED if balance == "on" else MULTICLASS
        present = [count for count in counts if count]
        return BALANCED if present and max(present) >= VERY_UNEQUAL * min(present) else MULTICLASS

    def for_last_layer(self, layer: LastLayer, labels: np.ndarray) -> Task:
        from elastic_keras.tasks.multiclass.sigmoids import Binary, SigmoidPerClass  # which use this class

        is_squashed = layer.activation == "sigmoid"
        if layer.outputs > 1:
            return SigmoidPerClass(squashed=True, outputs=layer.outputs) if is_squashed else self
        if not np.isin(labels, (0, 1)).all():
            raise ElasticError(
                "The model has one output, which tells two classes apart, numbered 0 and 1. Give it one "
                "output per class. To learn a number, give it no activation and state task='regression'."
            )
        if layer.activation not in ("linear", "sigmoid"):
            raise self._unsuitable(layer, "two classes from one output", "a sigmoid, or no activation")
        return Binary(is_squashed)

    def weights(self, labels: np.ndarray, class_weights: np.ndarray | None = None) -> np.ndarray:
        if class_weights is None:
            return super().weights(labels)
        return np.asarray(class_weights, np.float32)[labels]

    def encoded(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        return (labels[:, None] == np.arange(outputs)).astype(np.float32)

    def targets(self, labels: np.ndarray, outputs: int, smoothing: float) -> np.ndarray:
        """Keras can smooth only one-hot targets."""
        return self.encoded(labels, outputs) if smoothing else labels

    def keras_objective(self, smoothing: float, from_logits: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        kind = "Categorical" if smoothing else "SparseCategorical"
        settings: dict[str, Any] = {"from_logits": from_logits}
        if smoothing:
            settings["label_smoothing"] = smoothing
        metric = {"class_name": f"{kind}Accuracy", "config": {"name": "accuracy"}}
        return {"class_name": f"{kind}Crossentropy", "config": settings}, metric

    def losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return -log_softmax(logits, axis=1)[np.arange(len(labels)), labels]

    def loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float:
        logs = log_softmax(logits, axis=1)
        each = (1 - smoothing) * logs[np.arange(len(labels)), labels] + smoothing * logs.mean(axis=1)
        return float(-np.mean(self.weights(labels) * each))

    def summed_loss_and_gradient(self, logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
        rows = np.arange(len(labels))
        logits = logits - logits.max(axis=1, keepdims=True)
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

    def main_score(self, logits: np.ndarray, labels: np.ndarray) -> float:
        return float((self.answers(logits) == labels).mean())

    def interval(self, logits: np.ndarray, labels: np.ndarray) -> list[float]:
        return wilson(self.main_score(logits, labels), len(labels))

    def summary(self, logits: np.ndarray, labels: np.ndarray, thresholds: Thresholds = None) -> Scores:
        recalls = [recall for recall in self.by_output(logits, labels) if recall is not None]
        return {
            "accuracy": float((self.answers(logits) == labels).mean()),
            "balanced_accuracy": float(np.mean(recalls)),
            "calibration_error": calibration_error(self._reliability(logits, labels)),
        }

    def by_output(self, logits: np.ndarray, labels: np.ndarray) -> list[float | None]:
        counts = np.bincount(labels, minlength=logits.shape[1])
        right = np.bincount(labels, self.answers(logits) == labels, minlength=logits.shape[1])
        return [float(found / count) if count else None for found, count in zip(right, counts, strict=True)]

    def _details(
        self,
        logits: np.ndarray,
        labels: np.ndarray,
        names: Sequence[str],
        thresholds: Thresholds,
        worth: float,
    ) -> Scorecard:
        pairs = Counter(zip(labels.tolist(), self.answers(logits).tolist(), strict=True))
        card = from_confusion([(*pair, count) for pair, count in sorted(pairs.items())], names, worth)
        card.reliability = self._reliability(logits, labels)
        return card

    def _reliability(self, logits: np.ndarray, labels: np.ndarray) -> list[list[float]]:
        return reliability(self.top_probabilities(logits), self.answers(logits) == labels)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits, axis=1)

    def are_logits(self, outputs: np.ndarray) -> bool:
        return not (outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=1e-2))

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(probabilities, 1e-30))

    def top_probabilities(self, logits: np.ndarray) -> np.ndarray:
        return self.probabilities(logits).max(axis=1)

    def answers(self, logits: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        return logits.argmax(axis=1)

    def answer(self, logits: np.ndarray, names: list[str], thresholds: Thresholds, top: int) -> Answer:
        probabilities = softmax(logits)
        ranked = np.argsort(-logits, kind="stable")[:top]
        return Answer(top=[Guess(names[number], float(probabilities[number])) for number in ranked])

    def agreement(
        self, expected: np.ndarray, found: np.ndarray, thresholds: Thresholds = None
    ) -> tuple[np.ndarray, float]:
        """The drift is the mean share of probability that moved."""
        before = self.probabilities(expected)
        after = self.probabilities(found)
        agrees = before[np.arange(len(after)), after.argmax(axis=1)] >= before.max(axis=1) - TIE
        return agrees, float(np.abs(before - after).sum(axis=1).mean() / 2)

    def in_words(self, stored: Any, names: list[str]) -> str:
        return names[stored]

    def outputs_in_words(self, names: list[str]) -> str:
        return f"{len(names)} classes"

    def in_plain_words(self, metric: str, value: float, names: list[str]) -> str:
        sequel = ", if every class counts the same" if metric == "balanced_accuracy" else ""
        return f"The model names the right class for {value:.1%} of new images{sequel}."

    def shown(self, main_score: float) -> str:
        return f"{main_score:.1%}"


MULTICLASS = Multiclass()
