"""Time a model in bfloat16."""

from collections.abc import Callable
from typing import Any

import numpy as np

from elastic_keras.kernels import bfloat16
from elastic_keras.planning.profiles import BFloat16
from elastic_keras.profiling.timing import interleaved


def time_bfloat16(forward: Callable[[], Any], step: Callable[[], Any]) -> BFloat16:
    """From a forward pass and a training step, both traced already."""
    mixed = bfloat16.turned(True)
    works = [forward, mixed(forward), step, mixed(step)]
    interleaved(works[1::2], rounds=1)
    times = np.array(interleaved(works, rounds=5, warm=True))
    return BFloat16(*np.median(times[1::2] / times[::2], axis=1).round(3).tolist())
