"""Choose a backbone and an input size, by cross-validating heads on a few hundred images.

A small sample is a noisy judge, and flatters small models. So the candidates come in the order in which they
usually do well, and a later one must be clearly better. A larger size usually helps, and needs no proof.
"""

import math
import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import tensorflow as tf
from PIL import Image

from elastic_keras.backbones.build import build_classifier, download
from elastic_keras.backbones.records import Record
from elastic_keras.common import console
from elastic_keras.common.clock import PROFILING, START_UP
from elastic_keras.data.decode import resize
from elastic_keras.data.examples import Examples
from elastic_keras.data.families import group_numbers
from elastic_keras.data.splits import balanced_order
from elastic_keras.device import memory
from elastic_keras.errors import ElasticError, brief, warn
from elastic_keras.features.extractor import TapExtractor
from elastic_keras.graph.taps import Taps
from elastic_keras.heads.leave_out import clearly_better
from elastic_keras.heads.linear import one_thread
from elastic_keras.heads.ridge import Search
from elastic_keras.heads.sample import Sample
from elastic_keras.heads.scaling import Widths, width_of
from elastic_keras.heads.streaming import MOST_ROWS
from elastic_keras.kernels import bfloat16
from elastic_keras.planning import estimates
from elastic_keras.profiling.latency import latency
from elastic_keras.recipes.options import Options
from elastic_keras.records import plan
from elastic_keras.records.training import Candidate
from elastic_keras.session.session import USABLE, Session
from elastic_keras.tasks.task import Task

SIZES = (64, 96, 128, 160, 224)
_USUAL_SIZE = 128  # the largest that the models are compared at, with no budget
_SAMPLE = 256
_PER_CLASS = 4
_LARGEST_SAMPLE = 1024
_BATCH = 8
_SHARE_OF_TIME = 0.4  # for comparing the models
_SAFETY = 1.1
_OVERHEAD = 200  # billion operations take about as long as tracing a pass and solving its head


@dataclass(frozen=True, eq=False)
class Trial:
    """`pace` is in seconds per image. `overhead` is what a whole pass takes beside that."""

    record: Record
    side: int
    left_out: np.ndarray
    pace: float
    overhead: float


class Race:
    def __init__(
        self,
        train: Examples,
        task: Task,
        outputs: int,
        weights: str | None,
        options: Options,
        session: Session,
    ) -> None:
        """`train` gives its images at the largest size that may be chosen."""
        self._train = train
        self._task = task
        self._outputs = outputs
        self._weights = weights
        self._options = options
        self._session = session
        self._count = min(max(_SAMPLE, _PER_CLASS * outputs), _LARGEST_SAMPLE, len(train))
        self._trials: list[Trial] = []
        self._latencies: dict[str, tuple[int, float]] = {}

    def run(self, records: list[Record], sides: tuple[int, ...]) -> plan.Race:
        """The model and the size to use. They go into the session's plan, unless that has them already."""
        session = self._session
        if session.plan.race:
            return session.plan.race
        session.ceiling = USABLE * (self._options.budget or math.inf)
        with session.clock.during("choosing the model"), one_thread():
            order = balanced_order(self._train.strata, self._options.seed)[: self._count]
            self._indices, self._pixels = next(self._train.batches(order, self._count))
            self._labels = self._train.labels[self._indices]
            if self._possible(records[-1], sides, self._trial_seconds(records[-1], min(SIZES[0], *sides))):
                best = self._best_model(records, sides)
                record = best.record
                side = self._best_size(best, sides)
            else:
                record, side = self._untried(records, sides)
        console.say(f"Chose {record.model} at {side} px.")
        trials = [
            Candidate(
                model=t.record.model, input_size=t.side, examples=len(self._labels), accuracy=self._score(t)
            )
            for t in self._trials
        ]
        session.plan.race = plan.Race(model=record.model, input_size=side, trials=trials)
        return session.plan.race

    def _untried(self, records: list[Record], sides: tuple[int, ...]) -> tuple[Record, int]:
        """With no time for a trial and a pass: the quickest."""
        ranked = sorted(records, key=lambda record: record.effort)
        return next(record for record in ranked if self._at_hand(record, record is ranked[-1])), sides[0]

    def _best_model(self, records: list[Record], sides: tuple[int, ...]) -> Trial:
        allowed = _SHARE_OF_TIME * self._session.seconds_left()
        end = self._session.clock() + allowed
        best = None
        for number, record in enumerate(records):
            side = (
                self._trials[0].side if self._trials else self._racing_size(records[number:], sides, allowed)
            )
            seconds = self._trial_seconds(record, side)
            is_last_hope = record is records[-1] and not self._trials
            overruns = best and self._session.clock() + seconds > end
            worth_it = self._possible(record, sides, seconds) and not overruns
            if not ((worth_it or is_last_hope) and self._at_hand(record, is_last_hope)):
                continue
            trial = self._try(record, side)
            if self._possible(record, sides, 0) and (not best or self._beats(trial, best)):
                best = trial
        return best or min(self._trials, key=lambda trial: trial.pace)

    def _racing_size(self, records: list[Record], sides: tuple[int, ...], allowed: float) -> int:
        largest = max(self._possible(records[0], sides, 0) or sides[:1])
        largest = min(largest, _USUAL_SIZE) if math.isinf(allowed) else largest
        cheap = [
            s for s in SIZES if s <= largest and sum(self._trial_seconds(r, s) for r in records) <= allowed
        ]
        return max(cheap, default=min(SIZES[0], largest))

    def _best_size(self, best: Trial, sides: tuple[int, ...]) -> int:
        """The largest that fits. It is tried first if that leaves time for it, against the raced size."""
        largest = max(self._possible(best.record, sides, 0) or sides[:1])
        if best.side not in sides or largest <= best.side:
            return largest
        if largest not in self._possible(best.record, sides, self._trial_seconds(best.record, largest)):
            return largest
        larger = self._try(best.record, largest)
        worth_it = not self._beats(best, larger) if self._options.budget else self._beats(larger, best)
        return largest if worth_it and largest in self._possible(best.record, sides, 0) else best.side

    def _possible(self, record: Record, sides: tuple[int, ...], spent_first: float) -> list[int]:
        """The sizes at which a whole pass fits the time left, and the whole model any limit on latency."""
        left = self._session.seconds_left() - spent_first
        reading = self._train.reading_seconds.first
        overhead = self._overhead()

        def fits(side: int) -> bool:
            timed_at, seconds = self._latencies.get(record.model, (side, 0))
            quick = seconds * (side / timed_at) ** 2 <= (self._options.max_latency or math.inf)
            return (
                quick
                and len(self._train) * max(_SAFETY * self._pace(record, side), reading) + overhead <= left
            )

        return list(filter(fits, sides))

    def _pace(self, record: Record, side: int) -> float:
        """From this model's last trial, or else from another's, or else from the speed of arithmetic."""
        known = [trial for trial in self._trials if trial.record is record] or self._trials
        if not known:
            return estimates.forward_seconds(record.effort * (side / SIZES[-1]) ** 2)
        return known[-1].pace * record.effort / known[-1].record.effort * (side / known[-1].side) ** 2

    def _trial_seconds(self, record: Record, side: int) -> float:
        return self._count * self._pace(record, side) + self._overhead() / 2

    def _overhead(self) -> float:
        return max((trial.overhead for trial in self._trials), default=estimates.forward_seconds(_OVERHEAD))

    def _at_hand(self, record: Record, is_last: bool) -> bool:
        try:
            with self._session.clock.during(START_UP):
                if self._weights in (None, "hub") and record.source == "hub":
                    download(record)
        except ElasticError as error:
            if is_last:
                raise
            warn(f"{record.model} is left out of the choice. {brief(error)}")
            return False
        return True

    def _try(self, record: Record, side: int) -> Trial:
        example = tf.TensorSpec([side, side, 3])
        taps = Taps(build_classifier(record, self._weights, side, self._outputs), example)
        if self._options.max_latency and record.model not in self._latencies:
            with self._session.clock.during(PROFILING):
                self._latencies[record.model] = side, latency(taps, len(taps.depths), self._outputs)
        loaders = [partial(resize, Image.fromarray(image), side) for image in self._pixels]
        images = replace(Examples.from_arrays(self._pixels, self._labels), loaders=loaders)
        rows = np.arange(len(images))
        start = time.perf_counter()
        extractor = TapExtractor(taps, tf.TensorSpec([_BATCH, side, side, 3]), xla=False)
        extractor.in_bfloat16 = (
            record.suits_bfloat16 and bfloat16.is_native() and self._options.kernels == "measured"
        )
        extractor.through().warm_up(next(images.batches(rows, _BATCH))[1])
        traced = time.perf_counter()
        _, x = extractor.through().read(images, rows, record.model)
        pace = (time.perf_counter() - traced) / len(rows)
        search = Search(self._sample(x, taps.widths))
        solving = estimates.solve_seconds(
            min(len(self._train), MOST_ROWS), width_of(taps.widths), self._outputs
        )
        trial = Trial(record, side, search.solve(search.best()).left_out, pace, traced - start + 2 * solving)
        self._trials.append(trial)
        console.say(
            f"Tried {record.model} at {side} px on {len(rows)} images: "
            f"{self._task.shown(self._score(trial))}."
        )
        del taps, extractor
        memory.release()
        return trial

    def _sample(self, x: np.ndarray, widths: Widths) -> Sample:
        groups = group_numbers(self._train)
        return Sample(
            x=x,
            rows=np.arange(len(x)),
            labels=self._labels,
            widths=widths,
            task=self._task,
            outputs=self._outputs,
            judged=len(x),
            groups=None if groups is None else groups[self._indices],
            strata=self._train.strata[self._indices],
        )

    def _score(self, trial: Trial) -> float:
        return self._task.main_score(trial.left_out, self._labels)

    def _beats(self, new: Trial, old: Trial) -> bool:
        return clearly_better(new.left_out, old.left_out, self._labels, self._task)
