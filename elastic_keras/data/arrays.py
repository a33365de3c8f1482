"""Data that a program hands to `adapt` or `finetune`: arrays, a tf.data.Dataset, a folder or a CSV file."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from elastic_keras.data.deep import Ranges
from elastic_keras.data.examples import Dataset, Examples, Loader
from elastic_keras.data.readers.columns import Columns
from elastic_keras.data.sources import check_classes, open_source
from elastic_keras.data.survey import warn_of_duplicates
from elastic_keras.data.targets import numbered_like
from elastic_keras.errors import ElasticError
from elastic_keras.tasks.multiclass import MULTICLASS
from elastic_keras.tasks.task import Task

Allocate = Callable[[tuple[int, ...], np.dtype], np.ndarray]
_CHUNK_BYTES = 2**26


def as_splits(
    train: Any, validation: Any, declared: tf.TensorSpec | None, allocate: Allocate, task: str | None
) -> Dataset:
    """Arrays have no class names, so that list is then empty. Their labels stay as given, until `labelled`.

    `declared` is the input of the model. Without `validation`, a folder's own validation split is used.
    """
    if isinstance(train, str | os.PathLike):
        data = _from_files(train, declared, None, task)
        check_classes(data, os.fspath(train))
        warn_of_duplicates(data)
    else:
        data = Dataset([], _in_memory(train, "train", declared, allocate), None, None)
    if validation is None:
        return replace(data, test=None)
    ledger = data.train.ledger
    if isinstance(validation, str | os.PathLike):
        held_out = _numbered_like(
            data,
            _from_files(validation, declared, ledger.ranges or None, data.task if data.class_names else task),
            validation,
        )
    else:
        held_out = _in_memory(validation, "validation", declared, allocate)
    ledger.total += held_out.ledger.total
    ledger.skipped.update(held_out.ledger.skipped)
    return replace(data, validation=held_out, test=None)


def _numbered_like(data: Dataset, held_out: Dataset, name: object) -> Examples:
    """A validation folder's examples, with the training data's numbers for their classes."""
    examples = held_out.validation or held_out.train or held_out.test
    if not examples:
        raise ElasticError(f"{name} has no labelled images. Give it some, or leave out validation.")
    if not data.class_names:
        given = data.train.labels
        classes = (
            given.shape[1]
            if given.size > len(given)
            else int(MULTICLASS.labels(given, "train").max()) + 1
            if held_out.task == "multiclass"
            else 1
        )
        if (found := len(held_out.class_names)) != classes:
            raise ElasticError(
                f"{name} has {found} classes and train has {classes}, so their numbers cannot be matched. "
                "Give both as folders, or both as arrays."
            )
        return examples
    return numbered_like(examples, held_out, data.class_names, name)


def labelled(data: Dataset, task: Task) -> Dataset:
    """With the labels in the task's form."""
    parts = {name: replace(part, labels=task.labels(part.labels, name)) for name, part in data.splits.items()}
    return replace(data, train=parts["train"], validation=parts.get("validation"))


def _in_memory(data: Any, name: str, declared: tf.TensorSpec | None, allocate: Allocate) -> Examples:
    if isinstance(data, tf.data.Dataset):
        loaders, labels = _read_dataset(data, name, declared, allocate)
        examples = Examples(
            [f"{name} example {i}" for i in range(len(loaders))], loaders, _some(labels, name)
        )
    elif isinstance(data, tuple | list) and len(data) == 2 and not isinstance(data[0], dict):
        inputs, labels = np.asanyarray(data[0]), np.asarray(data[1])
        if inputs.ndim == 0 or inputs.shape[:1] != labels.shape[:1]:
            raise ElasticError(
                f"{name} has inputs of shape {inputs.shape} but labels of shape {labels.shape}."
            )
        examples = Examples.from_arrays(inputs, _some(labels, name), f"{name} example")
    else:
        raise ElasticError(
            f"{name} must be (inputs, labels), a tf.data.Dataset of such pairs, or a folder; "
            f"got a {type(data).__name__}."
        )
    shape = examples.loaders[0]().shape
    if declared and not declared.shape[1:].is_compatible_with(shape):
        raise ElasticError(f"The model takes inputs of shape {declared.shape[1:]}, but {name} has {shape}.")
    return examples


def _from_files(
    path: str | os.PathLike[str], declared: tf.TensorSpec | None, ranges: Ranges | None, task: str | None
) -> Dataset:
    shape = declared.shape[1:].as_list() if declared else []
    if len(shape) != 3 or shape[0] is None or shape != [shape[0], shape[0], 3]:
        raise ElasticError(
            "To train from a folder, the model needs a fixed, square RGB input. Or pass arrays."
        )
    name = os.fspath(path) and os.fspath(Path(path).expanduser().absolute())
    return open_source(name, None, shape[0], ranges, Columns(task=task))


def _read_dataset(
    data: tf.data.Dataset, name: str, declared: tf.TensorSpec | None, allocate: Allocate
) -> tuple[list[Loader], np.ndarray]:
    spec = data.element_spec
    if not (isinstance(spec, tuple) and len(spec) == 2 and all(isinstance(s, tf.TensorSpec) for s in spec)):
        raise ElasticError(
            f"{name} must yield (inputs, labels) pairs of tensors. For more, use ElasticModel."
        )
    if data.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ElasticError(f"{name} repeats for ever, and it is read only once. Remove its repeat().")

    loaders: list[Loader] = []
    labels = []
    chunk, used = np.empty(0), 0
    for x, y in data.as_numpy_iterator():
        # Without a declared input, a single example shows itself by a label that does not line up with it.
        batched = x.ndim == declared.shape.rank if declared else np.ndim(y) > 0 and len(y) == len(x)
        labels.append(y if batched else np.asarray(y)[None])
        for example in x if batched else [x]:
            if loaders and example.shape != chunk.shape[1:]:
                raise ElasticError(f"The examples of {name} differ in shape. Resize or pad them to one.")
            if used == len(chunk):
                rows = max(1, _CHUNK_BYTES // example.nbytes)
                chunk, used = allocate((rows, *example.shape), example.dtype), 0
            chunk[used] = example
            loaders.append(partial(chunk.__getitem__, used))
            used += 1
    return loaders, np.concatenate(labels) if labels else np.empty(0)


def _some(labels: np.ndarray, name: str) -> np.ndarray:
    if not len(labels):
        raise ElasticError(f"{name} is empty. Give it at least one example.")
    return labels
