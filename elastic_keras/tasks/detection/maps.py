"""A model's map: what it should hold for a label, and the finds that it stands for.

Each place has a logit for each class, which peaks at an object's centre, as in CenterNet (arXiv 1904.07850).
Then come four numbers for that object's *shape*: how far right and down its centre lies, in its own extents,
and the logarithms of those extents. An extent is a width or a height in places, plus one, so that a point
has one too.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter
from scipy.special import expit

from elastic_keras.tasks.detection import boxes

NAME = "objects"
"""Of the model's output."""
SHAPE_NAMES = ("to the right", "down", "log width", "log height")
SHAPE = len(SHAPE_NAMES)
UNKNOWN = -1.0
"""A bump's value inside a crowd."""
LEAST_LOGIT = -4.6
"""A peak below this is no find. Its probability is a hundredth."""

_SPREAD = 0.2  # of a box's side; the standard deviation of its bump
_LEAST_SPREAD = 0.6  # places
_POINT_SPREAD = 0.8
_SHAPED_FROM = 0.3  # of a bump; from there on, a place learns the object's shape
_MOST_OVERLAP = 0.5
_MOST_LOG_EXTENT = 10
_FEWEST_FINDS = 100
_PLACES_PER_FIND = 6


@dataclass(frozen=True, eq=False)
class Targets:
    """For each place: a bump for each class, the nearest object's shape, and what that shape counts for.

    A large object's shape counts for no more than a small one's, and a common class's for less.
    """

    bumps: np.ndarray
    shapes: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, label: np.ndarray, rows: int, columns: int, classes: int) -> "Targets":
        label = boxes.unpadded(label)
        numbers = boxes.classes_in(label)
        is_crowd = label[:, 0] < 0
        counts = np.bincount(numbers[~is_crowd], minlength=classes)
        edges = label[:, 1:] * np.array([columns, rows, columns, rows], np.float32)
        targets = cls(
            np.zeros((rows, columns, classes), np.float32),
            np.zeros((rows, columns, SHAPE), np.float32),
            np.zeros((rows, columns), np.float32),
        )
        for number, (left, top, right, bottom) in zip(numbers[is_crowd], edges[is_crowd], strict=True):
            targets.bumps[int(top) : int(bottom) + 1, int(left) : int(right) + 1, number] = UNKNOWN
        highest = np.full((rows, columns), _SHAPED_FROM, np.float32)
        for number, its_edges in zip(numbers[~is_crowd], edges[~is_crowd].tolist(), strict=True):
            targets._add(number, its_edges, counts[number] ** -0.5, highest)
        return targets

    def _add(self, number: int, edges: list[float], weight: float, highest: np.ndarray) -> None:
        """`highest` has the height of the bump whose shape each place holds so far."""
        left, top, right, bottom = edges
        columns, rightward, along = _profile(left, right, highest.shape[1])
        rows, downward, down = _profile(top, bottom, highest.shape[0])
        bump = down[:, None] * along
        self.bumps[rows, columns, number] = np.maximum(self.bumps[rows, columns, number], bump)
        i, j = np.nonzero(bump > highest[rows, columns])
        places = rows.start + i, columns.start + j
        width = right - left + 1
        height = bottom - top + 1
        highest[places] = bump[i, j]
        shape = rightward[j] / width, downward[i] / height, np.log(width), np.log(height)
        self.shapes[places] = np.column_stack(np.broadcast_arrays(*shape))
        self.weights[places] = weight * bump[i, j] ** 2 / np.square(bump).sum()

    def stacked(self) -> np.ndarray:
        """All three side by side."""
        return np.dstack([self.bumps, self.shapes, self.weights])


def _profile(start: float, end: float, places: int) -> tuple[slice, np.ndarray, np.ndarray]:
    """Along one axis: the places that a bump covers, the way from each to its centre, and its heights."""
    centre = (start + end) / 2
    spread = max(_SPREAD * (end - start), _LEAST_SPREAD) if end > start else _POINT_SPREAD
    covered = slice(max(int(centre - 3 * spread), 0), min(int(centre + 3 * spread) + 1, places))
    ways = centre - 0.5 - np.arange(covered.start, covered.stop, dtype=np.float32)
    heights = np.exp(-0.5 * (ways / spread) ** 2)
    return covered, ways, heights / heights.max()


def finds_in(maps: np.ndarray) -> np.ndarray:
    """The finds of each of these maps. Their size alone sets the number of rows."""
    most = np.clip(maps.shape[1] * maps.shape[2] // _PLACES_PER_FIND, _FEWEST_FINDS, boxes.MOST_BOXES)
    finds = np.zeros((len(maps), most, 2 + SHAPE), np.float32)
    for its_finds, its_map in zip(finds, maps, strict=True):
        found = _peaks(its_map, most)
        its_finds[: len(found)] = found
    return finds


def _peaks(its_map: np.ndarray, most: int) -> np.ndarray:
    logits = its_map[..., :-SHAPE]
    rows, columns, numbers = np.nonzero(
        (logits > LEAST_LOGIT) & (logits == maximum_filter(logits, (3, 3, 1)))
    )
    likeliest = np.argsort(-logits[rows, columns, numbers], kind="stable")[:most]
    rows, columns, numbers = rows[likeliest], columns[likeliest], numbers[likeliest]
    shapes = its_map[rows, columns, -SHAPE:]
    extents = np.exp(shapes[:, 2:].clip(0, _MOST_LOG_EXTENT))
    centres = np.c_[columns, rows] + 0.5 + shapes[:, :2] * extents
    reaches = (extents - 1) / 2
    edges = np.c_[centres - reaches, centres + reaches] / np.tile(logits.shape[1::-1], 2)
    found = np.c_[numbers, expit(logits[rows, columns, numbers]), edges.clip(0, 1)]
    return found[_are_distinct(centres.astype(np.float32), extents)]


def _are_distinct(centres: np.ndarray, extents: np.ndarray) -> np.ndarray:
    """Of two that overlap much, the later is the same object again, whatever its class."""
    shared = np.ones((len(centres), len(centres)), np.float32)
    for starts, ends in zip((centres - extents / 2).T, (centres + extents / 2).T, strict=True):
        shared *= (np.minimum.outer(ends, ends) - np.maximum.outer(starts, starts)).clip(0)
    areas = extents.prod(axis=1)
    repeats = np.triu(shared > _MOST_OVERLAP * (np.add.outer(areas, areas) - shared), 1)
    is_distinct = np.ones(len(centres), bool)
    for first in np.flatnonzero(repeats.any(axis=1)):
        if is_distinct[first]:
            is_distinct &= ~repeats[first]
    return is_distinct
