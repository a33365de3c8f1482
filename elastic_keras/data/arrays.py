"""Data that a program hands to `adapt` or `finetune`: arrays, batches, a folder or a file."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.common.geometry import Size
from elastic_keras.data.decode import ImageFile
from elastic_keras.data.deep import Ranges
from elastic_keras.data.examples import Dataset, Examples, Loader
from elastic_keras.data.pixels import is_image
from elastic_keras.data.readers.columns import Columns
from elastic_keras.data.readers.names import tidy
from elastic_keras.data.sources import check_classes, load
from elastic_keras.data.survey import warn_of_duplicates
from elastic_keras.data.targets import as_task, numbered_like
from elastic_keras.errors import ElasticError
from elastic_keras.tasks import DEFAULT_TASK, INSPECTION_TASK, TASKS
from elastic_keras.tasks.anomaly.names import GOOD
from elastic_keras.tasks.choice import suggested_by
from elastic_keras.tasks.detection.boxes import equally_long
from elastic_keras.tasks.detection.given import from_program, holds_boxes
from elastic_keras.tasks.names import spelled_like
from elastic_keras.tasks.task import Task

Allocate = Callable[[tuple[int, ...], np.dtype], np.ndarray]
_CHUNK_BYTES = 2**26
_SAMPLED_IMAGES = 32
_OVERSHOOT_SHARE = 0.05  # of the values; sharp resizing leaves a few outside 0..255


def as_splits(
    train: Any, validation: Any, declared: tf.TensorSpec | None, allocate: Allocate, task: str | None
) -> Dataset:
    """Where labels are bare numbers, there are no class names, and the labels stay as given until `labelled`.

    `declared` is the input of the model. Without `validation`, a folder's own validation split is used.
    """
    if isinstance(train, str | os.PathLike):
        data = _from_files(train, declared, None, task)
        check_classes(data, os.fspath(train))
        warn_of_duplicates(data)
    else:
        data = _from_memory(train, "train", declared, allocate, task)
        if task is None and len(data.class_names) == 1 and data.task == DEFAULT_TASK:
            data = replace(data, task=INSPECTION_TASK)
    if validation is None:
        return replace(data, test=None)
    ledger = data.train.ledger
    task = data.task if data.class_names else task
    if isinstance(validation, str | os.PathLike):
        name = os.fspath(validation)
        other = _from_files(validation, declared, ledger.ranges or None, task)
    else:
        name = "validation"
        other = _from_memory(validation, name, declared, allocate, task)
    if data.class_names and TASKS[data.task].has_good_class:  # any kind of fault can be scored
        theirs = spelled_like(other.class_names, data.class_names)
        data = replace(data, class_names=list(dict.fromkeys(data.class_names + theirs)))
    held_out = _matched(other, data, name)
    ledger.total += held_out.ledger.total
    ledger.skipped.update(held_out.ledger.skipped)
    return replace(data, validation=held_out, test=None)


def labelled(data: Dataset, task: Task) -> Dataset:
    """With the labels in the task's form."""
    parts = {name: replace(part, labels=task.labels(part.labels, name)) for name, part in data.splits.items()}
    return replace(data, train=parts["train"], validation=parts.get("validation"))


def check_pixel_range(data: Dataset, backbone: str) -> None:
    """Refuse arrays that were scaled for another model. A named backbone does its own scaling."""
    for name, part in data.splits.items():
        if isinstance(part.loaders[0], ImageFile):  # those are always read as 0..255
            continue
        sample = range(0, len(part), len(part) // _SAMPLED_IMAGES + 1)
        if problem := _scaling_of(np.stack([part.loaders[index]() for index in sample])):
            raise ElasticError(f"{backbone} takes RGB in 0..255, and the images of {name} {problem}")


def _scaling_of(values: np.ndarray) -> str | None:
    low, high = np.quantile(values.astype(np.float32), [_OVERSHOOT_SHARE, 1 - _OVERSHOOT_SHARE])
    extent = f"run from {values.min():.3g} to {values.max():.3g}"
    is_small = max(abs(low), abs(high)) < 1.1
    if is_small and low > -0.05 and values.max() < 1.5:
        return "are in 0..1. Multiply them by 255."
    if is_small and abs(values).max() < 1.1:
        return "are in -1..1. Leave out preprocess_input, or pass (x + 1) * 127.5."
    if low < -0.05 * min(high, 255):
        return f"{extent}, as if a mean had been subtracted. Pass them as they were before that step."
    if high > 300:
        return f"{extent}. Scale them down to that range."
    return None


def _matched(held_out: Dataset, data: Dataset, name: str) -> Examples:
    """Its examples, with the numbers that their classes have in `data`."""
    examples = held_out.validation or held_out.train or held_out.test
    if not examples:
        raise ElasticError(f"{name} has no labelled images. Give it some, or leave out validation.")
    if not held_out.class_names:
        return examples
    if data.class_names:
        return numbered_like(examples, held_out, data.class_names, name)
    given = data.train.labels
    if TASKS[held_out.task].is_one_class and given.size == len(given):
        outputs = int(TASKS[held_out.task].labels(given, "train").max()) + 1
    else:
        outputs = given.size // len(given)
    if len(held_out.class_names) != outputs:
        raise ElasticError(
            f"{name} has {len(held_out.class_names)} classes and train has {outputs}, so their numbers "
            "cannot be matched. Give both with the classes' names, or both with numbers."
        )
    return examples


def _from_files(
    path: str | os.PathLike[str], declared: tf.TensorSpec | None, ranges: Ranges | None, task: str | None
) -> Dataset:
    shape = declared.shape[1:].as_list() if declared else []
    if len(shape) != 3 or None in shape or shape[2] != 3:
        raise _not_for_files()
    name = os.fspath(path) and os.fspath(Path(path).expanduser().absolute())
    size = Size(*shape[:2])
    data = load(
        name, None, size, None, Columns(task=task), split="as given", ranges=ranges, needs_classes=False
    )
    if not (size.is_square or TASKS[data.task].method):
        raise _not_for_files()
    return data


def _not_for_files() -> ElasticError:
    return ElasticError("To train from a folder, the model needs a fixed, square RGB input. Or pass arrays.")


def _from_memory(
    given: Any, name: str, declared: tf.TensorSpec | None, allocate: Allocate, task: str | None
) -> Dataset:
    if task and TASKS[task].has_good_class and (images := _unlabelled(given)) is not None:
        given = images, np.full(len(images), GOOD)
    if isinstance(given, tf.data.Dataset):
        examples = _gathered(_pairs_of_dataset(given, name), name, declared, allocate)
    elif isinstance(given, keras.utils.PyDataset):
        examples = _gathered(_pairs_of_py_dataset(given, name), name, declared, allocate)
    elif isinstance(given, tuple | list) and len(given) == 2 and not isinstance(given[0], dict):
        examples = _from_arrays(np.asanyarray(given[0]), _as_array(given[1], task), name)
    else:
        raise ElasticError(
            f"{name} must be (inputs, labels), a tf.data.Dataset or a keras.utils.PyDataset of such pairs, "
            f"or a folder; got a {type(given).__name__}. "
            f"For good parts alone, state task='{INSPECTION_TASK}'."
        )
    if not examples:
        raise ElasticError(f"{name} is empty. Give it at least one example.")
    shape = examples.loaders[0]().shape
    if declared and not declared.shape[1:].is_compatible_with(shape):
        raise ElasticError(f"The model takes inputs of shape {declared.shape[1:]}, but {name} has {shape}.")
    if _has_boxes(examples.labels, task):
        names, labels = from_program(examples.labels, name, shape[:2])
        return Dataset(names, replace(examples, labels=labels), None, None, task=suggested_by(labels))
    if examples.labels.dtype.kind in "OSUT":
        return as_task(_with_text_labels(examples, name), task or DEFAULT_TASK)
    return _with_own_names(examples, _class_names_of(given), task or DEFAULT_TASK)


def _unlabelled(given: Any) -> np.ndarray | None:
    """The images, if that is one image, an array of them or a list of them."""
    if isinstance(given, tuple | list):
        shapes = {np.shape(each) if hasattr(each, "__array__") else () for each in given}
        return np.stack(given) if len(shapes) == 1 and is_image(shapes.pop()) else None
    if not hasattr(given, "__array__") or np.ndim(given) < 2:
        return None
    images = np.asanyarray(given)
    return images[None] if is_image(images.shape) else images


def _has_boxes(labels: Any, task: str | None) -> bool:
    if task is None:
        return holds_boxes(labels)
    TASKS.check(task)
    return TASKS[task].has_boxes


def _as_array(labels: Any, task: str | None) -> np.ndarray:
    """Lists of objects differ in length, so each stays one entry."""
    if isinstance(labels, list | tuple) and _has_boxes(labels, task):
        return np.fromiter(labels, object, len(labels))
    return np.asarray(labels)


def _from_arrays(inputs: np.ndarray, labels: np.ndarray, name: str) -> Examples:
    if inputs.ndim == 0 or inputs.shape[:1] != labels.shape[:1]:
        raise ElasticError(f"{name} has inputs of shape {inputs.shape} but labels of shape {labels.shape}.")
    if labels.dtype == object and all(isinstance(label, int | float) for label in labels.flat):
        labels = np.array(labels.tolist())  # pandas may keep numbers as objects
    return Examples.from_arrays(inputs, labels, f"{name} example")


def _with_text_labels(examples: Examples, name: str) -> Dataset:
    """Classes are numbered in sorted order, as a folder's are."""
    if examples.labels.size != len(examples):
        raise ElasticError(f"{name} has several texts for each example. Give it one, such as 'rust; miner'.")
    texts = []
    for number, label in enumerate(examples.labels.ravel().tolist()):
        text = label.decode(errors="replace") if isinstance(label, bytes) else label
        if not isinstance(text, str) or text == "nan":
            raise ElasticError(
                f"The label of {name} example {number} is {label!r:.40}. Give it a name, or remove it."
            )
        texts.append(tidy(text))
    names, numbers = np.unique(texts, return_inverse=True)
    return Dataset(names.tolist(), replace(examples, labels=numbers), None, None)


def _class_names_of(given: Any) -> list[str]:
    """As `image_dataset_from_directory` and `flow_from_directory` leave them."""
    indices = getattr(given, "class_indices", None) or {}
    names = getattr(given, "class_names", None)
    return list(map(str, sorted(indices, key=indices.__getitem__) if names is None else names))


def _with_own_names(examples: Examples, names: list[str], task: str) -> Dataset:
    """The names count only if the labels are their numbers, or one-hot rows for them."""
    labels = examples.labels.reshape(len(examples), -1)
    if labels.shape[1] == len(names) > 1 and np.array_equal(
        labels, np.eye(len(names))[labels.argmax(axis=1)]
    ):
        labels = labels.argmax(axis=1)
    if (
        labels.size != len(examples)
        or not np.isin(labels, range(len(names))).all()
        or not TASKS[task].has_classes
    ):
        return Dataset([], examples, None, None)
    numbered = replace(examples, labels=labels.ravel().astype(np.int64))
    return as_task(Dataset(names, numbered, None, None), task)


def _pairs_of_dataset(data: tf.data.Dataset, name: str) -> Iterable[tuple[np.ndarray, Any]]:
    spec = data.element_spec
    if not (isinstance(spec, tuple) and len(spec) == 2 and all(isinstance(s, tf.TensorSpec) for s in spec)):
        raise _no_pairs(name)
    if data.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ElasticError(f"{name} repeats for ever, and it is read only once. Remove its repeat().")
    return data.as_numpy_iterator()


def _pairs_of_py_dataset(data: keras.utils.PyDataset, name: str) -> Iterator[tuple[np.ndarray, Any]]:
    if data.num_batches is None:
        raise ElasticError(f"{name} has no end, and it is read only once. Give it a __len__.")
    for index in range(data.num_batches):
        batch = data[index]
        if (
            not isinstance(batch, tuple | list)
            or len(batch) != 2
            or any(isinstance(p, dict | tuple) for p in batch)
        ):
            raise _no_pairs(name)
        yield np.asarray(batch[0]), np.asarray(batch[1])


def _no_pairs(name: str) -> ElasticError:
    return ElasticError(f"{name} must yield (inputs, labels) pairs of tensors. For more, use ElasticModel.")


def _gathered(
    pairs: Iterable[tuple[np.ndarray, Any]], name: str, declared: tf.TensorSpec | None, allocate: Allocate
) -> Examples:
    """Each pair is a batch, or a single example."""
    loaders: list[Loader] = []
    labels = []
    chunk = np.empty(0)
    used = 0
    for x, y in pairs:
        # Without a declared input, a single example shows itself by a label that does not line up with it.
        batched = x.ndim == declared.shape.rank if declared else np.ndim(y) > 0 and len(y) == len(x)
        labels.append(np.asarray(y) if batched else np.asarray(y)[None])
        for example in x if batched else [x]:
            if loaders and example.shape != chunk.shape[1:]:
                raise ElasticError(f"The examples of {name} differ in shape. Resize or pad them to one.")
            if used == len(chunk):
                rows = max(1, _CHUNK_BYTES // example.nbytes)
                chunk = allocate((rows, *example.shape), example.dtype)
                used = 0
            chunk[used] = example
            loaders.append(partial(chunk.__getitem__, used))
            used += 1
    names = [f"{name} example {number}" for number in range(len(loaders))]
    return Examples(names, loaders, np.concatenate(equally_long(labels)) if labels else np.empty(0))
