"""Refuse numbers that are in other units than the earlier run's, such as grams after kilograms."""

import re

import numpy as np

from elastic_keras.errors import ElasticError

SAMPLE = 64
_LEAST_EXAMPLES = 5
_LEAST_FACTOR = 1.8  # pounds and inches are the closest units that are likely to be mixed up with others
_PLAIN_FACTOR = 100
_UNIT = re.compile(r"[(\[]([^()\[\]]+)[)\]]$")
_FIX = "Convert them. If they are in the same units, add --same_units (in Python, same_units=True)."


def check_stated_units(ours: str, theirs: str) -> None:
    """Between the titles of the model's output and of the data's column."""
    old = _UNIT.search(ours)
    new = _UNIT.search(theirs)
    if old and new and old[1].casefold() != new[1].casefold():
        raise ElasticError(
            f"The new values are in other units: {new[1]}, where the model gives {old[1]}. {_FIX}"
        )


def check_scale(values: np.ndarray, answers: np.ndarray, usual_error: float) -> None:
    """`answers` are the earlier model's for the same images. Other units show as a factor that explains the
    differences."""
    size = np.abs(values).mean()
    expected_size = np.abs(answers).mean()
    if not size or not expected_size:
        return
    factor = size / expected_size
    ratio = max(factor, 1 / factor)
    error = np.abs(values - answers).mean()
    error_if_converted = np.abs(values / factor - answers).mean()
    is_explained = error > 2 * max(usual_error, error_if_converted) and len(values) >= _LEAST_EXAMPLES
    if (ratio > _PLAIN_FACTOR and error > usual_error) or (ratio > _LEAST_FACTOR and is_explained):
        raise ElasticError(
            f"The new values seem to be in other units, which would spoil every answer. They are about "
            f"{factor:.3g} times what the model gives for the same images: {values.mean():.4g} on average, "
            f"against {answers.mean():.4g}. {_FIX}"
        )
