"""The size of the images that a model takes."""

import math
from typing import NamedTuple

_STEP = 32  # a backbone's largest stride
_MOST_ASPECT = 8


class Size(NamedTuple):
    """In pixels."""

    height: int
    width: int

    @classmethod
    def of(cls, given: "Size | int") -> "Size":
        """One number is the side of a square."""
        return given if isinstance(given, Size) else cls(given, given)

    @classmethod
    def shaped(cls, side: int, aspect: float) -> "Size":
        """With about the pixels of that square, and about `aspect` times as wide as it is high."""
        stretch = math.sqrt(min(max(aspect, 1 / _MOST_ASPECT), _MOST_ASPECT))
        height, width = (_STEP * max(round(side * factor / _STEP), 1) for factor in (1 / stretch, stretch))
        return cls.of(side) if height == width else cls(height, width)

    @property
    def pixels(self) -> int:
        return self.height * self.width

    @property
    def is_square(self) -> bool:
        return self.height == self.width

    def __str__(self) -> str:
        return str(self.width) if self.is_square else f"{self.width}x{self.height}"
