"""The task of telling good parts from faulty ones.

A label is the number of a class. One class is the good one, and every other is a kind of fault. A row of
logits starts with the fault score, which is about 0 for the median good part and 1 for one in ten. Where a
model has learnt from faults too, the classes' own logits follow.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from PIL import Image, ImageOps
from scipy.special import expit, softmax

from elastic_keras.errors import ElasticError, some, warn
from elastic_keras.records.error_rates import ErrorRates
from elastic_keras.records.scores import Scorecard
from elastic_keras.records.training import Scores
from elastic_keras.tasks.anomaly import rates
from elastic_keras.tasks.anomaly.pixels import pixel_auroc
from elastic_keras.tasks.anomaly.rates import Wish
from elastic_keras.tasks.forms import Answer, Column, Guess, ModelOutput, Reading
from elastic_keras.tasks.heat import COOL, HOT, WARM, Heat, Masks
from elastic_keras.tasks.intervals import wilson
from elastic_keras.tasks.multiclass import MULTICLASS
from elastic_keras.tasks.task import Task, Thresholds, Units

SCORE = "score"
MAP = "map"
CLASS_LOGITS = "logits"
UNNAMED_FAULT = -1
"""The answer for a fault, from a model that knows no kinds of them."""

_USUAL_THRESHOLD = 1.6  # about that of 5% false alarms
_HEADLINE = {"auroc": "AUROC", "miss_rate": "faults missed", "false_alarm_rate": "false alarms"}
_NEAR = 0.5  # of the threshold, as a fault score
_SHOWN = 12  # of the misses, and of the false alarms
_THUMBNAIL = 256
_HEAT_LEVELS = {-1.5: COOL, 0.0: WARM, 1.5: 0.7, 6.0: HOT}  # by the fault score beyond the threshold


@dataclass(frozen=True)
class Anomaly(Task):
    """`good` is the number of the good class. `classes` counts them all, if that is known."""

    good: int = 0
    classes: int = 0
    wish: Wish = field(default_factory=Wish)

    name = "anomaly"
    score_name = "AUROC"
    metrics: ClassVar = {
        "miss_rate": "Faults missed",
        "false_alarm_rate": "False alarms",
        "auroc": "AUROC",
        "pixel_auroc": "Pixel AUROC",
        "accuracy": "Accuracy",
    }
    main_metric = "auroc"
    by_output_name = "share of right verdicts"
    has_classes = True
    is_one_class = True
    has_good_class = True
    method = "elastic_keras.recipes.places.inspection:INSPECTION"
    output_name = SCORE
    output_meaning = "a fault score"
    answer_columns = ("fault", "fault_score", "class")

    # Labels are those of a classifier

    def from_text(self, column: Column) -> tuple[list[str], np.ndarray]:
        return MULTICLASS.from_text(column)

    def texts(self, labels: np.ndarray, names: list[str]) -> list[str]:
        return [self.in_words(label, names) for label in labels]

    def labels(self, given: np.ndarray, name: str) -> np.ndarray:
        return MULTICLASS.labels(given, name)

    def counts(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        return MULTICLASS.counts(labels, outputs)

    def renumbered(self, labels: np.ndarray, names: list[str], known: list[str]) -> np.ndarray:
        return MULTICLASS.renumbered(labels, names, known)

    def has_output(self, labels: np.ndarray) -> np.ndarray:
        return MULTICLASS.has_output(labels)

    def check_outputs(self, labels: np.ndarray, outputs: int) -> None:
        MULTICLASS.check_outputs(labels, outputs)

    # The task as it is for some data

    def for_classes(self, names: list[str], normal: str | None) -> "Anomaly":
        return replace(self, good=names.index(normal) if normal in names else len(names), classes=len(names))

    def for_counts(self, counts: np.ndarray, balance: str = "auto", units: Units = (1.0, 0.0)) -> Task:
        if balance == "on":
            raise ElasticError(
                "In inspection, the threshold takes the place of balancing. Leave --balance out."
            )
        return self

    def for_rates(self, miss_rate: float | None, false_alarms: float | None) -> "Anomaly":
        if miss_rate:
            return replace(self, wish=Wish(miss_rate, is_of_faults=True))
        return replace(self, wish=Wish(false_alarms or rates.USUAL_FALSE_ALARMS))

    def check_wish(self, labels: np.ndarray) -> None:
        if self.wish.is_of_faults and (labels == self.good).all():
            raise ElasticError(
                "--miss_rate needs known faults among the training images, and there are none. Faults in the "
                "test split must not set the threshold. Add some to training, or use --false_alarms."
            )

    def thresholds(self, logits: np.ndarray, labels: np.ndarray) -> Thresholds:
        self.check_wish(labels)
        return [self.wish.threshold(*self._scores(logits, labels))]

    def about_thresholds(self, logits: np.ndarray, labels: np.ndarray, thresholds: Thresholds) -> str:
        good, faulty = self._scores(logits, labels)
        threshold = _threshold(thresholds)
        alarms = _Rate("false alarms", "good images", good > threshold)
        misses = _Rate("missed faults", "faults", faulty <= threshold)
        wished, other = (misses, alarms) if self.wish.is_of_faults else (alarms, misses)
        promise = f"{100 * self.wish.share:g}% {wished.name}"
        if len(wished.errors) < self.wish.fewest_images:
            warn(
                f"There are too few {wished.images} to promise {promise}: that takes "
                f"{self.wish.fewest_images}, and there are {len(wished.errors)}. The threshold is a guess."
            )
        sequel = str(other) if len(other.errors) else "Without known faults, the miss rate is not known"
        source = f"{len(wished.errors)} left-out {wished.images}"
        return f"The threshold is {threshold:.3g}, for {promise}, from {source}. {sequel}."

    # Only its own method trains it

    def encoded(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        raise _not_by_gradients()

    def keras_objective(self, smoothing: float, from_logits: bool) -> tuple[Any, dict[str, Any] | None]:
        raise _not_by_gradients()

    def summed_loss_and_gradient(self, logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
        raise _not_by_gradients()

    def for_last_layer(self, layer: Any, labels: np.ndarray) -> Task:
        raise _not_by_gradients()

    # Scores

    def _scores(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the good images, and of the faulty ones."""
        is_good = labels == self.good
        return logits[is_good, 0], logits[~is_good, 0]

    def losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        beyond = logits[:, 0].astype(float) - _USUAL_THRESHOLD
        return np.logaddexp(0, np.where(labels == self.good, beyond, -beyond))

    def main_score(self, logits: np.ndarray, labels: np.ndarray) -> float:
        """NaN without both kinds of image."""
        found = rates.auroc(*self._scores(logits, labels))
        return np.nan if found is None else found

    def interval(self, logits: np.ndarray, labels: np.ndarray) -> list[float] | None:
        return rates.auroc_interval(*self._scores(logits, labels))

    def summary(self, logits: np.ndarray, labels: np.ndarray, thresholds: Thresholds = None) -> Scores:
        """The accuracy asks for the kind of fault too, of a model that knows kinds."""
        good, faulty = self._scores(logits, labels)
        answers = self.answers(logits, thresholds)
        is_right = answers == labels if logits.shape[1] > 1 else ~self.are_wrong(answers, labels)
        return {
            "miss_rate": _share(faulty <= _threshold(thresholds)),
            "false_alarm_rate": _share(good > _threshold(thresholds)),
            "auroc": rates.auroc(good, faulty),
            "accuracy": _share(is_right),
        }

    def by_output(self, logits: np.ndarray, labels: np.ndarray) -> list[float | None]:
        return self.by_class(logits, labels, None)

    def by_class(self, logits: np.ndarray, labels: np.ndarray, thresholds: Thresholds) -> list[float | None]:
        is_right = ~self.are_wrong(self.answers(logits, thresholds), labels)
        return [_share(is_right[labels == label]) for label in range(self.classes)]

    def _details(
        self,
        logits: np.ndarray,
        labels: np.ndarray,
        names: Sequence[str],
        thresholds: Thresholds,
        worth: float,
    ) -> Scorecard:
        good, faulty = self._scores(logits, labels)
        scores = self.summary(logits, labels, thresholds)
        counts = {"miss_rate": len(faulty), "false_alarm_rate": len(good), "accuracy": len(labels)}
        intervals = {
            name: wilson(scores[name] or 0, worth * count) for name, count in counts.items() if count
        }
        if ends := rates.auroc_interval(good, faulty, worth):
            intervals["auroc"] = ends
        return Scorecard(intervals=intervals, error_rates=self.error_rates(logits, labels, thresholds, worth))

    def error_rates(
        self, logits: np.ndarray, labels: np.ndarray, thresholds: Thresholds, worth: float = 1.0
    ) -> ErrorRates:
        is_wrong = self.are_wrong(self.answers(logits, thresholds), labels)
        return ErrorRates(
            misses=rates.tally(is_wrong[labels != self.good], worth),
            false_alarms=rates.tally(is_wrong[labels == self.good], worth),
            by_class=[rates.tally(is_wrong[labels == label], worth) for label in range(self.classes)],
            trade_off=rates.trade_off(*self._scores(logits, labels)),
        )

    def map_scores(self, maps: Mapping[int, Heat], labels: np.ndarray, masks: Masks) -> Scores:
        """A good part needs no mask. A faulty one that has none is left out."""
        indices = np.array(list(maps))
        is_good = labels[indices] == self.good
        good = [maps[index] for index in indices[is_good]]
        auroc = pixel_auroc(good, ((maps[index], mask) for index, mask in masks(indices[~is_good])))
        return {} if auroc is None else {"pixel_auroc": auroc}

    # Answers

    def model_outputs(self, names: list[str]) -> dict[str, ModelOutput]:
        return {
            SCORE: ModelOutput(self.output_meaning, ["fault"]),
            MAP: ModelOutput("each place's own fault score"),
            CLASS_LOGITS: ModelOutput("a logit for each class", names),
        }

    def from_outputs(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.hstack([outputs[name] for name in (SCORE, CLASS_LOGITS) if name in outputs])

    def answers(self, logits: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        kinds = np.full(len(logits), UNNAMED_FAULT)
        if logits.shape[1] > 1:
            is_good = np.arange(logits.shape[1] - 1) == self.good
            kinds = np.where(is_good, -np.inf, logits[:, 1:]).argmax(axis=1)
        return np.where(logits[:, 0] > _threshold(thresholds), kinds, self.good)

    def are_wrong(self, answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """A fault of the wrong kind is not a miss."""
        return (answers == self.good) != (labels == self.good)

    def worst_mistakes(self, logits: np.ndarray, answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The misses, and then the false alarms."""
        rising = np.argsort(logits[:, 0], kind="stable")
        wrong = rising[self.are_wrong(answers, labels)[rising]]
        is_good = labels[wrong] == self.good
        return np.concatenate([wrong[~is_good][:_SHOWN], wrong[is_good][::-1][:_SHOWN]])

    def worst_doubts(
        self, logits: np.ndarray, answers: np.ndarray, labels: np.ndarray, is_set_aside: np.ndarray
    ) -> np.ndarray:
        """Some good parts pass any threshold, so an alarm is not enough."""
        falling = np.argsort(-logits[:, 0], kind="stable")
        is_alarm = self.are_wrong(answers, labels) & (labels == self.good)
        is_doubted = is_alarm & (is_set_aside | (logits[:, 0] > rates.SURELY_FAULTY))
        return falling[is_doubted[falling]][: 2 * _SHOWN]

    def answer(self, logits: np.ndarray, names: list[str], thresholds: Thresholds, top: int) -> Answer:
        """The class that goes with the verdict comes first."""
        [label] = self.answers(logits[None], thresholds)
        answer = Answer(fault=bool(label != self.good), fault_score=float(logits[0]))
        if len(logits) > 1:
            probabilities = softmax(logits[1:])
            ranked = sorted(range(len(probabilities)), key=lambda each: (each != label, -probabilities[each]))
            answer.top = [Guess(names[each], float(probabilities[each])) for each in ranked[:top]]
        return answer

    def state(self, answer: Answer) -> str:
        return "fault" if answer.fault else "good"

    def readings(self, answer: Answer, names: list[str]) -> list[Reading]:
        return [Reading("fault", bool(answer.fault), is_problem=True)]

    def are_doubtful(self, logits: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        return np.abs(logits[:, 0] - _threshold(thresholds)) < _NEAR

    def agreement(
        self, expected: np.ndarray, found: np.ndarray, thresholds: Thresholds = None
    ) -> tuple[np.ndarray, float]:
        """The drift is that of the fault score, which matters less the further out it is."""
        threshold = _threshold(thresholds)
        before = expected[:, 0]
        after = found[:, 0]
        is_tie = np.abs(before - threshold) < 1e-2
        drift = np.abs(expit(after - threshold) - expit(before - threshold))
        return is_tie | ((before > threshold) == (after > threshold)), float(drift.mean())

    # Pictures

    def thumbnail(self, image: Image.Image, answer: np.ndarray, label: np.ndarray) -> Image.Image:
        return ImageOps.contain(image, (_THUMBNAIL, _THUMBNAIL))

    def maps_in(self, outputs: Mapping[str, np.ndarray]) -> list[Heat]:
        return [Heat(values) for values in outputs.get(MAP, ())]

    def marked(
        self, image: Image.Image, answer: Answer, heat: Heat | None, names: list[str], thresholds: Thresholds
    ) -> Image.Image:
        """The scale is the same for all images, so a good part stays cool."""
        scale = {_threshold(thresholds) + beyond: level for beyond, level in _HEAT_LEVELS.items()}
        return heat.laid_over(image, scale) if heat else image

    # Words

    def in_words(self, stored: Any, names: list[str]) -> str:
        return "a fault" if stored == UNNAMED_FAULT else names[stored]

    def outputs_in_words(self, names: list[str]) -> str:
        faults = [name for number, name in enumerate(names) if number != self.good]
        kinds = [f"good parts ({name})" for name in names[self.good : self.good + 1]]
        return " and ".join([*kinds, f"faults ({some(faults, 4)})"] if faults else kinds)

    def number(self, value: float, metric: str | None = None) -> str:
        return f"{value:.3f}" if (metric or self.main_metric).endswith("auroc") else f"{value:.1%}"

    def output_number(self, value: float) -> str:
        return f"{value:.1%}"

    def shown(self, main_score: float) -> str:
        return "no faults, and so no AUROC" if np.isnan(main_score) else super().shown(main_score)

    def headline(self, scores: Scores) -> str:
        known = {name: value for name in _HEADLINE if (value := scores.get(name)) is not None}
        parts = [f"{_HEADLINE[name]} {self.number(value, name)}" for name, value in known.items()]
        return ", ".join(parts) or "not measured"

    def in_plain_words(self, metric: str, value: float, names: list[str]) -> str:
        return f"The model scores a fault higher than a good part in {value:.1%} of pairs."


@dataclass(frozen=True, eq=False)
class _Rate:
    """`errors` marks those of the `images` that count towards it."""

    name: str
    images: str
    errors: np.ndarray

    def __str__(self) -> str:
        share = float(self.errors.mean())
        low, high = wilson(share, len(self.errors))
        return (
            f"Expect {share:.1%} {self.name} (95% interval {low:.1%} to {high:.1%}), "
            f"going by {len(self.errors)} left-out {self.images}"
        )


def _threshold(thresholds: Thresholds) -> float:
    return thresholds[0] if thresholds else _USUAL_THRESHOLD


def _share(marks: np.ndarray) -> float | None:
    return float(marks.mean()) if len(marks) else None


def _not_by_gradients() -> ElasticError:
    return ElasticError("Inspection has a head of its own. Use train with the fast recipe, or adapt.")


ANOMALY = Anomaly()
