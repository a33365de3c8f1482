"""Rounds that train a light head and selected backbone tensors, on altered windows onto the images."""

import math
from functools import cached_property, partial
from itertools import islice

import numpy as np

from elastic_keras.data.examples import Examples
from elastic_keras.engine import slots
from elastic_keras.engine.epochs import Batches, Epochs
from elastic_keras.engine.importance import Probe
from elastic_keras.engine.policies import Policy
from elastic_keras.errors import warn
from elastic_keras.features.cache import NoRoomError, Storage, Table
from elastic_keras.graph.trace import compiled, specs_of
from elastic_keras.heads.head import HeldOut
from elastic_keras.recipes.finding.feed import Feed
from elastic_keras.recipes.finding.light_head import loss
from elastic_keras.recipes.finding.planning import PROBE_IMAGES, Planner
from elastic_keras.recipes.finding.trainee import Cut, Trainee
from elastic_keras.recipes.progress import Progress
from elastic_keras.recipes.rounds import Rounds
from elastic_keras.records.plan import RoundPlan

_PROBE_RATE = 0.01  # of the peak; Adam's first step moves every weight fully, and would overshoot
_TRAINING_KEPT = 0.6  # of its planned time, which a slow cache may not take


class FindingRounds(Rounds):
    """They are judged on the `held` images.

    A round stays unless it lowers the score, since mAP50 is too noisy to show each one's gain clearly. Only
    all of them together must clearly beat the solved head, whose finds are the `floor`.
    """

    def __init__(self, trainee: Trainee, progress: Progress, held: Examples, floor: HeldOut) -> None:
        problem = trainee.problem
        self._tensors = trainee.anatomy.tensors
        super().__init__(problem, list(range(len(self._tensors))), progress)
        self._trainee = trainee
        self._options = problem.options
        self._held = held
        self._floor = floor
        self._storage = Storage(problem.options.cache_dir, problem.session.limit, problem.session)
        self._feed: Feed | None = None

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self._trainee, len(self._held), self._storage.capacity)

    # Planning

    def _reason_to_stop(self) -> str:
        done = self._training.rounds
        if done and done[-1].validation_accuracy is None:
            return "the last round diverged"
        if done and (done[-1].validation_accuracy == 1 or (self._options.num_epochs and len(done) > 1)):
            return "the planned training is done"
        if len(done) > 1 and not (done[-1].kept or done[-2].kept):
            return "more training did not improve validation"
        return ""

    def _next_plan(self) -> RoundPlan | None:
        if self._training.rounds:
            return self._planner.later(self._number, self._probe)
        return self._planner.warm_up()

    def _probe(self, among: np.ndarray) -> np.ndarray:
        trainee = self._trainee
        count = math.ceil(PROBE_IMAGES / trainee.anatomy.batch_size)
        windows = count * trainee.anatomy.batch_size
        feed = Feed(trainee, trainee.cuts[0], windows, self._number, self._storage)
        optimizer = trainee.optimizer()
        slots.build(optimizer, self._tensors)
        optimizer.learning_rate.assign(_PROBE_RATE * trainee.rate)
        probe = Probe(
            trainee.model,
            self._tensors,
            lambda batch: loss(batch[1], trainee.model(*batch[0], training=True)),
            optimizer,
            self._planner.forms,
            partial(compiled, xla=trainee.problem.xla),
        )
        metric = self._planner.scheme.metric
        assert metric
        return probe.score(
            metric, list(islice(feed.batches(windows, 1).starting_at(0), count)), among
        ).importance

    # The cache

    def _cut(self, plan: RoundPlan) -> Cut:
        return self._trainee.cuts[plan.cut]

    def _fill(self, plan: RoundPlan) -> bool:
        try:
            self._feed = Feed(self._trainee, self._cut(plan), plan.windows, self._number, self._storage)
        except NoRoomError as error:
            warn(f"{error} Ending the rounds here.")
            return False
        if plan.windows_filled is None:
            needed = _TRAINING_KEPT * plan.phases["training"] + plan.phases["validation"]
            plan.windows_filled = self._feed.fill(plan.windows, lambda: self._session.seconds_left() < needed)
        else:
            self._feed.fill(plan.windows_filled, lambda: False)
        return True

    def _cached(self) -> list[Table]:
        assert self._feed
        return [self._feed.table] if self._feed.table else []

    # Training

    def train(self) -> tuple[str, HeldOut | None, HeldOut]:
        """It gives the verdict too, which the ladder then finds in the plan."""
        name, after, before = super().train()
        if after:
            task = self.problem.task
            is_first = self._progress.scores is None
            self._session.plan.kept.setdefault(name, is_first or after.score(task) >= before.score(task))
        return name, after, before

    def end(self, kept: bool) -> None:
        assert self._feed
        self._feed.close()
        super().end(kept)

    def _scores(self) -> HeldOut:
        return self._trainee.model_with(self._trainee.finder()).held_out(self._held)

    def _scores_to_beat(self) -> HeldOut:
        return self._progress.scores or self._floor

    def _epochs(self, plan: RoundPlan, number: int) -> tuple[Epochs, Batches]:
        assert self._feed and plan.windows_filled
        trainee = self._trainee
        planner = self._planner
        cut = self._cut(plan)
        mask = np.isin(np.arange(cut.behind), plan.positions)
        policy = Policy(
            self._tensors[: cut.behind], mask, planner.forms, planner.costs(cut), planner.scheme.l1_penalty
        )
        batches = self._feed.batches(plan.windows_filled, plan.epochs)
        epochs = Epochs(
            trainee.suffix(cut),
            policy,
            trainee.optimizer(),
            (loss, None),
            specs_of(next(batches.starting_at(0))),
            xla=trainee.problem.xla,
            interval=plan.interval,
            seed=self._options.seed,
        )
        return epochs, batches
