"""The one loop that takes examples through frozen layers."""

import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from elastic_keras.common import console
from elastic_keras.data.altering import view
from elastic_keras.data.examples import Examples
from elastic_keras.errors import ElasticError

_TIMED_BATCHES = 3

Forward = Callable[[np.ndarray], np.ndarray]


class Pass:
    """Runs `forward` on batches of up to `batch_size`, and times them. `seed` sets the views' shifts."""

    def __init__(self, forward: Forward, batch_size: int, seed: int = 0) -> None:
        self.slowdown = 1.0  # the recent batches' time, over that of this pass at its best
        self._forward = forward
        self._batch_size = batch_size
        self._seed = seed
        self._recent: deque[float] = deque(maxlen=_TIMED_BATCHES)

    @property
    def batch_seconds(self) -> float:
        return statistics.median(self._recent)

    @property
    def pace(self) -> float:
        """The recent seconds per example."""
        return self.batch_seconds / self._batch_size

    def is_timed(self, examples: int) -> bool:
        """Whether the pace rests on enough batches to act on, where there are so many examples in all."""
        return len(self._recent) >= min(_TIMED_BATCHES, max(examples // self._batch_size, 1))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self._forward(x)

    def warm_up(self, x: np.ndarray) -> None:
        """Trace or load it, so that its first batch shows its true pace."""
        self(x)

    def batches(
        self,
        examples: Examples,
        indices: np.ndarray,
        view_number: int = 0,
        stop: Callable[[int], bool] = lambda _: False,
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The readable examples' indices, with their outputs. `stop` gets a batch's first index."""
        draws = np.random.default_rng([self._seed, view_number]).random((len(examples), 2))
        best = np.inf
        start = time.perf_counter()
        for found, x in examples.batches(examples.without_skipped(indices), self._batch_size):
            if stop(int(found[0])):
                return
            outputs = self(view(x, view_number, draws[found]))
            # The inputs too, since a fused ReLU can turn NaN into zero.
            finite = _finite_rows(outputs) & _finite_rows(x)
            if not finite.all():
                name = examples.names[found[finite.argmin()]]
                raise ElasticError(
                    f"The input or the features of {name} hold NaN. Check it, and the weights."
                )
            if len(found) == self._batch_size or not self._recent:
                self._recent.append(time.perf_counter() - start)
            best = min(best, self.pace)
            self.slowdown = self.pace / best if best else 1.0
            yield found, outputs
            start = time.perf_counter()

    def read(
        self, examples: Examples, indices: np.ndarray, label: str, view_number: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """All the `batches` at once, under a progress bar with that `label`."""
        found = []
        outputs = []
        with console.progress(label, len(indices), "image") as bar:
            for batch, values in self.batches(examples, indices, view_number):
                found.append(batch)
                outputs.append(values)
                bar.update(len(batch))
        if not found:
            return np.empty(0, int), np.empty(0)
        return np.concatenate(found), np.concatenate(outputs)


def _finite_rows(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "f":
        return np.ones(len(values), bool)
    return np.isfinite(values.reshape(len(values), -1)).all(axis=1)
