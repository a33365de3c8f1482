"""Boxes as a program gives them: a padded array, or a list of objects for each image.

An object is (class, left, top, right, bottom), (class, x, y), or a dictionary with its `class` and its `box`,
as `predict` gives. A class is a name or a number.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from elastic_keras.errors import ElasticError
from elastic_keras.tasks.detection import boxes
from elastic_keras.tasks.names import MOST_LABELS

_OVERSHOOT = 0.05  # of the image; an edge further out than this is in another unit
_FORMS = "(class, left, top, right, bottom), as (class, x, y), or as a dictionary with 'class' and 'box'"


def holds_boxes(labels: Any) -> bool:
    """Whether each image has a list, and the first of all their items looks like an object."""
    if not _is_list(labels) or not all(map(_is_list, labels)):
        return False
    first: Any = next((image[0] for image in labels if len(image)), None)
    return isinstance(first, Mapping) or (_is_list(first) and len(first) in (3, 5))


def from_program(labels: Any, name: str, size: Sequence[int] | None = None) -> tuple[list[str], np.ndarray]:
    """The classes' names, unless they are numbers, and the labels.

    Edges are shares. Given the images' height and width as `size`, they may be pixels too.
    """
    images = [f"{name} example {number}" for number in range(len(labels))]
    objects = [_objects(given, image) for given, image in zip(labels, images, strict=True)]
    boxes.check_room([len(classes) for classes, _ in objects], images)
    names, numbers = _numbered({value for classes, _ in objects for value in classes}, name)
    furthest = max((edges.max(initial=0) for _, edges in objects), default=0)
    unit = np.tile(size[::-1], 2) if size and furthest >= 2 else 1
    rows = []
    for image, (classes, edges) in zip(images, objects, strict=True):
        shares = edges / unit
        if not (np.abs(shares - 0.5) <= 0.5 + _OVERSHOOT).all() or (shares[:, :2] > shares[:, 2:]).any():
            raise ElasticError(
                f"A box of {image} is inverted, or lies outside the image. Give its left, top, right and "
                f"bottom edges, as shares of the image{' or in its pixels' if size else ''}."
            )
        rows.append(np.c_[[numbers[value] for value in classes], shares.clip(0, 1)])
    return names, boxes.labels_of(rows)


def _is_list(given: Any) -> bool:
    if isinstance(given, np.ndarray):
        return given.ndim > 0
    return isinstance(given, Sequence) and not isinstance(given, str | bytes)


def _objects(given: Any, image: str) -> tuple[list[Any], np.ndarray]:
    """Their classes and their edges. Padding has the class -1 or NaN, or is all zeros."""
    try:
        if isinstance(given, np.ndarray) and given.ndim == 2 and given.dtype.kind in "iuf":
            given = given[
                (np.nan_to_num(given[:, 0], nan=boxes.PADDING) != boxes.PADDING) & given.any(axis=1)
            ]
        rows = [[item["class"], *item["box"]] if isinstance(item, Mapping) else list(item) for item in given]
        rows = [row for row in rows if row[0] != boxes.PADDING]
        edges = np.array([row[1:] * 2 if len(row) == 3 else row[1:] for row in rows], float)
        classes = [str(row[0]) if isinstance(row[0], str) else float(row[0]) for row in rows]
        return classes, edges.reshape(len(rows), 4)
    except (LookupError, TypeError, ValueError) as error:
        raise ElasticError(f"The label of {image} is no list of objects. Give each as {_FORMS}.") from error


def _numbered(classes: set[Any], name: str) -> tuple[list[str], dict[Any, int]]:
    if all(isinstance(value, str) for value in classes):
        names = sorted(classes)
        return names, {value: number for number, value in enumerate(names)}
    if not all(isinstance(value, float) and value % 1 == 0 and abs(value) < MOST_LABELS for value in classes):
        raise ElasticError(
            f"Each box of {name} must start with its class. Give all as names, or all as whole numbers "
            f"below {MOST_LABELS}."
        )
    return [], {value: int(value) for value in classes}
