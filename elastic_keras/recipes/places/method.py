"""How a task that looks at each place learns: its taps, its statistics, and the head that they give."""

import pkgutil
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from elastic_keras.common.geometry import Size
from elastic_keras.data.examples import Examples
from elastic_keras.features.places import Maps, PlaceHead, PlaceTaps, Shapes
from elastic_keras.heads.head import HeldOut
from elastic_keras.records.training import Training
from elastic_keras.tasks.task import Task

Statistics = TypeVar("Statistics")
"""A dataclass of arrays and plain values, which `as_tree` can store."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Some dozens of examples. Related ones share their name in `groups`, and mostly come in one batch.

    The examples of an update may have been picked because the model was wrong about them.
    """

    maps: Maps
    labels: np.ndarray
    digests: np.ndarray
    groups: np.ndarray
    may_be_picked: bool = False


@dataclass(frozen=True, eq=False)
class SolvedHead:
    """A head with its scores, for the ladder. The examples that are `held_out` go by their digests."""

    head: PlaceHead
    held_out: HeldOut

    def describe(self, training: Training) -> None:
        return


@dataclass
class Learnt:
    """A method's `statistics`, and the `digests` of the images that it was given for them."""

    statistics: Any
    digests: list[str] = field(default_factory=list)


class Method(ABC, Generic[Statistics]):
    """Statistics grow batch by batch, so a run, an update and a board all make them in the same way."""

    statistics: type[Statistics]
    stop_reason = "one pass is done"
    site = "elastic_keras.recipes.places.site:Places"
    """The class that climbs the ladder on this device."""
    may_tile = False
    """Whether a large image can be taken in parts, because all the head's outputs are maps."""
    fewest_in_a_batch = 16
    sharing: str
    """For `federate`: its subclass of `Sharing`, as 'module:name'."""

    @abstractmethod
    def taps(self, task: Task) -> PlaceTaps: ...

    def taps_for(self, train: Examples, size: Size, task: Task) -> PlaceTaps:
        """With the strides that suit these examples, at that size."""
        return self.taps(task)

    @abstractmethod
    def side_for(self, train: Examples, photo_side: float) -> int:
        """Of the square that has as many pixels as the model should see, if time were free."""

    def check(self, train: Examples, task: Task) -> None:
        """Refuse, before any pass, what a first run cannot learn from."""
        return

    def first(self, labels: np.ndarray, task: Task) -> np.ndarray:
        """Which examples the others must wait for."""
        return np.ones(len(labels), bool)

    @abstractmethod
    def empty(self, shapes: Shapes, task: Task, classes: int) -> Statistics: ...

    @abstractmethod
    def with_batch(self, statistics: Statistics, batch: Batch, task: Task) -> Statistics: ...

    @abstractmethod
    def merged(self, first: Statistics, second: Statistics) -> Statistics: ...

    @abstractmethod
    def with_classes(self, statistics: Statistics, numbers: np.ndarray, classes: int) -> Statistics:
        """`numbers` has each old class's place among so many new ones, or -1 if it is removed."""

    @abstractmethod
    def solve(self, statistics: Statistics, task: Task, classes: int) -> SolvedHead: ...

    def set_aside(self, statistics: Statistics) -> list[str]:
        """The digests of images that were not learnt from, because their labels seem wrong."""
        return []

    def outside_sums(self, statistics: Statistics, task: Task) -> list[str]:
        """The digests of images that a later batch can replace, so that their labels can be corrected."""
        return []


def method_of(task: Task) -> Method[Any]:
    assert task.method
    return pkgutil.resolve_name(task.method)
