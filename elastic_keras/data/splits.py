"""Stratified splitting that keeps related examples together, and seeded orders."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from elastic_keras.data.examples import Examples
from elastic_keras.data.families import SMALLEST_SPLITTABLE, group_numbers

TEST_SHARE = 0.15
_TEST_SLACK = 0.05  # a class's share may be this far off before an image has to change sides
_MOST_MADE_UP = 0.25  # of a class's new images, where its test images have fallen behind


def _shuffled_classes(labels: np.ndarray, seed: int) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    return [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]


def _places_in_class(labels: np.ndarray, seed: int) -> np.ndarray:
    """From 0 up to 1, in a shuffle of each class."""
    places = np.zeros(len(labels))
    for members in _shuffled_classes(labels, seed):
        places[members] = np.arange(len(members)) / len(members)
    return places


@dataclass(frozen=True)
class Quota:
    """How many examples of each class to hold out. Only groups that are too large lead to the `utmost`."""

    least: np.ndarray
    most: np.ndarray
    utmost: np.ndarray

    @classmethod
    def of(cls, sizes: np.ndarray, least_share: float, most_share: float) -> "Quota":
        """A tiny class gives none."""
        counts = [np.maximum(np.round(share * sizes), 1) for share in (least_share, most_share)]
        return cls(*np.where(sizes >= SMALLEST_SPLITTABLE, [*counts, sizes // 2], 0))

    @classmethod
    def for_test(cls, sizes: np.ndarray) -> "Quota":
        return cls.of(sizes, TEST_SHARE - _TEST_SLACK, TEST_SHARE + _TEST_SLACK)

    def at_least(self, counts: np.ndarray) -> "Quota":
        return Quota(*np.maximum([self.least, self.most, self.utmost], counts))


def _held(labels: np.ndarray, queue: Sequence[Sequence[int]], drawn: int, quota: Quota) -> np.ndarray:
    """Hold out the first `drawn` groups of the `queue`, or as many more or fewer as the `quota` asks."""
    held = np.zeros(len(labels), bool)
    counts = np.zeros(len(quota.least))
    for groups, wanted, allowed in (
        (queue[:drawn], quota.most, quota.most),
        (queue, quota.least, quota.most),
        (queue, quota.least, quota.utmost),
    ):
        for members in groups if (counts < wanted).any() else []:
            classes = Counter(labels[member] for member in members)
            helps = not held[members[0]] and any(counts[c] < wanted[c] for c in classes)
            if helps and all(counts[c] + n <= allowed[c] for c, n in classes.items()):
                held[members] = True
                counts[list(classes)] += list(classes.values())
    return held


def _members(groups: np.ndarray) -> list[list[int]]:
    members = defaultdict(list)
    for index, group in enumerate(groups.tolist()):
        members[group].append(index)
    return list(members.values())


def _held_by_seed(labels: np.ndarray, share: float, seed: int, groups: np.ndarray) -> np.ndarray:
    places = _places_in_class(labels, seed)
    queue = sorted(_members(groups), key=lambda members: places[members[0]])
    return _held(labels, queue, 0, Quota.of(np.bincount(labels), share, share))


def hold_out(
    examples: Examples, share: float, seed: int, groups: np.ndarray | None = None
) -> tuple[Examples, Examples]:
    """(kept, held out), taking `share` of each class. A class of under four examples is kept whole."""
    groups = np.arange(len(examples)) if groups is None else groups
    held = _held_by_seed(examples.strata, share, seed, groups)
    return examples.where(~held), examples.where(held)


def drawn_for_test(
    examples: Examples, groups: np.ndarray, free: np.ndarray, tested: np.ndarray
) -> np.ndarray:
    """Which of the `free` examples join the `tested` ones. A class that lacks some catches up."""
    strata = examples.strata
    sizes = np.bincount(strata)
    free_sizes = np.bincount(strata[free], minlength=len(sizes))
    lacking = Quota.for_test(sizes).least - np.bincount(strata[tested], minlength=len(sizes))
    spare = np.minimum(np.ceil(_MOST_MADE_UP * free_sizes), free_sizes // 2)
    return by_lot(examples, groups, free, Quota.for_test(free_sizes).at_least(np.minimum(lacking, spare)))


def by_lot(examples: Examples, groups: np.ndarray, free: np.ndarray, quota: Quota) -> np.ndarray:
    """Each free group draws its lot from its name or its content, so other files hardly matter to it."""
    digests = examples.digests
    stated = [examples.ledger.groups.get(name) for name in examples.names]
    lots = []
    for members in _members(groups):
        if free[members].all():
            names = [name for member in members if (name := stated[member])]
            lots.append((_lot(min(names or [digests[member] for member in members])), members))
    lots.sort()
    drawn = sum(lot < TEST_SHARE for lot, _ in lots)
    return _held(examples.strata, [members for _, members in lots], drawn, quota)


def _lot(key: str) -> float:
    return int.from_bytes(hashlib.sha256(ascii(key).encode()).digest()[:7], "big") / 2**56


def thin(examples: Examples, per_class: int, seed: int) -> Examples:
    kept = [members[:per_class] for members in _shuffled_classes(examples.strata, seed)]
    return examples.subset(np.sort(np.concatenate(kept))) if kept else examples


def balanced_order(groups: np.ndarray, seed: int) -> np.ndarray:
    """A shuffle that starts with one of each group, and in which any beginning holds its share of each."""
    return np.lexsort((np.random.default_rng(seed).random(len(groups)), _places_in_class(groups, seed)))


def judging_order(examples: Examples, seed: int, first_share: float, rare_first: bool) -> np.ndarray:
    """A balanced order whose beginning can judge a model.

    Its `first_share` is made of whole groups. With `rare_first`, half of each rare class comes early.
    """
    labels = examples.strata
    when = _places_in_class(labels, seed)
    if rare_first:
        sizes = np.bincount(labels)[labels]
        when *= np.where(when < 0.5, np.minimum(sizes * len(np.unique(labels)) / len(labels), 1), 1)
    groups = group_numbers(examples)
    later = np.zeros(len(labels)) if groups is None else ~_held_by_seed(labels, first_share, seed, groups)
    return np.lexsort((np.random.default_rng(seed).random(len(labels)), when, np.where(when > 0, later, 0)))


def endless_shuffle(indices: np.ndarray, seed: int) -> Iterator[int]:
    rng = np.random.default_rng(seed)
    while True:
        yield from rng.permutation(indices)
