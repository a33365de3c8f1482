"""One class per example, for a user's own model that was not built for a softmax."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from elastic_keras.records.training import Scores
from elastic_keras.tasks.multiclass.task import MULTICLASS
from elastic_keras.tasks.multilabel.task import Multilabel
from elastic_keras.tasks.task import Thresholds


class Binary(Multilabel):
    """Two classes from one output, which is high for the second."""

    name = "multiclass"
    score_name = "accuracy"
    metrics: ClassVar = {"accuracy": "Accuracy", "calibration_error": "Calibration error"}
    main_metric = "accuracy"

    def numbered_names(self, outputs: int) -> list[str]:
        return ["0", "1"]

    def main_score(self, logits: np.ndarray, labels: np.ndarray) -> float:
        return float((self.answers(logits) == labels).mean())

    def thresholds(self, logits: np.ndarray, labels: np.ndarray) -> Thresholds:
        return None

    def summary(self, logits: np.ndarray, labels: np.ndarray, thresholds: Thresholds = None) -> Scores:
        found = super().summary(logits, labels)
        return {name: found[name] for name in self.metrics}

    def shown(self, main_score: float) -> str:
        return MULTICLASS.shown(main_score)


@dataclass(frozen=True)
class SigmoidPerClass(Multilabel):
    """Each class is learnt as a label of its own."""

    outputs: int = 0

    def labels(self, given: np.ndarray, name: str) -> np.ndarray:
        numbers = MULTICLASS.labels(given, name)
        MULTICLASS.check_outputs(numbers, self.outputs)
        return super().labels(MULTICLASS.encoded(numbers, self.outputs), name)
