"""What a task is given from outside, and what it gives back."""

from dataclasses import dataclass
from typing import Literal, Protocol

from msgspec import Struct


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


class Answer(Struct, kw_only=True, omit_defaults=True):
    """For one image. A task fills in the fields that it has."""

    value: float | None = None
    top: list[Guess] | None = None
    labels: list[str] | None = None


AnswerColumn = Literal["value", "rank", "class", "probability", "present"]
"""What a table of answers can show."""
