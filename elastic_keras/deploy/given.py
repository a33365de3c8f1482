"""What a program hands to a loaded model: images to answer for, or labelled ones to score and learn from."""

import os
import sys
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from elastic_keras import runtime
from elastic_keras.common.crop import Crop
from elastic_keras.common.geometry import Size
from elastic_keras.data import deep, pixels
from elastic_keras.data.decode import part_of, resize
from elastic_keras.data.examples import Dataset, Examples, Ledger
from elastic_keras.data.good_class import with_unnamed_fault
from elastic_keras.data.sizes import upright_size
from elastic_keras.deploy.models import Deployed
from elastic_keras.errors import ElasticError, some
from elastic_keras.tasks.task import Task

_MOST_UNSEEN_CLASSES = 1000


def is_path(given: object) -> bool:
    return isinstance(given, str | os.PathLike)


def listed(images: Any) -> list[Any]:
    """One entry for each image or folder, whether one or many were given."""
    if is_path(images) or isinstance(images, Image.Image):
        return [images]
    if hasattr(images, "__array__"):
        images = np.asanyarray(images)
        if images.dtype.kind in "biuf" and pixels.is_image(images.shape):
            return [images]
        if not images.ndim:
            return [images.item()]
    if not isinstance(images, Iterable) or isinstance(images, bytes | dict):
        raise ElasticError(f"Give images as paths, arrays or Pillow images; got a {type(images).__name__}.")
    return list(images)


def in_memory(model: Deployed, images: list[Any]) -> Examples:
    """From arrays or Pillow images, which may differ in size."""
    if any(map(is_path, images)):
        raise ElasticError("Give either paths or images in memory, and not both in one call.")
    names = [f"image {number}" for number in range(len(images))]
    loaders = [partial(_as_array, image, model.size, model.about.crop) for image in images]
    examples = Examples(names, loaders, np.zeros(len(images), int), Ledger(total=sys.maxsize))
    return pixels.as_photos(examples, model.size, model.about.pixel_ranges)


def own_size(images: list[Any], index: int) -> Size:
    """Of one of the images in memory, upright and whole."""
    image = images[index]
    return upright_size(image) if isinstance(image, Image.Image) else Size(*np.shape(image)[:2])


def own_pixels(model: Deployed, images: list[Any], index: int) -> np.ndarray:
    """Of one of the images in memory, upright and whole."""
    size = own_size(images, index)
    loader = partial(_as_array, images[index], size, None)
    return pixels.in_bytes(pixels.as_photo(loader, size, model.about.pixel_ranges))


def _as_array(image: Any, size: Size, crop: Crop | None) -> np.ndarray:
    if isinstance(image, Image.Image) and not deep.kind_of(image):
        return resize(part_of(deep.upright(image.copy()), crop), size)
    array = np.asarray(image)
    return crop.of(array) if crop and pixels.is_image(array.shape) else array


def labelled(model: Deployed, data: Any) -> Dataset:
    """From a pair of arrays or a tf.data.Dataset. All the examples are in `train`."""
    runtime.start_quietly()
    from elastic_keras.data import arrays
    from elastic_keras.device.memory import Limit
    from elastic_keras.features.cache import Storage

    task = model.task
    found = arrays.as_splits(data, None, None, Storage(None, Limit()).allocate, task.name)
    labels = task.labels(found.train.labels, "the data")
    names = found.class_names or _names_by_place(task, labels, model.about.class_names)
    examples = replace(found.train, labels=labels)
    photos = pixels.as_known_photos(examples, model.size, model.about.pixel_ranges, model.about.crop)
    return Dataset(names, photos, None, None, task=task.name)


def _names_by_place(task: Task, labels: np.ndarray, known: list[str]) -> list[str]:
    """Labels without names go by the order of the model's outputs. Numbered classes may gain more numbers."""
    outputs = task.outputs_of(labels)
    if task.has_classes and known == task.numbered_names(len(known)):
        if outputs > len(known) + _MOST_UNSEEN_CLASSES:
            raise ElasticError(f"The labels go up to {outputs - 1}. Number new classes from {len(known)} on.")
        return task.numbered_names(outputs)
    if task.has_good_class:
        known = with_unnamed_fault(known, outputs)
    if task.is_one_class and all(name.isdecimal() for name in known):
        raise ElasticError(
            f"The model's classes are named {some(known, 6)}, so a number could be a class's name or its "
            "place among them. Give the labels as strings."
        )
    if task.is_one_class and outputs > len(known):
        raise ElasticError(
            f"The labels go up to {outputs - 1}, but the model's {len(known)} classes are numbered from 0. "
            "To name other classes, give the labels as strings."
        )
    task.check_outputs(labels, len(known))
    return task.titles(known)
