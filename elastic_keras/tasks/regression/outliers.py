"""Find numbers that are no measurements: marks for a missing value, and slips of the hand.

Least squares lets two such values among hundreds ruin every answer. Honest data can have a long tail too,
but its tail is joined to the rest by values of every size between. So a value counts as wild only if a wide
gap cuts it off.
"""

import re

import numpy as np

_FEWEST = 10  # values, to tell what is usual
_MOST_WILD = 0.05  # of the values. More of them are a second kind of example, unless they are marks.
_WILD_GAP = 10  # times the whole range of the other values
_MARK_GAP = 2
_MARK = re.compile(r"-?9{2,}(\.9+)?|-9{2,}0*|-?3276[78]|65535|-?214748364[78]|4294967295")


def wild(values: np.ndarray) -> np.ndarray:
    """Which of the values are."""
    found = np.zeros(len(values), bool)
    while (~found).sum() >= _FEWEST:
        usual = values[~found]
        is_odd = _marks(usual) | _cut_off(usual) | _cut_off(-usual)
        if not is_odd.any():
            break
        found[~found] = is_odd
    return found


def _marks(values: np.ndarray) -> np.ndarray:
    """Such as -999, well apart from all the others. There may be any number of them."""
    distinct = np.unique(values)
    marks = [value for value in distinct if _MARK.fullmatch(f"{value:.15g}")]
    others = np.setdiff1d(distinct, marks)
    if len(others) < 2:
        return np.zeros(len(values), bool)
    reach = _MARK_GAP * np.ptp(others)
    # A measurement that is never negative has no use for a negative number.
    lowest = max(others[0] - reach, 0) if others[0] >= 0 else others[0] - reach
    is_few = len(others) < _FEWEST or np.isin(values, marks).sum() > 1
    highest = others[-1] + (reach if is_few else _WILD_GAP * np.ptp(others))
    return np.isin(values, marks) & ((values < lowest) | (values > highest))


def _cut_off(values: np.ndarray) -> np.ndarray:
    """The few highest values, if they lie beyond a gap that dwarfs the range of the others."""
    ordered = np.sort(values)
    most = max(2, int(_MOST_WILD * len(values)))
    lowest = ordered[most]  # so that wild values at the other end hide nothing
    for count in range(most, 0, -1):
        last_usual = ordered[-count - 1]
        span = last_usual - lowest
        if span > 0 and ordered[-count] - last_usual > _WILD_GAP * span:
            return values > last_usual
    return np.zeros(len(values), bool)
