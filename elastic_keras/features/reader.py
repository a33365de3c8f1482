"""Read examples through a model's taps, in one fixed order."""

import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.common import console
from elastic_keras.data.examples import Examples
from elastic_keras.data.pipeline import run_padded, view
from elastic_keras.errors import ElasticError
from elastic_keras.features.tapped import TappedPass
from elastic_keras.graph.taps import Taps
from elastic_keras.kernels import bfloat16, litert

_TIMED_BATCHES = 3

Stop = Callable[[int], bool]
"""Whether to stop ahead of this position in the order."""


class Reader:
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
        self._in_bfloat16 = self._traced = False
        self._recent: deque[float] = deque(maxlen=_TIMED_BATCHES)
        self.slowdown = 1.0  # the recent batches' time, over that of this pass at its best

    @property
    def batch_seconds(self) -> float:
        return statistics.median(self._recent)

    @property
    def pace(self) -> float:
        """The recent seconds per example."""
        return self.batch_seconds / self._inputs.shape[0]

    @property
    def is_timed(self) -> bool:
        """Whether the pace rests on enough batches to act on."""
        return len(self._recent) >= min(_TIMED_BATCHES, len(self._order) / self._inputs.shape[0])

    def _run(self, x: np.ndarray, depths: int) -> np.ndarray:
        if self._converted and self._converted[0] == depths:
            return run_padded(self._converted[1], x, self._inputs)["y"]
        return run_padded(partial(self._pass, depths=depths), x, self._inputs)

    @cached_property
    def _first_inputs(self) -> np.ndarray:
        return next(self._examples.batches(self._order, self._inputs.shape[0]))[1]

    def _first_batch(self) -> np.ndarray:
        return self._run(self._first_inputs, len(self.taps.depths))

    def variation(self) -> float:
        """How much an input value usually differs between the first examples."""
        return float(self._first_inputs.std(axis=0).mean())

    def agrees_in_bfloat16(self) -> bool:
        self._traced = True
        return self._inputs.shape[0] > 1 and bfloat16.agrees(self._first_batch)

    def start(self, in_bfloat16: bool) -> None:
        """Trace the pass, so that its first batch shows its true pace."""
        self._in_bfloat16 = in_bfloat16
        if not self._traced:
            with bfloat16.turned(in_bfloat16):
                self._first_batch()

    def use_litert(self, depths: int) -> None:
        console.say("Converting to LiteRT, which is faster here.")
        model = keras.Model(self.taps.input, self.taps.features(list(range(depths))))
        forward = litert.accelerated(model, lambda x: {"y": model(x, training=False)}, self._inputs)
        self._converted = (depths, forward) if forward else None

    def batches(
        self, positions: np.ndarray, depths: int, stop: Stop, view_number: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Positions in the order, with their features. Unreadable examples are left out."""
        examples, best = self._examples, np.inf
        draws = np.random.default_rng([self._seed, view_number]).random((len(examples), 2))
        wanted = examples.without_skipped(self._order[positions])
        start = time.perf_counter()
        for indices, x in examples.batches(wanted, self._inputs.shape[0]):
            if stop(int(self._position[indices[0]])):
                return
            with bfloat16.turned(self._in_bfloat16):
                features = self._run(view(x, view_number, draws[indices]), depths)
            # The inputs too, since a fused ReLU can turn NaN into zero.
            finite = np.isfinite(features).all(axis=1) & np.isfinite(x.reshape(len(x), -1)).all(axis=1)
            if not finite.all():
                name = examples.names[indices[finite.argmin()]]
                raise ElasticError(
                    f"The input or the features of {name} hold NaN. Check it, and the weights."
                )
            self._recent.append(time.perf_counter() - start)
            best = min(best, self.pace)
            self.slowdown = self.pace / best
            yield self._position[indices], features
            start = time.perf_counter()
