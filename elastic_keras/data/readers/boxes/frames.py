"""Which picture a file's boxes were drawn on: one of which size, and upright or as the camera stored it."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from elastic_keras.common.geometry import Size
from elastic_keras.data.decode import UnreadableImageError, opened
from elastic_keras.data.readers.boxes.shapes import Marked
from elastic_keras.data.sizes import QUARTER_TURNS, orientation_of, upright_size

_LARGEST_SHARE = 1.5  # for the usual box's far edge; anything more is in pixels
_SLACK = 1.02  # times the image's side, up to which a box still fits
_MIRRORED_ACROSS = (2, 3, 6, 7)
_MIRRORED_DOWN = (3, 4, 7, 8)


class Header(NamedTuple):
    """An image's upright size, and its EXIF orientation."""

    size: Size
    orientation: int


def header_of(path: Path) -> Header | None:
    with suppress(UnreadableImageError), opened(path) as image:
        return Header(upright_size(image), orientation_of(image))
    return None


def _swapped(size: Size) -> Size:
    return Size(size.width, size.height)


def _is_wide(size: Size) -> bool:
    return size.width > size.height


@dataclass(frozen=True)
class _Drawing:
    """`edges` has a row for each of an image's shapes."""

    edges: np.ndarray
    are_shares: bool
    stated: Size | None
    header: Header

    def fits(self, size: Size) -> bool:
        return self.are_shares or bool((self.edges <= _SLACK * np.tile(size[::-1], 2) + 1).all())

    @property
    def is_sideways(self) -> bool:
        """Whether the stored picture has another shape than the upright one."""
        return self.header.orientation in QUARTER_TURNS and not self.header.size.is_square

    @property
    def is_stated_across(self) -> bool:
        """Whether the stated width is the height, and no EXIF orientation explains that."""
        size = self.header.size
        return self.stated == _swapped(size) != size and not self.is_sideways

    @cached_property
    def canvas(self) -> Size:
        """The upright size in whose pixels the boxes are. It is the stated one, unless they belie that."""
        real = self.header.size
        if self.stated is None or self.are_shares or self.is_stated_across:
            return real
        is_turned = self.is_sideways and _is_wide(self.stated) != _is_wide(real)
        stated = _swapped(self.stated) if is_turned else self.stated

        def may_be(size: Size) -> bool:
            return self.fits(size) or (self.is_sideways and self.fits(_swapped(size)))

        return real if may_be(real) and not may_be(stated) else stated

    @cached_property
    def lies_as_stored(self) -> bool | None:
        """By the boxes, if they fit only one way round."""
        fits_stored = self.fits(_swapped(self.canvas))
        return fits_stored if self.is_sideways and fits_stored != self.fits(self.canvas) else None

    @property
    def is_stated_as_stored(self) -> bool | None:
        if not (self.is_sideways and self.stated):
            return None
        return _is_wide(self.stated) != _is_wide(self.header.size)

    def upright_shares(self, is_stored: bool) -> np.ndarray:
        orientation = self.header.orientation if is_stored else 1
        is_quarter = orientation in QUARTER_TURNS
        canvas = _swapped(self.canvas) if is_quarter else self.canvas
        shares = self.edges / (1 if self.are_shares else np.tile(canvas[::-1], 2))
        if is_quarter:
            shares = shares[:, [1, 0, 3, 2]]
        if orientation in _MIRRORED_ACROSS:
            shares[:, [0, 2]] = 1 - shares[:, [2, 0]]
        if orientation in _MIRRORED_DOWN:
            shares[:, [1, 3]] = 1 - shares[:, [3, 1]]
        return shares


@dataclass(frozen=True)
class Framed:
    """For each image that has shapes and can be read, their edges as `shares` of the upright image.

    The boxes of the `turned` images were drawn without regard to their EXIF orientation. The `resized` ones
    have another size than the stated one. The `lost` ones have been turned since, and nobody knows which way.
    """

    shares: dict[Path, np.ndarray]
    turned: list[Path]
    resized: list[Path]
    lost: list[Path]


def framed(images: list[Marked], headers: Mapping[Path, Header | None]) -> Framed:
    edges = {
        image.path: np.array([shape[1:5] for shape in image.shapes], float)
        for image in images
        if image.shapes
    }
    far_edges = np.concatenate([np.zeros(0), *(rows.max(axis=1) for rows in edges.values())])
    are_shares = bool(len(far_edges) and np.median(far_edges) <= _LARGEST_SHARE)
    drawings = {
        image.path: _Drawing(edges[image.path], are_shares, image.size, header)
        for image in images
        if image.shapes and (header := headers[image.path])
    }
    across = [path for path, drawing in drawings.items() if drawing.is_stated_across]
    is_slip = all(drawings[path].fits(drawings[path].canvas) for path in across)
    stored = _drawn_as_stored(drawings)
    return Framed(
        shares={path: drawing.upright_shares(path in stored) for path, drawing in drawings.items()},
        turned=sorted(stored),
        resized=[path for path, drawing in drawings.items() if drawing.canvas != drawing.header.size],
        lost=[] if is_slip else across,
    )


def _drawn_as_stored(drawings: dict[Path, _Drawing]) -> set[Path]:
    """Most tools show a photo upright, and some as it is stored. One that does not tell goes with the rest.

    Some show it upright and state its stored size. Then the stated sizes tell nothing.
    """
    turned = {path: drawing for path, drawing in drawings.items() if drawing.header.orientation != 1}
    pairs = [(drawing.lies_as_stored, drawing.is_stated_as_stored) for drawing in turned.values()]
    agreeing = Counter(lies == stated for lies, stated in pairs if None not in (lies, stated))
    do_sizes_tell = agreeing[True] >= agreeing[False]
    told = [stated if lies is None and do_sizes_tell else lies for lies, stated in pairs]
    usual = told.count(True) > told.count(False)
    return {path for path, own in zip(turned, told, strict=True) if (usual if own is None else own)}
