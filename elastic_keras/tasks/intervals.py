"""95% intervals."""

import math
from collections.abc import Sequence

_Z = 1.96


def wilson(share: float, count: float) -> list[float]:
    """For the share of `count` independent answers that were right."""
    half = _Z * math.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    centre = share + _Z**2 / (2 * count)
    scale = 1 + _Z**2 / count
    return [max(centre - half, 0) / scale, min((centre + half) / scale, 1)]


def interval_of_mean(shares: Sequence[tuple[float, int]]) -> list[float]:
    """For the mean of some shares, each given with its count. Their margins add in squares."""
    mean = sum(share for share, _ in shares) / len(shares)
    below = [share - wilson(share, count)[0] for share, count in shares]
    above = [wilson(share, count)[1] - share for share, count in shares]
    return [mean - math.hypot(*below) / len(shares), mean + math.hypot(*above) / len(shares)]
