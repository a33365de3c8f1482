"""A run's scores, each with its uncertainty and its source, ready to print."""

from dataclasses import dataclass

from elastic_keras.records.result import Result
from elastic_keras.records.scores import Interval, Scorecard
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.task import Task


@dataclass(frozen=True)
class Reading:
    """`source` completes the words 'It was measured'."""

    task: Task
    metric: str
    value: float
    interval: Interval | None
    source: str

    @property
    def title(self) -> str:
        return self.task.metrics[self.metric]

    @property
    def number(self) -> str:
        return self.task.number(self.value, self.metric)

    @property
    def span(self) -> str | None:
        return " to ".join(self.task.number(end, self.metric) for end in self.interval or ()) or None

    @property
    def named(self) -> str:
        """For the middle of a line. A symbol such as R² keeps its capital."""
        title = self.title
        return f"{title[0].lower() + title[1:] if title[1:2].islower() else title} {self}"

    def __str__(self) -> str:
        return f"{self.number} (95% interval {self.span})" if self.span else self.number

    def margin_towards(self, other: float) -> float:
        """How far the interval reaches on the side of the `other` value."""
        low, high = self.interval or (self.value, self.value)
        return high - self.value if other > self.value else self.value - low


def tested(task: Task, card: Scorecard, metric: str | None = None) -> Reading | None:
    """By default, of the task's main metric."""
    metric = metric or task.main_metric
    value = card.metrics.get(metric)
    if value is None or metric not in task.metrics:
        return None
    return Reading(task, metric, value, card.intervals.get(metric), f"on {card.examples} test images")


def all_tested(task: Task, card: Scorecard) -> list[Reading]:
    return [reading for metric in task.metrics if (reading := tested(task, card, metric))]


def estimated(result: Result) -> Reading | None:
    task = TASKS[result.task]
    source = "by cross-validation on the training images"
    if result.federation:
        source = "on the boards' held-out images"
    elif result.has_light_head:
        source = "on held-out images"
    if task.main_metric != "accuracy":
        value = result.estimated_scores.get(task.main_metric)
        return None if value is None else Reading(task, task.main_metric, value, None, source)
    if result.estimated_accuracy is None:
        return None
    metric = "balanced_accuracy" if result.chosen.balanced else "accuracy"
    return Reading(task, metric, result.estimated_accuracy, result.estimated_accuracy_interval, source)


def validated(result: Result) -> Reading | None:
    task = TASKS[result.task]
    source = f"on {result.validation_examples} validation images"
    if not result.validation_examples:
        return None
    if task.main_metric != "accuracy":
        value = result.validation_scores.get(task.main_metric)
        return None if value is None else Reading(task, task.main_metric, value, None, source)
    if result.validation_accuracy is None:
        return None
    return Reading(task, "accuracy", result.validation_accuracy, result.validation_accuracy_interval, source)
