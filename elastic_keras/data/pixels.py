"""Images that a program holds as arrays, brought into a run's form: RGB of one size, in 0..255."""

from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from elastic_keras.common.crop import Crop
from elastic_keras.common.geometry import Size
from elastic_keras.data.decode import resize
from elastic_keras.data.deep import Ranges
from elastic_keras.data.examples import Examples, Loader
from elastic_keras.errors import ElasticError

ARRAY = "array"
"""In a run's pixel ranges: the black and white of the arrays that made it, if not 0 and 255."""

_LOOKED_AT = 64
_OVERSHOOT = 48  # resizing with a sharp filter leaves values a little outside of 0..255
_STANDARDISED = 8


def is_image(shape: tuple[int, ...]) -> bool:
    """Grey, RGB or RGBA, with any channels last."""
    return (len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))) and 0 not in shape


def own_range(examples: Examples) -> list[float] | None:
    """The black and white of arrays that are not in 0..255."""
    sample = _sample(examples)
    if _is_plain(sample):
        return None
    low, high = _extremes(sample)
    if low >= -1 and high <= 1:
        return [0.0, 1.0] if low >= 0 else [-1.0, 1.0]
    return [low, high]


def as_photos(examples: Examples, size: Size, ranges: Ranges) -> Examples:
    """Each is converted as it is read. Arrays whose values cannot be what the model takes are refused."""
    sample = _sample(examples)
    scale = _range_for(sample[0].dtype, ranges)
    low, high = _extremes(sample)
    if scale is None and not _is_plain(sample):
        raise ElasticError(
            f"The model takes pixels in 0..255, and these run from {low:.3g} to {high:.3g}. "
            "Give the images as they were before any scaling."
        )
    if scale and max(scale[0] - low, high - scale[1]) > 10 * (scale[1] - scale[0]):
        raise ElasticError(
            f"The model learnt from values between {scale[0]:.3g} and {scale[1]:.3g}, and these run from "
            f"{low:.3g} to {high:.3g}. Scale them as before, or give 8-bit images as uint8."
        )
    loaders = [partial(as_photo, loader, size, ranges) for loader in examples.loaders]
    return replace(examples, loaders=loaders)


def as_known_photos(examples: Examples, size: Size, ranges: Ranges, crop: Crop | None = None) -> Examples:
    """As `as_photos`, for examples that a run may remember. Their digests stay those of the given numbers."""
    parts = [partial(_part, loader, crop) for loader in examples.loaders] if crop else examples.loaders
    photos = as_photos(replace(examples, loaders=parts), size, ranges)
    digests = dict(zip(examples.names, examples.digests, strict=True))
    ledger = replace(examples.ledger, pixel_digests=examples.ledger.pixel_digests | digests)
    if ARRAY in ranges:  # what was seen of them was seen at another scale
        ledger = replace(ledger, looks={}, families={})
    return replace(photos, ledger=ledger)


def in_bytes(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.dtype == np.uint8 else np.rint(pixels).clip(0, 255).astype(np.uint8)


def _part(loader: Loader, crop: Crop) -> np.ndarray:
    return crop.of(_checked(loader()))


def as_photo(loader: Loader, size: Size, ranges: Ranges) -> np.ndarray:
    """An array of the right size keeps its precision. Any other is resized as a file would be."""
    pixels = np.atleast_3d(_checked(loader()))
    if scale := _range_for(pixels.dtype, ranges):
        pixels = (pixels.astype(np.float32) - scale[0]) * (255 / (scale[1] - scale[0]))
        if ARRAY not in ranges:  # it stands for a deep file, whose values are clipped too
            pixels = pixels.clip(0, 255)
    if pixels.shape[2] == 1:
        pixels = pixels.repeat(3, axis=2)
    if pixels.shape != (*size, 3):
        return resize(Image.fromarray(in_bytes(pixels)), size)
    return pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32)


def _range_for(dtype: np.dtype, ranges: Ranges) -> list[float] | None:
    if dtype == np.uint8:
        return None
    return ranges.get(ARRAY) or ranges.get("float" if dtype.kind == "f" else "integer")


def _sample(examples: Examples) -> list[np.ndarray]:
    places = np.linspace(0, len(examples) - 1, min(len(examples), _LOOKED_AT)).astype(int)
    return [_checked(examples.loaders[place]()) for place in places]


def _checked(given: np.ndarray) -> np.ndarray:
    pixels = np.asarray(given)
    if pixels.dtype.kind not in "uif" or not is_image(pixels.shape):
        raise ElasticError(
            "An image must be numbers of shape (height, width) or (height, width, channels), with 1, 3 or 4 "
            f"channels; got {pixels.dtype} of shape {pixels.shape}."
        )
    if not np.isfinite(pixels).all():
        raise ElasticError("An image holds NaN or infinity. Replace those values.")
    return pixels


def _extremes(sample: list[np.ndarray]) -> tuple[float, float]:
    return min(float(each.min()) for each in sample), max(float(each.max()) for each in sample)


def _is_plain(sample: list[np.ndarray]) -> bool:
    """Whether the values may be in 0..255."""
    low, high = _extremes(sample)
    if low < -_OVERSHOOT or high > 255 + _OVERSHOOT:
        return False
    if low < 0:
        return high > _STANDARDISED
    return sample[0].dtype.kind != "f" or high == 0 or high > 1
