"""The task itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from elastic_keras.errors import ElasticError, some
from elastic_keras.records.scores import Scorecard
from elastic_keras.records.training import Scores
from elastic_keras.tasks.forms import Answer, Column, LastLayer
from elastic_keras.tasks.intervals import interval_of_errors
from elastic_keras.tasks.regression import origin, outliers
from elastic_keras.tasks.task import Task, Thresholds, Units

_POINTS = 1000
_CURVATURE = 0.1  # about a classifier's, so that the same penalties suit a fitted last layer
_LARGEST = 1e30


@dataclass(frozen=True, eq=False)
class Regression(Task):
    """In training, outputs are targets less their `mean`, in units of their `spread`."""

    mean: Any = 0.0
    spread: Any = 1.0

    name = "regression"
    score_name = "R²"
    metrics: ClassVar = {
        "mean_absolute_error": "Mean absolute error",
        "root_mean_square_error": "Root mean square error",
        "r_squared": "R²",
    }
    main_metric = "mean_absolute_error"
    lower_is_better = True
    by_output_name = "mean absolute error"
    output_name = "value"
    output_meaning = "the value"
    answer_columns = ("value",)

    def from_text(self, column: Column) -> tuple[list[str], np.ndarray]:
        values = np.array(column.numbers(), float)
        title = column.title or "value"
        if unit := column.unit():
            title = f"{title} ({unit})"
        zero = origin.origin_for(values)
        return [origin.named(title, zero)], (values - zero).reshape(-1, 1)

    def texts(self, labels: np.ndarray, names: list[str]) -> list[str]:
        return [f"{value:.15g}" for value in labels[:, 0] + origin.origin_of(names[0])]

    def labels(self, given: np.ndarray, name: str) -> np.ndarray:
        if given.dtype.kind not in "biuf" or given.ndim > 2 or not (np.abs(1.0 * given) <= _LARGEST).all():
            raise ElasticError(
                f"The targets of {name} must be finite numbers, in one column for each output. "
                "Leave out the examples whose target is missing."
            )
        return given.reshape(len(given), -1).astype(np.float64)

    def check_labels(self, labels: np.ndarray, names: list[str], files: Sequence[str]) -> None:
        for name, values in zip(names, labels.T, strict=True):
            zero = origin.origin_of(name)
            _refuse_wild(values + zero, origin.title_of(name), files)
            if far := origin.origin_for(values):
                raise ElasticError(
                    f"The targets lie so far from zero that a model's float32 output cannot tell them apart "
                    f"well. Subtract {far + zero:.15g} from them, and add it to the model's answers."
                )

    def renumbered(self, labels: np.ndarray, names: list[str], known: list[str]) -> np.ndarray:
        return labels + (origin.origin_of(names[0]) - origin.origin_of(known[0]))

    def for_counts(self, counts: np.ndarray, balance: str = "auto", units: Units = (1.0, 0.0)) -> Task:
        super().for_counts(counts, balance)
        spread, mean = (np.asarray(part, float) for part in units)
        return replace(self, mean=mean, spread=np.where(spread > 0, spread, 1))

    def for_last_layer(self, layer: LastLayer, labels: np.ndarray) -> Task:
        centred = super().for_last_layer(layer, labels)
        if layer.has_bias:
            return centred
        spread, mean = self.units_of(self.labels(labels, "train"))
        return self.for_counts(np.array([len(labels)]), "off", (np.hypot(spread, mean), 0 * mean))

    def units_of(self, labels: np.ndarray) -> Units:
        return labels.std(axis=0), labels.mean(axis=0)

    @property
    def units(self) -> Units:
        return self.spread, self.mean

    def encoded(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        return ((labels - self.mean) / self.spread).astype(np.float32)

    def keras_objective(self, smoothing: float, from_logits: bool) -> tuple[dict[str, Any], None]:
        return {"class_name": "MeanSquaredError", "config": {}}, None

    def losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.square((self.answers(logits) - labels) / self.spread).mean(axis=1)

    def summed_loss_and_gradient(self, logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
        errors = logits - self.encoded(labels, labels.shape[1])
        return _CURVATURE / 2 * np.square(errors).sum(dtype=np.float64), _CURVATURE * errors

    def main_score(self, logits: np.ndarray, labels: np.ndarray) -> float:
        errors = np.square(self.answers(logits) - labels).mean(axis=0)
        variance = labels.var(axis=0)
        return float(np.mean(1 - errors / np.where(variance > 0, variance, np.square(self.spread))))

    def summary(self, logits: np.ndarray, labels: np.ndarray, thresholds: Thresholds = None) -> Scores:
        errors = self.answers(logits) - labels
        return {
            "mean_absolute_error": float(np.abs(errors).mean()),
            "root_mean_square_error": float(np.square(errors).mean() ** 0.5),
            "r_squared": self.main_score(logits, labels) if np.ptp(labels, axis=0).all() else None,
        }

    def by_output(self, logits: np.ndarray, labels: np.ndarray) -> list[float | None]:
        return np.abs(self.answers(logits) - labels).mean(axis=0).tolist()

    def _details(
        self,
        logits: np.ndarray,
        labels: np.ndarray,
        names: Sequence[str],
        thresholds: Thresholds,
        worth: float,
    ) -> Scorecard:
        answers = self.answers(logits)
        pairs = np.c_[labels[:, 0], answers[:, 0]][:: 1 + len(labels) // _POINTS]
        card = Scorecard(points=[[_as_stated(value, names[0]) for value in pair] for pair in pairs])
        if interval := interval_of_errors(np.abs(answers - labels).mean(axis=1), worth):
            card.intervals["mean_absolute_error"] = interval
        return card

    def answers(self, logits: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        return logits.astype(float) * self.spread + self.mean

    def answer(self, logits: np.ndarray, names: list[str], thresholds: Thresholds, top: int) -> Answer:
        return Answer(value=_as_stated(logits[0], names[0]))

    def agreement(
        self, expected: np.ndarray, found: np.ndarray, thresholds: Thresholds = None
    ) -> tuple[np.ndarray, float]:
        """The drift is the mean share of their spread that the values moved."""
        moved = np.abs(expected - found) / max(expected.std(), np.abs(expected).mean() / 100, 1e-30)
        return moved <= 0.5, float(moved.mean())

    def stored(self, label: np.ndarray, names: list[str]) -> Any:
        return _as_stated(label[0], names[0])

    def in_words(self, stored: Any, names: list[str]) -> str:
        zero = origin.origin_of(names[0])
        rounded = float(f"{stored - zero:.5g}")
        return f"{rounded + zero:.15g}"

    def titles(self, names: list[str]) -> list[str]:
        return [origin.title_of(name) for name in names]

    def in_plain_words(self, metric: str, value: float, names: list[str]) -> str:
        title = origin.title_of(names[0])
        return f"On new images, the model's {title} is off by {self.number(value)} on average."

    def outputs_in_words(self, names: list[str]) -> str:
        return f"a number, {names[0]}"


def _as_stated(value: float, name: str) -> float:
    """With the digits that a model's output has, and counted from zero."""
    counted = float(f"{value:.7g}") + origin.origin_of(name)
    return float(f"{counted:.15g}")


def _refuse_wild(values: np.ndarray, title: str, files: Sequence[str]) -> None:
    is_wild = outliers.wild(values)
    if not is_wild.any():
        return
    usual = values[~is_wild]
    rows = [f"{values[row]:.15g} for {files[row]}" for row in np.flatnonzero(is_wild).tolist()]
    raise ElasticError(
        f"{len(rows)} value(s) of '{title}' lie far from all the others, which run from {usual.min():.15g} "
        f"to {usual.max():.15g}, and would spoil every answer: {some(rows, 10)}. Correct them, or remove "
        "their rows if the value is missing. If they are real, learn the logarithm of the number."
    )


REGRESSION = Regression()
