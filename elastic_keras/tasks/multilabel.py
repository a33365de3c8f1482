"""Any number of labels per example: a sigmoid for each. Labels are rows of 0 and 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from elastic_keras.errors import ElasticError
from elastic_keras.tasks.calibration import Bounds, calibration_error, reliability, with_offsets
from elastic_keras.tasks.scores import wilson
from elastic_keras.tasks.task import Task, Thresholds

_CURVE_POINTS = 50
_LEAST_FOR_THRESHOLD = 5  # examples with the label, and without it


@dataclass(frozen=True)
class Multilabel(Task):
    """Its accuracy is the mean average precision. A `squashed` model ends in the sigmoid."""

    squashed: bool = False
    name, score_name = "multilabel", "mean average precision"

    def labels(self, given: np.ndarray, name: str) -> np.ndarray:
        if given.dtype.kind not in "biuf" or given.ndim > 2 or not np.isin(given, (0, 1)).all():
            raise ElasticError(
                f"The labels of {name} must be 0 or 1, in one column for each label. For other targets, use "
                "task='regression' with a linear output, or ElasticModel."
            )
        return given.reshape(len(given), -1).astype(np.uint8)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return expit(logits)

    def are_logits(self, outputs: np.ndarray) -> bool:
        return not self.squashed

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        return logit(probabilities.clip(1e-30, 1 - 1e-7))

    def encoded(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        return labels.astype(np.float32)

    def answers(self, logits: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        return (expit(logits.astype(float)) >= np.asarray(thresholds or 0.5)).astype(np.uint8)

    def main_score(self, logits: np.ndarray, labels: np.ndarray) -> float:
        found = [_average_precision(*pair) for pair in zip(logits.T, labels.T, strict=True) if pair[1].any()]
        return float(np.mean(found or [0]))

    def losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (np.logaddexp(0, logits) - labels * logits).mean(axis=1)

    def loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float:
        return float(self.losses(logits, (1 - smoothing) * labels + smoothing / 2).mean())

    def summed_loss_and_gradient(self, logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
        return labels.shape[1] * self.losses(logits, labels).sum(dtype=np.float64), expit(logits) - labels

    def calibration(self, scores: np.ndarray, labels: np.ndarray, bounds: Bounds) -> tuple[Any, Any]:
        """Platt's scaling, for each label."""
        centre, targets = scores.mean(axis=0), (len(labels) * labels.astype(float) + 0.5) / (len(labels) + 1)
        start = np.full(len(centre), np.prod(bounds) ** 0.5), logit(targets.mean(axis=0))
        scale, offset = with_offsets(
            scores - centre, lambda logits: self.summed_loss_and_gradient(logits, targets), *start, bounds, 0
        )
        return scale, offset - scale * centre

    def thresholds(self, logits: np.ndarray, labels: np.ndarray) -> Thresholds:
        """For each label, the probability from which on it has the best F1 score."""
        found = []
        for scores, truth in zip(logits.T, labels.T, strict=True):
            if min(truth.sum(), len(truth) - truth.sum()) < _LEAST_FOR_THRESHOLD:
                found.append(0.5)
                continue
            cuts, hits, named = _cuts(scores, truth)
            best = int(np.argmax(hits / (named + hits[-1])))
            found.append(float(expit(cuts[best : best + 2].mean())))
        return found

    def summary(
        self, logits: np.ndarray, labels: np.ndarray, thresholds: Thresholds = None
    ) -> dict[str, Any]:
        named, present = self.answers(logits, thresholds), labels.any(axis=0)
        f1 = 2 * (named & labels).sum(axis=0)[present] / (named + labels).sum(axis=0)[present]
        return {
            "accuracy": float((named == labels).all(axis=1).mean()),
            "mean_average_precision": self.main_score(logits, labels) if present.any() else None,
            "macro_f1": float(f1.mean()) if present.any() else None,
            "calibration_error": calibration_error(reliability(expit(logits), labels)),
        }

    def details(
        self, logits: np.ndarray, labels: np.ndarray, names: Sequence[str], thresholds: Thresholds = None
    ) -> dict[str, Any]:
        answers = self.answers(logits, thresholds)
        rows = [_label_row(*each) for each in zip(names, logits.T, labels.T, answers.T, strict=True)]
        return {
            "test_accuracy_interval": wilson(float((answers == labels).all(axis=1).mean()), len(labels)),
            "test_labels": rows,
            "reliability": reliability(expit(logits), labels),
        }

    def by_output(self, logits: np.ndarray, labels: np.ndarray) -> list[float | None]:
        return [
            _average_precision(s, t) if t.any() else None for s, t in zip(logits.T, labels.T, strict=True)
        ]

    def keras_objective(self, smoothing: float, from_logits: bool) -> tuple[dict[str, Any], None]:
        settings = {"from_logits": from_logits, "label_smoothing": smoothing}
        return {"class_name": "BinaryCrossentropy", "config": settings}, None


class Binary(Multilabel):
    """Two classes from one output, which is high for the second."""

    name, score_name = "multiclass", "accuracy"

    def main_score(self, logits: np.ndarray, labels: np.ndarray) -> float:
        return float((self.answers(logits) == labels).mean())

    def thresholds(self, logits: np.ndarray, labels: np.ndarray) -> Thresholds:
        return None

    def summary(
        self, logits: np.ndarray, labels: np.ndarray, thresholds: Thresholds = None
    ) -> dict[str, Any]:
        found = super().summary(logits, labels)
        return {name: found[name] for name in ("accuracy", "calibration_error")}


def _cuts(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct score from the highest down, with the true examples and all those that reach it."""
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.r_[np.diff(scores[order]) != 0, True])
    return scores[order][ends].astype(float), np.cumsum(truth[order], dtype=int)[ends], ends + 1


def _average_precision(scores: np.ndarray, truth: np.ndarray) -> float:
    _, hits, named = _cuts(scores, truth)
    return float((np.diff(hits, prepend=0) * hits / named).sum() / hits[-1])


def _label_row(name: str, scores: np.ndarray, truth: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
    count, right, (_, hits, named) = int(truth.sum()), int((truth & answers).sum()), _cuts(scores, truth)
    shown = np.unique(np.searchsorted(hits, np.linspace(1, count, _CURVE_POINTS * (count > 0))))
    return {
        "name": name,
        "examples": count,
        "average_precision": _average_precision(scores, truth) if count else None,
        "recall": right / count if count else None,
        "precision": right / int(answers.sum()) if answers.any() else None,
        "curve": [[round(hits[i] / count, 4), round(hits[i] / named[i], 4)] for i in shown],
    }


MULTILABEL = Multilabel()
