"""Timing on a noisy machine, and the made-up data to time with."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.graph.modes import preserved
from elastic_keras.runtime import wait


def seconds_of(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    wait(work())
    return time.perf_counter() - start


def interleaved(
    works: Sequence[Callable[[], Any]], rounds: int, fill_seconds: float = 0, warm: bool = False
) -> list[list[float]]:
    """Samples of each work, after a warm-up unless they are `warm`.

    They take turns, so that a slow spell hits them all alike. Quick works get more rounds, up to ten times as
    many, until `fill_seconds` have passed.
    """
    for work in [] if warm else works:
        wait(work())
    samples: list[list[float]] = [[] for _ in works]
    end = time.perf_counter() + fill_seconds
    for done in range(10 * rounds):
        if done >= rounds and time.perf_counter() >= end:
            break
        for work, times in zip(works, samples, strict=True):
            times.append(seconds_of(work))
    return samples


def noise(shape: Sequence[int], scale: float = 1.0, dtype: Any = tf.float32) -> tf.Tensor:
    """Uniform noise with deviation `scale`. It leaves the user's random streams alone."""
    values = np.random.default_rng(0).random(tuple(shape), dtype=np.float32)
    return tf.cast(tf.constant((values - 0.5) * np.float32(scale * 12**0.5)), dtype)


def made_up_batch(specs: Any) -> Any:
    """Noise for floats. Zeros for the rest, since zero is a valid token, index and flag."""
    return keras.tree.map_structure(
        lambda s: noise(s.shape, dtype=s.dtype) if s.dtype.is_floating else tf.zeros(s.shape, s.dtype), specs
    )


def stand_in_loss(model: keras.Model, outputs: Any) -> tf.Tensor:
    """A loss on every output, so that a profile does not depend on the user's labels."""
    floats = [y for y in keras.tree.flatten(outputs) if y is not None and y.dtype.is_floating]
    terms = [tf.reduce_mean(tf.square(tf.cast(y, tf.float32))) for y in floats]
    return tf.add_n(terms + [tf.reduce_sum(tf.cast(extra, tf.float32)) for extra in model.losses])


@contextmanager
def made_up_weights(model: keras.Model) -> Iterator[None]:
    """Run the model on random weights, and then give it its own back."""
    with preserved(model.variables):
        for weight in model.weights:
            if "float" not in weight.dtype:
                continue
            if len(weight.shape) > 1:
                weight.assign(noise(weight.shape, float(np.prod(weight.shape[:-1])) ** -0.5, weight.dtype))
            else:
                weight.assign(tf.fill(weight.shape, tf.cast(0.5, weight.dtype)))
        yield
