"""Stratified splitting that keeps related examples together, and seeded orders."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from elastic_keras.data.examples import Examples
from elastic_keras.data.likeness import near_duplicates
from elastic_keras.errors import some, warn

VALIDATION_SHARE = 0.10
TEST_SHARE = 0.15
_TEST_SLACK = 0.05  # a class's share may be this far off before an image has to change sides
SMALLEST_SPLITTABLE = 4
_AUGMENTED_NAME = re.compile(r"(.+_\w{3,4})\.rf\.[0-9a-f]{16,}\.\w+")  # as Roboflow names a photo's copies


def _shuffled_classes(labels: np.ndarray, seed: int) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    return [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]


def _places_in_class(labels: np.ndarray, seed: int) -> np.ndarray:
    """From 0 up to 1, in a shuffle of each class."""
    places = np.zeros(len(labels))
    for members in _shuffled_classes(labels, seed):
        places[members] = np.arange(len(members)) / len(members)
    return places


def _pairs(keys: Iterable[str | None]) -> np.ndarray:
    """Each position with the first that has its key."""
    first: dict[str, int] = {}
    return np.array([(first.setdefault(key, i), i) for i, key in enumerate(keys) if key], int).reshape(-1, 2)


def _numbered(count: int, *pairs: np.ndarray) -> np.ndarray:
    """One number for all that a chain of pairs joins."""
    ends = np.concatenate(pairs).T
    return connected_components(sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), (count, count)))[1]


def _dominant(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which examples are in a group that holds over half of a class, and so cannot be held out."""
    sizes, pairs = np.bincount(labels), Counter(zip(groups.tolist(), labels.tolist(), strict=True))
    return np.isin(groups, [g for (g, c), n in pairs.items() if 2 * n > sizes[c] >= SMALLEST_SPLITTABLE])


def group_numbers(examples: Examples) -> np.ndarray | None:
    """A number for each example's group, if the user stated any that can be left out of a fit."""
    if not examples.ledger.groups:
        return None
    groups = _numbered(len(examples), _pairs(map(examples.ledger.groups.get, examples.names)))
    if (too_large := _dominant(groups, examples.strata)).any():
        names = sorted(
            {examples.ledger.groups[examples.names[index]] for index in np.flatnonzero(too_large).tolist()}
        )
        warn(
            f"The group(s) {some(names)} hold over half of a class's training images, so cross-validation "
            "has to divide them, which flatters the estimated accuracy. Add images of other groups."
        )
    return np.where(too_large, len(groups) + np.arange(len(groups)), groups)


def related(examples: Examples) -> np.ndarray:
    """A number for each example, shared with its stated group, its copies and its near-duplicates."""
    ledger, names, count = examples.ledger, examples.names, len(examples)
    originals = (
        found and found[1] for name in names for found in [_AUGMENTED_NAME.fullmatch(PurePath(name).name)]
    )
    certain = [_pairs(keys) for keys in (map(ledger.groups.get, names), map(ledger.digests.get, names))]
    likely = np.concatenate([_pairs(originals), near_duplicates(examples)])
    inseparable = _dominant(_numbered(count, likely), examples.strata)
    if inseparable.any():
        example = names[int(inseparable.argmax())]
        warn(
            f"{inseparable.sum()} images, such as {example}, look alike and make up "
            "most of a class, so they cannot be kept in one split. Scores may flatter. Add varied images, "
            "or give a test split from another occasion."
        )
    return _numbered(count, *certain, likely[~inseparable[likely[:, 0]]])


def _held(
    labels: np.ndarray, queue: Sequence[Sequence[int]], drawn: int, shares: Sequence[float]
) -> np.ndarray:
    """Hold out the first `drawn` groups of the `queue`, but keep each class between its two `shares`."""
    sizes = np.bincount(labels)
    least, most = (np.maximum(np.round(s * sizes), 1) * (sizes >= SMALLEST_SPLITTABLE) for s in shares)
    utmost = sizes // 2 * (sizes >= SMALLEST_SPLITTABLE)
    held, counts = np.zeros(len(labels), bool), np.zeros(len(sizes))
    for groups, wanted, allowed in (
        (queue[:drawn], most, most),
        (queue, least, most),
        (queue, least, utmost),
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


def _parted(examples: Examples, held: np.ndarray) -> tuple[Examples, Examples]:
    return examples.subset(np.flatnonzero(~held)), examples.subset(np.flatnonzero(held))


def _held_by_seed(labels: np.ndarray, share: float, seed: int, groups: np.ndarray) -> np.ndarray:
    places = _places_in_class(labels, seed)
    return _held(labels, sorted(_members(groups), key=lambda members: places[members[0]]), 0, [share, share])


def hold_out(
    examples: Examples, share: float, seed: int, groups: np.ndarray | None = None
) -> tuple[Examples, Examples]:
    """(kept, held out), taking `share` of each class. A class of under four examples is kept whole."""
    groups = np.arange(len(examples)) if groups is None else groups
    return _parted(examples, _held_by_seed(examples.strata, share, seed, groups))


def split_by_content(examples: Examples, trained_on: frozenset[str]) -> tuple[Examples, Examples]:
    """(train, test). A group draws its lot from its content, so other files hardly matter to it.

    A group with one of the digests in `trained_on` stays out of the test split.
    """
    digests, stated = examples.digests, examples.ledger.groups
    lots = []
    for members in _members(related(examples)):
        if not any(digests[member] in trained_on for member in members):
            names = [name for member in members if (name := stated.get(examples.names[member]))]
            key = min(names or [digests[member] for member in members])
            lots.append(
                (int.from_bytes(hashlib.sha256(ascii(key).encode()).digest()[:7], "big") / 2**56, members)
            )
    lots.sort()
    drawn, shares = (
        sum(lot < TEST_SHARE for lot, _ in lots),
        [TEST_SHARE - _TEST_SLACK, TEST_SHARE + _TEST_SLACK],
    )
    return _parted(examples, _held(examples.strata, [members for _, members in lots], drawn, shares))


def thin(examples: Examples, per_class: int, seed: int) -> Examples:
    kept = [members[:per_class] for members in _shuffled_classes(examples.strata, seed)]
    return examples.subset(np.sort(np.concatenate(kept))) if kept else examples


def balanced_order(groups: np.ndarray, seed: int) -> np.ndarray:
    """A shuffle that starts with one of each group, and in which any beginning holds its share of each."""
    return np.lexsort((np.random.default_rng(seed).random(len(groups)), _places_in_class(groups, seed)))


def judging_order(examples: Examples, seed: int, first_share: float, rare_first: bool) -> np.ndarray:
    """A balanced order whose beginning can judge a model.

    Its `first_share` is made of whole stated groups. With `rare_first`, half of each rare class comes early.
    """
    labels, when = examples.strata, _places_in_class(examples.strata, seed)
    if rare_first:
        sizes = np.bincount(labels)[labels]
        when *= np.where(when < 0.5, np.minimum(sizes * len(np.unique(labels)) / len(labels), 1), 1)
    groups = group_numbers(examples)
    later = np.zeros(len(labels)) if groups is None else ~_held_by_seed(labels, first_share, seed, groups)
    return np.lexsort((np.random.default_rng(seed).random(len(labels)), when, later * (when > 0)))


def endless_shuffle(indices: np.ndarray, seed: int) -> Iterator[int]:
    rng = np.random.default_rng(seed)
    while True:
        yield from rng.permutation(indices)
