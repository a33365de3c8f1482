"""From an image file to square RGB pixels. The format is decided by content, not by name."""

import warnings
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

RESIZE_METHOD = "bilinear"
"""Pillow's, which antialiases. The whole image is squashed to a square."""

MAX_PIXELS = 250_000_000  # above any phone's sensor
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".heic", ".heif"}


class UnreadableImageError(Exception):
    pass


def _open(source: Path | IO[bytes]) -> Image.Image:
    # Pillow's own limit, which it applies from the header alone, would refuse a 200-megapixel photo.
    if Image.MAX_IMAGE_PIXELS is not None and Image.MAX_IMAGE_PIXELS < MAX_PIXELS:
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    return Image.open(source, formats=_FORMATS)


def is_image(path: Path) -> bool:
    """A file named like an image counts even if it is broken, so that it is reported and not lost."""
    if path.suffix.lower() in _SUFFIXES:
        return True
    try:
        with _open(path):
            return True
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def decode(source: Path | IO[bytes], size: int) -> np.ndarray:
    try:
        with _open(source) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS // 10**6} megapixels")
            image.draft(
                "RGB", (2 * size, 2 * size)
            )  # a large JPEG decodes straight to a fraction of its size
            return resize(ImageOps.exif_transpose(image) or image, size)
    except Image.UnidentifiedImageError as error:
        raise UnreadableImageError("it is not a JPEG, PNG, WebP, BMP, GIF, TIFF or PPM image") from error
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
        raise UnreadableImageError(str(error)) from error


def resize(image: Image.Image, size: int) -> np.ndarray:
    if image.mode.startswith("I"):  # 16-bit grey, which a plain conversion would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR))
