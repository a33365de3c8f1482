"""Time the other ways that the fast recipe can run a model: in LiteRT, and in bfloat16."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np

from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.kernels import bfloat16, litert
from elastic_keras.planning.profiles import BFloat16, Forms, LiteRT
from elastic_keras.profiling.steps import inference
from elastic_keras.profiling.timing import interleaved, made_up_batch, made_up_weights


def time_litert(anatomy: Anatomy, forms: Forms) -> LiteRT | None:
    """None if the model does not convert, or if it then computes something else."""
    model = anatomy.model
    x = made_up_batch(anatomy.inputs)
    with made_up_weights(model):
        start = time.perf_counter()
        converted = litert.accelerated(
            model, lambda x: {"y": keras.tree.flatten(model(x, training=False))[0]}, anatomy.inputs
        )
        conversion_seconds = time.perf_counter() - start
        if converted is None:
            return None
        usual = inference(model, forms, xla=False)
        expected = keras.tree.flatten(usual(x))[0].numpy()
        if not np.allclose(converted(x)["y"], expected, atol=1e-3 * np.abs(expected).max()):
            return None
        # Each runs twice in a row, since the other's idle threads spin for a while and slow the first run.
        works = [partial(function, x) for function in (usual, usual, converted, converted)]
        _, ours, _, theirs = np.array(interleaved(works, rounds=3, warm=True))
    return LiteRT(round(conversion_seconds, 2), round(float(np.median(theirs / ours)), 3))


def time_bfloat16(forward: Callable[[], Any], step: Callable[[], Any]) -> BFloat16:
    """From a forward pass and a training step, both traced already."""
    mixed = bfloat16.turned(True)
    works = [forward, mixed(forward), step, mixed(step)]
    interleaved(works[1::2], rounds=1)
    times = np.array(interleaved(works, rounds=5, warm=True))
    return BFloat16(*np.median(times[1::2] / times[::2], axis=1).round(3).tolist())
