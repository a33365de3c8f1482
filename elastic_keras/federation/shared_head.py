"""The head in four exchanges: the features' moments, trial sums, the sums, and held-out scores.

Each exchange is here twice, as what a board answers and as what the server does with the answers.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from elastic_keras.errors import ElasticError
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.messages import Fields, Message, Refusal, share_of
from elastic_keras.federation.roster import Member
from elastic_keras.heads import pooled, unknown
from elastic_keras.heads.leave_out import Calibrated, clearly_better
from elastic_keras.heads.pooled import Moments, Total, chunks_of
from elastic_keras.heads.ridge import Solution, Tuning
from elastic_keras.heads.scaling import Scaling, Widths, width_of
from elastic_keras.heads.sums import HASHED_WIDTH, hashed, hashing, packed
from elastic_keras.heads.unknown import Novelty

PARTS = ("fitted", "held")
JUDGED = 4096  # held-out scores that the server takes, from all the boards together
_CHUNK = 256
_LARGEST_MEAN_SQUARE = 1e6  # of a row. Over all the boards it is about 3

Take = Callable[[Member, Message], None]
Ask = Callable[[str, Callable[[Member], Fields], Take], list[str]]


def _scaling(request: Message, widths: Widths) -> Scaling:
    return Scaling(widths, *request.array("scaling", (2, width_of(widths)), 1e30).astype(np.float32))


def _hashing(scaling: Scaling, is_trial: bool) -> sparse.csr_array:
    return pooled.hashing_by_depth(scaling)[0] if is_trial else hashing(scaling, HASHED_WIDTH)


@dataclass(frozen=True, eq=False)
class Local:
    """A board's features, which may lie on its disk. `rows` has those of each of the two parts."""

    x: np.ndarray
    labels: np.ndarray
    rows: dict[str, np.ndarray]
    widths: Widths
    agreement: Agreement

    def moments(self, request: Message) -> Fields:
        found = Moments()
        for rows in chunks_of(np.arange(len(self.x)), _CHUNK):
            found.add(len(rows), (x := self.x[rows]).mean(axis=0), x.var(axis=0))
        return {"examples": found.count, "moments": found.arrays().astype(np.float32)}

    def trial_sums(self, request: Message) -> Fields:
        return self._sums(_scaling(request, self.widths), is_trial=True)

    def sums(self, request: Message) -> Fields:
        """With the features' main directions, as far as their product with random ones shows them."""
        scaling, task = _scaling(request, self.widths), self.agreement.task
        random = np.random.default_rng(0).standard_normal((len(scaling.mean), unknown.DIRECTIONS), np.float32)
        scaled = (
            (self.x[rows] - scaling.mean) * scaling.factor for rows in chunks_of(self.rows["fitted"], _CHUNK)
        )
        targets = task.encoded(self.labels, self.agreement.outputs)
        return {
            **self._sums(scaling, is_trial=False),
            "sketch": sum(z.T @ (z @ random) for z in scaled),
            "counts": np.array([len(targets)])
            if task.name == "regression"
            else targets.sum(axis=0, dtype=int),
        }

    def _sums(self, scaling: Scaling, is_trial: bool) -> Fields:
        agreement, projection = self.agreement, _hashing(scaling, is_trial)
        width = projection.shape[1] + agreement.outputs

        def joined(rows: np.ndarray) -> np.ndarray:
            z = hashed(self.x[rows], scaling, projection, agreement.weights(self.labels[rows]))
            return np.hstack([z, z[:, -1:] * agreement.task.encoded(self.labels[rows], agreement.outputs)])

        found: Fields = {}
        for part, rows in self.rows.items():
            blocks = (np.vstack([*map(joined, chunks_of(block, _CHUNK))]) for block in chunks_of(rows, width))
            found.update({part: len(rows), f"{part} sums": pooled.root_of(blocks, width)})
        return found

    def scores(self, request: Message) -> Fields:
        scaling, rows = _scaling(request, self.widths), self.rows["held"][: request.count("most")]
        kernel = request.array("kernel", (len(scaling.mean) + 1, self.agreement.outputs))
        directions = request.array(
            "directions", (len(scaling.mean), min(len(scaling.mean), unknown.DIRECTIONS))
        )
        familiar, scores, distances = Novelty(scaling.mean, scaling.factor, directions), [], []
        for x in (self.x[chunk] for chunk in chunks_of(rows, _CHUNK) or [rows]):
            scores.append((x - scaling.mean) * scaling.factor @ kernel[:-1] + kernel[-1])
            distances.append(familiar.distance(x))
        return {"scores": np.vstack(scores), "labels": self.labels[rows], "distances": np.hstack(distances)}


@dataclass(frozen=True, eq=False)
class Scored:
    """Examples' logits and labels, and the name of each one's board."""

    logits: np.ndarray
    labels: np.ndarray
    boards: list[str]

    @classmethod
    def of(cls, answers: dict[str, tuple[np.ndarray, np.ndarray]]) -> "Scored":
        names = sorted(answers)
        logits, labels = (np.concatenate([answers[name][i] for name in names]) for i in (0, 1))
        return cls(logits, labels, [name for name in names for _ in answers[name][1]])

    def by_board(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        names, starts = np.unique(self.boards, return_index=True)
        parts = (np.split(array, starts[1:]) for array in (self.logits, self.labels))
        return dict(zip(names.tolist(), zip(*parts, strict=True), strict=False))

    def paired_with(self, other: "Scored") -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Its logits, the other's and the labels, of the boards that scored the same examples for both."""
        ours, theirs = self.by_board(), other.by_board()
        same = [name for name in ours if name in theirs and np.array_equal(ours[name][1], theirs[name][1])]
        if not same:
            return None
        new, old = (Scored.of({name: found[name] for name in same}) for found in (ours, theirs))
        return new.logits, old.logits, new.labels


@dataclass(frozen=True, eq=False)
class SharedHead:
    """`kernel` takes every depth's features. `totals` and `familiar` are for the depths with any weight.

    `held` has the scores of a head that was solved without those examples.
    """

    kernel: np.ndarray
    bias: np.ndarray
    tuning: Tuning
    moments: np.ndarray
    counts: np.ndarray
    totals: dict[str, Any]
    familiar: Novelty | None
    held: Scored
    boards: list[str]

    def state(self) -> Fields:
        parts = {name: vars(self)[name] and vars(vars(self)[name]) for name in _KINDS}
        return {**vars(self), **parts}

    @classmethod
    def restored(cls, state: Fields) -> "SharedHead":
        return cls(
            **{**state, **{name: state[name] and kind(**state[name]) for name, kind in _KINDS.items()}}
        )

    def beats(self, other: "SharedHead", agreement: Agreement) -> bool:
        """Never if boards that left have taken most of a class with them."""
        paired = self.held.paired_with(other.held)
        is_whole = (2 * self.counts >= other.counts).all()
        return bool(paired and is_whole and clearly_better(*paired, agreement.task))


_KINDS = {"tuning": Tuning, "familiar": Novelty, "held": Scored}


class Adder:
    """Adds boards' sums up as they come, so that it needs as much memory for a thousand as for one."""

    def __init__(self, scaling: Scaling, agreement: Agreement, is_trial: bool) -> None:
        self._agreement, self._is_trial = agreement, is_trial
        self.projection = _hashing(scaling, is_trial)
        self.fitted, self.held = (Total(self.projection.shape[1], agreement.outputs) for _ in PARTS)
        self.sketch = np.zeros((len(scaling.mean), unknown.DIRECTIONS), np.float32)
        self.counts = np.zeros(agreement.outputs, np.int64)

    def add(self, reply: Message, most: int) -> None:
        """`most` is the number of examples that the board has said it has."""
        agreement, fitted = self._agreement, reply.count("fitted", 1, most)
        counts = fitted, reply.count("held", 0, most - fitted)
        roots = [self._root(reply, part, count) for part, count in zip(PARTS, counts, strict=True)]
        if not self._is_trial:
            sketch = reply.array("sketch", self.sketch.shape, _LARGEST_MEAN_SQUARE * fitted)
            self.counts += reply.counts(
                "counts", agreement.outputs, sum(counts), agreement.task_name != "multilabel"
            )
            self.sketch += sketch
        for total, root, count in zip((self.fitted, self.held), roots, counts, strict=True):
            total.add(root, count)

    def _root(self, reply: Message, part: str, count: int) -> np.ndarray:
        width, weights = len(self.fitted.sums), self._agreement.class_weights
        upper = reply.array(f"{part} sums", (pooled.root_size(count, width),))
        root = pooled.unpacked_root(upper, count, width)
        weight = np.square(root[:, self.projection.shape[1] - 1]).sum(
            dtype=float
        )  # the constant counts the rows
        if not 0.99 * count * weights.min() <= weight <= 1.01 * count * weights.max():
            raise Refusal(f"its sums are not those of the {count} examples that it claims")
        if np.linalg.norm(root) ** 2 > _LARGEST_MEAN_SQUARE * weight:
            raise Refusal("its sums are absurdly large")
        return root


def solve(ask: Ask, agreement: Agreement, widths: Widths) -> SharedHead:
    """`ask` puts a request to the boards, hands each answer to a function, and returns who answered."""
    moments = Moments()

    def add_moments(member: Member, reply: Message) -> None:
        mean, spread = reply.array("moments", (2, width_of(widths)), 1e9).astype(float)
        moments.add(reply.count("examples", 1, member.photos.examples), mean, spread**2)

    def added(stage: str, scaling: Scaling, is_trial: bool) -> tuple[Adder, list[str]]:
        adder, request = (
            Adder(scaling, agreement, is_trial),
            {"scaling": np.stack([scaling.mean, scaling.factor])},
        )
        return adder, ask(
            stage, lambda _: request, lambda member, reply: adder.add(reply, member.photos.examples)
        )

    ask("moments", lambda _: {}, add_moments)
    scaling = Scaling.of_moments(moments.arrays().astype(np.float32), widths)
    trial = added("trial sums", scaling, is_trial=True)[0]
    _require_held(trial.held.count)
    tuning = pooled.tuned(trial.fitted, trial.held, pooled.hashing_by_depth(scaling)[1])
    del trial

    adder, boards = added("sums", scaling := scaling.weighted(tuning.weights), is_trial=False)
    familiar = Novelty(scaling.mean, scaling.factor, np.linalg.qr(adder.sketch)[0])
    held, distances = _held_out_scores(ask, agreement, adder, tuning, familiar)
    calibrated = Calibrated.of(held.logits, held.labels, task := agreement.task)
    (total := adder.fitted).merge(adder.held)
    weights = total.solve(tuning.penalty)
    head = Solution.of(
        adder.projection @ weights, weights[-1], scaling, tuning.penalty, calibrated, held.labels
    ).head

    used = np.repeat(np.array(tuning.weights) > 0, list(map(sum, widths)))
    top = task.probabilities(calibrated.logits).max(axis=1) if task.name == "multiclass" else None
    familiar = Novelty(familiar.mean[used], familiar.factor[used], familiar.directions[used])
    totals = {
        **{"squares": packed(total.squares), "products": total.products.copy(), "count": total.count},
        **{"mean": scaling.mean[used], "factor": scaling.factor[used]},
        "calibration": np.stack(np.broadcast_arrays(calibrated.scale, calibrated.offset, head.bias)[:2]),
    }
    return SharedHead(
        head.kernel,
        head.bias,
        tuning,
        moments.arrays().astype(np.float32),
        adder.counts,
        totals,
        familiar.limited(distances, top) if len(distances) >= unknown.FEWEST else None,
        replace(held, logits=calibrated.logits),
        boards,
    )


def most_scores(agreement: Agreement, member: Member, total: int = JUDGED) -> int:
    return share_of(total, member.photos.examples, agreement.examples)


def _held_out_scores(
    ask: Ask, agreement: Agreement, adder: Adder, tuning: Tuning, familiar: Novelty
) -> tuple[Scored, np.ndarray]:
    weights, most = adder.fitted.solve(tuning.penalty), partial(most_scores, agreement)
    request = {
        "scaling": np.stack([familiar.mean, familiar.factor]),
        "kernel": np.vstack([adder.projection @ weights, weights[-1:]]),
        "directions": familiar.directions,
    }
    answers, distances = {}, []

    def take(member: Member, reply: Message) -> None:
        found = agreement.scored(reply, most(member))
        distances.append(reply.array("distances", (len(found[0]),), 1e12))
        answers[member.name] = found

    ask("scores", lambda member: {**request, "most": most(member)}, take)
    _require_held(sum(map(len, distances)))
    return Scored.of(answers), np.concatenate(distances)


def _require_held(count: int) -> None:
    if count < 2:
        raise ElasticError("The boards have too few photos of each class to hold any out. Add photos.")
