"""Times that are needed before there is a profile, from a few milliseconds of work in NumPy."""

import timeit
from functools import cache

import numpy as np

# A stock step is this many forward passes, and moves each weight through memory this many times.
_STEP_PASSES = 3.5
_STEP_MOVES = 12
_MOVES_PER_SCORE = 1500


def stock_step_seconds(forward_seconds: float, weights: int) -> float:
    """A full training step in stock Keras, from the time of its batch's forward pass."""
    return _STEP_PASSES * forward_seconds + update_seconds(weights)


def update_seconds(weights: int) -> float:
    """An optimizer's update of so many weights."""
    return _STEP_MOVES * weights * _seconds_per_value()


def forward_seconds(billions: float) -> float:
    """A model's pass of so many billion operations."""
    return 1e9 * billions * _seconds_per_operation()


def solve_seconds(rows: int, width: int, outputs: int) -> float:
    """Cross-validating and solving the one-pass head once, from that many rows of features."""
    products = 2 * rows * (rows * (width + 2 * rows) + outputs * (rows + width))
    return 0.02 + products * _seconds_per_operation() + _moves(rows, width, outputs) * _seconds_per_value()


def streaming_seconds(rows: int, left_out: int, width: int, outputs: int) -> float:
    """The same from rows that are projected to that width, of which so many are left out in their turn."""
    products = width * (width * (width + rows + left_out) + 2 * outputs * (rows + left_out + width))
    products += 2 * width * rows * min(left_out, 512)  # in the search for bursts
    moves = _moves(min(rows, 512), width, outputs) + 20 * rows * width
    return 0.05 + products * _seconds_per_operation() + moves * _seconds_per_value()


def _moves(rows: int, width: int, outputs: int) -> int:
    """Values through memory. Calibrating and scoring take many exponentials of each score."""
    return 30 * rows * width + outputs * (_MOVES_PER_SCORE * rows + 10 * width)


@cache
def _seconds_per_operation() -> float:
    square = np.ones((384, 384), np.float32)
    return min(timeit.repeat(lambda: square @ square, number=1, repeat=3)) / (2 * 384**3)


@cache
def _seconds_per_value() -> float:
    values = np.ones(2**23, np.float32)  # too many for a processor's cache
    return min(timeit.repeat(lambda: np.add(values, 1, out=values), number=1, repeat=2)) / len(values)
