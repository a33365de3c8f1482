"""Seeded, stratified splitting and ordering."""

from collections.abc import Iterator

import numpy as np

from elastic_keras.data.examples import Examples

VALIDATION_SHARE = 0.10
TEST_SHARE = 0.15
_SMALLEST_SPLITTABLE = 4


def _shuffled_classes(labels: np.ndarray, seed: int) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    return [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]


def hold_out(examples: Examples, share: float, seed: int) -> tuple[Examples, Examples]:
    """(kept, held out), taking `share` of each class. A class of under four examples is kept whole."""
    held = np.zeros(len(examples), dtype=bool)
    for members in _shuffled_classes(examples.labels, seed):
        if len(members) >= _SMALLEST_SPLITTABLE:
            held[members[: max(1, round(share * len(members)))]] = True
    return examples.subset(np.flatnonzero(~held)), examples.subset(np.flatnonzero(held))


def thin(examples: Examples, per_class: int, seed: int) -> Examples:
    kept = [members[:per_class] for members in _shuffled_classes(examples.labels, seed)]
    return examples.subset(np.sort(np.concatenate(kept))) if kept else examples


def balanced_order(groups: np.ndarray, seed: int) -> np.ndarray:
    """A shuffle that starts with one of each group, and in which any beginning holds its share of each."""
    when = np.zeros(len(groups))
    for members in _shuffled_classes(groups, seed):
        when[members] = np.arange(len(members)) / len(members)
    return np.lexsort((np.random.default_rng(seed).random(len(groups)), when))


def endless_shuffle(indices: np.ndarray, seed: int) -> Iterator[int]:
    rng = np.random.default_rng(seed)
    while True:
        yield from rng.permutation(indices)
