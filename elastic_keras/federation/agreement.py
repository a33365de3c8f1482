"""What all boards must share before they add anything up: the task, its classes and its units."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.errors import ElasticError, some, warn
from elastic_keras.federation.pooled import Moments
from elastic_keras.federation.wire import ANY_FINITE, Refusal, at_most, checked
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.detection import boxes
from elastic_keras.tasks.names import MOST_LABELS, spelled_like
from elastic_keras.tasks.task import Task

MOST_EXAMPLES = 10**7  # on one board

Text = Annotated[str, Meta(max_length=1000)]
PixelRange = Annotated[list[Annotated[float, Meta(ge=-1e38, le=1e38)]], Meta(min_length=2, max_length=2)]


class Agreement(Struct, frozen=True, eq=False, dict=True, kw_only=True):
    """It describes one board's photos, or those of all.

    `units` has a row of the targets' means and one of their spreads. `ranges` are those of the values in
    images of more than 8 bits, by their kind. `normal` names the good class, once that is known.
    """

    task_name: Text
    classes: Annotated[list[Text], Meta(min_length=1, max_length=MOST_LABELS)]
    examples: Annotated[int, Meta(ge=1, le=MOST_EXAMPLES**2)]
    counts: np.ndarray
    units: np.ndarray
    ranges: Annotated[dict[Text, PixelRange], Meta(max_length=16)] = {}
    balanced: bool = False
    normal: Text | None = None

    @classmethod
    def describing(cls, data: Dataset, examples: Examples) -> "Agreement":
        task = TASKS[data.task]
        outputs = len(data.class_names)
        units = np.empty((2, outputs))
        units[1], units[0] = task.units_of(examples.labels)
        return cls(
            task_name=data.task,
            classes=data.class_names,
            examples=len(examples),
            counts=task.counts(examples.labels, outputs),
            units=units,
            ranges=dict(examples.ledger.ranges),
            normal=data.normal,
        )

    @classmethod
    def between(cls, boards: Sequence["Agreement"], balance: str) -> "Agreement":
        task = TASKS[boards[0].task_name]
        examples = sum(board.examples for board in boards)
        if task.has_classes:
            classes, counts = _classes_of(boards, task)
            units = np.stack([np.zeros(len(classes)), np.ones(len(classes))])
        else:
            classes = boards[0].classes
            counts = np.full(len(classes), examples)
            units = _units_of(boards, task)
        return cls(
            task_name=task.name,
            classes=classes,
            examples=examples,
            counts=counts,
            units=units,
            ranges=_ranges_of(boards),
            balanced=task.for_counts(counts, balance).is_balanced,
            normal=boards[0].normal,
        )

    def check(self, most_examples: int = MOST_EXAMPLES**2) -> None:
        """For one that came in a message."""
        if self.task_name not in TASKS:
            raise Refusal(f"its task is {self.task_name!r:.40}, and not {' or '.join(TASKS)}")
        if len(set(self.classes)) < self.outputs:
            raise Refusal("it names a class twice")
        at_most(self.examples, "number of examples", most_examples)
        checked(self.units, "units", (2, self.outputs), ANY_FINITE)
        self.checked_counts(self.counts, self.examples)

    def checked_counts(self, counts: np.ndarray, examples: int) -> np.ndarray:
        counts = checked(counts, "counts", (self.outputs,), examples).astype(np.int64)
        if (counts < 0).any() or (TASKS[self.task_name].is_one_class and counts.sum() != examples):
            raise Refusal(f"its counts do not add up to its {examples} examples")
        return counts

    def checked_labels(self, labels: np.ndarray, examples: int) -> np.ndarray:
        if self.task.is_one_class:
            if (checked(labels, "labels", (examples,), self.outputs - 1) < 0).any():
                raise Refusal("its labels are negative")
            return labels.astype(np.int64)
        if self.task.has_boxes:
            return self._checked_boxes(labels, examples)
        if self.task.takes_several:
            return checked(labels, "labels", (examples, self.outputs), 1).astype(np.int8)
        return checked(labels, "labels", (examples, self.outputs), ANY_FINITE).astype(float)

    def _checked_boxes(self, labels: np.ndarray, examples: int) -> np.ndarray:
        longest = at_most(labels.shape[1] if labels.ndim > 1 else 0, "number of boxes", boxes.MOST_BOXES)
        checked(labels, "labels", (examples, longest, 5))
        checked(labels[..., 1:], "boxes", (examples, longest, 4), 1)
        checked(boxes.classes_in(labels) + 1, "boxes' classes", (examples, longest), self.outputs)
        return labels.astype(np.float32)

    def no_labels(self) -> np.ndarray:
        """An empty array in the form of the task's labels."""
        return self.checked_labels(np.empty(0 if self.task.is_one_class else (0, self.outputs)), 0)

    @cached_property
    def finished_task(self) -> Task:
        """As it applies to a finished model."""
        return TASKS[self.task_name].for_classes(self.classes, self.normal)

    @cached_property
    def task(self) -> Task:
        mean, spread = self.units
        return self.finished_task.for_counts(self.counts, "on" if self.balanced else "off", (spread, mean))

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def class_weights(self) -> np.ndarray:
        return self.task.class_weights(self.counts)

    def weights(self, labels: np.ndarray) -> np.ndarray:
        """What each of these examples counts for among those of all the boards."""
        return self.task.weights(labels, self.class_weights)


def _classes_of(boards: Sequence[Agreement], task: Task) -> tuple[list[str], np.ndarray]:
    """With their counts. Classes are matched by name, as `update` matches them.

    A kind of fault can be tested without training photos.
    """
    found = Counter[str]()
    for board in boards:
        for name, count in zip(spelled_like(board.classes, list(found)), board.counts, strict=True):
            found[name] += int(count)
    classes = sorted(name for name, count in found.items() if count or task.has_good_class)
    fewest = 2 if task.is_one_class and not task.has_good_class else 1
    if not fewest <= len(classes) <= MOST_LABELS:
        raise ElasticError(
            f"The boards have {len(classes)} class(es) between them. Bring that to {fewest} to {MOST_LABELS}."
        )
    return classes, np.array([found[name] for name in classes])


def _units_of(boards: Sequence[Agreement], task: Task) -> np.ndarray:
    """Of the first board's targets, as which the others' are taken."""
    known = task.titles(boards[0].classes)
    titles = {title for board in boards for title in spelled_like(task.titles(board.classes), known)}
    if len(titles) > len(known):
        warn(f"The boards name their target differently: {some(sorted(titles))}. Check that it is the same.")
    moments = Moments()
    for board in boards:
        mean = task.renumbered(board.units[:1], board.classes, boards[0].classes)[0]
        moments.add(board.examples, mean, board.units[1] ** 2)
    return moments.arrays()


def _ranges_of(boards: Sequence[Agreement]) -> dict[str, list[float]]:
    ends: dict[str, list[float]] = {}
    for board in boards:
        for kind, pair in board.ranges.items():
            ends.setdefault(kind, []).extend(pair)
    return {kind: [min(values), max(values)] for kind, values in ends.items()}
