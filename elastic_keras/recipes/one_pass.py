"""One pass over the examples, and the head that it gives.

A heavy network's pass narrows as it learns. The first few hundred examples go through the whole model, and
show which depths are needed. About a thousand then choose the depths' weights and the penalty.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from elastic_keras.common.clock import TESTING
from elastic_keras.features.cache import Table
from elastic_keras.features.extractor import Extractor
from elastic_keras.features.passes import Pass
from elastic_keras.heads import logistic, ridge, streaming, unknown
from elastic_keras.heads.equations import Projection
from elastic_keras.heads.head import Head, HeldOut
from elastic_keras.heads.leave_out import clearly_better
from elastic_keras.heads.linear import one_thread
from elastic_keras.heads.ridge import Search
from elastic_keras.heads.sample import Sample, Solution
from elastic_keras.heads.scaling import columns_of
from elastic_keras.heads.statistics import Codes, Statistics
from elastic_keras.heads.tuning import Tuning
from elastic_keras.heads.unknown import Novelty
from elastic_keras.heads.unknown_labels import on_known_labels
from elastic_keras.recipes.budget import Budget
from elastic_keras.recipes.problem import MOST_TUNED, PER_CLASS, PILOT, SMALLER, Problem
from elastic_keras.recipes.tables import FeatureTables, Stop
from elastic_keras.records.plan import PassPlan

_TUNED = 1024  # examples, which tune the head. Many classes raise it
_LEAST_WEIGHT = 1e-6  # so that an update loses no depth for later ones


class OnePass:
    """The examples are read in `order`. Only the first `judged` are scored: the others have trained the
    backbone.

    A network's first pass, which is all but the `last_pass` of the plan, sets its pace and may drop depths.
    """

    def __init__(
        self,
        problem: Problem,
        budget: Budget,
        extractor: Extractor,
        order: np.ndarray,
        judged: int,
        plan: PassPlan,
        name: str,
    ) -> None:
        session = problem.session
        session.clock.enter("one pass")
        self._problem = problem
        self._budget = budget
        self._plan = plan
        self._order = order
        self._judged = judged
        self._is_first = plan is not session.plan.last_pass
        self._widths = extractor.widths
        self._pilot_rows = problem.pilot_rows
        self._tuned_rows = min(max(_TUNED, 2 * self._pilot_rows), MOST_TUNED)
        self._new_features: list[np.ndarray] = []

        session.limit.require(problem.network.outline.forward_bytes, "One pass over the data", SMALLER)
        rows = min(len(order), streaming.MOST_ROWS)
        needed = ridge.bytes_needed(rows, min(rows, self._tuned_rows), self._widths, problem.outputs)
        session.limit.require(
            needed, f"The head for {problem.outputs} classes", "use fewer classes or images"
        )
        self._tables = FeatureTables(problem, extractor, order, name)
        self._tables.on_batch = self._note_batch

    @cached_property
    def extractor(self) -> Extractor:
        """In the pass's precision, and traced."""
        extractor = self._tables.extractor
        batch = self.first_batch
        if batch is not None:
            if self._budget.in_bfloat16(self._plan, extractor, batch):
                extractor.use_bfloat16()
            extractor.through().warm_up(batch[:1])
        return extractor

    @property
    def first_batch(self) -> np.ndarray | None:
        return self._tables.first_batch

    def trial(self) -> HeldOut | None:
        """The pilot's examples, scored by a head on them alone. None if the time ran out."""
        with one_thread():
            if self._plan.depths is None:
                table = self._fill("pilot", self._pilot_rows, len(self._widths))
            else:
                table = self._fill("features", self._feature_rows(0), self._plan.depths)
            if self._plan.ends is not None:
                return None
            pilot = self._sample(table, self._plan.depths or len(self._widths)).first(self._pilot_rows)
            with self._solving():
                search = Search(pilot)
                left_out = search.solve(search.best()).left_out
        return HeldOut(self._order[pilot.rows[: pilot.judged]], left_out, pilot.labels[: pilot.judged])

    def _feature_rows(self, views: int) -> int:
        """How many examples' features are kept as they are. Of very many, the others are projected."""
        is_many = len(self._order) * (1 + views) > streaming.MOST_ROWS
        return self._tuned_rows if is_many else len(self._order)

    def head(self) -> Head:
        stored = self._problem.stored
        views = stored.views if stored else []
        with one_thread():
            if stored and stored.projection:
                return self._streamed_head(stored.projection, stored.tuning, views, None)
            is_many = len(self._order) * (1 + len(views)) > streaming.MOST_ROWS
            pilot = self._fill("pilot", self._pilot_rows, len(self._widths))
            depths = self._depths(self._sample(pilot, len(self._widths)))
            table = self._fill("features", self._feature_rows(len(views)), depths, source=pilot)
            sample = self._sample(table, depths)
            with self._solving():
                search = Search(sample.first(self._tuned_rows))
                tuning = self._tuning(search, sample)
                is_searched = len(sample.rows) <= self._tuned_rows and not (views or is_many)
                solution = search.solve(tuning) if is_searched else None
                del search
            if is_many:
                return self._streamed_head(
                    Projection.of(sample.scaling.weighted(tuning.weights)), tuning, views, table
                )
            altered = [self._fill(f"view-{view}", len(self._order), depths, view=view) for view in views]
            sample = replace(sample, views=[other.values for other in altered])
            return self._solved_head(sample, tuning, views, solution)

    def with_views(self, tuning: Tuning, views: list[int]) -> Head | None:
        """The head again, with the examples in these views too. None if the time ran out."""
        count = len(self._order)
        depths = len(tuning.weights)
        stop = self._budget.view_must_end(count * (1 + len(views)), self._widths[:depths])
        with one_thread():
            plain = self._fill("features", count, depths)
            altered = [self._fill(f"view-{view}", count, depths, view=view, stop=stop) for view in views]
            if any((plain.filled & ~other.filled).any() for other in altered):
                return None
            sample = replace(self._sample(plain, depths), views=[other.values for other in altered])
            return self._solved_head(sample, tuning, views, None)

    def features_at(self, depth: int, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The readable ones of some examples, with their features at one depth."""
        place = columns_of(self._widths, range(depth, depth + 1))
        depths = self._plan.depths or 0
        if depth < depths and len(self._order) <= streaming.MOST_ROWS:
            table = self._fill("features", len(self._order), depths, stop=lambda *_: False)
            rows = np.flatnonzero(table.filled & np.isin(self._order, indices))
            return self._order[rows], table.values[rows, place]
        found, x = self.extractor.through(depth + 1).read(self._problem.train, indices, "Features")
        return found, x[:, place]

    def depths_to_train(self, depths: int) -> int:
        """Of the head's `depths`, those that the pilot needs. A light network's pass has dropped none."""
        if depths < len(self._widths) or not self._budget.is_light:
            return depths
        table = self._fill("features", self._feature_rows(0), depths, stop=lambda *_: False)
        pilot = self._sample(table, depths).first(self._pilot_rows)
        with one_thread():
            return Search(pilot).depths_needed() if _tells_depths_apart(pilot) else depths

    def close(self, *kept: str) -> None:
        self._tables.discard(*kept)

    def _fill(
        self,
        name: str,
        rows: int,
        depths: int,
        *,
        view: int = 0,
        stop: Stop | None = None,
        source: Table | None = None,
        projection: Projection | None = None,
    ) -> Table:
        widths = self.extractor.widths[: self._plan.depths]
        stop = stop or self._budget.pass_must_end(self._plan, widths, self._tuned_rows)
        return self._tables.fill(name, rows, depths, stop, view=view, source=source, projection=projection)

    def _note_batch(self, running: Pass, x: np.ndarray) -> None:
        if self._is_first and running is self.extractor.through():
            self._budget.note_pace(running, self._widths)
        if self._problem.stored and sum(map(len, self._new_features)) < unknown.EXAMPLES:
            self._new_features.append(x)

    def _sample(self, table: Table, depths: int) -> Sample:
        rows = np.flatnonzero(table.filled)
        sample = self._problem.sample(table.values, self._order[rows], self._widths[:depths], rows)
        return replace(sample, judged=int(np.searchsorted(rows, self._judged)))

    @contextmanager
    def _solving(self) -> Iterator[None]:
        with self._problem.session.clock.during("head solve"):
            yield
        self._problem.session.check_memory()

    def _depths(self, pilot: Sample) -> int:
        """How many the rest of the pass needs."""
        plan = self._plan
        if plan.depths is None:
            plan.depths = len(self._widths)
            is_open = self._is_first and not self._problem.stored
            may_drop = is_open and _tells_depths_apart(pilot) and not self._budget.keeps_all_depths(pilot)
            if not self._problem.stored and self._budget.has_time_for_depths(pilot, may_drop):
                with self._solving():
                    search = Search(pilot)
                    plan.depths = search.depths_needed() if may_drop else plan.depths
                    plan.scores_alone = search.scores_alone()
        if plan.in_litert is None:
            unread = len(self._order) - self._pilot_rows
            plan.in_litert = not plan.in_bfloat16 and self._budget.litert_pays(self._problem, unread)
        if plan.in_litert:
            self.extractor.move_to_litert(plan.depths)
        return plan.depths

    def _tuning(self, search: Search, sample: Sample) -> Tuning:
        plan = self._plan
        if plan.weights is None:
            best = search.best(self._budget.search_must_end(sample))
            plan.weights = np.maximum(best.weights, _LEAST_WEIGHT if self._problem.stored else 0).tolist()
            plan.penalty = best.penalty
        return Tuning(plan.weights, plan.penalty)

    def _solved_head(self, sample: Sample, tuning: Tuning, views: list[int], ready: Solution | None) -> Head:
        """From the features as they are. A `ready` solution is of this very sample."""

        def solve(part: Sample, _: np.ndarray) -> Solution:
            return ready if ready and part is sample else ridge.solve(part, tuning)

        with self._solving():
            solution = self._or_logistic(sample, tuning, on_known_labels(sample, solve))
            used = columns_of(sample.widths, tuning.used)
            codes = Codes.of([x[:, used] for x in sample.parts], sample.rows, self._tables.storage.allocate)
        return self._head(sample, tuning, views, solution, codes, sample, None)

    def _or_logistic(self, sample: Sample, tuning: Tuning, solution: Solution) -> Solution:
        plan = self._plan
        if not logistic.may_help(sample, tuning):
            return solution
        if plan.tries_logistic is None:
            plan.tries_logistic = self._problem.session.seconds_left() > 1.5 * logistic.seconds_needed(
                sample, tuning
            )
        if not plan.tries_logistic:
            return solution
        other = logistic.solve(sample, tuning, solution)
        if plan.keeps_logistic is None:
            labels = sample.labels[: sample.judged]
            plan.keeps_logistic = clearly_better(other.left_out, solution.left_out, labels, sample.task)
        return other if plan.keeps_logistic else solution

    def _streamed_head(
        self, projection: Projection, tuning: Tuning, views: list[int], first: Table | None
    ) -> Head:
        """From projected features. The `first` examples' own have been read already, unless this is an
        update.
        """
        depths = len(tuning.weights)
        fill = partial(self._fill, rows=len(self._order), depths=depths, projection=projection)
        sample = self._sample(fill("projected", source=first), depths)
        altered = [fill(f"projected-view-{view}", view=view).values for view in views]
        judged = min(sample.judged, streaming.JUDGED + len(self._problem.must_score))
        sample = replace(sample, judged=judged, views=altered)
        pooled = self._problem.stored.pooled if self._problem.stored else None

        def solve(part: Sample, outputs: np.ndarray) -> Solution:
            own = pooled and pooled.with_outputs(np.eye(sample.outputs)[:, outputs])
            return streaming.solve(part, tuning.penalty, own)

        with self._solving():
            solution = on_known_labels(sample, solve)
            solution = replace(solution, head=projection.before(solution.head))
            codes = Codes.of(sample.parts, sample.rows, self._tables.storage.allocate)
        unprojected = None if first is None else self._sample(first, depths)
        return self._head(
            sample, tuning, views, solution, codes, unprojected, projection.of_depths(tuning.used)
        )

    def _head(
        self,
        sample: Sample,
        tuning: Tuning,
        views: list[int],
        solution: Solution,
        codes: Codes,
        unprojected: Sample | None,
        projection: Projection | None,
    ) -> Head:
        problem = self._problem
        indices = self._order[sample.rows]
        examples = problem.train.subset(indices)
        linear = solution.head
        if problem.network.in_place and not problem.network.in_keras.head_has_bias and unprojected:
            linear = linear.without_bias(unprojected.x[unprojected.rows[: self._tuned_rows]])
        with problem.session.clock.during(TESTING):
            novelty = self._novelty(unprojected, tuning, solution)
        statistics = Statistics(
            widths=sample.widths[tuning.used.start : tuning.used.stop],
            tuning=tuning.of_used(),
            features=codes,
            labels=sample.labels,
            digests=np.array(examples.digests, str),
            groups=np.array([examples.ledger.groups.get(name, "") for name in examples.names], str),
            trained_backbone=sample.rows >= self._judged,
            views=views,
            projection=projection,
            pooled=problem.stored.pooled if problem.stored else None,
            novelty=novelty,
        )
        held_out = HeldOut(indices[: sample.judged], solution.left_out, sample.labels[: sample.judged])
        copies = np.where(solution.copies < 0, -1, indices[solution.copies])
        return Head(linear, tuning, held_out, statistics, indices, solution.groups, copies)

    def _novelty(self, unprojected: Sample | None, tuning: Tuning, solution: Solution) -> Novelty | None:
        """Where the earlier examples' own features are gone, the limits only widen to cover new ones."""
        if unprojected is None:
            earlier = self._problem.stored.novelty if self._problem.stored else None
            return (
                earlier.covering(np.vstack(self._new_features)) if earlier and self._new_features else earlier
            )
        rows = unprojected.rows[: unknown.EXAMPLES]
        x = unprojected.x[rows, columns_of(unprojected.widths, tuning.used)]
        widths = unprojected.widths[tuning.used.start : tuning.used.stop]
        top = self._problem.task.top_probabilities(solution.left_out)
        return Novelty.of(x, solution.groups[: len(rows)], widths, tuning.of_used(), top)


def _tells_depths_apart(pilot: Sample) -> bool:
    return len(pilot.rows) >= 0.9 * max(PILOT, PER_CLASS * pilot.outputs)
