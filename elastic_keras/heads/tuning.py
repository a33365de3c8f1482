"""The settings of a head, and the search for them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

# Penalties are on the summed square error, for features with a mean square norm of 1.
USUAL_PENALTY = 0.3
_PENALTY_STEP = 3.0
_PENALTY_STEPS = 4
# A setting changes only if the loss falls by this share, and by this much in its sum over the examples.
_LEAST_GAIN = 0.01
_LEAST_SUMMED_GAIN = 1.0


@dataclass(frozen=True)
class Tuning:
    """The weight of each depth, which add up to 1, and the penalty."""

    weights: list[float]
    penalty: float = USUAL_PENALTY

    @classmethod
    def of(cls, weights: Iterable[float], penalty: float = USUAL_PENALTY) -> "Tuning":
        shares = np.array(list(weights), float)
        return cls((shares / shares.sum()).tolist(), penalty)

    @classmethod
    def window(cls, first: int, end: int, depths: int) -> "Tuning":
        return cls.of(first <= depth < end for depth in range(depths))

    @property
    def used(self) -> range:
        """The depths from the first that has any weight to the last."""
        depths = np.flatnonzero(self.weights)
        return range(depths[0], depths[-1] + 1)

    def of_used(self) -> "Tuning":
        return Tuning(self.weights[self.used.start : self.used.stop], self.penalty)


def best_tuning(
    loss: Callable[[Tuning], float], depths: int, judged: int, out_of_time: Callable[[], bool] = lambda: False
) -> Tuning:
    """From equal weights, it leaves out early depths, moves the penalty, and then each weight.

    `loss` is a mean over `judged` examples, and is asked for the same tuning many times.
    """
    best = Tuning.window(0, depths, depths)

    def improves(new: Tuning) -> bool:
        return loss(best) - loss(new) > max(_LEAST_GAIN * loss(best), _LEAST_SUMMED_GAIN / judged)

    def follow(candidates: Iterable[Tuning]) -> bool:
        """Take them in turn for as long as each is a gain."""
        nonlocal best
        start = best
        for candidate in candidates:
            if out_of_time() or not improves(candidate):
                break
            best = candidate
        return best is not start

    for first in range(1, depths):
        follow([Tuning.window(first, depths, depths)])
    for step in (1 / _PENALTY_STEP, _PENALTY_STEP):
        if follow([Tuning(best.weights, best.penalty * step**n) for n in range(1, _PENALTY_STEPS)]):
            break
    for depth in np.flatnonzero(best.weights)[::-1]:
        for factor in (3, 1 / 3):
            moved = np.where(np.arange(depths) == depth, factor, 1) * best.weights
            if follow([Tuning.of(moved, best.penalty)]):
                break
    return best
