"""Rounds that train a light head and selected backbone tensors: plan one, train it, keep or undo it."""

import math
from functools import cached_property, partial
from itertools import islice

import msgspec
import numpy as np

from elastic_keras.common import console
from elastic_keras.common.units import format_duration
from elastic_keras.data.examples import Examples
from elastic_keras.engine import slots
from elastic_keras.engine.epochs import Epochs
from elastic_keras.engine.importance import Probe
from elastic_keras.engine.policies import Policy
from elastic_keras.errors import DivergedError, warn
from elastic_keras.features.cache import NoRoomError, Storage
from elastic_keras.graph.modes import restore, snapshot
from elastic_keras.graph.trace import compiled, specs_of
from elastic_keras.heads.head import HeldOut
from elastic_keras.planning.deadline import DeadlineSchedule
from elastic_keras.recipes.finding.feed import Feed
from elastic_keras.recipes.finding.light_head import loss
from elastic_keras.recipes.finding.planning import PROBE_IMAGES, Planner
from elastic_keras.recipes.finding.trainee import Trainee
from elastic_keras.recipes.progress import Progress
from elastic_keras.records.plan import RoundPlan
from elastic_keras.records.training import Moment, Round

_PROBE_RATE = 0.01  # of the peak; Adam's first step moves every weight fully, and would overshoot
_TRAINING_KEPT = 0.6  # of its planned time, which a slow cache may not take


class Rounds:
    """They are judged on the `held` images, and leave `reserve` seconds for what follows.

    A round stays unless it lowers the score, since mAP50 is too noisy to show each one's gain clearly. Only
    all of them together must clearly beat the solved head, whose finds are the `floor`.
    """

    def __init__(
        self, trainee: Trainee, progress: Progress, held: Examples, floor: HeldOut, reserve: float
    ) -> None:
        assert progress.rounds
        problem = trainee.problem
        self.trainee = trainee
        self._session = problem.session
        self._options = problem.options
        self._training = progress.training
        self._progress = progress.rounds
        self._held = held
        self._floor = floor
        self._reserve = reserve
        self._tensors = trainee.anatomy.tensors
        self._storage = Storage(problem.options.cache_dir, problem.session.limit, problem.session)
        self._feed: Feed | None = None
        self._before = snapshot([])
        self._after: HeldOut | None = None

    @property
    def _number(self) -> int:
        """Of the round that is not trained yet."""
        return len(self._training.rounds) + 1

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self.trainee, len(self._held), self._storage.capacity)

    # Planning

    def plan(self) -> str:
        """Have the next round's plan and its cache ready. Returns the reason to stop, or ''."""
        choices = self._session.plan
        with self._session.reserving(self._reserve):
            if len(choices.rounds) < self._number:
                choices.stop_after_rounds = (
                    choices.stop_after_rounds or self._reason_to_stop() or self._add_plan()
                )
                if choices.stop_after_rounds:
                    return choices.stop_after_rounds
            plan = choices.rounds[self._number - 1]
            self._progress.began = self._progress.began or self._session.clock()
            console.say(
                f"Plan, round {self._number}: train {len(plan.positions)} of the {len(self._tensors)} "
                f"tensors behind {self.trainee.cuts[plan.cut].name}, for up to {plan.epochs} epoch(s) at "
                f"rate {plan.rate:.1e}; about {format_duration(sum(plan.phases.values()))}."
            )
            return self._fill(plan)

    def _reason_to_stop(self) -> str:
        done = self._training.rounds
        if done and done[-1].validation_accuracy is None:
            return "the last round diverged"
        if done and (done[-1].validation_accuracy == 1 or (self._options.num_epochs and len(done) > 1)):
            return "the planned training is done"
        if len(done) > 1 and not (done[-1].kept or done[-2].kept):
            return "more training did not improve validation"
        return ""

    def _add_plan(self) -> str:
        """Returns the reason why there is none, or ''."""
        self._session.clock.enter("planning")
        done = self._training.rounds
        plan = self._planner.later(self._number, self._probe) if done else self._planner.warm_up()
        if plan is None:
            return f"the time left could not pay for {'another round' if done else 'training deeper'}"
        self._session.plan.rounds.append(plan)
        return ""

    def _probe(self, among: np.ndarray) -> np.ndarray:
        trainee = self.trainee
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

    def _fill(self, plan: RoundPlan) -> str:
        self._session.clock.enter("caching")
        try:
            self._feed = Feed(
                self.trainee, self.trainee.cuts[plan.cut], plan.windows, self._number, self._storage
            )
        except NoRoomError as error:
            warn(f"{error} Ending the rounds here.")
            return "there was no room for another round"
        if plan.windows_filled is None:
            needed = _TRAINING_KEPT * plan.phases["training"] + plan.phases["validation"]
            plan.windows_filled = self._feed.fill(plan.windows, lambda: self._session.seconds_left() < needed)
        else:
            self._feed.fill(plan.windows_filled, lambda: False)
        return ""

    # Training

    def train(self) -> tuple[str, HeldOut | None, HeldOut]:
        """As planned. Returns its name, and the held images' finds after it and before it."""
        number = self._number
        plan = self._session.plan.rounds[number - 1]
        self._before = snapshot(self._tensors)
        self._after = None
        steps = None
        try:
            if not plan.diverged:  # in the run that this one repeats
                with self._session.reserving(self._reserve + plan.phases["validation"]):
                    steps = self._run_epochs(plan, number)
                with self._session.clock.during("validation"):
                    self._after = self.trainee.model_with(self.trainee.finder()).held_out(self._held)
        except DivergedError:
            plan.diverged = True
            self._session.detach("epochs")
        if plan.diverged:
            warn(f"Round {number} diverged at rate {plan.rate:.1e}, and is undone. Use a lower rate.")
        self._training.rounds.append(self._row(plan, steps))
        for phase, seconds in plan.phases.items():
            self._training.expect(phase, seconds)
        name = f"round {number}"
        before = self._progress.scores
        if self._after:
            task = self.trainee.problem.task
            self._session.plan.kept.setdefault(
                name, not before or self._after.score(task) >= before.score(task)
            )
        return name, self._after, before or self._floor

    def end(self, kept: bool) -> None:
        assert self._feed
        self._feed.close()
        progress = self._progress
        progress.began = 0.0
        self._training.rounds[-1].kept = kept
        if kept:
            progress.weights.keep(self._tensors, self._training.trained_positions())
            progress.has_trained = True
            progress.scores = self._after
        else:
            restore(self._before)
        self._before = snapshot([])

    def _run_epochs(self, plan: RoundPlan, number: int) -> int:
        """Returns the number of steps."""
        assert self._feed and plan.windows_filled
        session = self._session
        trainee = self.trainee
        planner = self._planner
        session.clock.enter("training")
        cut = trainee.cuts[plan.cut]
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

        def note_epoch(row: Moment) -> None:
            self._training.history.append(msgspec.structs.replace(row, round=number))

        rates = DeadlineSchedule(
            plan.rate, plan.steps, plan.ends, None if session.is_repeating else session.seconds_left
        )
        journal = epochs.run(session, batches, rates, note_epoch)
        for made in journal.selections():
            self._training.selections.append(msgspec.structs.replace(made, round=number))
        return journal.steps

    def _row(self, plan: RoundPlan, steps: int | None) -> Round:
        assert self._feed
        table = self._feed.table
        cut = self.trainee.cuts[plan.cut]
        return Round(
            cut=cut.name,
            tensors_behind_cut=cut.behind,
            views=plan.views,
            cache_mb=round(table.values.nbytes / 2**20, 1) if table else 0.0,
            cache_on_disk=bool(table and table.mapped),
            epochs=plan.epochs,
            steps=steps,
            learning_rate=plan.rate,
            planned_seconds=sum(plan.phases.values()),
            seconds=self._session.clock() - self._progress.began,
            validation_accuracy=self._after.score(self.trainee.problem.task) if self._after else None,
            kept=False,
        )
