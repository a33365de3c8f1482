"""Rounds of elastic training on this device: plan one, train it behind the cache, and keep or undo it."""

import math
from collections.abc import Callable
from functools import partial

import keras
import msgspec
import numpy as np

from elastic_keras.common import console
from elastic_keras.common.units import format_duration
from elastic_keras.data.splits import balanced_order
from elastic_keras.engine.epochs import Epochs
from elastic_keras.engine.importance import Probe
from elastic_keras.engine.policies import ElasticPolicy, Policy, repeating
from elastic_keras.errors import DivergedError, warn
from elastic_keras.graph.modes import restore, snapshot
from elastic_keras.graph.trace import compiled
from elastic_keras.heads.head import HeldOut
from elastic_keras.planning.deadline import DeadlineSchedule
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
from elastic_keras.records.plan import RoundPlan
from elastic_keras.records.training import Moment, Round, Selection

_FIRST_ROUND_EPOCHS = 6
_CLEAR_LOSS = 0.03
_SECOND_TRY = 0.2  # of the rate, after a first round that lost clearly


class Rounds:
    """`problem` has the model that is trained. Its tensors are at those `places` among the whole model's.

    `altered_views()` gives the views that may follow the plain one.
    """

    def __init__(
        self,
        problem: Problem,
        places: list[int],
        progress: Progress,
        budget: Budget,
        slowdown: float,
        altered_views: Callable[[], list[int]],
    ) -> None:
        assert progress.rounds
        self.problem = problem
        self.places = places
        self._session = problem.session
        self._training = progress.training
        self._progress = progress.rounds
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
        self._before = snapshot([])
        self._after: HeldOut | None = None

    @property
    def _number(self) -> int:
        """Of the round that is not trained yet."""
        return len(self._training.rounds) + 1

    # Planning

    def plan(self) -> str:
        """Have the next round's plan and its cache ready. Returns the reason to stop, or ''."""
        plans = self._session.plan.rounds
        if len(plans) < self._number:
            self._session.clock.enter("planning")
            reason = self._session.plan.stop_after_rounds or self._reason_to_stop() or self._add_plan()
            if reason:
                return reason
        plan = plans[self._number - 1]
        self._progress.began = self._progress.began or self._session.clock()
        self._model.cache.open(min(plan.cut, len(self._model.cuts) - 1), f"round-{self._number}")
        cut = self._model.cut
        console.say(
            f"Plan, round {self._number}: cache {plan.views} view(s) after {cut.name}, then train "
            f"{len(plan.positions)} of the {cut.behind} tensors behind it for {plan.epochs} epoch(s) "
            f"at rate {plan.rate:.1e}; about {format_duration(sum(plan.phases.values()))}."
        )
        return "" if self._fill(plan) else "there was no time or no room for another round"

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

    def _add_plan(self) -> str:
        """Returns the reason why there is none, or ''. After a kept round, one may be twice as long."""
        problem = self.problem
        done = self._training.rounds
        kept = sum(row.kept for row in done)
        most = problem.options.num_epochs or _FIRST_ROUND_EPOCHS * 2**kept
        epochs = sorted({math.ceil(most * share) for share in (1 / 6, 1 / 3, 1 / 2, 2 / 3, 1)})
        rate = problem.options.round_rate(problem.network.record, problem.anatomy.batch_size)
        if done and not done[0].kept:
            rate *= _SECOND_TRY
        no_time = f"the time left could not pay for {'another round' if done else 'training deeper'}"
        if self._progress.importance is None:
            depth = self._pricing.affordable_depth(epochs[0])
            if depth is None:
                return no_time
            self._training.expect("planning", self._pricing.probe_seconds(depth))
            self._progress.importance = self._by_rule() if self._scheme.rule else self._probe(depth)
        plan = self._pricing.best(self._progress.importance, epochs, kept, rate)
        if plan is None:
            return no_time
        self._session.plan.rounds.append(plan)
        return ""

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

    def _fill(self, plan: RoundPlan) -> bool:
        """With as many of the planned views as leave time to train. False if there is no time for that."""
        session = self._session
        session.clock.enter("caching")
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

    # Training

    def train(self) -> tuple[str, HeldOut | None, HeldOut]:
        """As planned. Returns its name, and the held examples' scores after it and before it."""
        number = self._number
        plan = self._session.plan.rounds[number - 1]
        self._progress.scores = self._progress.scores or self._model.scores()
        self._before = snapshot(self.problem.anatomy.tensors)
        self._after = None
        steps = None
        try:
            if not plan.diverged:  # in the run that this one repeats
                steps = self._run_epochs(plan, number)
                self._after = self._model.scores()
        except DivergedError:
            plan.diverged = True
            steps = None
            self._session.detach("epochs")
        except BaseException:
            restore(self._before)
            raise
        if plan.diverged:
            warn(f"Round {number} diverged at rate {plan.rate:.1e}, and is undone. Use a lower rate.")
        self._training.rounds.append(self._row(plan, steps))
        for phase, seconds in plan.phases.items():
            self._training.expect(phase, seconds)
        return f"round {number}", self._after, self._progress.scores

    def end(self, kept: bool) -> None:
        progress = self._progress
        progress.began = 0.0
        self._training.rounds[-1].kept = kept
        if kept:
            trained = {self.places.index(position) for position in self._training.trained_positions()}
            progress.weights.keep(self.problem.anatomy.tensors, trained | progress.weights.positions)
            progress.has_trained = True
            progress.scores = self._after
            progress.importance = None  # other tensors may matter now, and the cut follows them
        else:
            restore(self._before)
        self._before = snapshot([])

    def close(self) -> None:
        """Drop the cache."""
        self._model.cache.keep_views(0)

    def _policy(self, plan: RoundPlan, number: int) -> Policy:
        cut = self._model.cut
        tensors = self.problem.anatomy.tensors[: cut.behind]
        mask = np.isin(np.arange(cut.behind), plan.positions)
        costs = self._pricing.behind(cut)
        policy = Policy(tensors, mask, self._model.forms, costs)
        if (earlier := self._session.earlier_selections) is not None:
            return repeating(
                policy, [_moved(made, self.places.index) for made in earlier if made.round == number]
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

    def _run_epochs(self, plan: RoundPlan, number: int) -> int:
        """Returns the number of steps. The schedule adds to the plan whenever the deadline moves its end."""
        session = self._session
        options = self.problem.options
        session.clock.enter("training")
        batches, specs = self._model.batches(plan.epochs, options.seed + number)
        left = None if session.is_repeating else lambda: session.seconds_left() - plan.phases["validation"]
        rates = DeadlineSchedule(plan.rate, plan.epochs * batches.per_epoch, plan.ends, left)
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

        def note_epoch(row: Moment) -> None:
            self._training.history.append(msgspec.structs.replace(row, round=number))

        journal = epochs.run(session, batches, rates, note_epoch)
        for made in journal.selections():
            made.round = number
            self._training.selections.append(_moved(made, self.places.__getitem__))
        return journal.steps

    def _row(self, plan: RoundPlan, steps: int | None) -> Round:
        views = self._model.cache.views
        return Round(
            cut=self._model.cut.name,
            tensors_behind_cut=self._model.cut.behind,
            views=len(views),
            cache_mb=round(sum(view.values.nbytes for view in views) / 2**20, 1),
            cache_on_disk=any(view.mapped for view in views),
            epochs=plan.epochs,
            steps=steps,
            learning_rate=plan.rate,
            planned_seconds=sum(plan.phases.values()),
            seconds=self._session.clock() - self._progress.began,
            validation_accuracy=self._after.score(self.problem.task) if self._after else None,
            kept=False,
        )


def _moved(selection: Selection, place: Callable[[int], int]) -> Selection:
    """With its tensors numbered for another model."""
    return msgspec.structs.replace(
        selection,
        positions=list(map(place, selection.positions)),
        joined=[(place(position), size) for position, size in selection.joined],
    )
