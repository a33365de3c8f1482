"""One pass over the examples, and the head that it gives.

The pass narrows as it learns. The first few hundred examples go through the whole model, and show which
depths are needed. About a thousand then choose the depths' weights and the penalty.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf

from elastic_keras.common import console
from elastic_keras.data.splits import group_numbers, judging_order
from elastic_keras.errors import warn
from elastic_keras.features.cache import NoRoomError, Storage, Table
from elastic_keras.features.reader import Reader, Stop
from elastic_keras.features.tapped import TappedPass
from elastic_keras.graph.head import head_layer
from elastic_keras.graph.taps import Taps
from elastic_keras.heads import narrow, ridge
from elastic_keras.heads.evidence import Evidence
from elastic_keras.heads.leave_out import clearly_better
from elastic_keras.heads.logistic import one_thread
from elastic_keras.heads.ridge import Sample, Search, Solution, Tuning
from elastic_keras.heads.scaling import width_of
from elastic_keras.heads.sums import MOST_ROWS, Sums
from elastic_keras.recipes.fast.decisions import Decisions
from elastic_keras.recipes.problem import Problem
from elastic_keras.recipes.state import TappedHead

# How many examples choose the depths (the pilot), and how many tune the head. Many classes raise both.
_PILOT, TUNED, _MOST_TUNED = 256, 1024, 2048
_PER_CLASS = 4  # the fewest examples of a class, on average, that say anything about a depth
_LEAST_BATCH = 8
HELD_OUT = 0.2  # of the examples, from the start of the order, to judge a trained backbone


def order_of(problem: Problem) -> np.ndarray:
    return judging_order(problem.train, problem.options.seed, HELD_OUT, problem.task.is_balanced)


class OnePass:
    """Rows of features are numbered by their example's position in `order`.

    Only the first `judged` examples are scored, since the backbone may have been trained on the others.
    If that went through an exit, the depths after its `last_depth` are of no use.
    """

    def __init__(
        self,
        problem: Problem,
        decide: Decisions,
        name: str,
        judged: int | None = None,
        last_depth: int | None = None,
    ) -> None:
        anatomy, options, session = problem.anatomy, problem.options, problem.session
        session.clock.enter("one pass")
        self.problem, self.decide, self._name, self._judged = problem, decide, name, judged
        self.order, self._may_drop = order_of(problem), last_depth is None
        self.labels, self._outputs = problem.train.labels[self.order], head_layer(anatomy).kernel.shape[-1]
        groups = group_numbers(problem.train)
        self._groups = None if groups is None else groups[self.order]
        for examples in filter(None, (problem.train, problem.validation)):
            problem.task.check_outputs(examples.labels, self._outputs)
        remedy = "use a smaller batch size, input size or model"
        session.limit.require(anatomy.footprint.forward, "One pass over the data", remedy)

        self.taps = Taps(anatomy.model, anatomy.example)
        self.taps.keep_first(decide.depths_in_time(self.taps) if last_depth is None else last_depth + 1)
        roomy = not options.batch_size and session.limit.ceiling is None
        size = decide.choices.decide("pass batch", lambda: max(anatomy.batch_size, _LEAST_BATCH * roomy))
        self.inputs = tf.TensorSpec([size, *anatomy.example.shape], anatomy.example.dtype)
        self._pilot_rows = min(max(_PILOT, _PER_CLASS * self._outputs), _MOST_TUNED)
        self._tuned_rows = min(max(TUNED, 2 * self._pilot_rows), _MOST_TUNED)
        rows, widths = min(len(self.order), MOST_ROWS), self.taps.widths
        needed = ridge.bytes_needed(rows, min(rows, self._tuned_rows), widths, self._outputs)
        session.limit.require(needed, f"The head for {self._outputs} classes", "use fewer classes or images")
        self._storage = Storage(options.cache_dir, session.limit, session)
        self._tables: dict[str, Table] = {}

    @cached_property
    def _reader(self) -> Reader:
        tapped = TappedPass(self.taps, self.problem.profiler.xla, self.problem.options.kernels == "measured")
        reader = Reader(tapped, self.problem.train, self.order, self.inputs, self.problem.options.seed)
        reader.start(self.decide.in_bfloat16(self._name, reader))
        return reader

    def head(self) -> TappedHead:
        count, name = len(self.order), self._name
        pilot_rows, tuned_rows = self._pilot_rows, self._tuned_rows
        with one_thread(), console.progress("Features", count, "image") as self._bar:
            pilot = self._read("pilot", pilot_rows, len(self.taps.depths))
            with self._solving():
                enough = self._may_drop and len(pilot.rows) >= 0.9 * max(_PILOT, _PER_CLASS * self._outputs)
                depths, alone = self.decide.depths(name, pilot, enough, self._reader)
            if self.decide.in_litert(name, count - pilot_rows):
                self._reader.use_litert(depths)

            sample = self._read("features", count if count <= MOST_ROWS else tuned_rows, depths, known=pilot)
            with self._solving():
                search = Search(sample.first(tuned_rows))
                tuning = Tuning(**self.decide.tuning(name, search, sample, self._reader))
                solution = search.solve(tuning) if count <= tuned_rows else None
                del search
                if count <= MOST_ROWS:
                    solution = self._or_logistic(sample, tuning, solution or ridge.solve(sample, tuning))
            rows, totals = sample.rows, None
            if solution is None:
                solution, rows, totals = self._from_sums(sample, tuning)
            with self._solving():
                evidence = Evidence.of(sample, tuning, totals, self._storage.allocate)
        return TappedHead.of(solution, tuning, self.order[rows], alone, evidence)

    def _or_logistic(self, sample: Sample, tuning: Tuning, solution: Solution) -> Solution:
        if not (narrow.is_narrow(sample, tuning) and self.decide.tries_logistic(self._name, sample, tuning)):
            return solution
        other, labels = narrow.solve(sample, tuning, solution), sample.labels[: sample.judged]
        test = partial(clearly_better, other.left_out, solution.left_out, labels, sample.task)
        return other if self.decide.choices.decide(f"{self._name} logistic kept", test) else solution

    def with_views(self, head: TappedHead, views: list[int]) -> TappedHead | None:
        """The head again, with the examples in these views too. None if the time or the room ran out."""
        count, depths, tuning = len(self.order), len(head.weights), Tuning(head.weights, head.penalty)
        must_end = self.decide.view_must_end(views[-1], self._reader, count * (1 + len(views)))
        with one_thread(), console.progress("Views", count * (1 + len(views)), "image") as self._bar:
            sample = self._read("features", count, depths)
            try:
                altered = [self._read(f"view-{n}", count, depths, view=n, stop=must_end) for n in views]
            except NoRoomError as error:
                warn(f"{error} Carrying on without that view.")
                return None
            if any(len(other.rows) < len(sample.rows) for other in altered):
                return None
            with self._solving():
                solution = ridge.solve(sample, tuning, [other.x for other in altered])
        more = TappedHead.of(solution, tuning, self.order[sample.rows], head.accuracy_alone, None)
        return replace(more, evidence=head.evidence)

    def close(self, keep: tuple[str, ...] = ()) -> None:
        """Drop the features, from memory and from the checkpoints."""
        for name in set(self._tables) - set(keep):
            self._storage.discard(self._tables.pop(name))
        self.problem.session.detach(f"{self._name} sums")
        if not keep:
            vars(self).pop("_reader", None)

    @contextmanager
    def _solving(self) -> Iterator[None]:
        with self.problem.session.clock.during("head solve"):
            yield
        self.problem.session.check_memory()

    def _read(
        self,
        name: str,
        rows: int,
        depths: int,
        known: Sample | None = None,
        view: int = 0,
        stop: Stop | None = None,
    ) -> Sample:
        """The features of the first `rows` examples. Those that are `known` are not read again."""
        widths = self.taps.widths[:depths]
        if name not in self._tables:
            shape = min(rows, len(self.order)), width_of(widths)
            self._tables[name] = self._storage.table(
                f"{self._name}-{name}".replace(" ", "-"), shape, np.float32
            )
        table = self._tables[name]
        if known and len(new := known.rows[~table.filled[known.rows]]):
            table.write(new, known.x[new, : width_of(widths)])
        self._bar.update(int(table.filled.sum()) - (len(known.rows) if known else 0))
        for positions, features in self._batches(np.flatnonzero(~table.filled), depths, view, stop):
            table.write(positions, features)
        filled = np.flatnonzero(table.filled)
        judged = int(np.searchsorted(filled, self._judged or rows))
        labels, groups = self.labels[filled], None if self._groups is None else self._groups[filled]
        return Sample(table.values, filled, labels, widths, self.problem.task, self._outputs, judged, groups)

    def _batches(
        self, positions: np.ndarray, depths: int, view: int = 0, stop: Stop | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A checkpoint may be written once the caller has taken a batch."""
        if not len(positions):
            return
        stop = stop or self.decide.must_end(self._name, self._reader, self._tuned_rows)
        for found, features in self._reader.batches(positions, depths, stop, view):
            yield found, features
            self._bar.update(len(found))
            if depths == len(self.taps.depths) and self._may_drop:
                self.decide.note_pace(self._reader)
            self.problem.session.safe_point()

    def _from_sums(self, sample: Sample, tuning: Tuning) -> tuple[Solution, np.ndarray, dict[str, Any]]:
        """Also the positions of the examples in the sums, and their totals."""
        with self._solving():
            weights = self.problem.task.weights(self.labels)
            sums = Sums(sample, tuning, weights=weights[sample.rows])
        self.problem.session.attach(f"{self._name} sums", sums)
        self._bar.update(sums.count - len(sample.rows))
        for positions, features in self._batches(self._readable()[sums.count :], len(sample.widths)):
            sums.add(features, self.labels[positions], weights[positions])
        with self._solving():
            totals = sums.totals()
            return sums.solve(), self._readable()[: sums.count], totals

    def _readable(self) -> np.ndarray:
        return np.flatnonzero([not self.problem.train.is_skipped(index) for index in self.order])
