"""How long a one-pass model takes for one image in LiteRT, and how deep it may be for a limit on that."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from elastic_keras import interpreter
from elastic_keras.common.files import chosen_scratch, scratch_folder
from elastic_keras.graph.taps import Taps
from elastic_keras.heads.scaling import width_of
from elastic_keras.kernels import litert
from elastic_keras.profiling.timing import interleaved, made_up_batch, made_up_weights

_RUNS = 5
_FILL_SECONDS = 0.5
_WORTH_MEASURING = 1.15  # times the limit, for a depth's estimate


def latency(taps: Taps, depths: int, outputs: int) -> float:
    """The median seconds of the float32 export of a model with the first `depths` depths."""
    shape = width_of(taps.widths[:depths]), outputs
    model = taps.classifier(list(range(depths)), np.zeros(shape, np.float32), np.zeros(outputs, np.float32))
    inputs = tf.TensorSpec([1, *taps.input.shape[1:]], taps.input.dtype)
    with made_up_weights(model), tempfile.TemporaryDirectory(dir=scratch_folder(chosen_scratch())) as scratch:
        litert.write_saved_model(model, lambda x: model(x, training=False), inputs, Path(scratch))
        run = interpreter.runner(litert.convert(Path(scratch)))
    return float(np.median(interleaved([partial(run, made_up_batch(inputs).numpy())], _RUNS, _FILL_SECONDS)))


def deepest_within(limit: float, taps: Taps, outputs: int) -> tuple[int, float]:
    """The most depths whose latency is within `limit`, or else one; and that latency.

    A conversion takes many seconds, so depths whose share of the arithmetic rules them out are not measured.
    """
    depths = len(taps.depths)
    work = np.cumsum(taps.work)
    while (seconds := latency(taps, depths, outputs)) > limit and depths > 1:
        likely = np.count_nonzero(seconds * work[: depths - 1] <= _WORTH_MEASURING * limit * work[depths - 1])
        depths = max(int(likely), 1)
    return depths, seconds
