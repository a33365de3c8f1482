"""A large image as overlapping tiles of the size that a model takes."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from elastic_keras.common.geometry import Size

# So near to a neighbour, a tile's places are left to that neighbour, which sees more around them.
_MARGIN = 32
_OVERLAP = 2 * _MARGIN
_MOST_WHOLE_PIXELS = 640**2
_MOST_TILE_SIDE = 512


@dataclass(frozen=True)
class Tiles:
    tile: Size
    rows: int = 1
    columns: int = 1

    @classmethod
    def covering(cls, image: Size) -> "Tiles":
        """An image of about that size. One that is not large is a single tile."""
        if image.pixels <= _MOST_WHOLE_PIXELS:
            return cls(image)
        counts = [max(math.ceil((side - _OVERLAP) / (_MOST_TILE_SIDE - _OVERLAP)), 1) for side in image]
        steps = [
            round((side - _OVERLAP) / count / _MARGIN) for side, count in zip(image, counts, strict=True)
        ]
        return cls(Size(*(_MARGIN * step + _OVERLAP for step in steps)), *counts)

    @classmethod
    def of_image(cls, image: Size, rows: int, columns: int) -> "Tiles":
        steps = (image.height - _OVERLAP) // rows, (image.width - _OVERLAP) // columns
        return cls(Size(*(step + _OVERLAP for step in steps)), rows, columns)

    def __len__(self) -> int:
        return self.rows * self.columns

    @property
    def image(self) -> Size:
        return Size(*(start + side for start, side in zip(self.corners[-1], self.tile, strict=True)))

    @property
    def corners(self) -> list[tuple[int, int]]:
        """The top and the left of each tile, row by row."""
        tops = [row * (self.tile.height - _OVERLAP) for row in range(self.rows)]
        lefts = [column * (self.tile.width - _OVERLAP) for column in range(self.columns)]
        return list(product(tops, lefts))

    def batches(self, images: np.ndarray, size: int) -> list[np.ndarray]:
        """The first image's tiles, then the second's, and so on, up to `size` at a time."""
        height, width = self.tile
        tiles = [x[top : top + height, left : left + width] for x in images for top, left in self.corners]
        return [np.stack(tiles[start : start + size]) for start in range(0, len(tiles), size)]

    def joined(self, maps: np.ndarray) -> np.ndarray:
        """The images' maps, from those of all the tiles in their `batches`."""
        _, height, width, channels = maps.shape
        stride = self.tile.height // height
        shape = len(maps) // len(self), *(side // stride for side in self.image), channels
        whole = np.empty(shape, maps.dtype)
        for number, corner in enumerate(self.corners):
            top, left = (start // stride for start in corner)
            down, right = (_MARGIN // stride if start else 0 for start in corner)
            part = maps[number :: len(self), down:, right:]
            whole[:, top + down : top + height, left + right : left + width] = part
        return whole
