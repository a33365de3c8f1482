"""A heat map: a number for each place of an image, and how it is laid over that image."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from elastic_keras.common.geometry import Size

Masks = Callable[[np.ndarray], Iterable[tuple[int, np.ndarray]]]
"""From examples' indices to those that have a mask, each with the pixels of its input that are marked."""

COOL = 0.0
WARM = 0.4
"""The level at which blue has turned into yellow."""
HOT = 1.0

# Red, green, blue and opacity, by level. The photo shows through all of them.
_COLOURS = {
    COOL: (0, 70, 220, 30),
    0.3: (0, 190, 230, 70),
    WARM: (255, 235, 0, 125),
    0.7: (255, 120, 0, 145),
    HOT: (235, 0, 20, 165),
}
_FINEST = 512  # pixels along a side; a map has no finer detail


@dataclass(frozen=True, eq=False)
class Heat:
    """`values` has rows and columns of places. Each stands for the middle of its share of the image.

    Layers that pad both sides would put a place at the top left of that share. But trained kernels make up
    for it: MobileNetV3's places answer to a spot within two pixels of their middle.
    """

    values: np.ndarray

    def at(self, size: Size) -> np.ndarray:
        """Interpolated for each pixel of that size."""
        rows, columns = self.values.shape
        down = _mixing(rows, size.height)
        across = _mixing(columns, size.width)
        return down @ self.values.astype(np.float32) @ across.T

    def own_scale(self) -> dict[float, float]:
        """For `laid_over`: from the median place to the highest."""
        usual = float(np.median(self.values))
        highest = float(self.values.max())
        return {usual: COOL, max(highest, usual + 1e-5 * (1 + abs(usual))): HOT}

    def laid_over(self, image: Image.Image, scale: dict[float, float]) -> Image.Image:
        """`scale` has some rising values, each with its level from `COOL` to `HOT`."""
        values = self.at(Size(min(image.height, _FINEST), min(image.width, _FINEST)))
        levels = np.interp(values, list(scale), list(scale.values()))
        bands = [np.interp(levels, list(_COLOURS), band) for band in zip(*_COLOURS.values(), strict=True)]
        colours = Image.fromarray(np.stack(bands, axis=-1).round().astype(np.uint8))
        colours = colours.resize(image.size, Image.Resampling.BILINEAR)
        picture = image.convert("RGB")
        picture.paste(colours, mask=colours)
        return picture


def _mixing(places: int, pixels: int) -> np.ndarray:
    """The matrix from the places along a side to its pixels."""
    distances = np.abs((np.arange(pixels)[:, None] + 0.5) / pixels - (np.arange(places) + 0.5) / places)
    weights = np.maximum(1 - distances * min(places, pixels), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
