"""The ladder's rungs where the examples are on many boards."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from elastic_keras.common import console
from elastic_keras.common.clock import Clock
from elastic_keras.common.units import format_duration
from elastic_keras.federation import scored
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.backbone import Backbone, tensor_key
from elastic_keras.federation.enrolment import Enrolment
from elastic_keras.federation.messages import (
    PRETRAINED,
    AskToJudge,
    AskToTest,
    AskToTrain,
    Changes,
    Scores,
    Weights,
)
from elastic_keras.federation.progress import Progress
from elastic_keras.federation.roster import none_answered
from elastic_keras.federation.rounds import Merger, first_weights
from elastic_keras.federation.scored import ScoresByBoard
from elastic_keras.federation.sent_head import SentHead
from elastic_keras.federation.shared_head import HeadSolver
from elastic_keras.heads.head import Head, HeldOut
from elastic_keras.recipes.ladder import ONE_PASS, ROUNDS, Climb
from elastic_keras.records.federation import BoardEffort, SharedRound
from elastic_keras.records.training import Depth, Training
from elastic_keras.session.session import USABLE

_HEAD_AGAIN = 1.15  # times the first head's time
_FIRST_OVERHEAD = 12.0  # seconds for a round's messages and judging, until one has been timed
_SHORTEST_ROUND = 5.0  # seconds
_LEAST_PASSES = 2  # a round shorter than this many forward passes over a board's photos goes on tracing
_RATE_SHARE = (
    0.25  # of one machine's rate. Exits start from zero, and at the full rate they spoil the backbone
)
_MOST_UNDONE = 3  # rounds in a row
_GRACE = 0.5  # beyond a round's deadline, as a share of the round
_LEAST_GRACE = 20.0  # seconds


@dataclass(frozen=True)
class _Plan:
    seconds: float
    rate: float


@dataclass(frozen=True, eq=False)
class _Trained:
    """A round that is yet to be kept or undone."""

    weights: Weights
    importance: list[float]
    scores: HeldOut
    row: SharedRound


class ManyBoards:
    """A `ladder.Site`. `save` writes a checkpoint of the `progress`."""

    def __init__(
        self,
        backbone: Backbone,
        enrolment: Enrolment,
        progress: Progress,
        clock: Clock,
        most_rounds: int,
        save: Callable[[], None],
    ) -> None:
        self.task = enrolment.agreement.task
        self.clock = clock
        self.climb: Climb = progress
        self._backbone = backbone
        self._settings = backbone.settings
        self._enrolment = enrolment
        self._progress = progress
        self._most_rounds = most_rounds
        self._save = save
        self._plan: _Plan | None = None
        self._trained: _Trained | None = None

    def first_head(self) -> Head:
        return self._head(ONE_PASS, PRETRAINED)

    def _head(self, rung: str, weights: Weights) -> Head:
        self.clock.enter("head")
        self._enrolment.admit_newcomers()
        console.say("Solving the head with the boards.")
        head, self._progress.origins[rung] = HeadSolver(
            self._enrolment, weights, self._backbone.taps.widths
        ).solve()
        return head

    def further_heads(self) -> Iterator[tuple[str, Head]]:
        """None: each view would cost all the exchanges again. Rounds use the views."""
        return iter(())

    def plan_round(self) -> str:
        self._save()
        done = self._progress.rounds
        if not self._settings.budget:
            return "one pass is done; a new run with a budget goes further"
        if self._backbone.anatomy.head.all():
            return "the model's other layers are frozen"
        if len(done) >= _MOST_UNDONE and not any(row.kept for row in done[-_MOST_UNDONE:]):
            return "more training did not improve validation"
        self.clock.enter("rounds")
        self._enrolment.admit_newcomers(_LEAST_GRACE)
        self._plan = self._next_plan(self._settings.budget)
        if self._plan:
            return ""
        return "the planned rounds are done" if done else "the time left could not pay for training deeper"

    def _next_plan(self, budget: float) -> _Plan | None:
        """The rounds to come share the time. Their rate follows a cosine, and an undone one halves it."""
        progress = self._progress
        done = progress.rounds
        left = USABLE * budget - self.clock() - _HEAD_AGAIN * progress.training.rungs[0].seconds
        overhead = min((max(row.took - row.seconds, 0) for row in done[-2:]), default=_FIRST_OVERHEAD)
        slowest_pass = max(row.examples * row.pace for row in progress.rows.values())
        shortest = max(_SHORTEST_ROUND, _LEAST_PASSES * slowest_pass)
        to_go = min(self._most_rounds - len(done), int(left / (overhead + shortest)))
        if to_go < 1:
            return None
        peak = self._settings.learning_rate or _RATE_SHARE * self._settings.record.adam_rate
        cosine = (1 + math.cos(math.pi * len(done) / (len(done) + to_go))) / 2
        undone = sum(not row.kept for row in done)
        return _Plan(seconds=left / to_go - overhead, rate=peak * cosine / 2**undone)

    def train_round(self) -> tuple[str, HeldOut | None, HeldOut]:
        """Before the first round that is kept, the exits give zeros."""
        progress = self._progress
        assert self._plan and progress.head
        began = self.clock()
        number = len(progress.rounds) + 1
        if not progress.weights:
            progress.weights = first_weights(self._backbone, progress.head, progress.origin.moments)
        merger = Merger(self._backbone, progress.weights)
        efforts = self._train(number, self._plan, progress.weights, merger)
        merged = merger.merged()
        after = self._judged(merged)
        row = SharedRound(
            seconds=self._plan.seconds,
            took=self.clock() - began,
            learning_rate=self._plan.rate,
            boards=efforts,
            validation_accuracy=after.score(self.task),
            kept=False,
        )
        self._trained = _Trained(merged, merger.importance(), after, row)
        return (
            f"round {number}",
            after,
            progress.exit_scores or replace(after, logits=np.zeros_like(after.logits)),
        )

    def _train(self, number: int, plan: _Plan, start: Weights, merger: Merger) -> dict[str, BoardEffort]:
        """A board that comes late gets what is left, unless that is under half."""
        efforts: dict[str, BoardEffort] = {}
        end = time.monotonic() + plan.seconds
        importance = self._progress.importance or [0.0] * len(self._backbone.anatomy.tensors)

        def question(photos: Agreement) -> AskToTrain | None:
            left = end - time.monotonic()
            if left < plan.seconds / 2:
                return None
            return AskToTrain(number, left, plan.rate, self._settings.augment, importance)

        def take(board: str, photos: Agreement, changes: Changes) -> None:
            tensors = merger.add(changes, photos.examples)
            efforts[board] = BoardEffort(seconds=changes.seconds, steps=changes.steps, tensors=tensors)

        console.say(f"Round {number}: the boards train for {format_duration(plan.seconds)}.")
        self._enrolment.ask(
            question, Changes, take, start, plan.seconds + max(_GRACE * plan.seconds, _LEAST_GRACE)
        )
        return efforts

    def _judged(self, weights: Weights) -> HeldOut:
        agreement = self._enrolment.agreement
        found: ScoresByBoard = {}

        def most(photos: Agreement) -> int:
            return scored.share_of(scored.JUDGED, photos, agreement)

        def take(board: str, photos: Agreement, answer: Scores) -> None:
            found[board] = scored.checked_scores(answer, agreement, most(photos))

        self._enrolment.ask(lambda photos: AskToJudge(most(photos)), Scores, take, weights)
        if not any(len(scores.labels) for scores in found.values()):
            raise none_answered("judge the round")
        return scored.joined(found)

    def end_round(self, kept: bool) -> None:
        progress = self._progress
        trained = self._trained
        assert trained
        self._trained = None
        trained.row.kept = kept
        progress.rounds.append(trained.row)
        if kept:
            progress.weights = trained.weights
            progress.exit_scores = trained.scores
            progress.importance = trained.importance
            progress.digests_in_rounds |= self._enrolment.digests_of(trained.row.boards)

    def needs_head_again(self) -> bool:
        return any(row.kept for row in self._progress.rounds)

    def head_again(self) -> Head:
        """It is never kept if boards that have left took most of a class with them."""
        progress = self._progress
        assert progress.weights
        self._save()
        head = self._head(ROUNDS, progress.weights)
        if (2 * progress.origins[ROUNDS].counts < progress.origins[ONE_PASS].counts).any():
            progress.verdicts[ROUNDS] = False
        return head

    # The finished model

    @property
    def weights(self) -> Weights:
        return self._progress.trained_weights or PRETRAINED

    @property
    def _kept(self) -> Head:
        assert self._progress.head
        return self._progress.head

    def ask_to_test(self, met: list[str], most: int) -> AskToTest:
        return AskToTest(self._kept.linear, self._kept.tuning, met, most)

    def sent_head(self) -> SentHead:
        return SentHead.of(self._kept, self.task, self._progress.origin.counts)

    def describe(self, training: Training) -> None:
        taps = self._backbone.taps
        positions = range(len(self._backbone.anatomy.tensors))
        training.backbone_tensors_trained = sum(
            tensor_key(position) in self.weights.arrays for position in positions
        )
        training.depths = [
            Depth(last_layer=name, features=sum(widths), accuracy_alone=None, weight=weight)
            for name, widths, weight in zip(taps.names, taps.widths, self._kept.tuning.weights, strict=True)
        ]
