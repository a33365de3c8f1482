"""The course of a round on this device, for every task: plan it, train it, score it, and keep or undo it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

import msgspec

from elastic_keras.common import console
from elastic_keras.common.units import format_duration
from elastic_keras.engine.epochs import Batches, Epochs
from elastic_keras.errors import DivergedError, warn
from elastic_keras.features.cache import Table
from elastic_keras.graph.modes import restore, snapshot
from elastic_keras.heads.head import HeldOut
from elastic_keras.planning.deadline import DeadlineSchedule
from elastic_keras.recipes.problem import Problem
from elastic_keras.recipes.progress import Progress
from elastic_keras.records.plan import RoundPlan
from elastic_keras.records.training import Moment, Round, Selection


class NamedCut(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def behind(self) -> int:
        """How many tensors follow it."""


class Rounds(ABC):
    """`problem` has the model that is trained. Its tensors are at those `places` among the result's."""

    def __init__(self, problem: Problem, places: list[int], progress: Progress) -> None:
        assert progress.rounds
        self.problem = problem
        self.places = places
        self._session = problem.session
        self._training = progress.training
        self._progress = progress.rounds
        self._before = snapshot([])
        self._after: HeldOut | None = None

    @property
    def _number(self) -> int:
        """Of the round that is not trained yet."""
        return len(self._training.rounds) + 1

    def plan(self) -> str:
        """Have the next round's plan and its cache ready. Returns the reason to stop, or ''."""
        choices = self._session.plan
        if len(choices.rounds) < self._number:
            self._session.clock.enter("planning")
            reason = choices.stop_after_rounds or self._reason_to_stop() or self._add_plan()
            if reason:
                choices.stop_after_rounds = reason
                return reason
        plan = choices.rounds[self._number - 1]
        self._progress.began = self._progress.began or self._session.clock()
        cut = self._cut(plan)
        console.say(
            f"Plan, round {self._number}: train {len(plan.positions)} of the {cut.behind} tensors behind "
            f"{cut.name}, on {plan.views} view(s), for up to {plan.epochs} epoch(s) at rate {plan.rate:.1e}; "
            f"about {format_duration(sum(plan.phases.values()))}."
        )
        self._session.clock.enter("caching")
        return "" if self._fill(plan) else "there was no time or no room for another round"

    def _add_plan(self) -> str:
        """Returns the reason why there is none, or ''."""
        plan = self._next_plan()
        if plan is None:
            wanted = "another round" if self._training.rounds else "training deeper"
            return f"the time left could not pay for {wanted}"
        self._session.plan.rounds.append(plan)
        return ""

    def train(self) -> tuple[str, HeldOut | None, HeldOut]:
        """As planned. Returns its name, and the held examples' scores after it and before it."""
        number = self._number
        plan = self._session.plan.rounds[number - 1]
        scores_before = self._scores_to_beat()
        self._before = snapshot(self.problem.anatomy.tensors)
        self._after = None
        steps = None
        try:
            if not plan.diverged:  # in the run that this one repeats
                steps = self._run_epochs(plan, number)
                with self._session.clock.during("validation"):
                    self._after = self._scores()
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
        return f"round {number}", self._after, scores_before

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

    def _run_epochs(self, plan: RoundPlan, number: int) -> int:
        """Returns the number of steps. The schedule adds to the plan whenever the deadline moves its end."""
        session = self._session
        session.clock.enter("training")
        epochs, batches = self._epochs(plan, number)
        steps = plan.steps or plan.epochs * batches.per_epoch
        left = None if session.is_repeating else lambda: session.seconds_left() - plan.phases["validation"]
        rates = DeadlineSchedule(plan.rate, steps, plan.ends, left)

        def note_epoch(row: Moment) -> None:
            self._training.history.append(msgspec.structs.replace(row, round=number))

        journal = epochs.run(session, batches, rates, note_epoch)
        for made in journal.selections():
            made.round = number
            self._training.selections.append(renumbered(made, self.places.__getitem__))
        return journal.steps

    def _row(self, plan: RoundPlan, steps: int | None) -> Round:
        cut = self._cut(plan)
        tables = self._cached()
        return Round(
            cut=cut.name,
            tensors_behind_cut=cut.behind,
            views=plan.views_filled or plan.views,
            cache_mb=round(sum(table.values.nbytes for table in tables) / 2**20, 1),
            cache_on_disk=any(table.mapped for table in tables),
            epochs=plan.epochs,
            steps=steps,
            learning_rate=plan.rate,
            planned_seconds=sum(plan.phases.values()),
            seconds=self._session.clock() - self._progress.began,
            validation_accuracy=self._after.score(self.problem.task) if self._after else None,
            kept=False,
        )

    # What depends on the kind of label

    @abstractmethod
    def _reason_to_stop(self) -> str:
        """Given the rounds so far, or '' if another is wanted."""

    @abstractmethod
    def _next_plan(self) -> RoundPlan | None:
        """None if the time left cannot pay for one."""

    @abstractmethod
    def _cut(self, plan: RoundPlan) -> NamedCut: ...

    @abstractmethod
    def _fill(self, plan: RoundPlan) -> bool:
        """Fill the cache. False if there is no time or no room for it."""

    @abstractmethod
    def _cached(self) -> list[Table]: ...

    @abstractmethod
    def _epochs(self, plan: RoundPlan, number: int) -> tuple[Epochs, Batches]: ...

    @abstractmethod
    def _scores(self) -> HeldOut:
        """Of the held examples, with the model's present weights."""

    @abstractmethod
    def _scores_to_beat(self) -> HeldOut:
        """Of the held examples, before the next round. Finding them may take a pass over those."""


def renumbered(selection: Selection, place: Callable[[int], int]) -> Selection:
    """With its tensors numbered for another model."""
    return msgspec.structs.replace(
        selection,
        positions=list(map(place, selection.positions)),
        joined=[(place(position), size) for position, size in selection.joined],
    )
