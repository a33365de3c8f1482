"""Features at each place of an image, for the tasks that ask where something is."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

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
    """For each stride, the outputs of its last blocks side by side, as many as fit into `most_channels`."""

    strides: tuple[int, ...]
    most_channels: int


@dataclass(frozen=True)
class PlaceExtractor:
    """The `flat` extractor has one depth, which is all the maps in a row."""

    flat: Extractor
    shapes: Shapes

    @property
    def running(self) -> Pass:
        return self.flat.through()

    def split(self, rows: np.ndarray) -> Maps:
        edges = np.cumsum([math.prod(shape) for shape in self.shapes])[:-1]
        parts = np.split(rows, edges, axis=1)
        return [part.reshape(len(rows), *shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def maps(self, images: np.ndarray) -> Maps:
        return self.split(self.running(images))

    def batches(self, examples: Examples, indices: np.ndarray) -> Iterator[tuple[np.ndarray, Maps]]:
        """The readable examples' indices, with their maps."""
        return ((found, self.split(rows)) for found, rows in self.running.batches(examples, indices))


class PlaceHead(Protocol):
    """From maps to a model's outputs by name: once in NumPy, and once in stock layers."""

    def __call__(self, maps: Maps) -> dict[str, np.ndarray]: ...

    def layers(self, maps: "list[keras.KerasTensor]") -> "dict[str, keras.KerasTensor]":
        """Without the `weights`. They depend only on the head's class and on the shapes of those."""

    def weights(self) -> Mapping[str, list[np.ndarray]]:
        """By the names of the layers."""
