"""One pass over the examples, and the head that it gives.

The pass narrows as it learns. The first few hundred examples go through the whole model, and show which
depths are needed. About a thousand then choose the pooling, the depths' weights and the penalty.
"""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property

import numpy as np
import tensorflow as tf

from elastic_keras.common import console
from elastic_keras.data.splits import balanced_order
from elastic_keras.features.cache import Storage, Table
from elastic_keras.features.reader import Reader, Reading, Stop
from elastic_keras.features.tapped import TappedPass
from elastic_keras.graph.head import head_layer
from elastic_keras.graph.taps import POOLINGS, Taps
from elastic_keras.heads import ridge
from elastic_keras.heads.logistic import one_thread
from elastic_keras.heads.ridge import Sample, Search, Solution, Tuning
from elastic_keras.heads.scaling import width_of
from elastic_keras.heads.sums import Sums
from elastic_keras.recipes.fast.decisions import Decisions
from elastic_keras.recipes.problem import Problem
from elastic_keras.recipes.state import TappedHead

MOST_ROWS = 4096  # of features that are kept; with more examples, the head keeps sums
_PILOT, _TUNED, _MOST_TUNED = 256, 1024, 2048
_PER_CLASS = 4  # the fewest examples of a class, on average, that say anything about a depth
_LEAST_BATCH = 8


def order_of(problem: Problem) -> np.ndarray:
    return balanced_order(problem.train.labels, problem.options.seed)


class OnePass:
    """Rows of features are numbered by their example's position in `order`.

    Only the first `judged` examples are scored, since the backbone may have been trained on the others.
    """

    def __init__(self, problem: Problem, decide: Decisions, name: str, judged: int | None = None) -> None:
        anatomy, options, session = problem.anatomy, problem.options, problem.session
        session.clock.enter("one pass")
        self.problem, self.decide, self._name, self._judged = problem, decide, name, judged
        self.order = order_of(problem)
        self.labels, self._outputs = problem.train.labels[self.order], head_layer(anatomy).kernel.shape[-1]
        problem.task.check_outputs(self.labels, self._outputs)
        remedy = "use a smaller batch size, input size or model"
        session.limit.require(anatomy.footprint.forward, "One pass over the data", remedy)

        self.taps = Taps(anatomy.model, anatomy.example)
        roomy = not options.batch_size and session.limit.stated is None
        size = decide.choices.decide("pass batch", lambda: max(anatomy.batch_size, _LEAST_BATCH * roomy))
        self.inputs = tf.TensorSpec([size, *anatomy.example.shape], anatomy.example.dtype)
        self._storage = Storage(options.cache_dir, session.limit, session)
        self._tables: dict[str, Table] = {}

    @cached_property
    def _reader(self) -> Reader:
        tapped = TappedPass(self.taps, self.problem.profiler.xla, self.problem.options.kernels == "measured")
        reader = Reader(tapped, self.problem.train, self.order, self.inputs, self.problem.options.seed)
        reader.in_bfloat16 = self.decide.in_bfloat16(self._name, reader.warm_up)
        return reader

    def head(self) -> TappedHead:
        count, every = len(self.order), len(self.taps.depths)
        pilot_rows = min(max(_PILOT, _PER_CLASS * self._outputs), _MOST_TUNED)
        tuned_rows = min(max(_TUNED, 2 * pilot_rows), _MOST_TUNED)
        with one_thread(), console.progress("Features", count, "image") as self._bar:
            pilot = self._table("pilot", pilot_rows, Reading(every))
            with self._solving():
                search = Search(self._sample(pilot, Reading(every, POOLINGS[0]), pilot_rows))
                enough = count >= max(_PILOT, _PER_CLASS * self._outputs)
                depths, alone = self.decide.depths(self._name, search, enough)
            if self.decide.in_litert(self._name, count - pilot_rows):
                self._reader.use_litert(depths)

            tuned = self._table("tuned", tuned_rows, Reading(depths), pilot)
            with self._solving():
                samples = [self._sample(tuned, Reading(depths, pooling), tuned_rows) for pooling in POOLINGS]
                search = Search(samples[0])
                if pooling := self.decide.pooling(self._name, search, samples[1], count):
                    search = Search(samples[pooling])
                tuning = Tuning(**self.decide.tuning(self._name, search, samples[pooling], count))
            reading = Reading(int(np.flatnonzero(tuning.weights)[-1]) + 1, POOLINGS[pooling])
            tuning = replace(tuning, weights=tuning.weights[: reading.depths])

            if count > MOST_ROWS:
                solution, rows = self._from_sums(self._sample(tuned, reading, tuned_rows), tuning, reading)
            else:
                sample = self._sample(self._table("kept", count, reading, tuned), reading, count)
                with self._solving():
                    groups = search.groups if count <= tuned_rows else ridge.groups_of(sample)
                    solution, rows = ridge.solve(sample, tuning, groups), sample.rows
        return TappedHead.of(solution, tuning, POOLINGS[pooling], self.order[rows], alone)

    def with_views(self, head: TappedHead, views: list[int]) -> TappedHead | None:
        """The head again, with the examples in these views too. None if the time ran out."""
        count, reading = len(self.order), Reading(len(head.weights), head.pooling)
        tuning, stop = Tuning(head.weights, head.penalty), self.decide.stop(f"view {views[-1]}", self._reader)
        with one_thread(), console.progress("Another view", count * (1 + len(views)), "image") as self._bar:
            sample = self._sample(self._table("kept", count, reading), reading, count)
            rows_in_all = len(sample.rows) * (1 + len(views))
            altered = [
                self._table(
                    f"view-{view}", count, replace(reading, view=view), stop=lambda p: stop(p, rows_in_all)
                )
                for view in views
            ]
            if not all(table.filled[sample.rows].all() for table in altered):
                return None
            with self._solving():
                solution = ridge.solve(sample, tuning, ridge.groups_of(sample), [t.values for t in altered])
        return TappedHead.of(solution, tuning, head.pooling, self.order[sample.rows], head.accuracy_alone)

    def close(self, keep: tuple[str, ...] = ()) -> None:
        """Drop the features, from memory and from the checkpoints."""
        for name in set(self._tables) - set(keep):
            self._storage.discard(self._tables.pop(name))
        self.problem.session.detach(f"{self._name} sums")
        if not keep:
            vars(self).pop("_reader", None)

    def _solving(self) -> AbstractContextManager[None]:
        return self.problem.session.clock.during("head solve")

    def _stop(self, position: int) -> bool:
        return self.decide.stop(self._name, self._reader)(position, position)

    def _table(
        self, name: str, rows: int, reading: Reading, earlier: Table | None = None, stop: Stop | None = None
    ) -> Table:
        """The first `rows` examples' features. Those in an `earlier` table are not read again."""
        width, rows = width_of(self.taps.widths[: reading.depths]), min(rows, len(self.order))
        if name not in self._tables:
            shape = (rows, width) if reading.pooling else (rows, len(POOLINGS), width)
            self._tables[name] = self._storage.table(
                f"{self._name}-{name}".replace(" ", "-"), shape, np.float32
            )
        table = self._tables[name]
        if earlier:
            known = np.flatnonzero(earlier.filled & ~table.filled[: len(earlier.filled)])
            table.write(known, reading.cropped(earlier.values, width)[known])
        self._bar.update(0 if earlier else int(table.filled.sum()))
        if len(missing := np.flatnonzero(~table.filled)):
            for positions, features in self._reader.batches(missing, reading, stop or self._stop):
                table.write(positions, features)
                self._after_batch(len(positions), reading)
        return table

    def _after_batch(self, examples: int, reading: Reading) -> None:
        self._bar.update(examples)
        if reading == Reading(len(self.taps.depths)):
            self.decide.note_pace(self._reader)
        self.problem.session.safe_point()

    def _sample(self, table: Table, reading: Reading, count: int) -> Sample:
        widths, rows = self.taps.widths[: reading.depths], np.flatnonzero(table.filled[:count])
        x = table.values if table.values.ndim == 2 else reading.cropped(table.values, width_of(widths))
        judged = int(np.searchsorted(rows, self._judged or count))
        return Sample(x, rows, self.labels[rows], widths, self.problem.task, self._outputs, judged)

    def _from_sums(self, sample: Sample, tuning: Tuning, reading: Reading) -> tuple[Solution, np.ndarray]:
        """Also the positions of the examples in the sums."""
        with self._solving():
            sums = Sums(sample, tuning)
        self.problem.session.attach(f"{self._name} sums", sums)
        self._bar.update(sums.count - len(sample.rows))
        for positions, features in self._reader.batches(self._readable()[sums.count :], reading, self._stop):
            sums.add(features, self.labels[positions])
            self._after_batch(len(positions), reading)
        with self._solving():
            return sums.solve(), self._readable()[: sums.count]

    def _readable(self) -> np.ndarray:
        return np.flatnonzero([not self.problem.train.is_skipped(index) for index in self.order])
