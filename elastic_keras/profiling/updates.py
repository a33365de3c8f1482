"""What an optimizer's update costs per tensor."""

import math
import statistics
from collections.abc import Sequence
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.kernels.updates import fused_updates
from elastic_keras.planning.profiles import UPDATE_KINDS
from elastic_keras.profiling.timing import interleaved, noise

_LARGEST_TIMED = 2**22
_SMALL_COPIES = 16


def reference_optimizer(kind: str) -> keras.Optimizer:
    """The rate is too small to move a weight, so that timed steps cannot diverge."""
    return keras.optimizers.SGD(1e-20, momentum=0.9) if kind.endswith("sgd") else keras.optimizers.Adam(1e-20)


def time_updates(tensors: Sequence[keras.Variable]) -> dict[str, np.ndarray]:
    """Seconds per tensor for each kind of update: a fixed cost plus one per value, from three timings."""
    sizes = np.array([math.prod(tensor.shape) for tensor in tensors])
    large = int(np.clip(sizes.max(), 2**16, _LARGEST_TIMED))
    seconds = {}
    for kind in UPDATE_KINDS:
        works = [_update(kind, timed) for timed in ([16], [16] * _SMALL_COPIES, [large])]
        one, many, large_time = map(statistics.median, interleaved(works, rounds=5, fill_seconds=0.05))
        # Most of a tiny update's time is the call itself, which a real step pays only once.
        fixed = max(many - one, 0) / (_SMALL_COPIES - 1)
        seconds[kind] = fixed + sizes * max(large_time - one, large_time / 4) / large
    return seconds


def _update(kind: str, sizes: list[int]) -> partial:
    variables = [keras.Variable(noise([size])) for size in sizes]
    optimizer = reference_optimizer(kind)
    optimizer.build(variables)

    @tf.function(autograph=False)
    def apply(gradients: list[tf.Tensor]) -> None:
        with fused_updates(optimizer if kind.startswith("fused") else None):
            optimizer.apply(gradients, variables)

    @tf.function(autograph=False)
    def decay(rate: tf.Tensor) -> None:
        for variable in variables:
            variable.assign(variable - variable * rate * rate)

    if kind == "decay":
        return partial(decay, tf.constant(1e-10))
    return partial(apply, [noise([size]) for size in sizes])
