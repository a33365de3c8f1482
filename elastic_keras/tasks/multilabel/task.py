"""The task itself. No loss, score or threshold takes notice of an unknown entry."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, logit

from elastic_keras.errors import ElasticError
from elastic_keras.records.scores import Scorecard
from elastic_keras.records.training import Scores
from elastic_keras.tasks.calibration import TIE, Bounds, calibration_error, reliability, with_offsets
from elastic_keras.tasks.forms import Answer, Column, Guess, LastLayer, Reading
from elastic_keras.tasks.intervals import interval_of_mean, wilson
from elastic_keras.tasks.multilabel.ranking import average_precision, best_threshold, label_score
from elastic_keras.tasks.names import MOST_LABELS, places_among
from elastic_keras.tasks.task import SURE, Task, Thresholds

UNKNOWN = -1
"""Nobody has said whether the image shows this label. In a table, `_UNKNOWN_MARK` follows its name."""

_UNKNOWN_MARK = " (not labelled)"


@dataclass(frozen=True)
class Multilabel(Task):
    """A `squashed` model ends in the sigmoid."""

    squashed: bool = False

    name = "multilabel"
    score_name = "mean average precision"
    metrics: ClassVar = {
        "mean_average_precision": "Mean average precision",
        "macro_f1": "Macro F1",
        "calibration_error": "Calibration error",
        "accuracy": "Every label right",
    }
    main_metric = "mean_average_precision"
    by_output_name = "average precision"
    has_classes = True
    activation = "sigmoid"
    output_name = "label_logits"
    output_meaning = "one logit for each label"
    answer_columns = ("rank", "class", "probability", "present")

    def from_text(self, column: Column) -> tuple[list[str], np.ndarray]:
        lists = column.lists()
        listed = {tag.removesuffix(_UNKNOWN_MARK) for tags in lists for tag in tags}
        names = sorted({*listed, *column.mentioned})
        if len(names) > MOST_LABELS:
            raise ElasticError(f"The data has {len(names)} different labels. Keep at most {MOST_LABELS}.")
        place = {name: number for number, name in enumerate(names)}
        labels = np.zeros((len(lists), len(names)), np.int8)
        for row, tags in zip(labels, lists, strict=True):
            row[[place[tag.removesuffix(_UNKNOWN_MARK)] for tag in tags]] = UNKNOWN
            row[[place[tag] for tag in tags if tag in place]] = 1
        return names, labels

    def texts(self, labels: np.ndarray, names: list[str]) -> list[str]:
        def text(row: np.ndarray) -> str:
            tags = [names[n] if row[n] > 0 else names[n] + _UNKNOWN_MARK for n in np.flatnonzero(row)]
            return json.dumps(sorted(tags), ensure_ascii=False)

        return [text(row) for row in labels]

    def labels(self, given: np.ndarray, name: str) -> np.ndarray:
        if given.dtype.kind not in "biuf" or given.ndim > 2 or not np.isin(given, (0, 1)).all():
            raise ElasticError(
                f"The labels of {name} must be 0 or 1, in one column for each label. For other targets, use "
                "task='regression' with a linear output, or ElasticModel."
            )
        return given.reshape(len(given), -1).astype(np.int8)

    def merged(self, labels: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """A label is present if any row has it, and unknown if no row says."""
        found = np.full((owners.max(initial=-1) + 1, labels.shape[1]), UNKNOWN, np.int8)
        np.maximum.at(found, owners, labels.astype(np.int8))
        return found

    def known(self, labels: np.ndarray) -> np.ndarray | None:
        known = labels >= 0
        return None if known.all() else known

    def counts(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        return np.count_nonzero(labels > 0, axis=0)

    def renumbered(self, labels: np.ndarray, names: list[str], known: list[str]) -> np.ndarray:
        """A label that the `known` names lack is dropped. One that only they have is unknown."""
        wider = np.full((len(labels), len(known)), UNKNOWN, np.int8)
        for column, place in enumerate(places_among(names, known)):
            if place >= 0:
                wider[:, place] = np.maximum(wider[:, place], labels[:, column])
        return wider

    def has_output(self, labels: np.ndarray) -> np.ndarray:
        return np.count_nonzero(labels >= 0, axis=1) > 0

    def for_last_layer(self, layer: LastLayer, labels: np.ndarray) -> Task:
        if layer.activation not in ("linear", "sigmoid"):
            raise self._unsuitable(layer, f"the task {self.name}", "a sigmoid, or no activation")
        return Multilabel(squashed=layer.activation == "sigmoid")

    def encoded(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        """An unknown entry gets the mean of the known ones in its column."""
        return np.where(labels >= 0, labels, _known_mean(labels, labels)).astype(np.float32)

    def targets(self, labels: np.ndarray, outputs: int, smoothing: float) -> np.ndarray:
        return labels.astype(np.float32)

    def keras_objective(self, smoothing: float, from_logits: bool) -> tuple[Any, None]:
        from elastic_keras.tasks.multilabel.keras_loss import KnownCrossentropy

        return KnownCrossentropy(smoothing, from_logits), None

    def losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.where(labels >= 0, np.logaddexp(0, logits) - labels * logits, 0).mean(axis=1)

    def loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float:
        return float(self.losses(logits, _smoothed(labels, smoothing)).mean())

    def summed_loss_and_gradient(self, logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
        loss = labels.shape[1] * self.losses(logits, labels).sum(dtype=np.float64)
        return loss, np.where(labels >= 0, expit(logits) - labels, 0)

    def calibration(self, scores: np.ndarray, labels: np.ndarray, bounds: Bounds) -> tuple[Any, Any]:
        """Platt's scaling, for each label. A label is smoothed by one example's worth."""
        centre = _known_mean(scores, labels)
        smoothing = 1 / (np.count_nonzero(labels >= 0, axis=0) + 1)
        targets = _smoothed(labels, smoothing)
        share = (1 - smoothing) * _known_mean(labels, labels) + smoothing / 2
        scale, offset = with_offsets(
            scores - centre,
            lambda logits: self.summed_loss_and_gradient(logits, targets),
            np.full(len(centre), np.prod(bounds) ** 0.5),
            logit(share),
            bounds,
            penalty=0,
        )
        return scale, offset - scale * centre

    def thresholds(self, logits: np.ndarray, labels: np.ndarray) -> Thresholds:
        return [best_threshold(scores, truth) for scores, truth in _known_columns(logits, labels)]

    def main_score(self, logits: np.ndarray, labels: np.ndarray) -> float:
        found = [value for value in self.by_output(logits, labels) if value is not None]
        return float(np.mean(found or [0]))

    def summary(self, logits: np.ndarray, labels: np.ndarray, thresholds: Thresholds = None) -> Scores:
        answers = self.answers(logits, thresholds)
        f1 = [
            2 * (named & truth).sum() / (named.sum() + truth.sum())
            for named, truth in _known_columns(answers, labels)
            if truth.any()
        ]
        bands = _reliability(logits, labels)
        return {
            "accuracy": float(1 - self.are_wrong(answers, labels).mean()),
            "mean_average_precision": self.main_score(logits, labels) if f1 else None,
            "macro_f1": float(np.mean(f1)) if f1 else None,
            "calibration_error": calibration_error(bands) if bands else None,
        }

    def by_output(self, logits: np.ndarray, labels: np.ndarray) -> list[float | None]:
        return [average_precision(scores, truth) for scores, truth in _known_columns(logits, labels)]

    def _details(
        self,
        logits: np.ndarray,
        labels: np.ndarray,
        names: Sequence[str],
        thresholds: Thresholds,
        worth: float,
    ) -> Scorecard:
        answers = self.answers(logits, thresholds)
        rows = [
            label_score(name, logits[known, n], labels[known, n], answers[known, n])
            for n, (name, known) in enumerate(zip(names, (labels >= 0).T, strict=True))
        ]
        all_right = float(1 - self.are_wrong(answers, labels).mean())
        intervals = {"accuracy": wilson(all_right, worth * len(labels))}
        # An average precision is a mean over the label's examples, and varies about as a share of them does.
        shares = [
            (row.average_precision, worth * row.examples) for row in rows if row.average_precision is not None
        ]
        if shares:
            intervals["mean_average_precision"] = interval_of_mean(shares)
        return Scorecard(intervals=intervals, labels=rows, reliability=_reliability(logits, labels))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return expit(logits)

    def are_logits(self, outputs: np.ndarray) -> bool:
        return not self.squashed

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        return logit(probabilities.clip(1e-30, 1 - 1e-7))

    def answers(self, logits: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        return (expit(logits.astype(float)) >= np.asarray(thresholds or 0.5)).astype(np.int8)

    def are_wrong(self, answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return ((answers != labels) & (labels >= 0)).any(axis=1)

    def answer(self, logits: np.ndarray, names: list[str], thresholds: Thresholds, top: int) -> Answer:
        """Every label that is present is listed, whatever `top` is."""
        is_present = self.answers(logits, thresholds)
        ranked = np.argsort(-logits, kind="stable")
        listed = [number for rank, number in enumerate(ranked) if rank < top or is_present[number]]
        return Answer(
            top=[Guess(names[number], float(expit(logits[number]))) for number in listed],
            labels=[names[number] for number in ranked if is_present[number]],
        )

    def behind_answer(self, logits: np.ndarray, thresholds: Thresholds) -> np.ndarray:
        """The labels that are present, or else the likeliest."""
        is_present = self.answers(logits, thresholds).astype(bool)
        return is_present if is_present.any() else super().behind_answer(logits, thresholds)

    def state(self, answer: Answer) -> str:
        return ", ".join(sorted(answer.labels or [])) or "none"

    def readings(self, answer: Answer, names: list[str]) -> list[Reading]:
        present = set(answer.labels or [])
        return [Reading(name, name in present) for name in names]

    def are_doubtful(self, logits: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        margins = np.abs(logits - logit(np.asarray(thresholds or 0.5)))
        return (margins < logit(SURE)).any(axis=1)

    def agreement(
        self, expected: np.ndarray, found: np.ndarray, thresholds: Thresholds = None
    ) -> tuple[np.ndarray, float]:
        """The drift is the mean change of a probability."""
        before = expit(expected) - np.asarray(thresholds or 0.5)
        after = expit(found) - np.asarray(thresholds or 0.5)
        return (before * after > 0) | (np.abs(before) <= TIE), float(np.abs(before - after).mean())

    def stored(self, label: np.ndarray, names: list[str]) -> Any:
        return np.flatnonzero(label > 0).tolist()

    def in_words(self, stored: Any, names: list[str]) -> str:
        return ", ".join(names[number] for number in stored) or "no label"

    def in_plain_words(self, metric: str, value: float, names: list[str]) -> str:
        return (
            f"The model's mean average precision is {self.number(value)}. It would be 1 if the images that "
            "show a label always ranked above those that do not."
        )

    def outputs_in_words(self, names: list[str]) -> str:
        return f"{len(names)} labels, any number to an image"


def _known_columns(values: np.ndarray, labels: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each label, the values and the truth of the examples for which it is known."""
    for column, truth in zip(values.T, labels.T, strict=True):
        yield column[truth >= 0], truth[truth >= 0]


def _known_mean(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    known = labels >= 0
    return values.sum(axis=0, where=known, dtype=float) / np.maximum(known.sum(axis=0), 1)


def _smoothed(labels: np.ndarray, smoothing: float | np.ndarray) -> np.ndarray:
    return np.where(labels >= 0, (1 - smoothing) * labels + smoothing / 2, UNKNOWN)


def _reliability(logits: np.ndarray, labels: np.ndarray) -> list[list[float]]:
    return reliability(expit(logits[labels >= 0]), labels[labels >= 0])


MULTILABEL = Multilabel()
