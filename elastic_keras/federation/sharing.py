"""How boards share the statistics of a task that looks at each place. `Method.sharing` names a subclass."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

import numpy as np

from elastic_keras.features.places import Shapes
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.messages import Arrays, Layout
from elastic_keras.federation.scored import JUDGED
from elastic_keras.federation.wire import Refusal, checked
from elastic_keras.recipes.places.method import Batch, Statistics, method_of
from elastic_keras.tasks.task import Task


class Wish(NamedTuple):
    """What `train` would choose on a board that has so many `photos`."""

    layout: Layout
    photos: int


@dataclass(frozen=True, eq=False)
class Folds:
    """A board's photos, a few related ones at a time. The merged sums include those that are `learnt`.

    They are read only when they are asked for. A sum over under `fewest` of them must not leave the board.
    """

    learnt: Iterable[Batch]
    others: Iterable[Batch]
    fewest: int


class Visit(ABC, Generic[Statistics]):
    """One exchange, in which the boards measure their photos against the merged statistics."""

    @abstractmethod
    def answer(self, total: Statistics, folds: Folds) -> Arrays:
        """On a board. Each fold is left out of the `total` while it is measured."""

    @abstractmethod
    def read(self, answer: Arrays, most: int) -> Any:
        """On the server, of a board with at most so many photos. It raises `Refusal`."""

    @abstractmethod
    def applied(self, total: Statistics, answers: Sequence[Any]) -> Statistics:
        """With what was `read` of each board."""


class Sharing(ABC, Generic[Statistics]):
    """For maps of those `shapes`. Only the arrays that it names leave a board."""

    stop_reason = "many boards learn this task in one pass, and have no rounds for it"
    summed_photos = "photos"
    """What the user calls those that `is_summed` marks."""
    fewest = 1
    """Of those, that a board needs for its pass."""
    most_scored = JUDGED
    """About how many photos a visit needs, of all the boards together."""

    def __init__(self, agreement: Agreement, shapes: Shapes) -> None:
        self.agreement = agreement
        self.shapes = shapes

    @classmethod
    def layout(cls, wishes: Sequence[Wish]) -> Layout:
        """That of the board with the median photo."""
        ordered = sorted(wishes, key=lambda wish: (wish.layout.side, wish.layout.width / wish.layout.height))
        photos = np.cumsum([wish.photos for wish in ordered])
        return ordered[int(np.searchsorted(photos, photos[-1] / 2))].layout

    def check(self, task: Task) -> None:
        """Refuse, before any pass, what the boards' photos cannot give for the `task` as it is wished."""
        return

    def is_summed(self, labels: np.ndarray) -> np.ndarray:
        """Which photos go into a board's statistics. The others are only scored."""
        return np.ones(len(labels), bool)

    @abstractmethod
    def offered(self, own: Statistics) -> Arrays:
        """What a board sends of its own statistics, as `packed` has them."""

    @abstractmethod
    def packed(self, statistics: Statistics) -> Arrays: ...

    @abstractmethod
    def unpacked(self, arrays: Arrays, most: int) -> Statistics:
        """They must be those of at most so many photos, or it raises `Refusal`."""

    @abstractmethod
    def visits(self) -> list[Visit[Statistics]]:
        """A board's own left-out scores are not those of the merged model, so these make new ones."""


def sharing_of(task: Task) -> type[Sharing[Any]]:
    return pkgutil.resolve_name(method_of(task).sharing)


def taken(
    arrays: Arrays, name: str, shape: tuple[int, ...], largest: float = 1e6, least: float | None = None
) -> np.ndarray:
    """The array of that name, `checked`. An axis of -1 may have any length."""
    if name not in arrays:
        raise Refusal(f"its statistics lack their {name}")
    array = arrays[name]
    if array.ndim == len(shape):
        shape = tuple(found if size < 0 else size for found, size in zip(array.shape, shape, strict=True))
    checked(array, name, shape, largest)
    if least is not None and (array < least).any():
        raise Refusal(f"its {name} holds a number below {least:g}")
    return array
