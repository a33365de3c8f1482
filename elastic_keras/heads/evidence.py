"""What a one-pass head was solved from, kept so that it can be solved again with more examples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from elastic_keras.heads.ridge import Sample, Tuning
from elastic_keras.heads.scaling import Widths, columns, width_of

_LEVELS = 255


@dataclass(frozen=True, eq=False)
class Evidence:
    """The examples' features in a byte each, for the depths that have any weight.

    Where there were too many to keep, `codes` are those of the first ones, and `totals` has the sums of all.
    """

    widths: Widths
    weights: list[float]
    penalty: float
    codes: np.ndarray
    low: np.ndarray
    step: np.ndarray
    totals: dict[str, Any] | None = None

    @classmethod
    def of(
        cls,
        sample: Sample,
        tuning: Tuning,
        totals: dict[str, Any] | None = None,
        allocate: Callable[[tuple[int, int], np.dtype], np.ndarray] = np.zeros,
    ) -> "Evidence":
        used = np.flatnonzero(tuning.weights).tolist()
        widths = [sample.widths[depth] for depth in used]
        codes = allocate((len(sample.rows), width_of(widths)), np.dtype(np.uint8))
        low, step = np.zeros((2, codes.shape[1]), np.float32)
        sources = (tap for depth in used for tap in columns(sample.widths)[depth])
        for source, tap in zip(sources, (tap for depth in columns(widths) for tap in depth), strict=True):
            values = sample.x[sample.rows, source]
            low[tap] = values.min(axis=0)
            values -= low[tap]
            step[tap] = values.max(axis=0) / _LEVELS
            values /= np.where(step[tap] > 0, step[tap], 1)
            codes[:, tap] = np.rint(values, out=values)
        return cls(
            widths, [tuning.weights[depth] for depth in used], tuning.penalty, codes, low, step, totals
        )

    @property
    def tuning(self) -> Tuning:
        return Tuning(self.weights, self.penalty)

    def features(self, rows: np.ndarray | slice) -> np.ndarray:
        values = self.codes[rows] * self.step
        values += self.low
        return values
