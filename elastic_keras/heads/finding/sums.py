"""What a finder needs to know of some images. The sums of two sets of images add up to those of both."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from elastic_keras.heads.finding.finder import Finder, Levels, Reader
from elastic_keras.tasks.detection.maps import NAME, SHAPE, UNKNOWN, Targets

_CENTRAL = 0.6  # of a bump; every place from there on is learnt from
# Of the other places, a random share is. That is quicker, and keeps the background from drowning the objects.
_OTHER_SHARE = 1 / 8
_FEWEST_OTHERS = 150
_MOST_OTHERS = 2000
# A penalty is what so many rows add to a feature's own square. The shapes' rows weigh up to 1 for an object.
_CENTRES_PENALTY = 2000.0
_SHAPES_PENALTY = 200.0
_LEAST_PENALTY_SHARE = 0.003  # of all the rows, so that rounding in their sums cannot matter
# From a class's scores, in which its typical centre has 1, to logits that still have to be calibrated.
_SLOPE = 8.0
_EVEN_SCORE = 0.8
_LEAST_TYPICAL = 0.02
_ROWS_AT_ONCE = 1500


@dataclass(frozen=True, eq=False)
class Products:
    """The sums of the features' products with each other, and with the targets. The last feature is 1."""

    gram: np.ndarray
    moments: np.ndarray

    @classmethod
    def none(cls, width: int, outputs: int) -> "Products":
        return cls(np.zeros((width, width), np.float32), np.zeros((width, outputs), np.float32))

    def add(self, x: np.ndarray, y: np.ndarray) -> None:
        np.add(self.gram, x.T @ x, out=self.gram)
        np.add(self.moments, x.T @ y, out=self.moments)

    def __add__(self, other: "Products") -> "Products":
        return Products(self.gram + other.gram, self.moments + other.moments)

    def __sub__(self, other: "Products") -> "Products":
        return Products(self.gram - other.gram, self.moments - other.moments)

    def solved(self, penalty: float) -> np.ndarray:
        """The ridge regression on standardised features. Its last row is the bias."""
        count = float(self.gram[-1, -1])
        if count < 1e-3:
            return np.zeros_like(self.moments)
        gram = self.gram.astype(float)
        squares = gram.diagonal() / count
        variances = np.maximum(squares - (gram[-1] / count) ** 2, 1e-3 * squares.mean())
        variances[-1] = 0
        gram[np.diag_indices_from(gram)] += max(penalty, _LEAST_PENALTY_SHARE * count) * variances
        factor = linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
        return linalg.cho_solve(factor, self.moments, check_finite=False).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Sums:
    """Over places of levels with those `widths`. A class that an image has no box of counts as absent."""

    widths: list[int]
    centres: Products
    shapes: Products

    @classmethod
    def none(cls, widths: list[int], classes: int) -> "Sums":
        width = Reader(widths).width
        return cls(widths, Products.none(width, classes), Products.none(width, SHAPE))

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.widths, self.centres + other.centres, self.shapes + other.shapes)

    def __sub__(self, other: "Sums") -> "Sums":
        return Sums(self.widths, self.centres - other.centres, self.shapes - other.shapes)

    @property
    def classes(self) -> int:
        return self.centres.moments.shape[1]

    def with_classes(self, goes_into: np.ndarray) -> "Sums":
        """`goes_into` has a row for each present class, with a 1 at the class that it becomes, if any."""
        moments = (self.centres.moments @ goes_into).astype(np.float32)
        return replace(self, centres=Products(self.centres.gram, moments))

    def add(
        self, maps: list[np.ndarray], labels: np.ndarray, digests: Sequence[str], lead: Finder | None = None
    ) -> None:
        """In place. An image's digest draws its places, so they are the same wherever it is read.

        The shapes are learnt less what the `lead` will add to them.
        """
        reader = Reader(self.widths)
        waiting: list[_Rows] = []
        for number, (label, digest) in enumerate(zip(labels, digests, strict=True)):
            levels = [x[number] for x in maps]
            height, width = levels[0].shape[:2]
            targets = Targets.of(label, height, width, self.classes)
            if lead:
                [added] = lead([x[None] for x in levels])[NAME]
                targets = replace(targets, shapes=targets.shapes - added[..., -SHAPE:])
            waiting.append(_rows(reader, levels, targets, digest))
            if number == len(labels) - 1 or sum(len(rows.x) for rows in waiting) >= _ROWS_AT_ONCE:
                x, bumps, weighted_x, shapes = map(np.concatenate, zip(*waiting, strict=True))
                self.centres.add(x, bumps)
                self.shapes.add(weighted_x, shapes)
                waiting = []

    def solved(self) -> Finder:
        """A rare class's scores are low, so each class's are divided by its typical centre's."""
        centres = self.centres.solved(_CENTRES_PENALTY)
        moments = self.centres.moments
        typical = np.maximum((centres * moments).sum(axis=0) / np.maximum(moments[-1], 1e-3), _LEAST_TYPICAL)
        weights = np.hstack([centres, self.shapes.solved(_SHAPES_PENALTY)])
        return Reader(self.widths).finder(weights).with_logits(_SLOPE / typical, -_SLOPE * _EVEN_SCORE)


class _Rows(NamedTuple):
    """The features and the targets of each of the two regressions."""

    x: np.ndarray
    bumps: np.ndarray
    weighted_x: np.ndarray
    weighted_shapes: np.ndarray


def _rows(reader: Reader, levels: Levels, targets: Targets, digest: str) -> _Rows:
    height, width = levels[0].shape[:2]
    others = np.clip(_OTHER_SHARE * height * width, _FEWEST_OTHERS, _MOST_OTHERS)
    lots = np.random.RandomState(zlib.crc32(digest.encode())).random_sample((height, width))
    is_drawn = (lots * lots.size < others) & (targets.bumps != UNKNOWN).all(axis=2)
    for_centres = is_drawn | (targets.bumps.max(axis=2) > _CENTRAL)
    for_shapes = targets.weights > 0
    is_read = for_centres | for_shapes
    x = reader.rows(levels, *np.nonzero(is_read))
    roots = np.sqrt(targets.weights[for_shapes])[:, None]
    return _Rows(
        x[for_centres[is_read]],
        targets.bumps[for_centres].clip(0),
        roots * x[for_shapes[is_read]],
        roots * targets.shapes[for_shapes],
    )
