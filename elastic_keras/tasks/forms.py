"""What a task is given from outside, and what it gives back."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from elastic_keras.common.crop import Crop
from elastic_keras.common.geometry import Size


class Column(Protocol):
    """The distinct cells of a column of labels. Each method reads them all, in the order of `texts`."""

    @property
    def title(self) -> str: ...

    @property
    def texts(self) -> list[str]: ...

    @property
    def mentioned(self) -> list[str]:
        """Labels that the table speaks of, though no cell need have them."""

    def numbers(self) -> list[float]: ...

    def unit(self) -> str:
        """The one that the numbers are written with, or nothing."""

    def lists(self) -> list[list[str]]: ...


@dataclass(frozen=True)
class LastLayer:
    """The end of a user's own model. `activation` is 'linear', 'sigmoid', 'softmax', or None for another."""

    outputs: int
    activation: str | None
    has_bias: bool


class Guess(Struct, rename={"name": "class"}):
    name: str
    probability: float


class Found(Struct, rename={"name": "class"}):
    """One object. Its `box` is left, top, right and bottom."""

    name: str
    probability: float
    box: list[float]


class Answer(Struct, kw_only=True, omit_defaults=True):
    """For one image. A task fills in the fields that it has."""

    value: float | None = None
    fault: bool | None = None
    fault_score: float | None = None
    top: list[Guess] | None = None
    labels: list[str] | None = None
    objects: list[Found] | None = None
    counts: dict[str, int] | None = None

    def in_pixels(self, height: int, width: int, crop: Crop | None = None) -> "Answer":
        """For an image of this size. A task gives its boxes as shares of the `crop` that the model saw."""
        if not self.objects:
            return self
        left, top, right, bottom = crop.box(Size(height, width)) if crop else (0, 0, width, height)

        def scaled(found: Found) -> Found:
            shares = [min(max(share, 0.0), 1.0) for share in found.box]
            edges = zip(shares, (left, top) * 2, (right - left, bottom - top) * 2, strict=True)
            return replace(found, box=[round(start + share * side, 1) for share, start, side in edges])

        return replace(self, objects=list(map(scaled, self.objects)))


class Reading(NamedTuple):
    """A part of an answer that can change by itself: a truth, a count, a measured number or a word."""

    name: str
    value: bool | int | float | str
    is_problem: bool = False


AnswerColumn = Literal[
    "value",
    "fault",
    "fault_score",
    "rank",
    "class",
    "probability",
    "present",
    "left",
    "top",
    "right",
    "bottom",
]
"""What a table of answers can show."""


class ModelOutput(NamedTuple):
    """One output of a model. `labels` name the numbers along its last axis, if they have names."""

    meaning: str
    labels: list[str] | None = None
