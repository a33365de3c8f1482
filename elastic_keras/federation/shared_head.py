"""The server's part of solving the head, in four exchanges: moments, trial sums, sums and held-out scores."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from elastic_keras.errors import ElasticError
from elastic_keras.federation import trial
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.enrolment import Enrolment
from elastic_keras.federation.messages import (
    AskMoments,
    AskScores,
    AskSums,
    AskTrialSums,
    FeatureMoments,
    FeatureSums,
    Question,
    Scores,
    Weights,
)
from elastic_keras.federation.pooled import Moments
from elastic_keras.federation.progress import Origin
from elastic_keras.federation.roster import Answer, none_answered
from elastic_keras.federation.scored import JUDGED, ScoresByBoard, checked_scores, joined, share_of
from elastic_keras.federation.sent_head import pooled_statistics
from elastic_keras.federation.totals import BoardTotals
from elastic_keras.federation.wire import Refusal, at_most, checked
from elastic_keras.heads import unknown
from elastic_keras.heads.equations import Projection
from elastic_keras.heads.head import Head, HeldOut
from elastic_keras.heads.leave_out import Calibration
from elastic_keras.heads.linear import Linear
from elastic_keras.heads.scaling import Scaling, Widths, columns_of, width_of
from elastic_keras.heads.tuning import USUAL_PENALTY, Tuning
from elastic_keras.heads.unknown import Novelty

AT_ONCE = 16  # boards that send or get sums, since Flower holds each message until it is whole


class HeadSolver:
    """For the features that the backbone has with these `weights`."""

    def __init__(self, boards: Enrolment, weights: Weights, widths: Widths) -> None:
        self._boards = boards
        self._agreement = boards.agreement
        self._weights = weights
        self._widths = widths

    def solve(self) -> tuple[Head, Origin]:
        """The head is judged and calibrated without the held-out photos, and then fitted to those too."""
        task = self._agreement.task
        moments = self._moments()
        scaling = Scaling.of_moments(moments, self._widths)
        tuning = self._tuning(moments, scaling)

        projection = Projection.of(scaling.weighted(tuning.weights))
        totals, boards = self._totals(AskSums(moments, tuning.weights), projection)
        directions = np.linalg.qr(totals.sketch)[0]
        novelty = Novelty(projection.scaling.mean, projection.scaling.factor, directions)
        held, distances = self._held_out(projection.before(totals.fitted.solve(tuning.penalty)), novelty)
        calibration = Calibration.of(held.logits, held.labels, task)
        held = replace(held, logits=calibration(held.logits))

        totals.fitted.merge(totals.held)
        hashed_head = totals.fitted.solve(tuning.penalty)
        used = columns_of(self._widths, tuning.used)
        novelty = Novelty(novelty.mean[used], novelty.factor[used], directions[used])
        statistics = pooled_statistics(
            projection.of_depths(tuning.used),
            tuning,
            totals.fitted.filled(hashed_head),
            calibration,
            novelty.limited(distances, task.top_probabilities(held.logits))
            if len(held) >= unknown.FEWEST
            else None,
            self._agreement,
        )
        head = Head(calibration.after(projection.before(hashed_head)), tuning, held, statistics)
        digests = sorted(self._boards.digests_of(boards))
        return head, Origin(boards=boards, digests=digests, moments=moments, counts=totals.counts)

    def _ask(
        self,
        question_for: Callable[[Agreement], Question],
        expected: type[Answer],
        take: Callable[[str, Agreement, Answer], None],
        at_once: float = math.inf,
    ) -> list[str]:
        answered = self._boards.ask(question_for, expected, take, self._weights, at_once=at_once)
        if not answered:
            raise none_answered("solve the head")
        return answered

    def _moments(self) -> np.ndarray:
        found = Moments()

        def take(board: str, photos: Agreement, answer: FeatureMoments) -> None:
            mean, spread = checked(answer.moments, "moments", (2, width_of(self._widths)), 1e9).astype(float)
            found.add(at_most(answer.examples, "number of examples", photos.examples), mean, spread**2)

        self._ask(lambda _: AskMoments(), FeatureMoments, take)
        return found.arrays().astype(np.float32)

    def _totals(self, question: Question, projection: Projection) -> tuple[BoardTotals, list[str]]:
        """Also the boards that they are from."""
        totals = BoardTotals(projection, self._agreement)

        def take(board: str, photos: Agreement, answer: FeatureSums) -> None:
            totals.add(answer, photos.examples)

        return totals, self._ask(lambda _: question, FeatureSums, take, AT_ONCE)

    def _tuning(self, moments: np.ndarray, scaling: Scaling) -> Tuning:
        projection, widths = trial.projection_by_depth(scaling)
        totals, _ = self._totals(AskTrialSums(moments), projection)
        _require_held(totals.held.examples)
        has_gaps = totals.fitted.has_gaps or totals.held.has_gaps
        usual = totals.fitted.solve(USUAL_PENALTY) if has_gaps else None
        return trial.tuned(totals.fitted.filled(usual), totals.held.filled(usual), widths)

    def _held_out(self, head: Linear, novelty: Novelty) -> tuple[HeldOut, np.ndarray]:
        """Also those photos' distances from the usual."""
        held: ScoresByBoard = {}
        distances: list[np.ndarray] = []

        def most(photos: Agreement) -> int:
            return share_of(JUDGED, photos, self._agreement)

        def take(board: str, photos: Agreement, answer: Scores) -> None:
            scores = checked_scores(answer, self._agreement, most(photos))
            if answer.distances is None:
                raise Refusal("its scores have no distances")
            distances.append(checked(answer.distances, "distances", (len(scores.labels),), 1e12))
            held[board] = scores

        self._ask(lambda photos: AskScores(head, novelty, most(photos)), Scores, take)
        _require_held(sum(map(len, distances)))
        return joined(held), np.concatenate(distances)


def _require_held(count: int) -> None:
    if count < 2:
        raise ElasticError("The boards have too few photos of each class to hold any out. Add photos.")
