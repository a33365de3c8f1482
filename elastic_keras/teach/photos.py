"""The photos in a folder. They are only ever read, and new ones never take the place of a file."""

import hashlib
import io
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
from PIL import Image

from elastic_keras.common.crop import Crop
from elastic_keras.common.files import replacing
from elastic_keras.common.geometry import Size
from elastic_keras.data import decode, survey
from elastic_keras.data.decode import ImageFile, UnreadableImageError
from elastic_keras.data.deep import Ranges
from elastic_keras.data.examples import Dataset, Examples, Ledger
from elastic_keras.data.readers import videos
from elastic_keras.data.readers.formats.taught import lot_of
from elastic_keras.data.readers.masks import masks_among
from elastic_keras.data.readers.walk import files_under
from elastic_keras.data.sizes import upright_size, usual_aspect, usual_side
from elastic_keras.data.video import UnreadableVideoError, has_video_suffix
from elastic_keras.errors import ElasticError, brief
from elastic_keras.live.frames import Picture

INBOX = "unsorted"
"""For captures and uploads. No reader takes a folder of this name for a class."""
_UNWRITABLE = re.compile("[\0-\x1f\ud800-\udfff]")  # in a table
_UNSAFE = re.compile('[\0-\x1f\x7f\ud800-\udfff<>:"|?*]')  # in the name of a file, on any system
_LONGEST_STEM = 50
_SAMPLE = 64
_JPEG_QUALITY = 85


@dataclass(frozen=True)
class Sight:
    """The part of a photo or a frame that the model sees. `at` gives its pixels in any size."""

    size: Size
    at: Callable[[Size], np.ndarray]

    def image(self, longest: int) -> Image.Image:
        """In its own shape, and no larger than it is."""
        scale = min(longest / max(self.size), 1)
        return Image.fromarray(self.at(Size(*(max(round(scale * side), 1) for side in self.size))))


def as_jpeg(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=_JPEG_QUALITY)
    return content.getvalue()


@dataclass(frozen=True)
class Photo:
    """An image, or a video that stands for some of its frames. `name` is its path from the folder."""

    name: str
    file: Path
    size: int
    modified: int

    @classmethod
    def of(cls, file: Path, name: str) -> "Photo":
        facts = file.stat()
        return cls(name, file, facts.st_size, facts.st_mtime_ns)

    @cached_property
    def id(self) -> str:
        """What the page knows it by, also after a restart."""
        return hashlib.sha256(self.name.encode()).hexdigest()[:16]

    @cached_property
    def key(self) -> str:
        """It changes with the file."""
        return f"{self.id}-{self.size}-{self.modified}"

    @cached_property
    def digest(self) -> str | None:
        """As a run knows it."""
        return survey.digest_of(self.file)

    def images(self) -> list[Path]:
        if not has_video_suffix(self.name):
            return [self.file]
        try:
            return sorted(videos.sampled(self.file).iterdir())
        except (OSError, UnreadableVideoError) as error:
            raise UnreadableImageError(brief(error)) from error

    def cover(self) -> Path:
        images = self.images()
        return images[len(images) // 2]


class Album:
    """The photos at one moment, as the page lists them: the latest arrivals first, and the others by name.

    `unusable` names the files that are links to other places, or whose names no table can hold.
    """

    def __init__(self, photos: Iterable[Photo] = (), unusable: Iterable[str] = ()) -> None:
        self.photos = {photo.name: photo for photo in sorted(photos, key=_place)}
        self.unusable = sorted(unusable)

    @classmethod
    def of(cls, folder: Path, earlier: "Album | None" = None) -> "Album":
        """`earlier` itself, if nothing has changed. `folder` must be resolved."""
        files = [file for _, file in files_under([folder]) if _is_photo(file)]
        left_out = masks_among(files) | videos.live_photo_clips(files)
        is_plain = cache(lambda parent: is_inside(parent, folder))
        start = len(str(folder / "a")) - 1
        photos = []
        unusable = []
        for file in (file for file in files if file not in left_out):
            name = file.as_posix()[start:]
            stays_inside = is_inside(file, folder) if file.is_symlink() else is_plain(file.parent)
            if not stays_inside or _UNWRITABLE.search(name):
                unusable.append(name)
                continue
            with suppress(OSError):  # it has just been removed
                photos.append(Photo.of(file, name))
        album = cls(photos, unusable)
        is_same = earlier is not None and (album.photos, album.unusable) == (earlier.photos, earlier.unusable)
        return earlier if earlier is not None and is_same else album

    def __iter__(self) -> Iterator[Photo]:
        return iter(self.photos.values())

    def __len__(self) -> int:
        return len(self.photos)

    def with_photo(self, photo: Photo) -> "Album":
        return Album([*self, photo], self.unusable)

    @cached_property
    def by_id(self) -> dict[str, Photo]:
        return {photo.id: photo for photo in self}

    @cached_property
    def by_lot(self) -> list[Photo]:
        return sorted(self, key=lambda photo: lot_of(photo.name))


def _place(photo: Photo) -> tuple[int, str]:
    return -photo.modified if photo.name.startswith(f"{INBOX}/") else 1, photo.name


def _is_photo(file: Path) -> bool:
    return has_video_suffix(file.name) or decode.is_image(file)


def is_inside(path: Path, folder: Path) -> bool:
    """Wherever its links lead. `folder` must be resolved."""
    return Path(os.path.realpath(path)).is_relative_to(folder)


def store(folder: Path, name: str, content: bytes) -> Photo:
    """Write a new image into the inbox, under a name like this one. The same file again is not copied."""
    stem, suffix = os.path.splitext(_UNSAFE.sub("_", re.split(r"[/\\]", name)[-1]))
    stem = stem.strip(". ")[:_LONGEST_STEM] or "photo"
    try:
        decode.decode(io.BytesIO(content), 1)
        with decode.opened(io.BytesIO(content)) as image:
            suffix = suffix if decode.has_image_suffix(stem + suffix) else f".{str(image.format).lower()}"
    except UnreadableImageError as error:
        cause = f"a video must be copied into {folder}" if has_video_suffix(name) else error
        raise ElasticError(f"'{stem}{suffix}' was not added: {cause}.") from None
    if not is_inside(folder / INBOX, folder):
        raise ElasticError(f"{folder / INBOX} is a link to another place. Remove it, or rename it.")
    for ending in itertools.chain([""], (f"-{number}" for number in itertools.count(2))):
        file = folder / INBOX / f"{stem}{ending}{suffix}"
        if not os.path.lexists(file):
            with replacing(file) as unfinished:
                unfinished.write_bytes(content)
            break
        if not file.is_symlink() and file.is_file() and file.read_bytes() == content:
            break
    return Photo.of(file, f"{INBOX}/{file.name}")


@dataclass(frozen=True)
class Framing:
    """How images become pixels, as `train` would settle it. `side` and `aspect` are the usual photo's."""

    crop: Crop | None
    ranges: Ranges = field(default_factory=dict)
    side: float = 0.0
    aspect: float = 1.0

    @classmethod
    def of(cls, album: Album, crop: Crop | None) -> "Framing":
        """From a sample of the photos. The `side` stays 0 while none is readable."""
        files = []
        for photo in album.by_lot[:_SAMPLE]:
            with suppress(UnreadableImageError):
                files.append(photo.cover())
        sample = survey.surveyed(Dataset([""], cls(crop).examples(files, Size(1, 1)), None, None), None).train
        if not len(sample):
            return cls(crop)
        return cls(crop, sample.ledger.ranges, usual_side(sample), usual_aspect(sample))

    def examples(self, files: list[Path], size: Size) -> Examples:
        loaders = [ImageFile(file, size, None, self.ranges, self.crop) for file in files]
        return Examples(list(map(str, files)), loaders, np.zeros(len(files), int), Ledger(is_strict=False))

    def of_photo(self, photo: Photo) -> Sight:
        file = photo.cover()
        with decode.opened(file) as image:
            size = self._part_of(upright_size(image))
        return Sight(size, partial(decode.decode, file, ranges=self.ranges, crop=self.crop))

    def of_frame(self, picture: Picture) -> Sight:
        return Sight(self._part_of(picture.size), partial(picture.fitted, ranges=self.ranges, crop=self.crop))

    def _part_of(self, whole: Size) -> Size:
        return self.crop.size_in(whole) if self.crop else whole
