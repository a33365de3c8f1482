"""The arrays of boxes. Edges are shares of the upright image, and a point is a box of no size.

A *label* has a row of class, left, top, right and bottom for each box. Rows of `PADDING` make it as long as
the other images' labels. A class below that marks a *crowd*: an area whose objects nobody has marked one by
one, where a find of that class is neither right nor wrong.

A model's *finds* have a row of class, probability and the same four edges. The likeliest come first, and
rows with a probability of 0 fill the rest.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from elastic_keras.errors import ElasticError

PADDING = -1
DIGITS = 6
"""A label's edges have no more, so that its text gives it back exactly."""

MOST_BOXES = 3000  # in one image; their text must fit a cell that Python's csv module reads
MOST_ROWS = 10_000_000  # of all the labels with their padding, which then take 200 MB

Classes = TypeVar("Classes", int, np.ndarray)


def crowd_of(classes: Classes) -> Classes:
    """The number that marks a crowd of a class. Given that, it gives the class back."""
    return PADDING - 1 - classes


def classes_in(rows: np.ndarray) -> np.ndarray:
    """Of a label's rows, crowds included. Padding keeps its own number."""
    numbers = rows[..., 0].astype(int)
    return np.maximum(numbers, crowd_of(numbers))


def are_boxes(labels: np.ndarray) -> bool:
    """No other task's labels have a third axis."""
    return labels.ndim == 3 and labels.shape[2] == 5


def unpadded(label: np.ndarray) -> np.ndarray:
    return label[label[:, 0] != PADDING]


def in_order(rows: np.ndarray) -> np.ndarray:
    """Rounded, sorted and without repeats, so that equal labels are equal arrays."""
    return np.unique(np.asarray(rows, float).reshape(-1, 5).round(DIGITS) + 0.0, axis=0)


def check_room(counts: Sequence[int], files: Sequence[object] = ()) -> None:
    """Refuse images with these numbers of boxes, if their labels would be too large."""
    most = max(counts, default=0)
    fullest = files[counts.index(most)] if most and files else "One image"
    if most > MOST_BOXES:
        raise ElasticError(
            f"{fullest} has {most} boxes, and an image may have {MOST_BOXES}. Cut it into smaller images."
        )
    if most * len(counts) > MOST_ROWS:
        raise ElasticError(
            f"{fullest} has {most} boxes. Among {len(counts)} images, one may have "
            f"{MOST_ROWS // len(counts)}. Cut the fullest into smaller images, or use fewer images."
        )


def padded(rows: Sequence[np.ndarray]) -> np.ndarray:
    """The labels of some images, from each one's rows."""
    labels = np.full((len(rows), max([1, *map(len, rows)]), 5), PADDING, np.float32)
    for label, its_rows in zip(labels, rows, strict=True):
        label[: len(its_rows)] = its_rows
    return labels


def labels_of(rows: Sequence[np.ndarray]) -> np.ndarray:
    """As `padded`, for rows that come from a user."""
    check_room([len(its_rows) for its_rows in rows])
    return padded([in_order(its_rows) for its_rows in rows])


def equally_long(parts: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Arrays of any task's labels, in a form in which they can be joined and compared."""
    if not all(map(are_boxes, parts)):
        return list(parts)
    longest = max((part.shape[1] for part in parts), default=0)
    lacking = [((0, 0), (0, longest - part.shape[1]), (0, 0)) for part in parts]
    return [np.pad(part, rows, constant_values=PADDING) for part, rows in zip(parts, lacking, strict=True)]


def renumbered(labels: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`places` has each class's new number, or -1 to drop its boxes."""
    found = np.full_like(labels, PADDING)
    for new, old in zip(found, labels, strict=True):
        rows = unpadded(old)
        numbers = places[classes_in(rows)]
        rows[:, 0] = np.where(rows[:, 0] >= 0, numbers, crowd_of(numbers))
        rows = in_order(rows[numbers >= 0])
        new[: len(rows)] = rows
    return found


def flipped(labels: np.ndarray, axis: int) -> np.ndarray:
    """For images that are flipped along that axis: 1 mirrors them, and 0 turns them upside down."""
    start = 2 - axis
    found = labels.copy()
    found[..., [start, start + 2]] = 1 - labels[..., [start + 2, start]]
    return found


def class_count(labels: np.ndarray) -> int:
    """The least that these labels need."""
    return int(classes_in(labels).max(initial=PADDING)) + 1


def tally(labels: np.ndarray, classes: int) -> np.ndarray:
    """For each image and class, the number of objects."""
    images, rows = np.nonzero((labels[..., 0] >= 0) & (labels[..., 0] < classes))
    counts = np.zeros((len(labels), classes), np.int32)
    np.add.at(counts, (images, labels[images, rows, 0].astype(int)), 1)
    return counts


def for_each_class(thresholds: Sequence[float] | None, classes: int) -> list[float]:
    """A class that has no threshold gets a half."""
    given = list(thresholds or [])[:classes]
    return given + [0.5] * (classes - len(given))


def are_likely(finds: np.ndarray, thresholds: Sequence[float] | None) -> np.ndarray:
    """Which finds reach their class's threshold."""
    probabilities = finds[..., 1].astype(float)
    classes = np.where(probabilities > 0, finds[..., 0], 0).astype(int)
    least = np.array(for_each_class(thresholds, classes.max(initial=0) + 1))[classes]
    return (probabilities > 0) & (probabilities >= least)


def as_rows(finds: np.ndarray) -> np.ndarray:
    """Without their probabilities, as a label has them."""
    return np.delete(finds, 1, axis=-1)
