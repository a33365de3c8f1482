"""A heat map: a number for each place of an image, and how it is laid over that image."""

import math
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
    WARM: (255, 235, 0, 105),
    0.7: (255, 120, 0, 135),
    HOT: (235, 0, 20, 160),
}
_FINEST = 512  # pixels along a side; a map has no finer detail


@dataclass(frozen=True, eq=False)
class Heat:
    """`values` has rows and columns of places, from an input of that `size`.

    Where strided layers pad both sides, the first place is centred on the first pixel, and so the places
    count `from_corner`. Otherwise each is in the middle of its share of the image.
    """

    values: np.ndarray
    size: Size
    from_corner: bool = False

    def at(self, size: Size, blur: float = 0.0) -> np.ndarray:
        """Interpolated for each pixel of that size. A place reaches at least `blur`, as a share of a side."""
        down, across = (self._mixing(axis, size[axis], blur) for axis in (0, 1))
        return down @ self.values.astype(np.float32) @ across.T

    def _mixing(self, axis: int, pixels: int, blur: float) -> np.ndarray:
        places = self.values.shape[axis]
        side = self.size[axis]
        stride = 2 ** math.ceil(math.log2(side / places)) if self.from_corner else side / places
        first = 0.5 if self.from_corner else stride / 2
        centres = (first + stride * np.arange(places)) / side
        wanted = np.clip((np.arange(pixels) + 0.5) / pixels, centres[0], centres[-1])
        weights = np.maximum(1 - np.abs(wanted[:, None] - centres) / max(stride / side, blur), 0)
        return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)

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
