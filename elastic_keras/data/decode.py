"""From an image file to RGB pixels of one size. The format is decided by content, not by name."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from elastic_keras.common.crop import Crop
from elastic_keras.common.geometry import Size
from elastic_keras.data import deep
from elastic_keras.data.spool import Place, Spool
from elastic_keras.errors import brief

RESIZE_METHOD = "bilinear"
"""Pillow's, which antialiases. The whole image is squashed to the size."""

MAX_PIXELS = 250_000_000  # above any phone's sensor
SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".heic", ".heif", ".avif"),
    *(".jp2", ".j2k", ".jpx", ".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".tga"),
}
# Pillow knows these, but they are not pictures, or it runs another program to read them.
_NOT_READ = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_LARGE_PIXELS = 1_000_000
_FAINT = 32  # of 255 levels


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
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    # A format without a signature would take other files for its own. TGA's header is strict enough.
    signed = [name for name, (_, accepts) in Image.OPEN.items() if accepts and name not in _NOT_READ]
    return *sorted(signed, key=lambda name: name not in ("JPEG", "PNG")), "TGA"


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
        raise UnreadableImageError("it is not an image in any format that Pillow reads") from error
    except Image.DecompressionBombError as error:
        raise _RefusedImageError(f"it has more than {MAX_PIXELS // 10**6} megapixels") from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise nearly anything for a damaged file
        raise UnreadableImageError(brief(error).rstrip(".")) from error


def has_image_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES


def is_image(path: Path) -> bool:
    """A file named like an image counts even if it cannot be read, so that it is reported and not lost."""
    if has_image_suffix(path.name):
        return True
    try:
        with opened(path):
            return True
    except UnreadableImageError as error:
        return isinstance(error, _RefusedImageError)


def decode(
    source: Path | IO[bytes], size: Size | int, ranges: deep.Ranges | None = None, crop: Crop | None = None
) -> np.ndarray:
    with opened(source) as image:
        return _pixels(image, size, ranges or {}, crop)


def _pixels(image: Image.Image, size: Size | int, ranges: deep.Ranges, crop: Crop | None) -> np.ndarray:
    if kind := deep.kind_of(image):
        return resize(part_of(deep.in_8_bits(image, kind, ranges), crop), size)
    if not crop:  # a large JPEG decodes straight to a fraction of its size
        least = 2 * max(Size.of(size))  # either way up, since the photo may yet be turned
        image.draft("RGB", (least, least))
    return resize(part_of(deep.upright(image), crop), size)


def part_of(image: Image.Image, crop: Crop | None) -> Image.Image:
    return image.crop(crop.box(Size(image.height, image.width))) if crop else image


def resize(image: Image.Image, size: Size | int) -> np.ndarray:
    if image.has_transparency_data:
        image = _opaque(image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    height, width = Size.of(size)
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))


def _opaque(image: Image.Image) -> Image.Image:
    """Laid on white, unless the picture would vanish there, as white strokes on a clear ground do."""
    if not image.getchannel("A").getbbox():  # some programs leave the alpha channel at zero
        return image.convert("RGB")
    on_white = _laid_on("white", image)
    if _contrast(on_white) > _FAINT:
        return on_white
    return max(on_white, _laid_on("black", image), key=_contrast)


def _laid_on(colour: str, image: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image)


def _contrast(image: Image.Image) -> int:
    bands: Any = image.getextrema()
    return max(high - low for low, high in bands)


@dataclass(slots=True)
class ImageFile:
    """Calling it reads the file.

    One that is large or `is_read_often` is decoded only once: its resized pixels go to `spool`. They serve
    for as long as the `ranges` stay the same, which boards change when they agree on others.
    """

    path: Path
    size: Size | int
    spool: Spool | None
    ranges: deep.Ranges = field(default_factory=dict)
    crop: Crop | None = None
    is_read_often: bool = field(default=False, init=False)
    _place: Place | None = field(default=None, init=False)
    _spooled_ranges: deep.Ranges | None = field(default=None, init=False)

    def __call__(self) -> np.ndarray:
        if self.spool and self._place and self._spooled_ranges == self.ranges:
            return np.frombuffer(self.spool.read(self._place), np.uint8).reshape(*Size.of(self.size), 3)
        with opened(self.path) as image:
            large = image.width * image.height >= _LARGE_PIXELS
            pixels = _pixels(image, self.size, self.ranges, self.crop)
        if self.spool and (large or self.is_read_often):
            with suppress(OSError):  # on a full disk, it is decoded each time
                self._place = self.spool.add(pixels.tobytes())
                self._spooled_ranges = dict(self.ranges)
        return pixels

    def at_size(self, size: Size | int) -> "ImageFile":
        is_same = Size.of(size) == Size.of(self.size)
        return self if is_same else replace(self, size=size)

    def source(self) -> Path:
        return self.path


@dataclass(frozen=True, slots=True)
class SpooledImage:
    """An image that has no file of its own. Its encoded bytes are in a `spool`."""

    spool: Spool
    place: Place
    size: Size | int
    crop: Crop | None = None

    def __call__(self) -> np.ndarray:
        return decode(self.source(), self.size, crop=self.crop)

    def at_size(self, size: Size | int) -> "SpooledImage":
        return replace(self, size=size)

    def source(self) -> IO[bytes]:
        return io.BytesIO(self.spool.read(self.place))
