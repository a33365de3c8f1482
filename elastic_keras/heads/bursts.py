"""Find bursts of any length among features: examples that lie together, with a wide gap around them."""

from collections.abc import Iterable

import numpy as np

from elastic_keras.common import links

# In square distance, the nearest example outside a burst is this many times as far as the farthest within.
_GAP = 3.0
_SMALLEST_CLASS = 4
_ROUNDING = 1e-4  # of the square distances, which are about 2 between unrelated examples


def burst_pairs(distances: Iterable[np.ndarray], class_sizes: np.ndarray) -> np.ndarray:
    """Rows of two examples that belong to one burst. `distances` are squared, from the first examples to all.

    What holds over half of a class is a class that varies little. Leaving it out would leave none to learn
    from.
    """
    pairs = [np.empty((0, 2), int)]
    for example, row in enumerate(distances):
        size = class_sizes[example]
        longest = size // 2 if size >= _SMALLEST_CLASS else size
        longest = min(longest, len(row) - 1)
        nearest = np.sort(np.partition(row, longest)[: longest + 1]).clip(_ROUNDING)
        gaps = np.flatnonzero(nearest[2:] > _GAP * nearest[1:-1])  # the nearest of all is the example itself
        if len(gaps):
            members = np.flatnonzero(row <= nearest[gaps[-1] + 1])
            pairs.append(np.c_[np.full(len(members), example), members])
    return np.concatenate(pairs)


def joined(count: int, groups: np.ndarray | None, pairs: np.ndarray) -> np.ndarray:
    """A number for each example, shared with all that a chain of `groups` and `pairs` links it to."""
    if groups is not None:
        _, first, number = np.unique(groups, return_index=True, return_inverse=True)
        pairs = np.concatenate([pairs, np.c_[np.arange(count), first[number]]])
    return links.joined(count, pairs)


def members_of(groups: np.ndarray) -> list[np.ndarray]:
    """The examples of each group, in rising order."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)


def leading_groups(groups: np.ndarray, count: int) -> np.ndarray:
    """Marks whole groups, in the order in which they first occur, that together hold at most `count`."""
    _, first, number, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    taken = np.zeros(len(sizes), bool)
    for group in np.argsort(first):
        if sizes[group] <= count:
            taken[group] = True
            count -= sizes[group]
    return taken[number]
