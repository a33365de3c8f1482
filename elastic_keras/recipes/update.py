"""Solve a run's head again with more examples, from what it kept and one pass over the new ones alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from elastic_keras.common.clock import Clock
from elastic_keras.data.examples import Examples
from elastic_keras.data.splits import group_numbers, judging_order
from elastic_keras.features.reader import Reader
from elastic_keras.heads import narrow, ridge
from elastic_keras.heads.evidence import Evidence
from elastic_keras.heads.leave_out import clearly_better
from elastic_keras.heads.logistic import one_thread
from elastic_keras.heads.ridge import Sample, Search, Solution, Tuning
from elastic_keras.heads.scaling import width_of
from elastic_keras.heads.sums import MOST_ROWS, Sums
from elastic_keras.recipes.fast.one_pass import HELD_OUT, TUNED
from elastic_keras.recipes.state import TappedHead
from elastic_keras.tasks.task import Task

_CHUNK = 64
_LEAST_WEIGHT = 1e-6  # so that every depth of the model stays in the evidence


@dataclass(frozen=True, eq=False)
class Update:
    """`examples` are those that `old` has rows for, and then the new ones, which `reader` reads.

    The backbone was trained on the old examples after the first `judged`, so those are not scored. `weights`
    say how much each example counts in sums.
    """

    old: Evidence
    judged: int
    examples: Examples
    weights: np.ndarray
    reader: Reader
    task: Task
    outputs: int
    clock: Clock

    def head(self, seed: int) -> TappedHead:
        old, kept = self.old, len(self.old.codes)
        order = judging_order(self.examples, seed, HELD_OUT, self.task.is_balanced)
        trained_on = (order >= self.judged) & (order < kept)
        order = order[np.argsort(trained_on, kind="stable")]
        keeps_rows = old.totals is None and len(order) <= MOST_ROWS
        first = order[: None if keeps_rows else TUNED]
        with one_thread():
            sample = self._sample(first, len(order) - int(trained_on.sum()))
            numbers = first[sample.rows]
            with self.clock.during("head solve"):
                best = old.tuning if old.totals else Search(sample.first(TUNED)).best()
                tuning = Tuning(np.maximum(best.weights, _LEAST_WEIGHT).tolist(), best.penalty)
                if keeps_rows:
                    solution = self._solved(sample, best)
                    return TappedHead.of(solution, tuning, numbers, [], Evidence.of(sample, tuning))
            is_new = (np.arange(len(order)) >= kept) | (old.totals is None)
            sums = Sums(
                sample, tuning, weights=self.weights[numbers], earlier=old.totals, is_new=is_new[numbers]
            )
            added = [numbers]
            for found, features in self._features(order[len(first) :]):
                sums.add(features, self.examples.labels[found], self.weights[found], is_new[found])
                added.append(found)
            with self.clock.during("head solve"):
                evidence = Evidence.of(sample, tuning, sums.totals())
                return TappedHead.of(sums.solve(), tuning, np.concatenate(added), [], evidence)

    def _solved(self, sample: Sample, tuning: Tuning) -> Solution:
        solution, labels = ridge.solve(sample, tuning), sample.labels[: sample.judged]
        other = narrow.solve(sample, tuning, solution) if narrow.is_narrow(sample, tuning) else solution
        return other if clearly_better(other.left_out, solution.left_out, labels, self.task) else solution

    def _sample(self, numbers: np.ndarray, judged: int) -> Sample:
        x = np.zeros((len(numbers), width_of(self.old.widths)), np.float32)
        filled, row_of = (
            np.zeros(len(numbers), bool),
            {number: row for row, number in enumerate(numbers.tolist())},
        )
        for found, features in self._features(numbers):
            rows = [row_of[number] for number in found.tolist()]
            x[rows], filled[rows] = features, True
        read = np.flatnonzero(filled)
        labels, judged = self.examples.labels[numbers[read]], int(np.searchsorted(read, judged))
        sample = Sample(x, read, labels, self.old.widths, self.task, self.outputs, judged)
        groups = group_numbers(self.examples)
        return sample if groups is None else replace(sample, stated=groups[numbers[read]])

    def _features(self, numbers: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        kept = len(self.old.codes)
        known = numbers[numbers < kept]
        for start in range(0, len(known), _CHUNK):
            yield known[start : start + _CHUNK], self.old.features(known[start : start + _CHUNK])
        depths = len(self.reader.taps.depths)
        for found, features in self.reader.batches(numbers[numbers >= kept] - kept, depths, lambda _: False):
            yield found + kept, features
