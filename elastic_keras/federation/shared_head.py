"""The server's part of solving the head, in four exchanges: moments, trial sums, sums and held-out scores."""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse

from elastic_keras.errors import ElasticError
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.enrolment import Enrolment
from elastic_keras.federation.messages import (
    AskMoments,
    AskScores,
    AskSums,
    AskTrialSums,
    FeatureMoments,
    LastLayer,
    Question,
    Scores,
    SharedHead,
    Sums,
    TotalSums,
    Weights,
)
from elastic_keras.federation.progress import SolvedHead
from elastic_keras.federation.roster import Answer, none_answered
from elastic_keras.federation.scored import JUDGED, ScoresByBoard, checked_scores, joined, share_of
from elastic_keras.federation.totals import BoardTotals
from elastic_keras.federation.wire import Refusal, at_most, checked
from elastic_keras.heads import pooled, unknown
from elastic_keras.heads.leave_out import Calibrated
from elastic_keras.heads.pooled import Moments
from elastic_keras.heads.ridge import USUAL_PENALTY, Solution, Tuning
from elastic_keras.heads.scaling import Scaling, Widths, width_of
from elastic_keras.heads.sums import HASHED_WIDTH, hashing, packed
from elastic_keras.heads.unknown import Novelty

AT_ONCE = 16  # boards that send or get sums, since Flower holds each message until it is whole


class HeadSolver:
    """For the features that the backbone has with these `weights`."""

    def __init__(self, boards: Enrolment, weights: Weights, widths: Widths) -> None:
        self._boards = boards
        self._agreement = boards.agreement
        self._weights = weights
        self._widths = widths

    def solve(self) -> SolvedHead:
        task = self._agreement.task
        moments = self._moments()
        scaling = Scaling.of_moments(moments, self._widths)
        tuning = self._tuning(moments, scaling)

        scaling = scaling.weighted(tuning.weights)
        projection = hashing(scaling, HASHED_WIDTH)
        totals, boards = self._totals(AskSums(moments, tuning.weights), projection)
        novelty = Novelty(scaling.mean, scaling.factor, np.linalg.qr(totals.sketch)[0])
        without_held = totals.fitted.solve(tuning.penalty)
        held, distances = self._held_out(np.vstack([projection @ without_held, without_held[-1:]]), novelty)
        scores = joined(held)
        calibrated = Calibrated.of(scores.logits, scores.labels, task)

        totals.fitted.merge(totals.held)
        weights = totals.fitted.solve(tuning.penalty)
        equations = totals.fitted.filled(weights)
        head = Solution.of(
            projection @ weights, weights[-1], scaling, tuning.penalty, calibrated, scores.labels
        ).head

        used = np.repeat(np.array(tuning.weights) > 0, list(map(sum, self._widths)))
        novelty = Novelty(novelty.mean[used], novelty.factor[used], novelty.directions[used])
        top = task.top_probabilities(calibrated.logits)
        calibration = np.stack(np.broadcast_arrays(calibrated.scale, calibrated.offset, head.bias)[:2])
        shared = SharedHead(
            layer=LastLayer(head.kernel, head.bias, tuning.weights),
            penalty=tuning.penalty,
            counts=totals.counts,
            sums=TotalSums(
                equations.count,
                packed(equations.squares),
                equations.products.copy(),
                scaling.mean[used],
                scaling.factor[used],
                calibration,
            ),
            novelty=novelty.limited(distances, top) if len(distances) >= unknown.FEWEST else None,
        )
        held = {
            name: Scores((calibrated.scale * each.logits + calibrated.offset).astype(np.float32), each.labels)
            for name, each in held.items()
        }
        digests = sorted(self._boards.digests_of(boards))
        return SolvedHead(shared=shared, moments=moments, held=held, boards=boards, digests=digests)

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

    def _totals(self, question: Question, projection: sparse.csr_array) -> tuple[BoardTotals, list[str]]:
        """Also the boards that they are from."""
        totals = BoardTotals(projection, self._agreement)

        def take(board: str, photos: Agreement, answer: Sums) -> None:
            totals.add(answer, photos.examples)

        return totals, self._ask(lambda _: question, Sums, take, AT_ONCE)

    def _tuning(self, moments: np.ndarray, scaling: Scaling) -> Tuning:
        projection, blocks = pooled.hashing_by_depth(scaling)
        trial, _ = self._totals(AskTrialSums(moments), projection)
        _require_held(trial.held.examples)
        usual = trial.fitted.solve(USUAL_PENALTY) if trial.fitted.has_gaps or trial.held.has_gaps else None
        return pooled.tuned(trial.fitted.filled(usual), trial.held.filled(usual), blocks)

    def _held_out(self, kernel: np.ndarray, novelty: Novelty) -> tuple[ScoresByBoard, np.ndarray]:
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

        self._ask(lambda photos: AskScores(kernel, novelty, most(photos)), Scores, take)
        _require_held(sum(map(len, distances)))
        return held, np.concatenate(distances)


def _require_held(count: int) -> None:
    if count < 2:
        raise ElasticError("The boards have too few photos of each class to hold any out. Add photos.")
