"""Find a board whose labels contradict those of the others, before its sums reach the head.

Each board sends a *pattern*: how a few hashed features move with each output. Two boards are compared only on
the differences between outputs that both have photos of. So other classes, or another camera, are no
contradiction. Renamed classes, inverted labels, other units and labels that belong to other photos are.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from msgspec import Struct
from scipy import linalg, sparse
from scipy.optimize import linear_sum_assignment

from elastic_keras.federation.wire import ANY_FINITE, checked

WIDTH = 256  # hashed features
MOST_OUTPUTS = 256
_LEAST_FREEDOM = 8  # photos beyond one for each output, without which the noise is not known
_MOST_DIRECTIONS = 128
_SURE = 3.0  # standard errors
_SURE_OF_EXCHANGE = 2.0  # standard errors beyond luck
_CLEAR_EXCHANGE = 0.16  # an exchange of outputs that explains everything gives 0.5
_SAME_DIRECTION = 0.7  # as a cosine
_OTHER_UNITS = 50.0  # boards with unlike ranges of one target can differ in slope by ten times
_NEAR_MEANS = 1.5  # spreads. Farther apart, a feature may well rise on one board and fall on the other
_LIKE_CHANCE = 1.5  # times what labels drawn at random would explain
_BEYOND_CHANCE = 3.0


class Pattern(Struct, frozen=True, kw_only=True):
    """The regression of the features on the targets, over `count` groups of related photos.

    `scatter` is the centred targets' product with themselves, and `slopes` has a row for each output.
    `noise` is the covariance of what the regression leaves.
    """

    count: int
    means: np.ndarray
    scatter: np.ndarray
    slopes: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(cls, z: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> "Pattern":
        """A burst counts as one photo, or its likeness would pass for evidence."""
        _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        averaging = sparse.csr_array((1 / sizes[groups], (groups, np.arange(len(groups)))))
        z = averaging @ z
        z -= z.mean(axis=0)
        targets = averaging @ targets.astype(float)
        means = targets.mean(axis=0)
        targets -= means
        scatter = targets.T @ targets
        inverse, rank = _inverse(scatter)
        freedom = len(z) - rank - 1
        if freedom < _LEAST_FREEDOM:
            scatter = inverse = np.zeros_like(scatter)
        slopes = inverse @ (targets.T @ z)
        residuals = z - targets @ slopes
        noise = (residuals.T @ residuals / max(freedom, 1)).astype(np.float32)
        return cls(count=len(z), means=means, scatter=scatter, slopes=slopes, noise=noise)

    def check(self, outputs: int, width: int) -> None:
        checked(self.means, "pattern", (outputs,), ANY_FINITE)
        checked(self.scatter, "pattern", (outputs, outputs), ANY_FINITE)
        checked(self.slopes, "pattern", (outputs, width), ANY_FINITE)
        checked(self.noise, "pattern", (width, width))

    @property
    def spreads(self) -> np.ndarray:
        return np.sqrt(np.abs(self.scatter.diagonal()) / max(self.count, 1))


def _inverse(scatter: np.ndarray) -> tuple[np.ndarray, int]:
    """With its rank. An output that never varies has no part in it."""
    return linalg.pinvh(scatter, atol=1e-18, rtol=1e-9, return_rank=True)


@dataclass(frozen=True)
class Comparison:
    """`suspects` says for each of two boards whether it may be the wrong one. `agree` needs evidence."""

    suspects: tuple[bool, bool] = (False, False)
    agree: bool = False


class _Effects:
    """A board's slopes, each weighed by how well both boards know it, in units of the features' noise."""

    def __init__(self, pattern: Pattern, weighing: np.ndarray, whitening: np.ndarray) -> None:
        self.pattern = pattern
        self.rows = weighing @ pattern.slopes @ whitening
        self.size = float(np.linalg.norm(self.rows))
        inverse, rank = _inverse(pattern.scatter)
        variances = linalg.eigvalsh(weighing @ inverse @ weighing)
        self.error = math.sqrt(max(variances[-1], 1e-18))  # the standard error, in the worst direction

        noise = np.trace(pattern.noise)
        plain = np.sum(np.square(weighing @ pattern.slopes))
        self.signal_share = 1 - variances.sum() * noise / (plain or 1)
        explained = np.sum(pattern.slopes * (pattern.scatter @ pattern.slopes))
        self.times_chance = explained / (rank * noise + 1e-18)  # labels drawn at random give 1

    def along(self, other: "_Effects") -> float:
        return float(np.sum(self.rows * other.rows) / (other.size or 1))


def _whitening(first: Pattern, second: Pattern) -> np.ndarray:
    """Directions that so few photos cannot have shown get about the variance that one of them adds."""
    count = max(first.count + second.count, 1)
    noise = (first.count * first.noise.astype(float) + second.count * second.noise) / count
    variances, directions = linalg.eigh(noise)
    unseen = np.abs(variances).sum() / min(count, _MOST_DIRECTIONS) + 1e-12
    return directions / np.sqrt(np.abs(variances) + unseen)


def compare(first: Pattern, second: Pattern) -> Comparison:
    # The parallel sum: it is large only for differences between outputs that vary on both boards.
    shared = first.scatter @ _inverse(first.scatter + second.scatter)[0] @ second.scatter
    values, vectors = linalg.eigh((shared + shared.T) / 2)
    is_shared = values > 1e-6 * min(np.trace(first.scatter), np.trace(second.scatter)) + 1e-18
    if not is_shared.any():
        return Comparison()
    weighing = vectors[:, is_shared] * np.sqrt(values[is_shared]) @ vectors[:, is_shared].T
    whitening = _whitening(first, second)
    a = _Effects(first, weighing, whitening)
    b = _Effects(second, weighing, whitening)
    exchanged = _evidence_of_exchange(a, b)
    if exchanged > _SURE_OF_EXCHANGE or _is_magnified(a, b) or _is_magnified(b, a):
        return Comparison(suspects=(True, True))
    suspects = _is_unrelated(a, b), _is_unrelated(b, a)
    return Comparison(suspects, agree=not any(suspects) and exchanged <= 0 and a.along(b) > _SURE * a.error)


def _evidence_of_exchange(a: _Effects, b: _Effects) -> float:
    """By how many standard errors the outputs match better in another order, or with the other sign."""
    likeness = a.rows @ b.rows.T
    gaps = np.abs(a.pattern.means[:, None] - b.pattern.means)
    may_flip = gaps <= _NEAR_MEANS * (a.pattern.spreads[:, None] + b.pattern.spreads)
    signs = np.where(may_flip & (likeness < 0), -1, 1)
    own, partner = linear_sum_assignment(signs * likeness, maximize=True)
    exchange = np.zeros_like(likeness)
    exchange[own, partner] = signs[own, partner]
    exchange -= np.eye(len(exchange))

    gain = np.sum(exchange * likeness)
    change_a = np.linalg.norm(exchange.T @ a.rows)
    change_b = np.linalg.norm(exchange @ b.rows)
    error = max(a.error * change_b, b.error * change_a)
    if gain <= _CLEAR_EXCHANGE * change_a * change_b or not error:
        return 0.0
    is_used = a.rows.any(axis=1)
    moved = np.count_nonzero(exchange.diagonal()[is_used])
    by_luck = math.sqrt(moved * math.log(2 * is_used.sum()) / 2)  # what the best of so many exchanges gains
    return float(gain / error - by_luck)


def _is_magnified(large: _Effects, small: _Effects) -> bool:
    effect = large.along(small)
    return effect > _SAME_DIRECTION * large.size and effect - _SURE * large.error > _OTHER_UNITS * small.size


def _is_unrelated(suspect: _Effects, other: _Effects) -> bool:
    """Whether its labels tell nothing about its photos, where the other's effects would be plain to see."""
    least_expected = other.signal_share * other.size / 2
    found = suspect.along(other) + _SURE * suspect.error
    is_telling = suspect.times_chance < _LIKE_CHANCE and other.times_chance > _BEYOND_CHANCE
    return bool(is_telling and found < least_expected)


def outvoted(patterns: Mapping[str, Pattern]) -> tuple[list[str], list[str]]:
    """The boards that the others contradict; and those that contradict each other with no majority."""
    against: dict[str, set[str]] = {name: set() for name in patterns}
    backing: dict[str, set[str]] = {name: {name} for name in patterns}
    names = list(patterns)
    for index, first in enumerate(names):
        for second in names[:index]:
            found = compare(patterns[first], patterns[second])
            for name, other, is_suspect in zip((first, second), (second, first), found.suspects, strict=True):
                if is_suspect:
                    against[name].add(other)
                if found.agree:
                    backing[name].add(other)

    left = set(names)

    def excess(name: str) -> int:
        return len(against[name] & left) - len(backing[name] & left)

    while suspects := sorted(name for name in left if against[name] & left):
        worst = max(suspects, key=excess)
        equals = [
            name for name in against[worst] & left if worst in against[name] and excess(name) == excess(worst)
        ]
        if equals:
            return sorted(set(names) - left), sorted([worst, *equals])
        left.remove(worst)
    return sorted(set(names) - left), []


def contradicts(pattern: Pattern, trusted: Mapping[str, Pattern]) -> bool:
    """Whether more of the trusted boards speak against it than for it."""
    found = [compare(pattern, other) for other in trusted.values()]
    return sum(each.suspects[0] for each in found) > sum(each.agree for each in found)
