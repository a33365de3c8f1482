"""Products in bfloat16, on a CPU that has instructions for them. Weights and updates stay in float32.

TensorFlow rewrites a traced function for this when it is called, so one trace serves both precisions.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow as tf

from elastic_keras.device.boards import read

_OPTION = "auto_mixed_precision_onednn_bfloat16"
_CPU_FLAGS = {"avx512_bf16", "amx_bf16"}
# As a share of how much the features vary. At 0.15, heads on ResNet50 and ViT scored within 0.3 points.
_TOLERANCE = 0.25


def is_native() -> bool:
    flags = set(read(Path("/proc/cpuinfo")).split())
    return bool(flags & _CPU_FLAGS) and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"


def is_on() -> bool:
    return bool(tf.config.optimizer.get_experimental_options().get(_OPTION))


def turn(on: bool) -> None:
    if on != is_on():
        tf.config.optimizer.set_experimental_options({_OPTION: on})


@contextmanager
def turned(on: bool) -> Iterator[None]:
    before = is_on()
    turn(on)
    try:
        yield
    finally:
        turn(before)


def agrees(features: Callable[[], np.ndarray]) -> bool:
    """Whether `features()`, one row per example, come out nearly the same in both precisions."""
    with turned(False):
        exact = features()
    with turned(True):
        error = np.linalg.norm(features() - exact)
    return bool(error <= _TOLERANCE * np.linalg.norm(exact - exact.mean(axis=0)))
