"""What a head is solved from, and what solving gives."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from elastic_keras.heads.linear import Linear
from elastic_keras.heads.scaling import Scaling, Widths
from elastic_keras.tasks.task import Task


@dataclass(frozen=True, eq=False)
class Sample:
    """Labelled features: these `rows` of `x`, which is not copied. The first `judged` are scored.

    `groups` numbers the examples that are known to belong together, and are left out together. `strata` are
    the classes, or what stands in for them. Each of `views` is like `x`, but of altered examples.
    Without `class_weights`, the task weighs these examples among themselves.
    """

    x: np.ndarray
    rows: np.ndarray
    labels: np.ndarray
    widths: Widths
    task: Task
    outputs: int
    judged: int
    groups: np.ndarray | None = None
    strata: np.ndarray | None = None
    views: list[np.ndarray] = field(default_factory=list)
    class_weights: np.ndarray | None = None

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling.of(self.x, self.rows, self.widths)

    @cached_property
    def targets(self) -> np.ndarray:
        return self.task.encoded(self.labels, self.outputs)

    @cached_property
    def weights(self) -> np.ndarray:
        return self.task.weights(self.labels, self.class_weights)

    @property
    def parts(self) -> list[np.ndarray]:
        return [self.x, *self.views]

    @property
    def class_sizes(self) -> np.ndarray:
        """For each example, how many are in its stratum."""
        strata = self.labels if self.strata is None else self.strata
        if strata.ndim > 1:
            return np.full(len(strata), len(strata))
        return np.bincount(strata)[strata]

    def subset(self, places: np.ndarray) -> "Sample":
        """`places` count along the `rows`, in rising order."""
        return replace(
            self,
            rows=self.rows[places],
            labels=self.labels[places],
            judged=int(np.searchsorted(places, self.judged)),
            groups=None if self.groups is None else self.groups[places],
            strata=None if self.strata is None else self.strata[places],
        )

    def first(self, count: int) -> "Sample":
        return self.subset(np.arange(min(count, len(self.rows))))


@dataclass(frozen=True, eq=False)
class Solution:
    """`head` takes unscaled features and gives logits. `left_out` has the judged examples' logits, each from
    a fit without that example's group.

    `groups` numbers those groups, for all the examples. `copies` lists each judged example's likely copies,
    filled up with -1.
    """

    head: Linear
    left_out: np.ndarray
    groups: np.ndarray
    copies: np.ndarray
