"""What all boards must share before they add anything up: the task, its classes and its units."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from elastic_keras.data.examples import Dataset
from elastic_keras.data.targets import MOST_LABELS, spelled_like
from elastic_keras.errors import ElasticError, some, warn
from elastic_keras.federation.messages import MOST_EXAMPLES, Fields, Message, Refusal, range_fields
from elastic_keras.heads.pooled import Moments
from elastic_keras.tasks.balanced import BALANCED, class_weights, for_counts
from elastic_keras.tasks.choice import TASKS
from elastic_keras.tasks.regression import Regression
from elastic_keras.tasks.task import Task


@dataclass(frozen=True, eq=False)
class Agreement:
    """It describes one board's photos, or those of all. `units` are the mean and the spread of a target."""

    task_name: str
    classes: list[str]
    examples: int
    counts: np.ndarray
    units: np.ndarray
    ranges: dict[str, list[float]]
    balanced: bool = False

    @classmethod
    def describing(cls, data: Dataset) -> "Agreement":
        labels, ranges = data.train.labels, dict(data.train.ledger.ranges)
        units = [labels.mean(), labels.std()] if data.task == "regression" else [0.0, 1.0]
        return cls(data.task, data.class_names, len(labels), data.counts(data.train), np.array(units), ranges)

    @classmethod
    def between(cls, boards: Sequence["Agreement"], balance: str) -> "Agreement":
        """Classes are matched by name, as `update` matches them."""
        task, found, moments = boards[0].task_name, Counter[str](), Moments()
        ends: dict[str, list[float]] = {}
        for board in boards:
            for name, count in zip(spelled_like(board.classes, list(found)), board.counts, strict=True):
                found[name] += int(count)
            moments.add(board.examples, board.units[0], board.units[1] ** 2)
            for kind, pair in board.ranges.items():
                ends[kind] = [*ends.get(kind, []), *pair]
        classes = boards[0].classes if task == "regression" else sorted(+found)
        if task == "regression" and len(found) > 1:
            warn(f"The boards name their target differently: {some(list(found))}. Check that it is the same.")
        if task == "multilabel" and any(len(board.classes) < len(classes) for board in boards):
            warn("Some boards lack some labels. Their photos count as not showing those.")
        if not 1 + (task == "multiclass") <= len(classes) <= MOST_LABELS:
            raise ElasticError(
                f"The boards have {len(classes)} class(es) between them. Bring that to 2 to {MOST_LABELS}."
            )
        counts = np.array([moments.count] if task == "regression" else [found[name] for name in classes])
        ranges = {kind: [min(values), max(values)] for kind, values in ends.items()}
        balanced = task == "multiclass" and for_counts(counts, balance).is_balanced
        return cls(task, classes, moments.count, counts, moments.arrays(), ranges, balanced)

    def fields(self) -> Fields:
        plain = {name: vars(self)[name] for name in ("classes", "examples", "counts", "units")}
        return {**plain, "task": self.task_name, "balanced": self.balanced, **range_fields(self.ranges)}

    @classmethod
    def read(cls, message: Message, most: int = MOST_EXAMPLES**2) -> "Agreement":
        task, classes = message.text("task", tuple(TASKS)), message.texts("classes", MOST_LABELS)
        examples = message.count("examples", 1, most)
        counts = message.counts("counts", len(classes), examples, adding_up=task != "multilabel")
        units, balanced = message.array("units", (2,), 1e30), message.fields.get("balanced") is True
        if task == "regression" and len(classes) != 1:
            raise Refusal("it has more than one numeric target")
        return cls(task, classes, examples, counts, units, message.ranges(), balanced)

    @cached_property
    def task(self) -> Task:
        if self.task_name == "regression":
            return Regression(self.units[:1], np.where(self.units[1:] > 0, self.units[1:], 1))
        return BALANCED if self.balanced else TASKS[self.task_name]

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def class_weights(self) -> np.ndarray:
        return class_weights(self.counts) if self.balanced else np.ones(self.outputs)

    def weights(self, labels: np.ndarray) -> np.ndarray:
        """What each of these examples counts for among those of all the boards."""
        return self.class_weights[labels] if self.balanced else np.ones(len(labels))

    def scored(self, message: Message, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The scores and the labels of up to `most` examples."""
        rows = message.rows("scores", most)
        is_class, is_number = self.task_name == "multiclass", self.task_name == "regression"
        scores = message.array("scores", (rows, self.outputs), 1e30 if is_number else 1e6)
        highest = self.outputs - 1 if is_class else 1e30 if is_number else 1
        labels = message.array("labels", (rows,) if is_class else (rows, self.outputs), highest)
        if not is_number and (labels < 0).any():
            raise Refusal("its labels are negative")
        return scores.astype(np.float32), labels.astype(int if is_class else float if is_number else np.uint8)
