"""Bring the taps of a model to one scale, so that a single penalty suits them all."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

# This share of a tap's mean spread is added to each feature's own, so that a dead channel stays small.
_SPREAD_FLOOR = 0.3

Widths = list[list[int]]
"""For each depth, the number of features in each of its taps. Features lie side by side in that order."""


def columns(widths: Widths) -> list[list[slice]]:
    """Where each tap's features are."""
    edges = pairwise(accumulate((width for depth in widths for width in depth), initial=0))
    return [[slice(*next(edges)) for _ in depth] for depth in widths]


def width_of(widths: Widths) -> int:
    return sum(map(sum, widths))


def columns_of(widths: Widths, depths: range) -> slice:
    """Where the features of these neighbouring depths are."""
    return slice(width_of(widths[: depths.start]), width_of(widths[: depths.stop]))


@dataclass(frozen=True, eq=False)
class Scaling:
    """In `(x - mean) * factor`, a depth has a mean square norm of 1, which its taps share equally."""

    widths: Widths
    mean: np.ndarray
    factor: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, rows: np.ndarray, widths: Widths) -> "Scaling":
        taps = (x[rows, tap] for depth in columns(widths) for tap in depth)
        moments = np.hstack([[values.mean(axis=0), values.std(axis=0)] for values in taps])
        return cls.of_moments(moments, widths)

    @classmethod
    def of_moments(cls, moments: np.ndarray, widths: Widths) -> "Scaling":
        """From a row of means and a row of spreads."""
        mean, spreads = moments
        factors = []
        for depth in columns(widths):
            for spread in (spreads[tap] for tap in depth):
                factor = 1 / (spread + (_SPREAD_FLOOR * spread.mean() or 1))
                norm = np.linalg.norm(spread * factor) * len(depth) ** 0.5
                factors.append(factor / (norm or np.inf))
        return cls(widths, mean, np.concatenate(factors).astype(np.float32))

    def weighted(self, weights: list[float]) -> "Scaling":
        """With each depth's mean square norm at its weight."""
        factor = self.factor * np.repeat(np.sqrt(weights), list(map(sum, self.widths))).astype(np.float32)
        return Scaling(self.widths, self.mean, factor)

    def of_depths(self, depths: range) -> "Scaling":
        place = columns_of(self.widths, depths)
        return Scaling(self.widths[depths.start : depths.stop], self.mean[place], self.factor[place])

    def taps(
        self, parts: list[np.ndarray], rows: np.ndarray, depths: range
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """The scaled `rows` of all `parts`, for each tap that has any weight. One at a time spares memory."""
        for tap in (tap for depth in depths for tap in columns(self.widths)[depth]):
            if self.factor[tap].any():
                values = np.concatenate([x[rows, tap] for x in parts]) if parts[1:] else parts[0][rows, tap]
                values -= self.mean[tap]
                values *= self.factor[tap]
                yield tap, values
