"""The task itself. Its logits are a model's finds, which are decoded already."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import numpy as np
from PIL import Image, ImageOps

from elastic_keras.errors import ElasticError
from elastic_keras.records.scores import Scorecard
from elastic_keras.records.training import Scores
from elastic_keras.tasks.calibration import TIE
from elastic_keras.tasks.detection import boxes, maps, scores
from elastic_keras.tasks.detection.drawing import with_mistakes, with_objects
from elastic_keras.tasks.detection.given import from_program
from elastic_keras.tasks.detection.matching import Outcome, by_centre, by_overlap, rankings
from elastic_keras.tasks.detection.text import as_text, from_texts
from elastic_keras.tasks.forms import Answer, Column, Found, LastLayer, ModelOutput, Reading
from elastic_keras.tasks.heat import Heat
from elastic_keras.tasks.names import places_among
from elastic_keras.tasks.task import SURE, Task, Thresholds

_MISTAKES_SHOWN = 12
_THUMBNAIL = 320


@dataclass(frozen=True)
class Detection(Task):
    """`classes` is their number, where the task is for some training data."""

    classes: int = 0

    name = "detection"
    score_name = "mAP50"
    metrics: ClassVar = {"f1": "F1", "map50": "mAP50", "count_error": "Count error"}
    main_metric = "f1"
    by_output_name = "average precision"
    has_classes = True
    has_boxes = True
    method = "elastic_keras.recipes.finding.method:FINDING"
    output_name = maps.NAME
    output_meaning = "a map of the objects' centres and shapes"
    answer_columns = ("class", "probability", "left", "top", "right", "bottom")

    def from_text(self, column: Column) -> tuple[list[str], np.ndarray]:
        return from_texts(column.texts, column.mentioned)

    def texts(self, labels: np.ndarray, names: list[str]) -> list[str]:
        return [as_text(label, names) for label in labels]

    def labels(self, given: np.ndarray, name: str) -> np.ndarray:
        return from_program(given, name)[1]

    def merged(self, labels: np.ndarray, owners: np.ndarray) -> np.ndarray:
        rows: list[list[np.ndarray]] = [[] for _ in range(owners.max(initial=-1) + 1)]
        for owner, label in zip(owners, labels, strict=True):
            rows[owner].append(boxes.unpadded(label))
        return boxes.labels_of([np.concatenate(parts) for parts in rows])

    def counts(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        return np.count_nonzero(boxes.tally(labels, outputs), axis=0)

    def renumbered(self, labels: np.ndarray, names: list[str], known: list[str]) -> np.ndarray:
        """The boxes of a class that the `known` names lack are dropped. Their images stay."""
        return boxes.renumbered(labels, places_among(names, known))

    def renumbered_logits(self, logits: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        found = logits.copy()
        found[..., 0] = numbers[logits[..., 0].astype(int)]
        found[found[..., 0] < 0] = 0
        return np.take_along_axis(found, np.argsort(-found[..., 1:2], axis=-2, kind="stable"), axis=-2)

    def outputs_of(self, labels: np.ndarray) -> int:
        return boxes.class_count(labels)

    def check_outputs(self, labels: np.ndarray, outputs: int) -> None:
        if (needed := self.outputs_of(labels)) > outputs:
            raise ElasticError(
                f"The boxes' classes go up to {needed - 1}, but the model's {outputs} are numbered from 0. "
                "To name other classes, give them as strings."
            )

    def for_classes(self, names: list[str], normal: str | None) -> Task:
        return Detection(len(names))

    def for_counts(self, counts: np.ndarray, balance: str = "auto", units: Any = None) -> Task:
        super().for_counts(counts, balance)
        return Detection(max(len(counts), self.classes))

    def for_last_layer(self, layer: LastLayer, labels: np.ndarray) -> Task:
        _refuse_one_row_head()

    def encoded(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        _refuse_one_row_head()

    def keras_objective(self, smoothing: float, from_logits: bool) -> tuple[Any, None]:
        _refuse_one_row_head()

    def summed_loss_and_gradient(self, logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
        _refuse_one_row_head()

    def losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """What each image's misses and false finds take from the mAP50. Their mean is the rest of 1."""
        tested = [ranking for ranking in rankings(logits, labels, by_overlap) if ranking.objects.any()]
        total = sum(map(scores.shortfalls, tested), np.zeros(len(labels)))
        return total * len(labels) / max(len(tested), 1)

    def thresholds(self, logits: np.ndarray, labels: np.ndarray) -> Thresholds:
        return scores.best_thresholds(rankings(logits, labels, by_centre, self.classes))

    def main_score(self, logits: np.ndarray, labels: np.ndarray) -> float:
        return scores.map50(rankings(logits, labels, by_overlap)) or 0.0

    def summary(self, logits: np.ndarray, labels: np.ndarray, thresholds: Thresholds = None) -> Scores:
        counts = scores.Counts.of(rankings(logits, labels, by_centre), thresholds, len(labels))
        map50 = scores.map50(rankings(logits, labels, by_overlap))
        return {"f1": counts.f1, "map50": map50, "count_error": counts.count_error}

    def by_output(self, logits: np.ndarray, labels: np.ndarray) -> list[float | None]:
        return list(map(scores.average_precision, rankings(logits, labels, by_overlap, self.classes)))

    def _details(
        self,
        logits: np.ndarray,
        labels: np.ndarray,
        names: Sequence[str],
        thresholds: Thresholds,
        worth: float,
    ) -> Scorecard:
        centred = rankings(logits, labels, by_centre, len(names))
        overlapping = rankings(logits, labels, by_overlap, len(names))
        intervals = scores.Counts.of(centred, thresholds, len(labels)).intervals(worth)
        if interval := scores.map50_interval(overlapping, worth):
            intervals["map50"] = interval
        rows = map(
            scores.object_score, names, centred, overlapping, boxes.for_each_class(thresholds, len(names))
        )
        return Scorecard(intervals=intervals, objects=list(rows))

    def model_outputs(self, names: list[str]) -> dict[str, ModelOutput]:
        return {maps.NAME: ModelOutput(self.output_meaning, [*names, *maps.SHAPE_NAMES])}

    def from_outputs(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        return maps.finds_in(outputs[maps.NAME])

    def answers(self, logits: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        """They stay in the order of their probabilities."""
        pairs = zip(logits, boxes.are_likely(logits, thresholds), strict=True)
        return boxes.padded([boxes.as_rows(finds[is_likely]) for finds, is_likely in pairs])

    def are_wrong(self, answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return _mistakes(answers, labels) > 0

    def worst_mistakes(self, logits: np.ndarray, answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        counts = _mistakes(answers, labels)
        return np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MISTAKES_SHOWN)]

    def thumbnail(self, image: Image.Image, answer: np.ndarray, label: np.ndarray) -> Image.Image:
        fitted = ImageOps.contain(image, (_THUMBNAIL, _THUMBNAIL))
        return with_mistakes(fitted, boxes.unpadded(answer), boxes.unpadded(label))

    def marked(
        self, image: Image.Image, answer: Answer, heat: Heat | None, names: list[str], thresholds: Thresholds
    ) -> Image.Image:
        return with_objects(image, answer.objects or [], names)

    def answer(self, logits: np.ndarray, names: list[str], thresholds: Thresholds, top: int) -> Answer:
        """Every object is listed, whatever `top` is. Its box is in shares, until `Answer.in_pixels`."""
        objects = [
            Found(names[int(number)], probability, edges)
            for number, probability, *edges in logits[boxes.are_likely(logits, thresholds)].tolist()
        ]
        counts = dict.fromkeys(names, 0)
        for found in objects:
            counts[found.name] += 1
        return Answer(objects=objects, counts=counts)

    def state(self, answer: Answer) -> str:
        return self.in_words({name: count for name, count in (answer.counts or {}).items() if count}, [])

    def readings(self, answer: Answer, names: list[str]) -> list[Reading]:
        return [Reading(name, count) for name, count in (answer.counts or {}).items()]

    def are_doubtful(self, logits: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        """Those in which a good share of the objects would come or go with slightly other thresholds."""
        fewer, more = (
            boxes.are_likely(logits * [1, factor, 1, 1, 1, 1], thresholds).sum(axis=1)
            for factor in (SURE, 1 / SURE)
        )
        return fewer < SURE * more

    def agreement(
        self, expected: np.ndarray, found: np.ndarray, thresholds: Thresholds = None
    ) -> tuple[np.ndarray, float]:
        """An image agrees by the share of either side's objects that the other has too.

        The drift is the mean change of the likeliest find's probability, of the second's, and so on.
        """
        shares = np.array([_share_in_common(*pair, thresholds) for pair in zip(expected, found, strict=True)])
        is_object = boxes.are_likely(expected, thresholds) | boxes.are_likely(found, thresholds)
        changes = np.abs(expected[..., 1] - found[..., 1])[is_object]
        return shares, float(changes.mean()) if len(changes) else 0.0

    def stored(self, label: np.ndarray, names: list[str]) -> Any:
        """The number of objects of each class that it has."""
        [counts] = boxes.tally(label[None], len(names)).tolist()
        return {name: count for name, count in zip(names, counts, strict=True) if count}

    def in_words(self, stored: Any, names: list[str]) -> str:
        return ", ".join(f"{count} {name}" for name, count in stored.items()) or "nothing"

    def mistake_in_words(self, answer: np.ndarray, label: np.ndarray, names: list[str]) -> str:
        found = boxes.unpadded(answer)
        label = boxes.unpadded(label)
        outcome = Outcome.of(found, label)
        kinds = {"Missed": label[outcome.is_missed], "Falsely found": found[outcome.is_false]}
        said = {
            kind: self.in_words(self.stored(rows, names), names) for kind, rows in kinds.items() if len(rows)
        }
        return " ".join(f"{kind} {words}." for kind, words in said.items())

    def in_plain_words(self, metric: str, value: float, names: list[str]) -> str:
        return f"The model's F1 is {self.number(value)}. It would be 1 if it found every object and no other."

    def outputs_in_words(self, names: list[str]) -> str:
        return f"objects of {len(names)} class{'es' if len(names) != 1 else ''}"

    def headline(self, scores: Scores) -> str:
        value = scores.get(self.main_metric)
        return f"F1 {'not measured' if value is None else self.number(value)}"


def _mistakes(answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The number of each image's missed objects and false finds."""
    outcomes = map(Outcome.of, map(boxes.unpadded, answers), map(boxes.unpadded, labels))
    return np.array([outcome.is_false.sum() + outcome.is_missed.sum() for outcome in outcomes], int)


def _share_in_common(one: np.ndarray, other: np.ndarray, thresholds: Thresholds) -> float:
    """A find that is within a tie of its threshold may be there or not."""

    def rows(finds: np.ndarray, margin: float) -> np.ndarray:
        moved = finds.copy()
        moved[:, 1] -= margin * (finds[:, 1] > 0)
        return boxes.as_rows(finds[boxes.are_likely(moved, thresholds)])

    pairs = (one, other), (other, one)
    is_missed = np.concatenate(
        [Outcome.of(rows(b, -TIE), rows(a, TIE), by_overlap).is_missed for a, b in pairs]
    )
    return 1 - float(is_missed.mean()) if len(is_missed) else 1.0


def _refuse_one_row_head() -> NoReturn:
    raise ElasticError(
        "Boxes need a head that looks at each place, which only the fast recipe of train and adapt builds. "
        "Use that."
    )


DETECTION = Detection()
