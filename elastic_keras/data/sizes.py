"""How large a data set's images are, and the same images cropped or at another size."""

import math
import statistics
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from elastic_keras.common.crop import Crop
from elastic_keras.common.geometry import Size
from elastic_keras.data.decode import ImageFile, SpooledImage, UnreadableImageError, decode, opened
from elastic_keras.data.examples import Examples

_SAMPLE = 64
QUARTER_TURNS = (5, 6, 7, 8)


def usual_side(examples: Examples) -> float:
    """Of a square with as many pixels as the median image has, before any resizing. 0 if none opens."""
    return statistics.median([math.sqrt(size.pixels) for size in _some_sizes(examples)] or [0])


def usual_aspect(examples: Examples) -> float:
    """The median image's width over its height."""
    return statistics.median([size.width / size.height for size in _some_sizes(examples)] or [1])


def _some_sizes(examples: Examples) -> list[Size]:
    loaders: list[Any] = list(examples.loaders[:: math.ceil(len(examples) / _SAMPLE)])
    sizes = []
    for loader in loaders:
        with suppress(UnreadableImageError), opened(loader.source()) as image:
            size = upright_size(image)
            sizes.append(loader.crop.size_in(size) if loader.crop else size)
    return sizes


def own_size(examples: Examples, index: int) -> Size:
    """Of one encoded image, upright and whole."""
    loader: Any = examples.loaders[index]
    with opened(loader.source()) as image:
        return upright_size(image)


def own_pixels(examples: Examples, index: int) -> np.ndarray:
    """Of one image file, upright and whole."""
    loader: Any = examples.loaders[index]
    return decode(loader.source(), own_size(examples, index), loader.ranges)


def orientation_of(image: Image.Image) -> int:
    """EXIF's number for how it is to be turned, from its header alone. It is 1 for an upright one."""
    with suppress(Exception):  # damaged metadata does not make the pixels unreadable
        header = Image.Image.getexif(image)  # a PNG file's own method would decode it
        if (found := header.get(ExifTags.Base.Orientation, 1)) in range(1, 9):
            return found
    return 1


def upright_size(image: Image.Image) -> Size:
    """As it is shown. Pillow has turned a TIFF file's size already."""
    is_turned = orientation_of(image) in QUARTER_TURNS and image.format != "TIFF"
    return Size(image.width, image.height) if is_turned else Size(image.height, image.width)


def at_size(examples: Examples, size: Size | int) -> Examples:
    """They must be encoded images, and not arrays."""
    loaders: list[Any] = list(examples.loaders)
    return replace(examples, loaders=[loader.at_size(size) for loader in loaders])


def cropped(examples: Examples, crop: Crop | None) -> Examples:
    """Of each encoded image, only that part is read."""
    loaders = [
        replace(loader, crop=crop) if isinstance(loader, ImageFile | SpooledImage) else loader
        for loader in examples.loaders
    ]
    return replace(examples, loaders=loaders)
