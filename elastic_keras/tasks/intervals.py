"""95% intervals."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

_Z = 1.96


def wilson(share: float, count: float) -> list[float]:
    """For the share of `count` independent answers that were right."""
    half = _Z * math.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    centre = share + _Z**2 / (2 * count)
    scale = 1 + _Z**2 / count
    return [max(centre - half, 0) / scale, min((centre + half) / scale, 1)]


def interval_of_mean(shares: Sequence[tuple[float, float]]) -> list[float]:
    """For the mean of some shares, each given with its count. Their margins add in squares."""
    mean = sum(share for share, _ in shares) / len(shares)
    below = [share - wilson(share, count)[0] for share, count in shares]
    above = [wilson(share, count)[1] - share for share, count in shares]
    return [mean - math.hypot(*below) / len(shares), mean + math.hypot(*above) / len(shares)]


def interval_of_errors(errors: np.ndarray, worth: float) -> list[float] | None:
    """For the mean of some examples' errors, if there are enough. Each example counts for `worth`."""
    count = worth * len(errors)
    if count <= 1:
        return None
    mean = float(errors.mean())
    margin = float(stdtrit(max(count - 1, 1), 0.975) * errors.std(ddof=1) / count**0.5)
    return [max(mean - margin, 0.0), mean + margin]


def variance_of_few(measured: float, count: int) -> float:
    """For `wilson`, from a variance that so few examples have shown. That is too low, and is uncertain."""
    freedom = max(count - 1, 1)
    return measured * count / freedom * float(stdtrit(freedom, 0.975) / _Z) ** 2


def worth_of_one(losses: np.ndarray, groups: np.ndarray) -> float:
    """What an example counts for in an interval: 1 if the groups' members fare unalike, less if alike.

    Twelve frames of one scene are right or wrong together, and tell no more than one of them. This is the
    inverse of the design effect, taken on the ranks of the losses so that no single one sways it.
    """
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) in (1, len(groups)):
        return 1.0
    ordered = np.sort(losses)
    ranks = np.searchsorted(ordered, losses, "left") + np.searchsorted(ordered, losses, "right") - len(losses)
    if not ranks.any():
        return len(sizes) / len(groups)
    between = np.square(np.bincount(numbers, ranks)).sum() * len(sizes) / (len(sizes) - 1)
    return float(1 / max(between / np.square(ranks, dtype=float).sum(), 1))
