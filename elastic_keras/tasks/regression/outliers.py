"""Find numbers that are no measurements: marks for a missing value, and slips of the hand.

Least squares lets two such values among hundreds ruin every answer. Honest data can have a long tail too,
but there the gaps between values widen by degrees. So a value counts as wild only beyond a gap that neither
the range of the others nor their own tail can explain.
"""

import re

import numpy as np

_FEWEST = 10  # values, to tell what is usual
_MOST_WILD = 0.1  # of the values. More of them are a second kind of example, unless they are marks.
_WILD_GAP = 4  # times the whole range of the other values
_MARK_GAP = 2
_MARK_SIZE = 4  # times the largest other value, since a price can end in nines too
_TAIL = 10  # values, that show how fast it thins out
_TAIL_ODDS = 1000  # against an honest value reaching that far
_MARK = re.compile(r"-?9{2,}(\.9+)?|-9{2,}0*|-?3276[78]|65535|-?214748364[78]|4294967295")


def wild(values: np.ndarray) -> np.ndarray:
    """Which of the values are."""
    found = _marks(values) | _minus_ones(values)
    usual = values[~found]
    if len(usual) >= _FEWEST:
        found[~found] = _cut_off(usual) | _cut_off(-usual)
    return found


def _marks(values: np.ndarray) -> np.ndarray:
    """Such as -999, well apart from all the others. There may be any number of them."""
    distinct = np.unique(values)
    looks_marked = np.isin(values, [value for value in distinct if _MARK.fullmatch(f"{value:.15g}")])
    others = values[~looks_marked]
    if len(others) < _FEWEST:
        return np.zeros(len(values), bool)
    reach = _MARK_GAP * np.ptp(others)
    # A measurement that is never negative has no use for a negative number, however wide its range.
    lowest = 0 if others.min() >= 0 else others.min() - reach
    highest = max(others.max() + reach, _MARK_SIZE * others.max())
    return looks_marked & ((values < lowest) | (values > highest))


def _minus_ones(values: np.ndarray) -> np.ndarray:
    """They are marks where every other value is positive, and none comes near."""
    others = np.unique(values[values != -1])
    is_apart = len(others) >= _FEWEST and others[0] > max(np.ptp(others) / _MARK_GAP - 1, 0)
    return (values == -1) & is_apart


def _cut_off(values: np.ndarray) -> np.ndarray:
    """The few highest values, if they lie beyond such a gap."""
    ordered = np.sort(values)
    most = int(_MOST_WILD * len(values))
    floor = ordered[most]  # so that wild values at the other end hide nothing
    heights = ordered[most:] - floor
    is_wide = (np.diff(heights) > _WILD_GAP * heights[:-1]) & (heights[:-1] > 0)
    for last in np.flatnonzero(is_wide):
        if len(heights) - 1 - last <= most and heights[last + 1] > _reach_of_tail(heights[: last + 1]):
            return values > ordered[most + last]
    return np.zeros(len(values), bool)


def _reach_of_tail(heights: np.ndarray) -> float:
    """How far one more value could go, if the sorted ones have a power law's tail (Hill's estimate)."""
    tail = np.log(heights[heights > 0][-_TAIL - 1 :])
    if len(tail) < _TAIL // 2:  # nearly all are equal, as when most images show none of what is counted
        return float(heights[-1] * _TAIL_ODDS**0.5)
    return float(heights[-1] * _TAIL_ODDS ** min(np.mean(tail[1:] - tail[0]), 1))
