"""Numbers that lie far from zero, such as times or map coordinates, are counted from a round origin.

A model's float32 output has seven digits, which such numbers would spend on what they all share. The origin
is part of the output's name, so it goes wherever the model goes, and tells a reader what the output is.
"""

import math
import re

import numpy as np

FAR = 1e4  # times the spread. A sum that far from zero loses about a hundredth of the spread to rounding.
_NAMED = re.compile(r"(.*), counted from (-?\d[\d.]*(?:e[+-]\d+)?)", re.DOTALL)


def origin_for(values: np.ndarray) -> float:
    """Zero, unless the values are far from it."""
    if len(values) < 2 or not 0 < FAR * values.std() < abs(values.mean()):
        return 0.0
    return round(float(values.mean()), -math.ceil(math.log10(10 * values.std())))


def named(title: str, origin: float) -> str:
    return f"{title}, counted from {origin:.15g}" if origin else title


def title_of(name: str) -> str:
    found = _NAMED.fullmatch(name)
    return found[1] if found else name


def origin_of(name: str) -> float:
    found = _NAMED.fullmatch(name)
    return float(found[2]) if found else 0.0
