"""The ladder's one pass for a task that looks at each place, where the examples are on many boards."""

import uuid
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from elastic_keras.common import console
from elastic_keras.common.clock import Clock
from elastic_keras.errors import ElasticError
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.disclosure import FEWEST_PHOTOS
from elastic_keras.federation.enrolment import Enrolment
from elastic_keras.federation.messages import (
    PRETRAINED,
    AskLeftOut,
    AskStatistics,
    AskToTest,
    LeftOut,
    Offer,
    Weights,
)
from elastic_keras.federation.place_backbone import PlaceBackbone
from elastic_keras.federation.progress import Origin, Progress
from elastic_keras.federation.roster import none_answered
from elastic_keras.federation.scored import share_of
from elastic_keras.federation.shared_head import AT_ONCE
from elastic_keras.federation.wire import Refusal
from elastic_keras.heads.head import HeldOut
from elastic_keras.recipes.ladder import ONE_PASS, Climb
from elastic_keras.recipes.places.method import SolvedHead
from elastic_keras.records.training import Training

_LEAST_SCORED = 3 * FEWEST_PHOTOS  # on a board that has as many


class PlaceBoards:
    """A `ladder.Site`. The `progress` keeps the merged statistics as its weights, and `save` writes it."""

    def __init__(
        self,
        backbone: PlaceBackbone,
        enrolment: Enrolment,
        progress: Progress,
        clock: Clock,
        save: Callable[[], None],
    ) -> None:
        settings = backbone.settings
        self.task = enrolment.agreement.task.for_rates(settings.miss_rate, settings.false_alarms)
        self.clock = clock
        self._backbone = backbone
        self._enrolment = enrolment
        self._agreement = enrolment.agreement
        self._progress = progress
        self._save = save
        self._sharing = backbone.sharing(self._agreement)
        self._sharing.check(self.task)
        self.climb = Climb(progress.training, self._solved() if progress.training.rungs else None)

    def first_head(self) -> SolvedHead:
        self._enrolment.admit_newcomers()
        console.say("Solving the head with the boards.")
        total, origin, boards = self._merged()
        for number in range(len(self._sharing.visits())):
            total = self._visited(total, number, boards)
        self._progress.weights = self._as_weights(total)
        self._progress.origins[ONE_PASS] = origin
        return self._solved()

    def _merged(self) -> tuple[Any, Origin, list[str]]:
        """Also the boards that have answered. Those that have sent sums are in the origin."""
        sharing = self._sharing
        total = None
        summing: list[str] = []
        digests: set[str] = set()

        def take(board: str, photos: Agreement, offer: Offer) -> None:
            nonlocal total
            if not self._enrolment.digests_of([board]).issuperset(offer.digests):
                raise Refusal("its statistics are of other photos than it has counted")
            if offer.arrays:
                own = sharing.unpacked(offer.arrays, len(offer.digests))
                total = own if total is None else self._backbone.method.merged(total, own)
                summing.append(board)
            else:
                self._enrolment.note(board, f"sends no sums, since it has too few {sharing.summed_photos}")
            digests.update(offer.digests)

        boards = self._enrolment.ask(lambda _: AskStatistics(), Offer, take, PRETRAINED, at_once=AT_ONCE)
        if not boards:
            raise none_answered("solve the head")
        if total is None:
            raise ElasticError(
                f"No board has enough {sharing.summed_photos} to send their sums. One needs {FEWEST_PHOTOS}, "
                f"or {sharing.fewest} with --allow_few."
            )
        counts = self._agreement.counts
        return (
            total,
            Origin(boards=summing, digests=sorted(digests), moments=np.empty(0), counts=counts),
            boards,
        )

    def _visited(self, total: Any, number: int, boards: list[str]) -> Any:
        visit = self._sharing.visits()[number]
        answers = {}

        def question(photos: Agreement) -> AskLeftOut:
            share = share_of(self._sharing.most_scored, photos, self._agreement)
            return AskLeftOut(number, max(share, _LEAST_SCORED))

        def take(board: str, photos: Agreement, answer: LeftOut) -> None:
            answers[board] = visit.read(answer.arrays, photos.examples)

        weights = self._as_weights(total)
        if not self._enrolment.ask(question, LeftOut, take, weights, at_once=AT_ONCE, only=boards):
            raise none_answered("score their photos")
        return visit.applied(total, [answers[board] for board in sorted(answers)])

    def _as_weights(self, total: Any) -> Weights:
        return Weights(uuid.uuid4().hex, self._sharing.packed(total))

    def _solved(self) -> SolvedHead:
        self._backbone.use(self.weights)
        return self._backbone.solved(self._agreement)

    def further_heads(self) -> Iterator[tuple[str, SolvedHead]]:
        return iter(())

    def plan_round(self) -> str:
        self._save()
        return self._sharing.stop_reason

    def train_round(self) -> tuple[str, HeldOut | None, HeldOut]:
        raise AssertionError("no round was planned")

    def end_round(self, kept: bool) -> None:
        raise AssertionError("no round was planned")

    def needs_head_again(self) -> bool:
        return False

    def head_again(self) -> None:
        return None

    # The finished model

    @property
    def weights(self) -> Weights:
        assert self._progress.weights
        return self._progress.weights

    def ask_to_test(self, met: list[str], most: int) -> AskToTest:
        return AskToTest(None, None, met, most)

    def sent_head(self) -> None:
        """Each board solves it from the `weights`."""

    def describe(self, training: Training) -> None:
        training.train_examples = len(self._progress.origin.digests or ())
