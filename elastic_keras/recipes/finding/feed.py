"""A round's batches. Behind an inner cut they come from a cache, and otherwise from the images."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import tensorflow as tf

from elastic_keras.common import console
from elastic_keras.data.examples import Examples
from elastic_keras.data.splits import endless_shuffle
from elastic_keras.engine.epochs import Batches
from elastic_keras.features.cache import Storage, Table
from elastic_keras.features.traced import TracedPass
from elastic_keras.profiling.steps import inference
from elastic_keras.recipes.finding.trainee import Cut, Trainee
from elastic_keras.tasks.detection.maps import Targets

_READ_AHEAD = 32  # batches

Batch = tuple[list[tf.Tensor], tf.Tensor]


class Feed:
    """So many different windows, by their numbers. Every tile has its turn before any has another."""

    def __init__(self, trainee: Trainee, cut: Cut, count: int, number: int, storage: Storage) -> None:
        """`number` is the round's."""
        self._trainee = trainee
        self._cut = cut
        self._storage = storage
        self._seed = trainee.problem.options.seed + number
        self._windows = replace(trainee.windows, seed=self._seed)
        self._order = np.random.default_rng(self._seed).permutation(len(self._windows))
        self.table: Table | None = None
        if cut is not trainee.cuts[0]:
            self.table = storage.table(f"round-{number}", (count, cut.values), np.float16)

    def _picked(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their rows and their views. Even one turn has every kind of flip."""
        turns, places = np.divmod(numbers, len(self._order))
        views = 1 + turns + places % 4
        return self._order[places], views * (self._trainee.problem.options.augment != "none")

    def _examples(self, numbers: np.ndarray) -> Examples:
        return self._windows.examples(*self._picked(numbers))

    def fill(self, count: int, out_of_time: Callable[[], bool]) -> int:
        """The first so many, or as many as there is time for. Returns their number."""
        table = self.table
        if table is None or table.filled[:count].all():
            return count
        trainee = self._trainee
        prefix = inference(trainee.prefix(self._cut), None, trainee.problem.xla)

        def in_a_row(x: tf.Tensor) -> tf.Tensor:
            return tf.concat([tf.reshape(y, [len(x), -1]) for y in tf.nest.flatten(prefix(x))], axis=1)

        running = TracedPass(in_a_row, trainee.anatomy.inputs)
        missing = np.flatnonzero(~table.filled[:count])
        with console.progress("Caching", len(missing), "window") as bar:
            for indices, values in running.batches(self._examples(np.arange(count)), missing):
                table.write(indices, values)
                bar.update(len(indices))
                trainee.problem.session.safe_point()
                if out_of_time():
                    return int(indices[-1]) + 1
        return count

    def batches(self, count: int, epochs: int) -> Batches:
        """Of the first so many windows."""
        size = self._trainee.anatomy.batch_size
        usable = np.flatnonzero(self.table.filled[:count]) if self.table else np.arange(count)

        def starting_at(step: int) -> Iterator[Batch]:
            numbers = islice(endless_shuffle(usable, self._seed), step * size, None)
            while True:
                yield from self._read(np.fromiter(numbers, int, _READ_AHEAD * size), size)

        return Batches(starting_at, math.ceil(len(self._windows) / size), epochs)

    def _read(self, numbers: np.ndarray, size: int) -> Iterator[Batch]:
        if self.table:
            for some in numbers.reshape(-1, size):
                yield self._batch(some, self.table.read(some))
            return
        for found, pixels in self._examples(numbers).batches(range(len(numbers)), size):
            if len(found) == size:  # unless a file has become unreadable
                yield self._batch(numbers[found], pixels.reshape(size, -1))

    def _batch(self, numbers: np.ndarray, rows: np.ndarray) -> Batch:
        shapes = [tensor.shape[1:] for tensor in self._cut.tensors]
        parts = np.split(rows, np.cumsum(list(map(math.prod, shapes)))[:-1], axis=1)
        inputs = [
            tf.constant(part.reshape(-1, *shape), tf.float32)
            for part, shape in zip(parts, shapes, strict=True)
        ]
        height, width = self._trainee.model.output_shape[1:3]
        labels = map(self._windows.label, *self._picked(numbers))
        targets = [
            Targets.of(label, height, width, self._trainee.problem.outputs).stacked() for label in labels
        ]
        return inputs, tf.constant(np.stack(targets))

    def close(self) -> None:
        if self.table:
            self._storage.discard(self.table)
