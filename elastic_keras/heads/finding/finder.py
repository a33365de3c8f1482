"""A linear head over every place. It sees the 3x3 places around it, in each of a few *levels*.

A level is one image's map of features at one stride. The first is the finest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from scipy.fft import dct

from elastic_keras.tasks.detection import maps as object_maps

if TYPE_CHECKING:
    import keras

WINDOW = 3
_MOST_CHANNELS = 176  # of all the levels; the sums grow with the square of this

Levels = Sequence[np.ndarray]


@dataclass(frozen=True, eq=False)
class Finder:
    """A `PlaceHead`. The first levels each have one of the `kernels`, whose outputs are added up."""

    kernels: list[np.ndarray]
    bias: np.ndarray

    def __call__(self, maps: list[np.ndarray]) -> dict[str, np.ndarray]:
        count, rows, columns, _ = maps[0].shape
        total = np.tile(self.bias, (count, rows, columns, 1))
        for levels, kernel in zip(maps, self.kernels, strict=False):
            for its_map, level in zip(total, levels, strict=True):
                its_map += _enlarged(_convolved(level, kernel), rows, columns)
        return {object_maps.NAME: total}

    def layers(self, maps: "list[keras.KerasTensor]") -> "dict[str, keras.KerasTensor]":
        from keras import layers

        terms = []
        for number, level in enumerate(maps[: len(self.kernels)]):
            name = _layer_name(number)
            term = layers.Conv2D(len(self.bias), WINDOW, padding="same", name=name)(level)
            if term.shape[1:3] != maps[0].shape[1:3]:
                term = layers.Resizing(*maps[0].shape[1:3], name=f"{name}-enlarge")(term)
            terms.append(term)
        total = terms[0] if len(terms) == 1 else layers.Add(name="finder-sum")(terms)
        return {object_maps.NAME: total}

    def weights(self) -> dict[str, list[np.ndarray]]:
        return {
            _layer_name(number): [kernel, self.bias * (number == 0)]
            for number, kernel in enumerate(self.kernels)
        }

    def with_logits(self, scale: np.ndarray | float, offset: np.ndarray | float) -> "Finder":
        """Its logits are this one's, times `scale` and plus `offset`."""
        scales = np.ones_like(self.bias)
        offsets = np.zeros_like(self.bias)
        scales[: -object_maps.SHAPE] = scale
        offsets[: -object_maps.SHAPE] = offset
        return Finder([kernel * scales for kernel in self.kernels], self.bias * scales + offsets)


def _layer_name(level: int) -> str:
    return f"finder-{level}"


def _convolved(level: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    rows, columns, channels = level.shape
    padded = np.zeros((rows + 2, columns + 2, kernel.shape[-1]), np.float32)
    for i, j in product(range(WINDOW), repeat=2):
        term = level.reshape(-1, channels) @ kernel[-1 - i, -1 - j]
        padded[i : i + rows, j : j + columns] += term.reshape(rows, columns, -1)
    return padded[1:-1, 1:-1]


def _enlarged(values: np.ndarray, rows: int, columns: int) -> np.ndarray:
    for count in (rows, columns):
        terms = _neighbours(np.arange(count), count, len(values))
        values = np.sum([values[places] * shares[:, None, None] for places, shares in terms], axis=0)
        values = values.swapaxes(0, 1)
    return values


def _neighbours(places: np.ndarray, fine: int, coarse: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Along one axis: the coarse places that fine ones lie between, and their shares of each."""
    if fine == coarse:
        return [(places, np.ones(len(places), np.float32))]
    between = ((places + 0.5) * coarse / fine - 0.5).clip(0, coarse - 1)
    before = between.astype(int)
    share = (between - before).astype(np.float32)
    return [(before, 1 - share), (np.minimum(before + 1, coarse - 1), share)]


class Reader:
    """Makes rows of features from levels with those `widths`. Nothing in it depends on any image.

    Wide levels are narrowed by a cosine transform, since that is a rotation which every device agrees on.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        most = max(n for n in range(1, _MOST_CHANNELS + 1) if np.minimum(widths, n).sum() <= _MOST_CHANNELS)
        self.projections = [
            dct(np.eye(width, dtype=np.float32), norm="ortho")[:, :most].copy() for width in widths
        ]
        self.width = WINDOW**2 * int(np.minimum(widths, most).sum()) + 1

    def rows(self, levels: Levels, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """For the finest level's places in these `rows` and `columns`. Each ends in a constant 1."""
        height, width = levels[0].shape[:2]
        around = np.arange(WINDOW)
        parts = []
        for level, projection in zip(levels, self.projections, strict=True):
            padded = np.pad(level @ projection, ((1, 1), (1, 1), (0, 0)))
            part = np.zeros((len(rows), WINDOW**2 * projection.shape[1]), np.float32)
            corners = product(
                _neighbours(rows, height, len(level)), _neighbours(columns, width, level.shape[1])
            )
            for (i, down), (j, along) in corners:
                windows = padded[i[:, None, None] + around[:, None], j[:, None, None] + around]
                part += windows.reshape(part.shape) * (down * along)[:, None]
            parts.append(part)
        return np.hstack([*parts, np.ones((len(rows), 1), np.float32)])

    def finder(self, weights: np.ndarray) -> Finder:
        """The one whose map holds `rows(...) @ weights`."""
        ends = np.cumsum([WINDOW**2 * projection.shape[1] for projection in self.projections])
        *parts, [bias] = np.split(weights, ends)
        kernels = [
            projection @ part.reshape(WINDOW, WINDOW, -1, len(bias))
            for projection, part in zip(self.projections, parts, strict=True)
        ]
        return Finder(kernels, bias)
