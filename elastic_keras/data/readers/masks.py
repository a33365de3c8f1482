"""Tell masks and label images from photos.

Neither a name nor pixels are enough: 'mask' can be a class, and drawings are as flat as masks. So a mask is a
flat image that is named like one, or like a photo of its size, in data whose photos are not flat.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from elastic_keras.data.decode import UnreadableImageError, has_image_suffix, opened
from elastic_keras.errors import some, warn

_WORDS = r"mask(s|en)?|label(s|ids)?|ground[ _-]?truths?|gt|seg|segs|segment[a-z]*|annotations?|anno|trimaps?"
_MASK_WORD = re.compile(rf"(?<![a-z])({_WORDS})(?![a-z])")
_LOSSY = (".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".heic", ".heif")
_SAMPLE = 3
_SIDE = 128
_MOST_VALUES = 64
_LEAST_EVEN_SHARE = 0.8  # of the pixels, that equal their neighbour
_LEAST_EXTREME_SHARE = 0.9  # of a compressed or resized mask's pixels, that are nearly black or white


class _Batch(NamedTuple):
    """`has_neighbour` says that another image in the folder has the same name but for its extension."""

    folders: tuple[str, ...]
    suffix: str
    is_named: bool
    has_neighbour: bool


def sounds_like_mask(name: str) -> bool:
    return bool(_MASK_WORD.search(re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def masks_among(files: Iterable[Path]) -> set[Path]:
    """Files that lie together and are named alike are judged by a sample."""
    images = [file for file in files if has_image_suffix(file.name)]
    is_mask_folder = cache(sounds_like_mask)
    namesakes = defaultdict[str, list[Path]](list)
    neighbours = defaultdict[tuple[tuple[str, ...], str], list[Path]](list)
    for file in images:
        namesakes[file.stem].append(file)
        neighbours[file.parts[:-1], file.stem].append(file)
    shared = len(os.path.commonprefix([folders for folders, _ in neighbours]))  # those tell no files apart
    batches = defaultdict[_Batch, list[Path]](list)
    for (folders, stem), alike in neighbours.items():
        is_named = sounds_like_mask(stem) or any(map(is_mask_folder, folders[shared:][-2:]))
        for file in alike:
            batches[_Batch(folders, file.suffix.lower(), is_named, len(alike) > 1)].append(file)

    are_names_telling = not all(batch.is_named for batch in batches)

    def is_mask(file: Path, batch: _Batch) -> bool:
        if batch.is_named and are_names_telling:
            return _is_flat(file, may_be_blurred=True)
        if batch.suffix in _LOSSY:
            return False
        alike = neighbours[batch.folders, file.stem] if batch.has_neighbour else namesakes[file.stem]
        twins = [twin for twin in _spread(alike) if twin != file]
        if not twins or not _is_flat(file):
            return False
        return any(_size(twin) == _size(file) and not _is_flat(twin) for twin in twins)

    masks: set[Path] = set()
    for batch, members in batches.items():
        if all(is_mask(file, batch) for file in _spread(members)):
            masks.update(members)
    if not masks:
        return masks
    rest = [file for file in images if file not in masks]
    return set() if all(map(_is_flat, _spread(rest))) else masks


def warn_of_masks(masks: Iterable[Path]) -> None:
    if names := sorted(map(str, masks)):
        warn(f"Left out {len(names)} mask(s) or label image(s), which are not photos: {some(names)}.")


def _spread(items: list[Path]) -> list[Path]:
    return items[:: len(items) // _SAMPLE or 1][:_SAMPLE]


def _size(file: Path) -> tuple[int, int] | None:
    try:
        with opened(file) as image:
            return image.size
    except UnreadableImageError:
        return None


def _is_flat(file: Path, may_be_blurred: bool = False) -> bool:
    """Whether it is made of a few even areas."""
    try:
        with opened(file) as image:
            image.draft("RGB", (_SIDE, _SIDE))
            small = image.resize(
                (min(image.width, _SIDE), min(image.height, _SIDE)), Image.Resampling.NEAREST
            )
    except UnreadableImageError:
        return False
    pixels = np.atleast_3d(np.asarray(small)).astype(np.float32)
    values = pixels @ 256.0 ** np.arange(pixels.shape[2])
    is_even = np.mean(values == np.roll(values, 1, axis=1)) >= _LEAST_EVEN_SHARE
    if is_even and len(np.unique(values)) <= _MOST_VALUES:
        return True
    colours = pixels[..., :3]
    is_extreme = (colours.max(axis=2) < 32) | (colours.min(axis=2) > 223)
    is_grey = np.ptp(colours, axis=2).max() < 16
    return bool(may_be_blurred and is_grey and is_extreme.mean() >= _LEAST_EXTREME_SHARE)
