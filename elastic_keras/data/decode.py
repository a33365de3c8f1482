"""From an image file to square RGB pixels. The format is decided by content, not by name."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from elastic_keras.data.spool import Place, Spool
from elastic_keras.errors import brief

RESIZE_METHOD = "bilinear"
"""Pillow's, which antialiases. The whole image is squashed to a square."""

MAX_PIXELS = 250_000_000  # above any phone's sensor
SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".heic", ".heif"}
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_LARGE_PIXELS = 1_000_000


class UnreadableImageError(Exception):
    pass


class _RefusedImageError(UnreadableImageError):
    """An image all right, but not one that can be read here."""


@cache
def _formats() -> tuple[str, ...]:
    """Those that can be read here. The first call sets Pillow up."""
    # Pillow's own limit, which it applies from the header alone, would refuse a 200-megapixel photo.
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    try:
        import pillow_heif
    except ImportError:
        return _FORMATS
    pillow_heif.register_heif_opener()
    return (*_FORMATS, "HEIF")


def _is_heic(source: Path | IO[bytes]) -> bool:
    if not isinstance(source, Path):
        return False
    with source.open("rb") as file:
        start = file.read(12)
    return start[4:8] == b"ftyp" and start[8:] in _HEIC_BRANDS


@contextmanager
def opened(source: Path | IO[bytes]) -> Iterator[Image.Image]:
    """The image, of which only the header has been read. Any failure inside is an UnreadableImageError."""
    if isinstance(source, Path) and not source.is_file():
        raise UnreadableImageError("there is no such file")
    try:
        with Image.open(source, formats=_formats()) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.UnidentifiedImageError as error:
        if "HEIF" not in _formats() and _is_heic(source):
            raise _RefusedImageError("HEIC needs an extra: pip install 'elastic-keras[heic]'") from error
        raise UnreadableImageError(
            "it is not a JPEG, PNG, WebP, BMP, GIF, TIFF, PPM or HEIC image"
        ) from error
    except Image.DecompressionBombError as error:
        raise _RefusedImageError(f"it has more than {MAX_PIXELS // 10**6} megapixels") from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise nearly anything for a damaged file
        raise UnreadableImageError(brief(error)) from error


def is_image(path: Path) -> bool:
    """A file named like an image counts even if it cannot be read, so that it is reported and not lost."""
    if path.suffix.lower() in SUFFIXES:
        return True
    try:
        with opened(path):
            return True
    except UnreadableImageError as error:
        return isinstance(error, _RefusedImageError)


def decode(source: Path | IO[bytes], size: int) -> np.ndarray:
    with opened(source) as image:
        return _upright(image, size)


def _upright(image: Image.Image, size: int) -> np.ndarray:
    image.draft("RGB", (2 * size, 2 * size))  # a large JPEG decodes straight to a fraction of its size
    image.load()
    with suppress(Exception):  # damaged metadata does not make the pixels unreadable
        ImageOps.exif_transpose(image, in_place=True)
    return resize(image, size)


def resize(image: Image.Image, size: int) -> np.ndarray:
    if image.mode.startswith(("I", "F")):  # deep grey, which a plain conversion would clip
        values = np.asarray(image)
        white = (
            65535
            if image.mode.startswith("I;16")
            else next((w for w in (1, 255) if values.max() <= w), 65535)
        )
        image = Image.fromarray((values * np.float32(255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


@dataclass(slots=True)
class ImageFile:
    """Calling it reads the file. A large one is decoded only once: its resized pixels go to `spool`."""

    path: Path
    size: int
    spool: Spool | None
    _place: Place | None = None

    def __call__(self) -> np.ndarray:
        if self.spool and self._place:
            return np.frombuffer(self.spool.read(self._place), np.uint8).reshape(self.size, self.size, 3)
        with opened(self.path) as image:
            large = image.width * image.height >= _LARGE_PIXELS
            pixels = _upright(image, self.size)
        if self.spool and large:
            with suppress(OSError):  # on a full disk, it is decoded each time
                self._place = self.spool.add(pixels.tobytes())
        return pixels
