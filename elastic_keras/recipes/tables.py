"""The features of a problem's examples, kept in tables that outlast a power cut."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from elastic_keras.common import console
from elastic_keras.features.cache import Storage, Table
from elastic_keras.features.extractor import Extractor
from elastic_keras.features.passes import Pass
from elastic_keras.heads.equations import Projection
from elastic_keras.heads.scaling import width_of
from elastic_keras.recipes.problem import Problem

_CHUNK = 64

Stop = Callable[[Pass, int], bool]
"""Whether that pass must stop ahead of this position in the order."""


class FeatureTables:
    """Each table has a row for each position in `order`, up to its length. Only missing rows are computed.

    A row comes from the run's stored statistics, from another table, or else from the image.
    """

    def __init__(self, problem: Problem, extractor: Extractor, order: np.ndarray, name: str) -> None:
        self.extractor = extractor
        self.order = order
        self.storage = Storage(problem.options.cache_dir, problem.session.limit, problem.session)
        self.on_batch: Callable[[Pass, np.ndarray], None] = lambda *_: None
        self._problem = problem
        self._name = name.replace(" ", "-")
        self._position_of = np.zeros(len(problem.train), int)
        self._position_of[order] = np.arange(len(order))
        self._stored_rows = len(problem.stored.labels) if problem.stored else 0
        self._tables: dict[str, Table] = {}

    @cached_property
    def first_batch(self) -> np.ndarray | None:
        """Of inputs, to trace a pass with and to check its precision. None if all the features are stored."""
        unread = self._problem.train.without_skipped(self.order[self.order >= self._stored_rows])
        return next((x for _, x in self._problem.train.batches(unread, self.extractor.batch_size)), None)

    def fill(
        self,
        name: str,
        rows: int,
        depths: int,
        stop: Stop,
        *,
        view: int = 0,
        source: Table | None = None,
        projection: Projection | None = None,
    ) -> Table:
        """The first `rows` examples at so many `depths`. `source` may hold some of them, at those or more."""
        width = width_of(self.extractor.widths[:depths])
        if name not in self._tables:
            shape = min(rows, len(self.order)), projection.width if projection else width
            kind = np.float16 if projection else np.float32
            self._tables[name] = self.storage.table(f"{self._name}-{name}", shape, kind)
        table = self._tables[name]

        def write(positions: np.ndarray, x: np.ndarray) -> None:
            table.write(positions, projection(x) if projection else x)

        if source is not None:
            known = np.flatnonzero(source.filled & ~table.filled[: len(source.filled)])
            for positions in _chunks(known):
                write(positions, source.values[positions, :width])
        self._copy_stored(table, view, write)

        missing = self._problem.train.without_skipped(self.order[np.flatnonzero(~table.filled)])
        if not len(missing):
            return table
        running = self.extractor.through(depths)
        batches = running.batches(
            self._problem.train, missing, view, lambda index: stop(running, int(self._position_of[index]))
        )
        with console.progress("Features", len(table.filled), "image", int(table.filled.sum())) as bar:
            for indices, x in batches:
                write(self._position_of[indices], x)
                bar.update(len(indices))
                self.on_batch(running, x)
                self._problem.session.safe_point()
        return table

    def _copy_stored(self, table: Table, view: int, write: Callable[[np.ndarray, np.ndarray], None]) -> None:
        stored = self._problem.stored
        if stored is None:
            return
        is_stored = self.order[: len(table.filled)] < self._stored_rows
        put = table.write if stored.projection else write  # projected rows need no projecting
        for positions in _chunks(np.flatnonzero(is_stored & ~table.filled)):
            put(positions, stored.features.read(self.order[positions], [0, *stored.views].index(view)))

    def discard(self, *kept: str) -> None:
        """Drop the other tables, from memory and from the checkpoints."""
        for name in set(self._tables) - set(kept):
            self.storage.discard(self._tables.pop(name))


def _chunks(positions: np.ndarray) -> Iterator[np.ndarray]:
    return (positions[start : start + _CHUNK] for start in range(0, len(positions), _CHUNK))
