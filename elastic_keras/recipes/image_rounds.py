"""Rounds for labels of whole images: the model's own tensors train behind a cache of a few views."""

import math
from collections.abc import Callable
from functools import partial

import keras
import numpy as np

from elastic_keras.data.splits import balanced_order
from elastic_keras.engine.epochs import Batches, Epochs
from elastic_keras.engine.importance import Probe
from elastic_keras.engine.policies import ElasticPolicy, Policy, repeating
from elastic_keras.features.cache import Table
from elastic_keras.graph.cuts import Cut
from elastic_keras.graph.trace import compiled
from elastic_keras.heads.head import HeldOut
from elastic_keras.planning.schemes import in_fast_recipe
from elastic_keras.recipes.budget import Budget
from elastic_keras.recipes.cached import CachedModel
from elastic_keras.recipes.pricing import Pricing
from elastic_keras.recipes.problem import Problem
from elastic_keras.recipes.progress import Progress
from elastic_keras.recipes.round_settings import (
    LABEL_SMOOTHING,
    PROBE_EXAMPLES,
    probes_eagerly,
    round_optimizer,
)
from elastic_keras.recipes.rounds import Rounds, renumbered
from elastic_keras.records.plan import RoundPlan

_FIRST_ROUND_EPOCHS = 6
_CLEAR_LOSS = 0.03
_SECOND_TRY = 0.2  # of the rate, after a first round that lost clearly


class ImageRounds(Rounds):
    """`altered_views()` gives the views that may follow the plain one."""

    def __init__(
        self,
        problem: Problem,
        places: list[int],
        progress: Progress,
        budget: Budget,
        slowdown: float,
        altered_views: Callable[[], list[int]],
    ) -> None:
        super().__init__(problem, places, progress)
        self._budget = budget
        self._altered_views = altered_views
        self._scheme = in_fast_recipe(problem.options.train_type)
        self._model = CachedModel(problem, self._progress.trained, self._progress.held)
        self._objective = problem.task.keras_objective(LABEL_SMOOTHING, self._model.gives_logits)
        profile = (
            problem.profile().in_bfloat16() if self._session.plan.rounds_in_bfloat16 else problem.profile()
        )
        model = self._model
        self._pricing = Pricing(
            problem, profile, slowdown, self._progress, model.cuts, model.cache, model.storage
        )

    # Planning

    def _reason_to_stop(self) -> str:
        if not self._training.rounds:
            return ""
        options = self.problem.options
        last = self._training.rounds[-1]
        if last.kept:
            is_done = options.num_epochs or not options.has_ceiling or last.validation_accuracy == 1
            return "the planned training is done" if is_done else ""
        # A clear loss at first points to a rate too high for these weights, so it is tried again.
        may_retry = len(self._training.rounds) == 1 and not options.learning_rate
        if last.validation_accuracy is None:
            return "" if may_retry else "the last round diverged"
        assert self._progress.scores
        lost_clearly = last.validation_accuracy + _CLEAR_LOSS < self._progress.scores.score(self.problem.task)
        return "" if may_retry and lost_clearly else "more training did not improve validation"

    def _next_plan(self) -> RoundPlan | None:
        """After a kept round, one may be twice as long."""
        problem = self.problem
        done = self._training.rounds
        kept = sum(row.kept for row in done)
        most = problem.options.num_epochs or _FIRST_ROUND_EPOCHS * 2**kept
        epochs = sorted({math.ceil(most * share) for share in (1 / 6, 1 / 3, 1 / 2, 2 / 3, 1)})
        rate = problem.options.round_rate(problem.network.record, problem.anatomy.batch_size)
        if done and not done[0].kept:
            rate *= _SECOND_TRY
        if self._progress.importance is None:
            depth = self._pricing.affordable_depth(epochs[0])
            if depth is None:
                return None
            self._training.expect("planning", self._pricing.probe_seconds(depth))
            self._progress.importance = self._by_rule() if self._scheme.rule else self._probe(depth)
        return self._pricing.best(self._progress.importance, epochs, kept, rate)

    def _by_rule(self) -> list[float]:
        """What the tensors are worth without a probe: the later ones a little more, or else at random."""
        worth = np.linspace(1, 0.4, len(self.problem.anatomy.tensors))
        if self._scheme.rule == "random":
            worth = np.random.default_rng([self.problem.options.seed, self._number]).permutation(worth)
        return worth.tolist()

    def _probe(self, depth: int) -> list[float]:
        """Score the first `depth` tensors, on fresh batches, through the whole model."""
        problem = self.problem
        anatomy = problem.anatomy
        trained = self._progress.trained
        size = PROBE_EXAMPLES if probes_eagerly(anatomy) else anatomy.batch_size
        order = trained[balanced_order(problem.train.strata[trained], problem.options.seed + self._number)]
        order = np.resize(order, math.ceil(PROBE_EXAMPLES / size) * size)
        batches = [
            self._model.batch(*found, anatomy.inputs.dtype) for found in problem.train.batches(order, size)
        ]
        loss = keras.losses.get(self._objective[0])
        probe = Probe(
            anatomy.model,
            anatomy.tensors,
            lambda batch: loss(batch[1], anatomy.model(batch[0], training=True), batch[2]),
            round_optimizer(problem.options),
            self._model.forms,
            (lambda function: function) if probes_eagerly(anatomy) else partial(compiled, xla=problem.xla),
        )
        assert self._scheme.metric
        return probe.score(
            self._scheme.metric, batches, np.arange(len(anatomy.tensors)) < depth
        ).importance.tolist()

    # The cache

    def _cut(self, plan: RoundPlan) -> Cut:
        return self._model.cuts[self._cut_number(plan)]

    def _cut_number(self, plan: RoundPlan) -> int:
        return min(plan.cut, len(self._model.cuts) - 1)

    def _fill(self, plan: RoundPlan) -> bool:
        """With as many of the planned views as leave time to train."""
        session = self._session
        self._model.cache.open(self._cut_number(plan), f"round-{self._number}")
        count = (
            max(plan.views, len(self._model.cache.views)) if plan.views_filled is None else plan.views_filled
        )
        views = ([0, *self._altered_views()] if count > 1 else [0])[:count]
        if plan.in_litert is None:
            work = count * len(self._progress.trained) * self._pricing.share_ahead(self._model.cut)
            plan.in_litert = not session.plan.rounds_in_bfloat16 and self._budget.litert_pays(
                self.problem, work
            )
        if plan.views_filled is not None:
            return bool(self._model.fill(views, plan.in_litert, lambda: False))
        closing = plan.phases["validation"]
        reserve = 3 * closing + (session.seconds_left() - closing) / 5
        filled = self._model.fill(views, plan.in_litert, lambda: session.seconds_left() < reserve)
        has_time = session.seconds_left() >= closing + sum(plan.phases.values()) / 20
        plan.views_filled = filled if has_time else 0
        return bool(plan.views_filled)

    def _cached(self) -> list[Table]:
        return self._model.cache.views

    def close(self) -> None:
        """Drop the cache."""
        self._model.cache.keep_views(0)

    # Training

    def _scores(self) -> HeldOut:
        return self._model.scores()

    def _scores_to_beat(self) -> HeldOut:
        with self._session.clock.during("validation"):
            self._progress.scores = self._progress.scores or self._scores()
        return self._progress.scores

    def _policy(self, plan: RoundPlan, number: int) -> Policy:
        cut = self._model.cut
        tensors = self.problem.anatomy.tensors[: cut.behind]
        mask = np.isin(np.arange(cut.behind), plan.positions)
        costs = self._pricing.behind(cut)
        policy = Policy(tensors, mask, self._model.forms, costs)
        if (earlier := self._session.earlier_selections) is not None:
            return repeating(
                policy, [renumbered(made, self.places.index) for made in earlier if made.round == number]
            )
        if mask.all():
            return policy
        assert self._scheme.metric
        return ElasticPolicy(
            tensors,
            mask,
            self._model.forms,
            costs=costs,
            metric=self._scheme.metric,
            step_seconds=plan.step_seconds,
            importance=np.array(self._progress.importance or mask)[: cut.behind],
        )

    def _epochs(self, plan: RoundPlan, number: int) -> tuple[Epochs, Batches]:
        options = self.problem.options
        batches, specs = self._model.batches(plan.epochs, options.seed + number)
        epochs = Epochs(
            self._model.suffix,
            self._policy(plan, number),
            round_optimizer(options),
            self._objective,
            specs,
            xla=self.problem.xla,
            interval=plan.interval,
            seed=options.seed,
        )
        return epochs, batches
