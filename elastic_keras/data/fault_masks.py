"""The masks that mark where a photo's faults are. They are found by their names, near that photo."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from elastic_keras.common.geometry import Size
from elastic_keras.data import deep
from elastic_keras.data.decode import ImageFile, UnreadableImageError, has_image_suffix, opened, part_of
from elastic_keras.data.examples import Examples
from elastic_keras.data.readers.masks import is_flat, sounds_like_mask
from elastic_keras.data.readers.walk import subfolders
from elastic_keras.data.sizes import QUARTER_TURNS, orientation_of, upright_size
from elastic_keras.errors import some, warn

_LEVELS = 3  # of folders above a photo, in which a folder of masks may lie
_MOST_MARKS = 32  # a mask with more values than this has blurred edges
_SHAPE_TOLERANCE = 0.02
_LAST_WORD = re.compile(r"(?P<start>.+?)[ _.-]+(?P<word>[a-z]+)", re.IGNORECASE)


def fault_masks(examples: Examples, indices: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """For each of these examples that has one: its index, and which of its loaded pixels are faulty."""
    loaders = {index: examples.loaders[index] for index in indices.tolist()}
    photos = {index: loader for index, loader in loaders.items() if isinstance(loader, ImageFile)}
    finder = _Finder()
    files = {index: file for index, photo in photos.items() if (file := finder.mask_of(photo.path))}
    claims = Counter(files.values())
    left_out = []
    for index, photo in photos.items():
        mask = _read(files[index], photo) if index in files and claims[files[index]] == 1 else None
        if mask is None:
            left_out.append(examples.names[index])
        else:
            yield index, mask
    if files and left_out:
        warn(
            f"The pixel AUROC leaves out {len(left_out)} faulty image(s) that have no readable mask of their "
            f"own, in their shape: {some(left_out)}."
        )


class _Finder:
    """It lists each folder once."""

    def __init__(self) -> None:
        self._mask_folders = cache(_mask_folders)
        self._images = cache(_images_by_stem)

    def mask_of(self, photo: Path) -> Path | None:
        """For test/crack/0.png, that may be test/crack/0_mask.png, ground_truth/crack/0.png or mask/0.png."""
        photo = photo.absolute()
        found = (file for folder in self._folders(photo) for file in self._images(folder).get(photo.stem, []))
        return next((file for file in found if file != photo and is_flat(file, is_suspect=True)), None)

    def _folders(self, photo: Path) -> Iterator[Path]:
        """The likeliest first."""
        yield photo.parent
        for top in list(photo.parents)[:_LEVELS]:
            between = photo.parent.relative_to(top).parts
            for masks in self._mask_folders(top):
                yield from (masks.joinpath(*between[start:]) for start in range(len(between) + 1))


def _mask_folders(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [path for path in subfolders(folder) if sounds_like_mask(path.name)]
    return []


def _images_by_stem(folder: Path) -> dict[str, list[Path]]:
    """An image that ends in a word such as 'mask' goes by the rest of its name too."""
    found: dict[str, list[Path]] = {}
    with suppress(OSError):
        for file in sorted(file for file in folder.iterdir() if has_image_suffix(file.name)):
            found.setdefault(file.stem, []).append(file)
            if (name := _LAST_WORD.fullmatch(file.stem)) and sounds_like_mask(name["word"]):
                found.setdefault(name["start"], []).append(file)
    return found


def _read(file: Path, photo: ImageFile) -> np.ndarray | None:
    """None if it is unreadable, or cannot be this photo's."""
    try:
        with opened(photo.path) as image:
            size = upright_size(image)
            orientation = orientation_of(image)
        with opened(file) as image:
            marks = _marks(deep.upright(image))
    except UnreadableImageError:
        return None
    if orientation in QUARTER_TURNS and not _has_shape(marks, size):  # it was drawn on the photo as stored
        marks.getexif()[ExifTags.Base.Orientation] = orientation
        marks = deep.upright(marks)
    if not _has_shape(marks, size):
        return None
    whole = marks.resize((size.width, size.height), Image.Resampling.NEAREST)
    height, width = Size.of(photo.size)
    return np.asarray(part_of(whole, photo.crop).resize((width, height), Image.Resampling.NEAREST))


def _has_shape(image: Image.Image, size: Size) -> bool:
    return abs(image.width * size.height / (image.height * size.width) - 1) <= _SHAPE_TOLERANCE


def _marks(image: Image.Image) -> Image.Image:
    """Whatever is neither black nor clear is marked. A blurred edge is cut at half its height."""
    if len(image.getbands()) == 1 and image.mode != "P":
        values = np.asarray(image)
    else:
        colours = np.asarray(image.convert("RGBA"))
        values = colours[..., 3] if np.ptp(colours[..., 3]) else colours[..., :3].max(axis=2)
    is_blurred = len(np.unique(values[values > 0])) > _MOST_MARKS
    return Image.fromarray(values > (values.max() / 2 if is_blurred else 0))
