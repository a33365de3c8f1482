"""Which finds are right. The likeliest find chooses first, among the free boxes of its class."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from elastic_keras.tasks.detection import boxes

NO_PARTNER = -1
_LEAST_OVERLAP = 0.5
_WIDEST_POINT = 0.2  # of the image
_FINDS_AT_ONCE = 256

Rule = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the rows of finds and of a label: how well each pair fits. Up to 0, it does not."""


def by_centre(found: np.ndarray, label: np.ndarray) -> np.ndarray:
    """F1's rule: the find's centre lies in the box. The box with the nearest centre fits best."""
    centres = _centres(label)
    apart = np.abs(_centres(found)[:, None] - centres)
    is_inside = (apart <= _reaches(label)).all(axis=2)
    return is_inside * (2 - apart.sum(axis=2))


def by_overlap(found: np.ndarray, label: np.ndarray) -> np.ndarray:
    """mAP50's rule: the two share half of their union. Of a crowd, only the find's own area counts.

    A point has nothing to share, and goes `by_centre`.
    """
    starts = np.maximum(found[:, None, 1:3], label[:, 1:3])
    ends = np.minimum(found[:, None, 3:], label[:, 3:])
    shared = (ends - starts).clip(0).prod(axis=2)
    others = np.where(label[:, 0] >= 0, _areas(label) - shared, 0)
    overlaps = shared / np.maximum(_areas(found)[:, None] + others, 1e-18)
    fits = np.where(overlaps >= _LEAST_OVERLAP, overlaps, 0)
    is_point = _are_points(label)
    return np.where(is_point, by_centre(found, label), fits) if is_point.any() else fits


def _centres(rows: np.ndarray) -> np.ndarray:
    return (rows[:, 1:3] + rows[:, 3:]) / 2


def _areas(rows: np.ndarray) -> np.ndarray:
    return (rows[:, 3:] - rows[:, 1:3]).prod(axis=1)


def _are_points(rows: np.ndarray) -> np.ndarray:
    return (rows[:, 1:3] == rows[:, 3:]).all(axis=1)


def _reaches(label: np.ndarray) -> np.ndarray:
    """Half of each box's width and height.

    A point stands for a box as wide as the usual gap between the image's points. With a fixed width, any
    guess would be right among many points.
    """
    reaches = (label[:, 3:] - label[:, 1:3]) / 2
    is_point = _are_points(label)
    if is_point.any():
        points = label[is_point, 1:3]
        gaps, _ = KDTree(points).query(points, k=[2])
        reaches[is_point] = min(np.median(gaps), _WIDEST_POINT) / 2
    return reaches


def partners(found: np.ndarray, label: np.ndarray, rule: Rule) -> np.ndarray:
    """For each find, the row of the label that it stands for. Neither has padding. A crowd takes many."""
    found = found.astype(float)
    label = label.astype(float)
    is_crowd = label[:, 0] < 0
    chosen = [NO_PARTNER] * len(found)
    taken = set()
    for start in range(0, len(found), _FINDS_AT_ONCE):
        part = found[start : start + _FINDS_AT_ONCE]
        fits = rule(part, label)
        finds, rows = np.nonzero((fits > 0) & (part[:, :1] == boxes.classes_in(label)))
        order = np.lexsort((-fits[finds, rows], is_crowd[rows], finds))
        for find, row in zip((start + finds[order]).tolist(), rows[order].tolist(), strict=True):
            if chosen[find] == NO_PARTNER and (row not in taken or is_crowd[row]):
                chosen[find] = row
                taken.add(row)
    return np.array(chosen, int)


@dataclass(frozen=True)
class Outcome:
    """Of one image. The masks are over its finds, but `is_missed`, which is over its label's rows."""

    is_right: np.ndarray
    is_false: np.ndarray
    is_missed: np.ndarray

    @classmethod
    def of(cls, found: np.ndarray, label: np.ndarray, rule: Rule = by_centre) -> "Outcome":
        """Neither has padding."""
        chosen = partners(found, label, rule)
        is_object = label[:, 0] >= 0
        is_false = chosen == NO_PARTNER
        is_right = ~is_false
        is_right[is_right] = is_object[chosen[is_right]]
        is_missed = is_object.copy()
        is_missed[chosen[is_right]] = False
        return cls(is_right, is_false, is_missed)


@dataclass(frozen=True)
class Ranking:
    """The finds of one class in many images, likeliest first. Those in crowds are left out.

    `images` has each find's image. `objects` and `missed` have a count for each image.
    """

    probabilities: np.ndarray
    is_right: np.ndarray
    images: np.ndarray
    objects: np.ndarray

    @property
    def missed(self) -> np.ndarray:
        return self.objects - self.by_image(self.is_right)

    def by_image(self, values: np.ndarray) -> np.ndarray:
        """The sums of a value that each find has."""
        return np.bincount(self.images, values, len(self.objects)).astype(float)


def rankings(finds: np.ndarray, labels: np.ndarray, rule: Rule, classes: int = 0) -> list[Ranking]:
    """For each class that occurs, and for at least so many `classes`."""
    is_counted = finds[..., 1] > 0
    is_right = np.zeros_like(is_counted)
    for image, label in enumerate(labels):
        places = np.flatnonzero(is_counted[image])
        outcome = Outcome.of(boxes.as_rows(finds[image, places]), boxes.unpadded(label), rule)
        is_right[image, places] = outcome.is_right
        is_counted[image, places] = outcome.is_right | outcome.is_false
    images, places = np.nonzero(is_counted)
    numbers = finds[images, places, 0].astype(int)
    probabilities = finds[images, places, 1].astype(float)
    classes = max(classes, boxes.class_count(labels), numbers.max(initial=-1) + 1)
    order = np.lexsort((-probabilities, numbers))
    starts = np.searchsorted(numbers[order], np.arange(classes + 1))
    members = (order[start:end] for start, end in pairwise(starts))
    return [
        Ranking(probabilities[rows], is_right[images[rows], places[rows]], images[rows], objects)
        for rows, objects in zip(members, boxes.tally(labels, classes).T, strict=True)
    ]
