"""The part of each image that a model looks at."""

import math
import re
from typing import Any, NamedTuple

from elastic_keras.common.geometry import Size
from elastic_keras.errors import ElasticError

_FORMS = "in pixels, as in 120,40,520,360, or in shares of the image, as in 0.2,0.1,0.8,1"


class Crop(NamedTuple):
    """Its edges on the upright image: shares of the width and height if none is above 1, and else pixels."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def parse(cls, text: str, name: str = "crop") -> "Crop":
        words = re.split(r"[,;\s]+", text.strip("()[] "))
        try:
            edges = [float(word[:-1]) / 100 if word.endswith("%") else float(word) for word in words]
        except ValueError:
            edges = []
        is_mixed = "%" in text and max(edges, default=0) > 1
        if len(edges) != 4 or is_mixed:
            raise ElasticError(f"{name} must be left,top,right,bottom, {_FORMS}; got '{text}'.")
        return cls(*edges).checked(name)

    def checked(self, name: str = "crop") -> "Crop":
        if not (0 <= self.left < self.right < math.inf and 0 <= self.top < self.bottom < math.inf):
            raise ElasticError(
                f"{name} must be left,top,right,bottom, from 0 on, with right beyond left and bottom beyond "
                f"top; got {self}."
            )
        if not self.is_in_shares and any(0 < edge < 1 for edge in self):
            raise ElasticError(f"{name} must be all {_FORMS}; got {self}.")
        return self

    @property
    def is_in_shares(self) -> bool:
        return max(self) <= 1

    def box(self, size: Size) -> tuple[int, int, int, int]:
        """Its edges in the pixels of an image of that size. It holds at least one."""
        across, down = (size.width, size.height) if self.is_in_shares else (1, 1)
        right = max(round(self.right * across), 1)
        bottom = max(round(self.bottom * down), 1)
        if right > size.width or bottom > size.height:
            raise ElasticError(
                f"The crop {self} reaches beyond an image of {size.width}x{size.height} pixels. Use images "
                "of the size that it was chosen for, or give --crop in shares of the image."
            )
        left = min(round(self.left * across), right - 1)
        top = min(round(self.top * down), bottom - 1)
        return left, top, right, bottom

    def size_in(self, size: Size) -> Size:
        left, top, right, bottom = self.box(size)
        return Size(bottom - top, right - left)

    def of(self, pixels: Any) -> Any:
        """That part of an array whose first axes are the height and the width."""
        left, top, right, bottom = self.box(Size(*pixels.shape[:2]))
        return pixels[top:bottom, left:right]

    def __str__(self) -> str:
        return ",".join(f"{edge:g}" for edge in self)
