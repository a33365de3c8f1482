"""What rounds train on: windows of a tile's size onto the images, with the boxes that they show."""

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from PIL import Image

from elastic_keras.common.geometry import Size
from elastic_keras.common.tiles import Tiles
from elastic_keras.data.examples import Examples
from elastic_keras.data.pixels import in_bytes
from elastic_keras.tasks.detection import boxes

_MOST_ZOOM = 1.25
_MOST_SHIFT = 1 / 8  # of a tile's side
_SHARE_UNMOVED = 0.4  # of the windows; the others lose where the image ends, which labels often depend on
_MOST_TINT = 0.06  # of each colour
_MOST_BRIGHTENING = 0.15
_LEAST_SHOWN = 0.8  # of a box; one that shows less is neither an object nor background
_GREY = (114, 114, 114)
_TRANSPOSITIONS = Image.Transpose.FLIP_TOP_BOTTOM, Image.Transpose.FLIP_LEFT_RIGHT  # by axis


@dataclass(frozen=True)
class _Window:
    """Its `edges` are in the image's pixels, and may lie outside it. `gains` multiply its colours."""

    edges: np.ndarray
    flips: list[int]
    gains: np.ndarray


@dataclass(frozen=True)
class Windows:
    """There is one *row* for each tile of each of the `images`.

    View 0 is the tile itself. Each other view tints it in its own way, and most shift and zoom it. They take
    turns at the `flips`, which are axes of an image: 1 mirrors it, and 0 turns it upside down.
    """

    images: Examples
    tiles: Tiles
    flips: list[int]
    seed: int

    def __len__(self) -> int:
        return len(self.images) * len(self.tiles)

    def examples(self, rows: np.ndarray, views: np.ndarray) -> Examples:
        """Their pixels alone, each in its view."""
        names = [self.images.names[row // len(self.tiles)] for row in rows]
        loaders = [partial(self._pixels, *pair) for pair in zip(rows, views, strict=True)]
        return Examples(names, loaders, np.zeros(len(rows), int), self.images.ledger)

    def label(self, row: int, view: int) -> np.ndarray:
        window = self._window(row, view)
        label = boxes.unpadded(self.images.labels[row // len(self.tiles)])
        corner, far = window.edges.reshape(2, 2)
        whole = (label[:, 1:].reshape(-1, 2, 2) * self.tiles.image[::-1] - corner) / (far - corner)
        shown = whole.clip(0, 1)
        is_inside = ((whole[:, 0] <= 1) & (whole[:, 1] >= 0)).all(axis=1)
        is_cut = np.ptp(shown, axis=1).prod(axis=1) < _LEAST_SHOWN * np.ptp(whole, axis=1).prod(axis=1)
        numbers = np.where(is_cut, boxes.crowd_of(boxes.classes_in(label)), label[:, 0])
        found = np.c_[numbers, shown.reshape(-1, 4)][is_inside].astype(np.float32)
        return reduce(boxes.flipped, window.flips, found)

    def _pixels(self, row: int, view: int) -> np.ndarray:
        window = self._window(row, view)
        image = Image.fromarray(in_bytes(self.images.loaders[row // len(self.tiles)]()))
        tinted = np.minimum(np.outer(window.gains, np.arange(256)), 255).round().astype(int)
        shown = _cut_out(image, window.edges, self.tiles.tile).point(tinted.ravel().tolist())
        for axis in window.flips:
            shown = shown.transpose(_TRANSPOSITIONS[axis])
        return np.asarray(shown)

    def _window(self, row: int, view: int) -> _Window:
        size = np.array(self.tiles.tile[::-1])
        centre = self.tiles.corners[row % len(self.tiles)][::-1] + size / 2
        rng = np.random.default_rng([self.seed, row, view])
        moves = rng.uniform(-1, 1, 3) * (view > 0 and rng.random() > _SHARE_UNMOVED)
        tints = rng.uniform(-1, 1, 4).astype(np.float32) * (view > 0)
        centre += _MOST_SHIFT * moves[:2] * size
        reach = size / 2 * _MOST_ZOOM ** moves[2]
        flips = [axis for bit, axis in enumerate(self.flips) if view >> bit & 1]
        gains = (1 + _MOST_BRIGHTENING * tints[0]) * (1 + _MOST_TINT * tints[1:])
        return _Window(np.r_[centre - reach, centre + reach], flips, gains)


def _cut_out(image: Image.Image, edges: np.ndarray, size: Size) -> Image.Image:
    """Grey where the `edges` lie outside the image. Pillow's `transform` takes several times as long."""
    corner = np.floor(edges[:2]).astype(int)
    far = np.ceil(edges[2:]).astype(int)
    canvas = Image.new("RGB", (far - corner).tolist(), _GREY)
    canvas.paste(image, (-corner).tolist())
    return canvas.resize(size[::-1], Image.Resampling.BILINEAR, (edges - np.tile(corner, 2)).tolist())
