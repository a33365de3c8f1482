"""Tell masks and label images from photos.

Neither a name nor pixels are enough: 'mask' can be a class, and drawings are as flat as masks. So a mask is a
flat image that is named like one, or like a photo of its size, in data whose photos are not flat.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import takewhile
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
_MOST_UNEVEN = 0.2  # of the pixels, that differ from their neighbour
_MOST_UNEVEN_IN_A_SUSPECT = 0.5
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
    levels = zip(*{folders for folders, _ in neighbours}, strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))  # those tell no files apart
    batches = defaultdict[_Batch, list[Path]](list)
    for (folders, stem), alike in neighbours.items():
        is_named = sounds_like_mask(stem) or any(map(is_mask_folder, folders[shared:][-2:]))
        for file in alike:
            batches[_Batch(folders, file.suffix.lower(), is_named, len(alike) > 1)].append(file)

    are_names_telling = not all(batch.is_named for batch in batches)

    def has_photo_for_twin(file: Path, batch: _Batch) -> bool:
        if batch.has_neighbour:
            return not all(is_flat(twin, is_suspect=True) for twin in neighbours[batch.folders, file.stem])
        return any(_size(twin) == _size(file) and not is_flat(twin) for twin in _spread(namesakes[file.stem]))

    def are_masks(sample: list[Path], batch: _Batch) -> bool:
        if batch.is_named and are_names_telling:
            return 2 * sum(is_flat(file, is_suspect=True) for file in sample) > len(sample)
        if batch.suffix in _LOSSY and not batch.has_neighbour:
            return False
        if not all(len(namesakes[file.stem]) > 1 and is_flat(file, batch.has_neighbour) for file in sample):
            return False
        return any(has_photo_for_twin(file, batch) for file in sample)

    masks = {file for batch, files in batches.items() if are_masks(_spread(files), batch) for file in files}
    if not masks:
        return masks
    rest = [file for file in images if file not in masks]
    return set() if all(map(is_flat, _spread(rest))) else masks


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


def is_flat(file: Path, is_suspect: bool = False) -> bool:
    """Whether it is made of a few even areas. A suspect may be finely divided, or blurred by compression."""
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
    uneven = np.mean(values != np.roll(values, 1, axis=1))
    is_even = uneven <= (_MOST_UNEVEN_IN_A_SUSPECT if is_suspect else _MOST_UNEVEN)
    if is_even and len(np.unique(values)) <= _MOST_VALUES:
        return True
    colours = pixels[..., :3]
    is_extreme = (colours.max(axis=2) < 32) | (colours.min(axis=2) > 223)
    is_grey = np.ptp(colours, axis=2).max() < 16
    return bool(is_suspect and is_grey and is_extreme.mean() >= _LEAST_EXTREME_SHARE)
