"""The ladder's rungs on many boards: the head, rounds, and the head again."""

import math
import time
from collections.abc import Callable

import numpy as np

from elastic_keras.common import console
from elastic_keras.common.clock import Clock
from elastic_keras.common.units import format_duration
from elastic_keras.federation import rounds, scored
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.backbone import Backbone
from elastic_keras.federation.enrolment import Enrolment
from elastic_keras.federation.messages import PRETRAINED, AskToJudge, AskToTrain, Changes, Scores, Weights
from elastic_keras.federation.progress import Progress, SolvedHead
from elastic_keras.federation.roster import none_answered
from elastic_keras.federation.scored import ScoresByBoard
from elastic_keras.federation.shared_head import HeadSolver
from elastic_keras.heads.leave_out import clearly_better
from elastic_keras.records.federation import BoardEffort, SharedRound
from elastic_keras.records.training import Rung
from elastic_keras.session.session import USABLE

_HEAD_AGAIN = 1.15  # times the first head's time
_FIRST_OVERHEAD = 12.0  # seconds for a round's messages and judging, until one has been timed
_SHORTEST_ROUND = 5.0  # seconds
_LEAST_PASSES = 2  # a round shorter than this many forward passes over a board's photos goes on tracing
_RATE_SHARE = 0.25  # of one machine's rate, since exits start from zero and their first gradients are noise
_MOST_UNDONE = 3  # rounds in a row
_GRACE = 0.5  # beyond a round's deadline, as a share of the round
_LEAST_GRACE = 20.0  # seconds


class Boards:
    def __init__(
        self,
        backbone: Backbone,
        enrolment: Enrolment,
        progress: Progress,
        clock: Clock,
        most_rounds: int,
        save: Callable[[], None],
    ) -> None:
        self._backbone = backbone
        self._settings = backbone.settings
        self._enrolment = enrolment
        self._agreement = enrolment.agreement
        self._progress = progress
        self._clock = clock
        self._most_rounds = most_rounds
        self._save = save

    def climb(self) -> None:
        progress = self._progress
        if not progress.rungs:
            self._climb("one pass", PRETRAINED)
        while not progress.stop_reason:
            progress.stop_reason = self._round()
            self._save()
        if progress.weights and any(row.kept for row in progress.rounds) and len(progress.rungs) < 2:
            self._climb("elastic rounds", progress.weights)

    def _climb(self, name: str, weights: Weights) -> None:
        progress, task = self._progress, self._agreement.task
        self._clock.enter("head")
        self._enrolment.admit_newcomers()
        console.say("Solving the head with the boards.")
        head = HeadSolver(self._enrolment, weights, self._backbone.taps.widths).solve()
        kept = not progress.head or self._beats(head, progress.head)
        held = scored.joined(head.held)
        score = task.main_score(held.logits, held.labels)
        console.say(f"{name.capitalize()}: {task.shown(score)} on {len(held.labels)} held-out images.")
        if kept:
            progress.head = head
            progress.head_is_trained = weights is not PRETRAINED
        else:
            progress.stop_reason = "training the backbone did not beat the one-pass head"
        progress.rungs.append(
            Rung(
                name=name,
                seconds=self._clock(),
                estimated_accuracy=score,
                examples=len(held.labels),
                kept=kept,
            )
        )
        self._save()

    def _beats(self, new: SolvedHead, old: SolvedHead) -> bool:
        """Never if boards that left have taken most of a class with them."""
        pair = scored.paired(new.held, old.held)
        if not pair or (2 * new.shared.counts < old.shared.counts).any():
            return False
        return clearly_better(pair[0].logits, pair[1].logits, pair[0].labels, self._agreement.task)

    def _helped(self, new: ScoresByBoard) -> bool:
        zeros = {name: Scores(np.zeros_like(each.logits), each.labels) for name, each in new.items()}
        pair = scored.paired(new, self._progress.exit_scores or zeros)
        if not pair:
            return False
        after, before = (
            self._agreement.task.score(each.logits, each.labels).calibrated_loss for each in pair
        )
        return after < before

    def _round(self) -> str:
        """Returns the reason to stop, if there is one."""
        progress = self._progress
        done = len(progress.rounds)
        if not self._settings.budget:
            return "one pass is done; a new run with a budget goes further"
        if self._backbone.anatomy.head.all():
            return "the model's other layers are frozen"
        if done >= _MOST_UNDONE and not any(row.kept for row in progress.rounds[-_MOST_UNDONE:]):
            return "more training did not improve validation"
        self._clock.enter("rounds")
        self._enrolment.admit_newcomers(_LEAST_GRACE)
        left = USABLE * self._settings.budget - self._clock() - _HEAD_AGAIN * progress.rungs[0].seconds
        overhead = min(
            (max(row.took - row.seconds, 0) for row in progress.rounds[-2:]), default=_FIRST_OVERHEAD
        )
        slowest_pass = max(row.examples * row.pace for row in progress.rows.values())
        shortest = max(_SHORTEST_ROUND, _LEAST_PASSES * slowest_pass)
        to_go = min(self._most_rounds - done, int(left / (overhead + shortest)))
        if to_go < 1:
            return (
                "the planned rounds are done" if done else "the time left could not pay for training deeper"
            )

        assert progress.head
        began = self._clock()
        seconds = left / to_go - overhead
        start = progress.weights or rounds.first_weights(self._backbone, progress.head)
        cosine = (1 + math.cos(math.pi * done / (done + to_go))) / 2
        undone = sum(not row.kept for row in progress.rounds)
        rate = (
            (self._settings.learning_rate or _RATE_SHARE * self._settings.record.adam_rate)
            * cosine
            / 2**undone
        )
        merger, efforts = self._train(start, done + 1, seconds, rate)
        candidate = merger.merged()
        judged = self._judged(candidate)
        kept = self._helped(judged)
        scores = scored.joined(judged)
        score = self._agreement.task.main_score(scores.logits, scores.labels)
        console.say(
            f"Round {done + 1}: {self._agreement.task.shown(score)} held out; {'kept' if kept else 'undone'}."
        )
        progress.weights = candidate if kept else start
        if kept:
            progress.exit_scores = judged
            progress.importance = merger.importance()
            progress.digests_in_rounds |= self._enrolment.digests_of(efforts)
        progress.rounds.append(
            SharedRound(
                seconds=seconds,
                took=self._clock() - began,
                learning_rate=rate,
                boards=efforts,
                validation_accuracy=score,
                kept=kept,
            )
        )
        return ""

    def _train(
        self, start: Weights, number: int, seconds: float, rate: float
    ) -> tuple[rounds.Merger, dict[str, BoardEffort]]:
        """A board that comes late gets what is left, unless that is under half."""
        merger = rounds.Merger(self._backbone, start)
        efforts: dict[str, BoardEffort] = {}
        end = time.monotonic() + seconds
        importance = self._progress.importance or [0.0] * len(self._backbone.anatomy.tensors)

        def question(photos: Agreement) -> AskToTrain | None:
            left = end - time.monotonic()
            if left < seconds / 2:
                return None
            return AskToTrain(number, left, rate, self._settings.augment, importance)

        def take(board: str, photos: Agreement, changes: Changes) -> None:
            tensors = merger.add(changes, photos.examples)
            efforts[board] = BoardEffort(seconds=changes.seconds, steps=changes.steps, tensors=tensors)

        console.say(f"Round {number}: the boards train for {format_duration(seconds)}.")
        self._enrolment.ask(question, Changes, take, start, seconds + max(_GRACE * seconds, _LEAST_GRACE))
        return merger, efforts

    def _judged(self, weights: Weights) -> ScoresByBoard:
        found: ScoresByBoard = {}

        def most(photos: Agreement) -> int:
            return scored.share_of(scored.JUDGED, photos, self._agreement)

        def take(board: str, photos: Agreement, answer: Scores) -> None:
            found[board] = scored.checked_scores(answer, self._agreement, most(photos))

        if not self._enrolment.ask(lambda photos: AskToJudge(most(photos)), Scores, take, weights):
            raise none_answered("judge the round")
        return found
