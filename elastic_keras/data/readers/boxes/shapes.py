"""Boxes, outlines and points as a file states them, in its own unit. An outline becomes the box around it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from elastic_keras.common.geometry import Size


def number(given: Any) -> float:
    """It may have a decimal comma. Raises ValueError for anything but a finite number."""
    value = float(str(given).replace(",", "."))
    if not abs(value) < 1e12:
        raise ValueError(f"{given} is no place in an image")
    return value


def size_of(width: Any, height: Any) -> Size | None:
    """Tools that could not open an image state zeros, or nothing."""
    try:
        size = Size(round(number(height)), round(number(width)))
    except ValueError:
        return None
    return size if min(size) > 1 else None


class Shape(NamedTuple):
    """`name` is that of its class. A crowd is an area whose objects have no boxes of their own."""

    name: str
    left: float
    top: float
    right: float
    bottom: float
    kind: Literal["box", "point", "crowd"] = "box"

    @classmethod
    def point(cls, name: str, x: float, y: float) -> "Shape":
        return cls(name, x, y, x, y, "point")

    @classmethod
    def cornered(cls, name: str, left: float, top: float, right: float, bottom: float) -> "Shape":
        return cls(name, left, top, right, bottom)

    @classmethod
    def sized(cls, name: str, left: float, top: float, width: float, height: float) -> "Shape":
        return cls(name, left, top, left + width, top + height)

    @classmethod
    def centred(cls, name: str, x: float, y: float, width: float, height: float) -> "Shape":
        return cls.sized(name, x - width / 2, y - height / 2, width, height)

    @classmethod
    def around(cls, name: str, *outline: float) -> "Shape":
        """From the x and the y of each corner in turn."""
        xs = outline[0::2]
        ys = outline[1::2]
        return cls(name, min(xs), min(ys), max(xs), max(ys))

    @classmethod
    def ellipse(cls, name: str, x: float, y: float, across: float, down: float, degrees: float) -> "Shape":
        """With these two radii, and turned about its centre."""
        cos, sin = _direction(degrees)
        width = 2 * math.hypot(across * cos, down * sin)
        height = 2 * math.hypot(across * sin, down * cos)
        return cls.centred(name, x, y, width, height)

    def turned(self, degrees: float, x: float, y: float) -> "Shape":
        """Around the box as it lies after a clockwise turn about that place."""
        if not degrees:
            return self
        cos, sin = _direction(degrees)
        corners = [(side - x, end - y) for side in (self.left, self.right) for end in (self.top, self.bottom)]
        moved = [(x + across * cos - down * sin, y + across * sin + down * cos) for across, down in corners]
        return self.around(self.name, *(value for corner in moved for value in corner))

    def scaled(self, across: float, down: float) -> "Shape":
        return Shape(
            self.name, self.left * across, self.top * down, self.right * across, self.bottom * down, self.kind
        )


def _direction(degrees: float) -> tuple[float, float]:
    return math.cos(math.radians(degrees)), math.sin(math.radians(degrees))


class Marked(NamedTuple):
    """An image as the file `origin` has it. `shapes` is None if nobody has labelled it.

    `size` is the one that the file states for it.
    """

    path: Path
    origin: Path
    shapes: Sequence[Shape] | None
    size: Size | None = None
    split: str = ""
    group: str = ""


@dataclass(frozen=True)
class Reading:
    """What a format makes of its files. `words` complete the note 'Read the boxes from'.

    A format that need not mention an image without objects gives the `photos` that could be such images.
    `splits` are those that lists of images state.
    Data that lies in one split is the whole data set, unless it `has_split_column`.
    """

    images: list[Marked]
    words: str
    photos: Sequence[Path] = ()
    splits: Mapping[Path, str] = field(default_factory=dict)
    has_split_column: bool = False
