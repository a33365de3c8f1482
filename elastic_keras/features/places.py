"""Features at each place of an image, for the tasks that ask where something is."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from elastic_keras.common.tiles import Tiles
from elastic_keras.data.examples import Examples
from elastic_keras.features.extractor import Extractor
from elastic_keras.features.passes import Pass

if TYPE_CHECKING:
    import keras

Maps = list[np.ndarray]
"""One for each stride. Its axes are image, row, column and channel."""

Shapes = list[tuple[int, int, int]]
"""The rows, columns and channels of each of the maps."""


@dataclass(frozen=True)
class PlaceTaps:
    """For each stride, the outputs of its last blocks side by side, as many as fit into `most_channels`.

    With `tiles`, the model takes one tile of an image at a time. That does not change how it is stored.
    """

    strides: tuple[int, ...]
    most_channels: int
    most_blocks: int | None = None
    tiles: Tiles | None = field(default=None, repr=False)


@dataclass(frozen=True)
class PlaceExtractor:
    """The `flat` extractor has one depth, which is all the maps in a row."""

    flat: Extractor
    shapes: Shapes

    @property
    def batch_size(self) -> int:
        return self.flat.batch_size

    @property
    def running(self) -> Pass:
        return self.flat.through()

    def split(self, rows: np.ndarray) -> Maps:
        edges = np.cumsum([math.prod(shape) for shape in self.shapes])[:-1]
        parts = np.split(rows, edges, axis=1)
        return [part.reshape(len(rows), *shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def over(self, tiles: Tiles | None) -> "PlaceExtractor":
        """For images that are made of these tiles."""
        if tiles is None:
            return self
        height, width = tiles.image
        shapes = [
            (rows * height // tiles.tile.height, columns * width // tiles.tile.width, channels)
            for rows, columns, channels in self.shapes
        ]
        return _TiledExtractor(self.flat, shapes, self, tiles)

    def maps(self, images: np.ndarray) -> Maps:
        return self.split(self.running(images))

    def batches(self, examples: Examples, indices: np.ndarray) -> Iterator[tuple[np.ndarray, Maps]]:
        """The readable examples' indices, with their maps."""
        return ((found, self.split(rows)) for found, rows in self.running.batches(examples, indices))


@dataclass(frozen=True)
class _TiledExtractor(PlaceExtractor):
    of_tile: PlaceExtractor
    tiles: Tiles

    @property
    def batch_size(self) -> int:
        return 1

    @cached_property
    def running(self) -> Pass:
        return Pass(self._rows, self.batch_size)

    def _rows(self, images: np.ndarray) -> np.ndarray:
        parts = map(self.of_tile.maps, self.tiles.batches(images, self.flat.batch_size))
        maps = [self.tiles.joined(np.concatenate(level)) for level in zip(*parts, strict=True)]
        return np.hstack([x.reshape(len(images), -1) for x in maps])


class PlaceHead(Protocol):
    """From maps to a model's outputs by name: once in NumPy, and once in stock layers."""

    def __call__(self, maps: Maps) -> dict[str, np.ndarray]: ...

    def layers(self, maps: "list[keras.KerasTensor]") -> "dict[str, keras.KerasTensor]":
        """Without the `weights`. They depend only on the head's class and on the shapes of those."""

    def weights(self) -> Mapping[str, list[np.ndarray]]:
        """By the names of the layers."""
