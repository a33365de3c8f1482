"""From shapes to labels: each box is put right or left out, and what was wrong is noted with its file."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from elastic_keras.common.geometry import Size
from elastic_keras.data.readers.boxes.frames import Header, framed
from elastic_keras.data.readers.boxes.shapes import Marked, Shape
from elastic_keras.data.readers.names import tidy
from elastic_keras.errors import ElasticError, some, warn
from elastic_keras.tasks.detection import boxes
from elastic_keras.tasks.detection.text import as_text
from elastic_keras.tasks.names import spelled_like

UNNAMED = "object"
"""The class of boxes, if the data names none."""

_OVERSHOOT = 1.5  # pixels; some tools count from 1
_KEPT_OF_A_SLIP = 0.9  # of a box, which a hand has drawn a little beyond the frame
_MOST_MISFITS = 1 / 3  # of the boxes
_FEWEST_TO_JUDGE = 5

_INVERTED = "Swapped the edges of {} inverted box(es)"
_CUT = "Cut {} box(es) that reach out of the frame"
_OUTSIDE = "Left out {} box(es) or point(s) that lie outside the frame"
_EMPTY = "Left out {} empty box(es)"
_NAMELESS = "Left out {} box(es) or point(s) without a class"


class Mended:
    """`texts` has each image's label, which is empty where it has none. Nothing is said until `report`."""

    def __init__(self, images: list[Marked], headers: Mapping[Path, Header | None]) -> None:
        self._framed = framed(images, headers)
        self._faults = defaultdict[str, list[str]](list)
        self._drawn = sum(map(len, self._framed.shares.values()))
        self._slips = 0
        self.kinds = Counter[str]()
        self._classes = _classes(images)
        self._names = sorted(set(self._classes.values()) - {""})
        self._numbers = {name: number for number, name in enumerate(self._names)}
        self._point_classes = self._mostly_points(images)
        self.texts = {image.path: self._text(image, headers[image.path]) for image in images}
        self.texts |= dict.fromkeys(self._framed.lost, "")

    @property
    def misfits(self) -> list[str]:
        """Where the boxes are that do not suit their image. Many show that they have been misread."""
        return [place for fault in (_OUTSIDE, _INVERTED, _CUT) for place in self._faults[fault]]

    @property
    def gross_misfits(self) -> int:
        """How many of them are more than a slip of the hand."""
        return len(self.misfits) - self._slips

    def report(self) -> list[str]:
        """Warns of the faults, and gives notes."""
        misfits = self.misfits
        if len(misfits) >= max(_FEWEST_TO_JUDGE, _MOST_MISFITS * self._drawn):
            raise ElasticError(
                f"{len(misfits)} of the {self._drawn} boxes are inverted or reach out of their image, as "
                f"in {misfits[0]}. Check what their numbers stand for, and that the images have not been "
                "resized since they were labelled."
            )
        for fault, places in self._faults.items():
            if places:
                warn(f"{fault.format(len(places))}, in {some(list(dict.fromkeys(places)), 6)}.")
        if lost := list(map(str, self._framed.lost)):
            warn(f"Left out {len(lost)} image(s) that were turned after they were labelled: {some(lost)}.")
        if resized := list(map(str, self._framed.resized)):
            warn(
                f"{len(resized)} image(s) are not of the size that their labels state, so their boxes were "
                f"scaled to them: {some(resized)}."
            )
        turned = len(self._framed.turned)
        return [f"The boxes of {turned} photo(s) were turned as their EXIF says."] if turned else []

    def _mostly_points(self, images: list[Marked]) -> set[str]:
        """The classes in which a box of no size is a point. In others it is a slip of the mouse."""
        balance = Counter[str]()
        for image in images:
            for shape in image.shapes or ():
                balance[self._classes[shape.name]] += 1 if shape[1:3] == shape[3:5] else -1
        return {name for name, lead in balance.items() if lead > 0}

    def _text(self, image: Marked, header: Header | None) -> str:
        """An unreadable image gets a label too, so that it is reported as unreadable."""
        if image.shapes is None:
            return ""
        if not image.shapes or not header:
            return "{}"
        size = header.size
        unit = np.tile(size[::-1], 2)
        # To a tenth of a pixel, so that a box is the same whichever format has rounded it.
        pixels = (self._framed.shares[image.path] * unit).round(1).tolist()
        place = str(image.origin)
        if image.origin.stem != image.path.stem:
            place += f" ({image.path.name})"
        mended = (
            self._row(shape, edges, size, place) for shape, edges in zip(image.shapes, pixels, strict=True)
        )
        rows = [row for row in mended if row]
        return as_text(np.array(rows) / [1, *unit], self._names) if rows else ""

    def _row(self, shape: Shape, edges: list[float], size: Size, place: str) -> list[float] | None:
        name = self._classes[shape.name]
        left, right = sorted(edges[0::2])
        top, bottom = sorted(edges[1::2])
        is_point = edges[:2] == edges[2:] and (shape.kind == "point" or name in self._point_classes)
        inside = [_within(left, size.width), _within(top, size.height)]
        inside += [_within(right, size.width), _within(bottom, size.height)]
        is_cut = max(-left, -top, right - size.width, bottom - size.height) > _OVERSHOOT
        is_flat = inside[0] == inside[2] or inside[1] == inside[3]
        if not name:
            self._faults[_NAMELESS].append(place)
            return None
        if is_flat and (is_cut or not is_point):
            self._faults[_OUTSIDE if is_cut else _EMPTY].append(place)
            return None
        if [left, top, right, bottom] != edges:
            self._faults[_INVERTED].append(place)
        elif is_cut:
            self._faults[_CUT].append(place)
            area = (inside[2] - inside[0]) * (inside[3] - inside[1])
            self._slips += area >= _KEPT_OF_A_SLIP * (right - left) * (bottom - top)
        self.kinds["point" if is_point else shape.kind] += 1
        number = self._numbers[name]
        return [boxes.crowd_of(number) if shape.kind == "crowd" else number, *inside]


def _within(place: float, side: int) -> float:
    return min(max(place, 0), side)


def _classes(images: list[Marked]) -> dict[str, str]:
    """The class that each name stands for. A held-out image's is spelled as in training."""
    tidied = {name: " ".join(tidy(name).split()) for name in _names_in(images)}
    if not any(tidied.values()):
        return dict.fromkeys(tidied, UNNAMED)
    trained = {
        tidied[name] for name in _names_in([image for image in images if image.split in ("", "train")])
    }
    return dict(zip(tidied, spelled_like(list(tidied.values()), sorted(trained)), strict=True))


def _names_in(images: list[Marked]) -> set[str]:
    return {shape.name for image in images for shape in image.shapes or ()}
