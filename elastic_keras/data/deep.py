"""Images with more than 8 bits to a value, and the one range of values that a data set's are scaled by."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from elastic_keras.errors import warn

Ranges = dict[str, list[float]]
"""For each kind of deep image, 'integer' or 'float': the values that stand for black and for white."""

_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_LEAST_FILL = 1 / 8  # of the range up to one of those
_STRAY_PERCENT = 0.1  # of an image's pixels at either end, which may be dead or stuck
_REACH = 4  # times the range of most images; one that goes further beyond it is clipped
_USUAL_MARKS = (-999.0, -9999.0, -32767.0, -32768.0, -99999.0)
_HUGE = 1e19  # no measurement, but a mark such as the largest float
_MARK_DISTANCE = 10  # times the range of an image's other values
_GDAL_NO_DATA = 42113  # a TIFF tag
_DEEP_COLOUR = re.compile(r"RGBA?;16[BLN]")


def _raw_mode(image: Any) -> str:
    arguments = image.tile[0].args if getattr(image, "tile", None) else None
    return str(arguments[0] if arguments and isinstance(arguments, tuple) else arguments)


def kind_of(image: Image.Image) -> str | None:
    """From the header alone. None for an ordinary image."""
    if image.mode == "F":
        return "float"
    return "integer" if image.mode.startswith("I") or _DEEP_COLOUR.fullmatch(_raw_mode(image)) else None


def upright(image: Image.Image) -> Image.Image:
    image.load()
    with suppress(Exception):  # damaged metadata does not make the pixels unreadable
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _values(image: Any) -> np.ndarray:
    """Pillow keeps only the high byte of a colour. Told that the bytes are swapped, it gives the low one."""
    if image.mode not in ("RGB", "RGBA"):
        return np.asarray(upright(image))
    mode = _raw_mode(image)
    twin = Image.open(image.fp, formats=[image.format])
    swapped = mode[:-1] + ("L" if mode.endswith("B") else "B")
    twin.tile = [t._replace(args=swapped if t.args == mode else (swapped, *t.args[1:])) for t in image.tile]
    low = np.asarray(upright(twin))
    return np.asarray(upright(image)).astype(np.uint16) << 8 | low


def extremes(image: Image.Image) -> tuple[float, float] | None:
    """Its darkest and its brightest value, if it has any values."""
    stated = getattr(image, "tag_v2", {}).get(_GDAL_NO_DATA)
    values = _values(image)
    if values.ndim == 3:
        values = values[..., :3]
    values = values.ravel()[:: values.size // 10**6 + 1]
    values = _without_marks(values[np.isfinite(values)], stated)
    if not len(values):
        return None
    low, high = np.percentile(values, [_STRAY_PERCENT, 100 - _STRAY_PERCENT], method="nearest")
    return float(low), float(high)


def _without_marks(values: np.ndarray, stated: str | None) -> np.ndarray:
    """A mark for no data is a usual one, the one that the file states, or one far from all other values."""
    marks = list(_USUAL_MARKS)
    with suppress(TypeError, ValueError):
        marks.append(float(np.float32(stated)))
    values = values[~np.isin(values, marks) & (np.abs(values) < _HUGE)].astype(np.float64)
    for end in (np.min, np.max):
        if not len(values):
            break
        mark = end(values)
        rest = values[values != mark]
        if len(rest) and np.abs(rest - mark).min() > _MARK_DISTANCE * np.ptp(rest) > 0:
            values = rest
    return values


def range_of(found: Sequence[tuple[float, float]]) -> list[float]:
    """From 0 to the top of a usual bit depth. A narrow band, such as a thermal camera's, is stretched."""
    lows, highs = np.array(found).T
    usual_low = np.percentile(lows, 10)
    usual_high = np.percentile(highs, 90)
    reach = _REACH * (usual_high - usual_low) or np.inf
    low = float(lows[lows >= usual_low - reach].min())
    high = float(highs[highs <= usual_high + reach].max())
    white = next((white for white in _WHITES if high <= white), None)
    if white and low >= 0 and (high - low >= _LEAST_FILL * white or high == low):
        return [0, white]
    return [low, max(high, low + abs(low) * 1e-6)]


def in_8_bits(image: Image.Image, kind: str, ranges: Ranges) -> Image.Image:
    sixteen_bits = image.mode not in ("I", "F") or (image.mode, image.format) == ("I", "PPM")
    values = np.nan_to_num(_values(image).astype(np.float32), copy=False)
    if kind in ranges:
        black, white = ranges[kind]
    else:  # the model was trained on other images, or by a release that scaled them one by one
        black = 0
        white = next((w for w in (1, 255) if values.max() <= w and not sixteen_bits), 65535)
        if values.max() < _LEAST_FILL * white:
            warn("A deep image is nearly black, as the run has no scale for it. Train on such images.")
    scaled = (values.clip(black, white) - black) * (255 / (white - black))
    if image.mode == "RGBA":
        scaled[..., 3] = values[..., 3] / 257
    return Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))
