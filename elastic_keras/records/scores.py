"""How well a model did on labelled images. These are fields of result.json and of an evaluation."""

from typing import Any

import msgspec
from msgspec import Struct

from elastic_keras.records.error_rates import ErrorRates
from elastic_keras.records.training import Scores

Interval = list[float]
"""The two ends of a 95% interval."""

_ALWAYS_WRITTEN = (
    "accuracy",
    "accuracy_interval",
    "balanced_accuracy",
    "balanced_accuracy_interval",
    "mean_average_precision",
    "macro_f1",
    "mean_absolute_error",
    "root_mean_square_error",
    "r_squared",
    "miss_rate",
    "false_alarm_rate",
    "auroc",
    "pixel_auroc",
    "f1",
    "map50",
    "count_error",
    "calibration_error",
    "loss",
)
_FIELD_NAMES = {
    "examples": "test_examples",
    "classes": "test_classes",
    "labels": "test_labels",
    "objects": "test_objects",
    "points": "test_points",
    "error_rates": "test_error_rates",
}


class ClassScore(Struct, kw_only=True):
    name: str
    examples: int
    recall: float | None = None
    recall_interval: Interval | None = None
    precision: float | None = None

    @property
    def found(self) -> int:
        return round((self.recall or 0) * self.examples)


class LabelScore(Struct, kw_only=True):
    """`curve` has pairs of recall and precision."""

    name: str
    examples: int
    average_precision: float | None = None
    recall: float | None = None
    precision: float | None = None
    curve: list[list[float]] = []


class ObjectScore(LabelScore, kw_only=True):
    """Of one class of objects, which its `examples` count. The `curve` is that of the average precision."""

    false_finds: int = 0
    f1: float | None = None
    count_error: float = 0.0

    @property
    def found(self) -> int:
        return round((self.recall or 0) * self.examples)


class Mistake(Struct, kw_only=True):
    """The labels are as `Task.stored` gives them, and in words. The thumbnail is a JPEG file in base64."""

    file: str
    label: Any
    predicted: Any
    label_name: str | None = None
    predicted_name: str | None = None
    probability: float | None = None
    fault_score: float | None = None
    description: str | None = None
    thumbnail: str = ""


class Scorecard(Struct, kw_only=True, rename=_FIELD_NAMES):
    """An empty one stands for a model that was not tested.

    `confusion` has rows of true class, predicted class and count. `points` has pairs of a true and a
    predicted value. `reliability` has rows of probability given, share that came true, and count.
    """

    examples: int = 0
    metrics: Scores = {}
    intervals: dict[str, Interval] = {}
    classes: list[ClassScore] = []
    labels: list[LabelScore] = []
    objects: list[ObjectScore] = []
    points: list[list[float]] = []
    error_rates: ErrorRates | None = None
    confusion: list[tuple[int, int, int]] = []
    reliability: list[list[float]] = []
    mistakes: list[Mistake] = []

    def as_fields(self) -> dict[str, Any]:
        """Flat, as files have it: a metric is `test_<name>`, and its interval `test_<name>_interval`."""
        fields = msgspec.to_builtins(self)
        fields["confusion"] = [list(row) for row in self.confusion]
        numbers = dict.fromkeys(_ALWAYS_WRITTEN) | fields.pop("metrics")
        numbers |= {f"{name}_interval": ends for name, ends in fields.pop("intervals").items()}
        return {f"test_{name}": value for name, value in numbers.items()} | fields

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "Scorecard":
        """Picks its own from a whole document. Raises `msgspec.ValidationError` for a damaged one."""
        metrics = {}
        intervals = {}
        for key, value in fields.items():
            if not key.startswith("test_") or key in _FIELD_NAMES.values() or value is None:
                continue
            name = key.removeprefix("test_")
            if name.endswith("_interval"):
                intervals[name.removesuffix("_interval")] = value
            elif name in _ALWAYS_WRITTEN or isinstance(value, float):
                metrics[name] = value
        return msgspec.convert({**fields, "metrics": metrics, "intervals": intervals}, cls)
