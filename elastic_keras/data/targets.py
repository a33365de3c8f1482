"""From labels as text to the arrays of a task, and from one data set's numbering to another's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.readers.numbers import numbers_in, unit_of
from elastic_keras.data.readers.tags import tags_in
from elastic_keras.errors import ElasticError, some, warn
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.names import spelled_like
from elastic_keras.tasks.task import Task


@dataclass(frozen=True)
class _Column:
    """What `tasks.forms.Column` asks for."""

    title: str
    texts: list[str]
    mentioned: list[str]

    def numbers(self) -> list[float]:
        values = numbers_in(self.texts)
        return [values[text] for text in self.texts]

    def unit(self) -> str:
        return unit_of(self.texts)

    def lists(self) -> list[list[str]]:
        tags = tags_in(self.texts)
        return [tags[text] for text in self.texts]


def as_task(data: Dataset, name: str, title: str = "", mentioned: Sequence[str] = ()) -> Dataset:
    """`data` has a class for each distinct text. `title` is that of their column."""
    task = TASKS[name]
    names, labels = task.from_text(_Column(title, data.class_names, list(mentioned)))
    data = data.map(lambda part: replace(part, labels=labels[part.labels]))
    if task.takes_several:
        data = data.map(lambda part: _once_each(part, task))
    return replace(data, class_names=names, task=name)


def _once_each(examples: Examples, task: Task) -> Examples:
    """An image may have a row for each of its labels."""
    _, first, owners = np.unique(np.array(examples.names, str), return_index=True, return_inverse=True)
    return replace(examples.subset(first), labels=task.merged(examples.labels, owners))


def check_labels(data: Dataset) -> None:
    """Refuse labels that would ruin a model or its scores, whichever split they are in."""
    if data.splits:
        task = TASKS[data.task]
        whole = reduce(add, data.splits.values())
        names = data.class_names or task.numbered_names(task.outputs_of(whole.labels))
        task.check_labels(whole.labels, names, whole.names)


def warn_of_other_targets(data: Dataset, known: list[str]) -> None:
    """Where data may not say what a model with the `known` outputs has to answer."""
    task = TASKS[data.task]
    if task.has_classes:
        return
    ours = task.titles(known)
    theirs = task.titles(data.class_names)
    if spelled_like(theirs, ours) != ours and theirs[0] not in ("label", "value"):
        warn(f"The model gives '{ours[0]}', and this data has '{theirs[0]}'. Check that they are the same.")


def numbered_like(examples: Examples, data: Dataset, known: list[str], name: object) -> Examples:
    """Some of `data`, with the numbers that their classes have among the `known` ones."""
    task = TASKS[data.task]
    odd = sorted(set(spelled_like(data.class_names, known)) - set(known))
    if odd and task.has_classes:
        raise ElasticError(f"{name} has classes that train lacks: {some(odd)}. Rename or remove them.")
    return replace(examples, labels=task.renumbered(examples.labels, data.class_names, known))
