"""One picture from a source, and the choice of which ones are seen."""

import io
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image

from elastic_keras.common.crop import Crop
from elastic_keras.common.geometry import Size
from elastic_keras.common.units import parse_duration, parse_latency
from elastic_keras.data import decode, video
from elastic_keras.data.deep import Ranges
from elastic_keras.errors import ElasticError

_ROUNDING = 1e-6


class Picture(Protocol):
    """Nothing is converted before it is asked for, so a frame that is passed over costs little."""

    @property
    def file(self) -> Path | None:
        """That of an image in a folder."""

    @property
    def pixels(self) -> np.ndarray:
        """All of it, upright, as uint8 RGB. `Crop.of` gives a part."""

    @property
    def size(self) -> Size: ...

    def fitted(self, size: Size, ranges: Ranges, crop: Crop | None) -> np.ndarray:
        """As a model takes it, with the preprocessing of training."""

    def encoded(self) -> tuple[bytes, str]:
        """All of it, as the content of an image file; and that file's suffix."""


@dataclass
class Shot:
    """A picture from a camera or a video, as a frame of PyAV's."""

    frame: Any
    file = None

    @cached_property
    def pixels(self) -> np.ndarray:
        return video.upright_rgb(self.frame)

    @property
    def size(self) -> Size:
        return video.size_of(self.frame)

    def fitted(self, size: Size, ranges: Ranges, crop: Crop | None) -> np.ndarray:
        if crop:
            return decode.resize(Image.fromarray(crop.of(self.pixels)), size)
        return video.resized_rgb(self.frame, size)

    def encoded(self) -> tuple[bytes, str]:
        return video.as_jpeg(self.frame), ".jpg"


@dataclass
class Photo:
    """A picture from an image file, with the `content` that the file had. It may have changed since."""

    file: Path
    content: bytes
    size: Size

    @cached_property
    def pixels(self) -> np.ndarray:
        return self.fitted(self.size, {}, None)

    def fitted(self, size: Size, ranges: Ranges, crop: Crop | None) -> np.ndarray:
        return decode.decode(io.BytesIO(self.content), size, ranges, crop)

    def encoded(self) -> tuple[bytes, str]:
        return self.content, self.file.suffix.lower()


@dataclass(frozen=True)
class Frame:
    """`number` counts from 0, with the frames that were passed over. `seconds` are since the first."""

    number: int
    seconds: float
    picture: Picture


@dataclass(frozen=True)
class Every:
    """One frame in so many `frames`, or in so many `seconds`."""

    frames: int = 1
    seconds: float = 0.0

    @classmethod
    def parse(cls, text: str, name: str = "every") -> "Every":
        text = text.strip().lower()
        if re.fullmatch(r"[1-9]\d{0,8}", text):
            return cls(frames=int(text))
        if not text[-1:].isalpha():
            raise ElasticError(
                f"{name} must be a whole number of frames, such as 5, or a time with its unit, such as "
                f"500ms or 2s; got '{text}'."
            )
        parse = parse_latency if text.endswith("ms") else parse_duration
        return cls(seconds=parse(text, name))

    def chooser(self) -> Callable[[Frame], bool]:
        """It is asked about each frame in turn, and takes the first of each period."""
        last = math.nan

        def is_chosen(frame: Frame) -> bool:
            nonlocal last
            before = last
            if self.seconds:
                last = (frame.seconds + _ROUNDING) // self.seconds
            else:
                last = frame.number // self.frames
            return last != before

        return is_chosen
