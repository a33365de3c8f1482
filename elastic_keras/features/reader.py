"""Read examples through a model's taps, in one fixed order, into tables that a checkpoint can hold."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.common import console
from elastic_keras.data.examples import Examples
from elastic_keras.data.pipeline import run_padded, view
from elastic_keras.errors import ElasticError
from elastic_keras.features.tapped import TappedPass
from elastic_keras.graph.taps import POOLINGS, Taps
from elastic_keras.kernels import bfloat16, litert

Stop = Callable[[int], bool]
"""Whether to stop ahead of this position in the order."""


@dataclass(frozen=True)
class Reading:
    """What to read: the taps of the first `depths`, under one pooling or else under each, in one view."""

    depths: int
    pooling: str | None = None
    view: int = 0

    def cropped(self, features: np.ndarray, width: int) -> np.ndarray:
        """From features under each pooling, which may be of more depths."""
        return features[:, slice(None) if self.pooling is None else POOLINGS.index(self.pooling), :width]


class Reader:
    """`pace` is the latest batch's seconds per example, and `slowdown` is that over the best one's."""

    def __init__(
        self, tapped: TappedPass, examples: Examples, order: np.ndarray, inputs: tf.TensorSpec, seed: int
    ) -> None:
        self.taps: Taps = tapped.taps
        self._pass, self._examples, self._order, self._inputs, self._seed = (
            tapped,
            examples,
            order,
            inputs,
            seed,
        )
        self._position = np.argsort(order)
        self._converted: tuple[int, litert.Forward] | None = None
        self.in_bfloat16, self.pace, self.slowdown = False, 0.0, 1.0

    @property
    def batch_seconds(self) -> float:
        return self.pace * self._inputs.shape[0]

    def _run(self, x: np.ndarray, depths: int) -> np.ndarray:
        if self._converted and self._converted[0] == depths:
            return run_padded(self._converted[1], x, self._inputs)["y"]
        return run_padded(partial(self._pass, depths=depths), x, self._inputs)

    def warm_up(self, try_bfloat16: bool) -> bool:
        """Trace the whole pass. Returns whether bfloat16 was tried, and gave nearly the same features."""
        _, x = next(self._examples.batches(self._order, self._inputs.shape[0]))
        if try_bfloat16 and len(x) > 1:
            return bfloat16.agrees(lambda: self._run(x, len(self.taps.depths))[:, 0])
        self._run(x, len(self.taps.depths))
        return False

    def use_litert(self, depths: int) -> None:
        console.say("Converting to LiteRT, which is faster here.")
        pooled = [self.taps.features(list(range(depths)), pooling) for pooling in POOLINGS]
        model = keras.Model(self.taps.input, keras.ops.stack(pooled, axis=1))
        forward = litert.accelerated(model, lambda x: {"y": model(x, training=False)}, self._inputs)
        self._converted = (depths, forward) if forward else None

    def batches(
        self, positions: np.ndarray, reading: Reading, stop: Stop
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Positions in the order, with their features. Unreadable examples are left out."""
        examples, best = self._examples, np.inf
        draws = np.random.default_rng([self._seed, reading.view]).random((len(examples), 2))
        wanted = examples.without_skipped(self._order[positions])
        start = time.perf_counter()
        for indices, x in examples.batches(wanted, self._inputs.shape[0]):
            if stop(int(self._position[indices[0]])):
                return
            with bfloat16.turned(self.in_bfloat16):
                features = self._run(view(x, reading.view, draws[indices]), reading.depths)
            if not (finite := np.isfinite(features).all(axis=(1, 2))).all():
                name = examples.names[indices[finite.argmin()]]
                raise ElasticError(f"The model's features are NaN for {name}. Check it, and the weights.")
            self.pace = (time.perf_counter() - start) / self._inputs.shape[0]
            best = min(best, self.pace)
            self.slowdown = self.pace / best
            yield self._position[indices], reading.cropped(features, features.shape[-1])
            start = time.perf_counter()
