"""The ladder's one pass for a task that looks at each place, with the examples on this device."""

import math
import timeit
from collections.abc import Iterator
from typing import Any

import numpy as np

from elastic_keras.common import console
from elastic_keras.common.packing import as_tree, from_tree
from elastic_keras.errors import some, warn
from elastic_keras.heads.head import HeldOut
from elastic_keras.heads.linear import one_thread
from elastic_keras.networks.place_model import PlaceModel
from elastic_keras.recipes import ladder
from elastic_keras.recipes.budget import Budget
from elastic_keras.recipes.places import batches
from elastic_keras.recipes.places.method import Batch, Learnt, SolvedHead, method_of
from elastic_keras.recipes.problem import SMALLER, Problem
from elastic_keras.recipes.progress import Progress, Timing
from elastic_keras.records.training import Chosen
from elastic_keras.session.checkpoints import Saved

_PART = "places"
_COPIES = 5  # of a batch's maps, that learning from it holds at once
_TIMINGS = 3
_SOLVING = 0.7  # of the time of a batch's pass, until it has been timed


class Places:
    """A `ladder.Site`. It starts from the problem's `learnt` statistics, if it has any."""

    def __init__(self, problem: Problem, progress: Progress) -> None:
        self.problem = problem
        self.task = problem.task
        self.clock = problem.session.clock
        self.method = method_of(self.task)
        self.taps = problem.network.places or self.method.taps(self.task)
        self.extractor = problem.network.place_extractor(self.taps, problem.pass_batch_size())
        self.climb = ladder.Climb(progress.training)
        self._progress = progress
        self._plan = problem.session.plan.first_pass
        self._timing = progress.timings.setdefault(ladder.ONE_PASS, Timing())
        self._position = 0
        earlier = problem.learnt
        if earlier is None:
            self.method.check(problem.train, self.task)
        empty = self.method.empty(self.extractor.shapes, self.task, problem.outputs)
        self.learnt = Learnt(earlier.statistics, list(earlier.digests)) if earlier else Learnt(empty)
        problem.session.attach(_PART, self)
        if progress.training.rungs:
            self.climb.head = self._solved()

    def state(self) -> Saved:
        return {"position": self._position, **as_tree(self.learnt)}

    def restore(self, state: Saved) -> None:
        self._position = state["position"]
        self.learnt = Learnt(from_tree(state["statistics"], self.method.statistics), state["digests"])

    # The rungs

    def first_head(self) -> SolvedHead:
        train = self.problem.train
        if not len(train):  # an update of the classes or the threshold alone
            return self._solved()
        console.say(f"Plan: solve the head from one pass over {len(train)} images.")
        order, groups = batches.in_order(train, self.problem.groups, self.task)
        with one_thread(), console.progress("Features", len(order), "image", self._position) as bar:
            for start, stop in self._spans(groups[order]):
                if stop > self._position and not self._has_ended(start):
                    self._learn(order[start:stop], start, groups, bar)
                    self._position = stop
                    self.problem.session.safe_point()
        if self._plan.ends is not None:
            warn(f"Time ran out: the head was fitted on {self._plan.ends} of {len(train)} images.")
        return self._solved()

    def further_heads(self) -> Iterator[tuple[str, SolvedHead]]:
        return iter(())

    def plan_round(self) -> str:
        return self.method.stop_reason if self._plan.ends is None else "time ran out during the first pass"

    def train_round(self) -> tuple[str, HeldOut | None, HeldOut]:
        raise AssertionError("no round was planned")

    def end_round(self, kept: bool) -> None:
        raise AssertionError("no round was planned")

    def needs_head_again(self) -> bool:
        return False

    def head_again(self) -> SolvedHead | None:
        return None

    # The pass

    def _spans(self, groups: np.ndarray) -> list[tuple[int, int]]:
        shapes = self.extractor.shapes
        most = batches.most_in_a_batch(shapes, self.task)
        needed = _COPIES * min(most, len(groups)) * batches.image_bytes(shapes)
        self.problem.session.limit.require(needed, "One pass over the data", SMALLER)
        return batches.spans(groups, most)

    def _has_ended(self, position: int) -> bool:
        return self._plan.ends is not None and position >= self._plan.ends

    def _learn(self, indices: np.ndarray, start: int, groups: np.ndarray, bar: Any) -> None:
        train = self.problem.train
        running = self.extractor.running
        self.clock.enter("one pass")
        found: list[int] = []
        rows = np.empty((len(indices), sum(map(math.prod, self.extractor.shapes))), np.float32)
        position_of = {index: start + place for place, index in enumerate(indices.tolist())}

        def stop(index: int) -> bool:
            may_end = self._plan.ends is None and position_of[index] >= self.method.fewest_in_a_batch
            if may_end and self._is_late(len(found)):
                self._plan.ends = position_of[index]
            return self._has_ended(position_of[index])

        for some_found, some_rows in running.batches(train, indices, stop=stop):
            rows[len(found) : len(found) + len(some_found)] = some_rows
            found += some_found.tolist()
            self._timing.pace = min(self._timing.pace or math.inf, running.pace)
            bar.update(len(some_found))
        if not found:
            return
        examples = train.subset(np.array(found))
        maps = self.extractor.split(rows[: len(found)])
        is_update = self.problem.learnt is not None
        batch = Batch(maps, examples.labels, np.array(examples.digests), groups[found], is_update)
        with self.clock.during("head solve"):
            self.learnt.statistics = self.method.with_batch(self.learnt.statistics, batch, self.task)
        self.learnt.digests += examples.digests

    def _is_late(self, unlearnt: int) -> bool:
        """Whether the time left is needed to learn from so many images, and to solve the head."""
        pace = self._timing.pace
        solved = self.clock.phases().get("head solve", 0.0)
        solving = solved / self._position if self._position else _SOLVING * pace
        following = self.extractor.batch_size
        needed = following * pace + (unlearnt + following + self.method.fewest_in_a_batch) * solving
        return self.problem.session.seconds_left() < needed

    def _solved(self) -> SolvedHead:
        with one_thread(), self.clock.during("head solve"):
            return self.method.solve(self.learnt.statistics, self.task, self.problem.outputs)

    # The end

    def finish(self) -> float:
        """Complete the result. Returns the time that full training would take."""
        problem = self.problem
        training = self._progress.training
        set_aside = set(self.method.set_aside(self.learnt.statistics))
        self.learnt.digests = sorted(set(self.learnt.digests))
        training.train_examples = len(self.learnt.digests)
        training.chosen = Chosen(batch_size=problem.network.outline.batch_size, precision="float32")
        self._progress.most_held_out = self.held_out()
        train = problem.train
        if names := [
            name for name, digest in zip(train.names, train.digests, strict=True) if digest in set_aside
        ]:
            warn(
                f"{len(names)} training image(s) look faulty, and were not learnt from: {some(names)}. They "
                "head doubts.csv. If they are good, give them to update on their own."
            )
        if limit := problem.options.max_latency:
            self._warn_if_slower(limit)
        return Budget(problem, self._progress, self._plan, self._timing).yardstick() or math.inf

    def _warn_if_slower(self, limit: float) -> None:
        """Only an estimate has chosen the size, or else the user has."""
        train = self.problem.train
        model = self.model()
        _, images = next(train.batches(np.arange(len(train)), self.extractor.batch_size))
        seconds = min(timeit.repeat(lambda: model.outputs(images), number=1, repeat=_TIMINGS)) / len(images)
        if seconds > limit:
            warn(
                f"The model takes about {1000 * seconds:.3g}ms for an image here, which is more than "
                "--max_latency. Train again with a smaller --input_size."
            )

    def model(self) -> PlaceModel:
        assert isinstance(self.climb.head, SolvedHead)
        return PlaceModel(self.problem.network, self.taps, self.extractor, self.climb.head.head, self.task)

    def held_out(self) -> HeldOut:
        """Of the problem's own training examples, by their indices."""
        assert self.climb.head
        scores = self.climb.most_held_out or self.climb.head.held_out
        index_of = {digest: index for index, digest in enumerate(self.problem.train.digests)}
        rows = [row for row, digest in enumerate(scores.examples) if digest in index_of]
        indices = np.array([index_of[digest] for digest in scores.examples[rows]], int)
        return HeldOut(indices, scores.logits[rows], scores.labels[rows])
