"""From labels as text to the arrays of a task, and from one data set's numbering to another's."""

from dataclasses import replace

import numpy as np

from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.readers.numbers import numbers_in, unit_of
from elastic_keras.data.readers.tags import as_list, tags_in
from elastic_keras.errors import ElasticError, some, warn

MOST_LABELS = 2000


def as_task(data: Dataset, task: str, title: str = "") -> Dataset:
    """`data` has a class for each distinct text. `title` names a regression's target."""
    if task == "multiclass":
        return data
    if task == "regression":
        values = numbers_in(data.class_names)
        names, rows = (
            [f"{title or 'value'} ({unit})" if (unit := unit_of(data.class_names)) else title or "value"],
            np.array([values[text] for text in data.class_names]).reshape(-1, 1),
        )
        return replace(
            data.map(lambda part: replace(part, labels=rows[part.labels])), class_names=names, task=task
        )
    tags = tags_in(data.class_names)
    names = sorted({tag for found in tags.values() for tag in found})
    if len(names) > MOST_LABELS:
        raise ElasticError(f"The data has {len(names)} different labels. Keep at most {MOST_LABELS}.")
    column, rows = {name: i for i, name in enumerate(names)}, np.zeros((len(tags), len(names)), np.uint8)
    for row, text in zip(rows, data.class_names, strict=True):
        row[[column[tag] for tag in tags[text]]] = 1
    return replace(data.map(lambda part: _once_each(part, rows)), class_names=names, task=task)


def _once_each(examples: Examples, rows: np.ndarray) -> Examples:
    """An image may have a row for each of its labels."""
    _, first, owner = np.unique(np.array(examples.names, str), return_index=True, return_inverse=True)
    labels = np.zeros((len(first), rows.shape[1]), np.uint8)
    np.maximum.at(labels, owner, rows[examples.labels])
    return replace(examples.subset(first), labels=labels)


def texts_of(labels: np.ndarray, task: str, names: list[str]) -> list[str]:
    """Each example's label, as a table would state it."""
    if task == "multiclass":
        return [names[label] for label in labels]
    if task == "regression":
        return [f"{value:.15g}" for value in labels[:, 0]]
    return [as_list(names[column] for column in np.flatnonzero(row)) for row in labels]


def spelled_like(names: list[str], known: list[str]) -> list[str]:
    """A name that differs from just one known name only in its letter case or its spaces is that one."""

    def key(name: str) -> str:
        return " ".join(name.casefold().split())

    spellings: dict[str, list[str]] = {}
    for name in known:
        spellings.setdefault(key(name), []).append(name)
    return [found[0] if len(found := spellings.get(key(name), [])) == 1 else name for name in names]


def warn_of_other_targets(data: Dataset, known: list[str]) -> None:
    """Where data may not say what a model with the `known` outputs has to answer."""
    names = data.class_names
    if (
        data.task == "regression"
        and spelled_like(names, known) != known
        and names[0] not in ("label", "value")
    ):
        warn(f"The model gives '{known[0]}', and this data has '{names[0]}'. Check that they are the same.")
    if data.task == "multilabel" and (absent := sorted(set(known) - set(spelled_like(names, known)))):
        warn(f"These photos count as not showing {some(absent)}. If some do, label them.")


def renumbered(labels: np.ndarray, task: str, names: list[str], known: list[str]) -> np.ndarray:
    """For the `known` names. A class that is not among them becomes -1, and such a label is dropped."""
    if task == "regression":
        return labels
    place = {name: number for number, name in enumerate(known)}
    numbers = np.array([place.get(name, -1) for name in spelled_like(names, known)], np.int64)
    if task == "multiclass":
        return numbers[labels]
    wider = np.zeros((len(labels), len(known)), np.uint8)
    for column in np.flatnonzero(numbers >= 0):
        wider[:, numbers[column]] |= labels[:, column]
    return wider


def numbered_like(examples: Examples, data: Dataset, known: list[str], name: object) -> Examples:
    """Some of `data`, with the numbers that their classes have among the `known` ones."""
    if data.task != "regression" and (odd := sorted(set(spelled_like(data.class_names, known)) - set(known))):
        raise ElasticError(f"{name} has classes that train lacks: {some(odd)}. Rename or remove them.")
    return replace(examples, labels=renumbered(examples.labels, data.task, data.class_names, known))
