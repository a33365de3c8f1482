"""How large a data set's images are, and the same images at another size."""

import math
import statistics
from contextlib import suppress
from dataclasses import replace
from typing import Any

from elastic_keras.data.decode import UnreadableImageError, opened
from elastic_keras.data.examples import Examples

_SAMPLE = 64


def usual_side(examples: Examples) -> float:
    """Of a square with as many pixels as the median image has, before any resizing. 0 if none opens."""
    loaders: list[Any] = list(examples.loaders[:: math.ceil(len(examples) / _SAMPLE)])
    sides = []
    for loader in loaders:
        with suppress(UnreadableImageError), opened(loader.source()) as image:
            sides.append(math.sqrt(image.width * image.height))
    return statistics.median(sides or [0])


def at_size(examples: Examples, side: int) -> Examples:
    """They must be encoded images, and not arrays."""
    loaders: list[Any] = list(examples.loaders)
    return replace(examples, loaders=[loader.at_size(side) for loader in loaders])
