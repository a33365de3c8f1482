"""What a head needs to know of the data. A run stores it, and is updated from it without its images."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from elastic_keras.heads.equations import NormalEquations, Projection
from elastic_keras.heads.leave_out import Calibration
from elastic_keras.heads.scaling import Widths, width_of
from elastic_keras.heads.tuning import Tuning
from elastic_keras.heads.unknown import Novelty

Allocate = Callable[[tuple[int, ...], np.dtype], np.ndarray]
_LEVELS = 255
_CHUNK = 128


@dataclass(frozen=True, eq=False)
class Codes:
    """Features in a byte each: `low + step * codes`. The axes of `codes` are view, example and feature."""

    codes: np.ndarray
    low: np.ndarray
    step: np.ndarray

    @classmethod
    def of(cls, views: list[np.ndarray], rows: np.ndarray, allocate: Allocate = np.zeros) -> "Codes":
        width = views[0].shape[1]
        chunks = [slice(start, start + _CHUNK) for start in range(0, len(rows), _CHUNK)]
        low = np.full(width, np.inf if chunks else 0, np.float32)
        high = -low
        for values in (x[rows[chunk]] for x in views for chunk in chunks):
            low = np.minimum(low, values.min(axis=0))
            high = np.maximum(high, values.max(axis=0))
        step = (high - low) / _LEVELS
        codes = allocate((len(views), len(rows), width), np.dtype(np.uint8))
        for number, x in enumerate(views):
            for chunk in chunks:
                values = x[rows[chunk]] - low
                values /= np.where(step > 0, step, 1)
                codes[number, chunk] = np.rint(values, out=values)
        return cls(codes, low, step)

    def read(self, rows: np.ndarray | slice, view: int = 0) -> np.ndarray:
        """`view` counts along the first axis."""
        values = self.codes[view, rows] * self.step
        values += self.low
        return values


@dataclass(frozen=True, eq=False)
class Pooled:
    """Examples of which only sums are known, such as those that stayed on their boards.

    They fix what an example of each class counts for, and the task's `units`, for all that is added to them.
    Their `calibration` is kept, where nothing is left to fit it to again.
    """

    equations: NormalEquations
    class_weights: np.ndarray
    units: np.ndarray
    calibration: Calibration | None = None

    def with_outputs(self, mixture: np.ndarray) -> "Pooled":
        """`mixture[old, new]` is 1 where an old output goes into a new one. So they are added, merged or
        dropped.
        """
        equations = replace(self.equations, products=self.equations.products @ mixture.astype(np.float32))
        shares = np.where(mixture.any(axis=0), mixture, 1)  # a new output gets the mean of the old ones
        shares = shares / shares.sum(axis=0)
        calibration = self.calibration
        if calibration:
            calibration = Calibration(calibration.scale @ shares, calibration.offset @ shares)
        return Pooled(equations, self.class_weights @ shares, self.units, calibration)


@dataclass(frozen=True, eq=False)
class Statistics:
    """A row of `features` for every example, over the depths that the head uses.

    With a `projection` the rows are projected ones, and the scaling and the `tuning` are fixed. `views` are
    the numbers of the altered views that follow the plain one. `labels`, `digests` and `groups` are the
    rows'. An example that has `trained_backbone` cannot be cross-validated. `novelty` tells unknown inputs.
    """

    widths: Widths
    tuning: Tuning
    features: Codes
    labels: np.ndarray
    digests: np.ndarray
    groups: np.ndarray
    trained_backbone: np.ndarray
    views: list[int] = field(default_factory=list)
    projection: Projection | None = None
    pooled: Pooled | None = None
    novelty: Novelty | None = None

    def __post_init__(self) -> None:
        width = self.projection.width if self.projection else width_of(self.widths)
        lengths = {len(part) for part in (self.digests, self.groups, self.trained_backbone)}
        shape = 1 + len(self.views), len(self.labels), width
        if lengths != {len(self.labels)} or self.features.codes.shape != shape:
            raise ValueError("its arrays differ in length")

    @classmethod
    def of_pooled(
        cls,
        projection: Projection,
        tuning: Tuning,
        pooled: Pooled,
        novelty: Novelty | None,
        labels: np.ndarray,
    ) -> "Statistics":
        """With no rows. `labels` only show the form of the task's."""
        features = Codes.of([np.empty((0, projection.width))], np.empty(0, int))
        names = np.empty(0, str)
        rows = features, labels[:0], names, names, np.empty(0, bool)
        return cls(projection.scaling.widths, tuning, *rows, [], projection, pooled, novelty)

    @property
    def count(self) -> int:
        """Of all the examples, with a row or without."""
        return len(self.labels) + (self.pooled.equations.count if self.pooled else 0)

    def select(self, rows: np.ndarray) -> "Statistics":
        return replace(
            self,
            features=replace(self.features, codes=self.features.codes[:, rows]),
            labels=self.labels[rows],
            digests=self.digests[rows],
            groups=self.groups[rows],
            trained_backbone=self.trained_backbone[rows],
        )
