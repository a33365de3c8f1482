"""Find near-duplicates from small thumbnails: bursts, video frames, and the copies that augmentation makes.

Each image is compared with a few candidates that have its colours and its texture, and with a few strangers.
What counts as close is relative to both, so that parts photographed on one rig do not all become one family.
No model plays a part.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from elastic_keras.common.links import joined
from elastic_keras.data import thumbnails
from elastic_keras.data.examples import Examples

SURE = 0.5
"""The tolerance for telling the user of a pair. A false one does a split no harm, but makes a false alarm."""

_CANDIDATES = 20
_STRANGERS = 8
_LEAF = 1024
_TREES = 3
# A pair must be far closer than either is to its other candidates, or very much closer than strangers are.
_SHARE_OF_CANDIDATES = 0.33
_SHARE_OF_STRANGERS = 0.06
_SAME = 1e-4
_FARTHEST = 0.3
_CROWD = 6  # this many frames of one burst among an image's candidates begin to hide all else
_BURST_LEVELS = np.geomspace(0.003, _FARTHEST, 21)
_STILL_LEVELS = np.geomspace(2e-4, 4e-3, 10)  # differences in colour, as shares of the mean brightness
_BURST_GAP = 2.0
_MOST_ROUNDS = 4


def near_duplicates(examples: Examples, tolerance: float = 1.0, with_bursts: bool = True) -> np.ndarray:
    """Pairs of indices. They link the members of a burst of any size, but need not list every pair.

    Images that the ledger has put into families already are not compared with each other again.
    """
    ledger = examples.ledger
    thumbnails.look_at(examples.where([name not in ledger.families for name in examples.names]))
    indices = np.flatnonzero([name in ledger.looks for name in examples.names])
    names = [examples.names[index] for index in indices.tolist()]
    is_new = np.array([name not in ledger.families for name in names], bool)
    if len(names) < 2 or not is_new.any():
        return np.empty((0, 2), int)
    gallery = _Gallery(
        np.stack([ledger.looks[name].thumbnail for name in names]),
        np.stack([ledger.looks[name].traits for name in names]),
        np.stack([ledger.looks[name].colours for name in names]),
        examples.strata[indices],
        joined(len(names), pairs_sharing(map(ledger.families.get, names))),
        is_new,
        tolerance,
    )
    if not with_bursts:
        return indices[gallery.closest_pairs(np.arange(len(names)), np.flatnonzero(is_new))[1]]
    return indices[gallery.pairs()]


def pairs_sharing(keys: Iterable[str | None]) -> np.ndarray:
    """Each position with the first that has its key."""
    first: dict[str, int] = {}
    return np.array([(first.setdefault(key, i), i) for i, key in enumerate(keys) if key], int).reshape(-1, 2)


@dataclass(frozen=True)
class _Comparison:
    """For each of `rows`: its `others`, of which the last few are strangers, and their `distances`."""

    rows: np.ndarray
    others: np.ndarray
    distances: np.ndarray

    @cached_property
    def usual(self) -> np.ndarray:
        return np.median(self.distances[:, -_STRANGERS:], axis=1)

    def limits(self, tolerance: float) -> np.ndarray:
        similar = np.minimum(np.median(self.distances[:, :-_STRANGERS], axis=1), self.usual)
        limits = np.maximum(_SHARE_OF_CANDIDATES * similar, _SHARE_OF_STRANGERS * self.usual)
        return np.clip(tolerance * limits, _SAME, _FARTHEST)

    def pairs(self, chosen: np.ndarray) -> np.ndarray:
        rows, columns = np.nonzero(chosen)
        return np.stack([self.rows[rows], self.others[rows, columns]], axis=1)


@dataclass(frozen=True)
class _Gallery:
    """The images that have a look. Those that are not new have their `families` already."""

    thumbnails: np.ndarray
    traits: np.ndarray
    colours: np.ndarray
    strata: np.ndarray
    families: np.ndarray
    is_new: np.ndarray
    tolerance: float

    def pairs(self) -> np.ndarray:
        """A burst's frames take all the places for candidates. So one frame then stands for each burst that
        was found, and the images whose view it blocked are compared again."""
        count = len(self.traits)
        members = np.arange(count)
        rows = np.flatnonzero(self.is_new)
        found = self._bursts(self._compare_colours(rows), _STILL_LEVELS)
        for _ in range(_MOST_ROUNDS):
            comparison, pairs = self.closest_pairs(members, rows)
            found = np.concatenate([found, pairs, self._bursts(comparison, _BURST_LEVELS)])
            families = joined(self.families.max() + 1, self.families[found])[self.families]
            is_in_crowd = np.bincount(families[members], minlength=count)[families] >= _CROWD
            was_blocked = is_in_crowd[comparison.others[:, :-_STRANGERS]].sum(axis=1) >= _CROWD - 1
            first = np.unique(families, return_index=True)[1][families]
            stand_ins = np.where(is_in_crowd, first, np.arange(count))
            members = np.unique(stand_ins[members])
            rows = np.unique(stand_ins[rows[was_blocked]])
            if len(members) <= _STRANGERS or not len(rows):
                break
        return found

    def closest_pairs(self, members: np.ndarray, rows: np.ndarray) -> tuple[_Comparison, np.ndarray]:
        """A pair must be within the limits of both its images."""
        others = self._others(members, self.traits)
        comparison = self._compare(rows, others[rows])
        limits = np.zeros(len(self.traits))
        limits[rows] = comparison.limits(self.tolerance)
        is_close = comparison.distances < limits[rows, None]
        if len(partners := np.setdiff1d(comparison.others[is_close], rows)):
            limits[partners] = self._compare(partners, others[partners]).limits(self.tolerance)
        mutual = comparison.pairs(is_close & (comparison.distances < limits[comparison.others]))
        return comparison, mutual

    def _others(self, members: np.ndarray, points: np.ndarray) -> np.ndarray:
        """For each member, the members with the nearest `points`, and then the strangers."""
        others = np.zeros((len(points), min(_CANDIDATES, len(members) - 1) + _STRANGERS), int)
        others[members, :-_STRANGERS] = members[_candidates(points[members])]
        by_content = members[np.argsort(self.traits[members, -1] % 1e-3, kind="stable")]
        others[members, -_STRANGERS:] = np.resize(by_content, _STRANGERS)
        return others

    def _compare(self, rows: np.ndarray, others: np.ndarray) -> _Comparison:
        distances = thumbnails.distances(self.thumbnails, rows, others)
        return _Comparison(rows, others, np.where(others == rows[:, None], 1, distances))

    def _compare_colours(self, rows: np.ndarray) -> _Comparison:
        """In a scene without texture, a thumbnail shows only noise. But its frames share a colour."""
        others = self._others(np.arange(len(self.colours)), self.colours)[rows]
        differences = np.abs(self.colours[others] - self.colours[rows, None]).mean(axis=2)
        distances = differences / (np.abs(self.colours).mean() + 1e-6)
        return _Comparison(rows, others, np.where(others == rows[:, None], 1, distances))

    def _bursts(self, comparison: _Comparison, levels: np.ndarray) -> np.ndarray:
        """The pairs within each crowd that holds together at some distance, and gains no member far beyond.

        The photos of a rig are such a crowd too. But they have several labels, are most of a class, or were
        found to be several families before.
        """
        count = len(self.strata)
        ceilings = self.tolerance * _SHARE_OF_CANDIDATES * comparison.usual[:, None]
        class_sizes = np.bincount(self.strata)[self.strata]
        is_near = comparison.distances < ceilings
        is_in_burst = np.zeros_like(is_near)
        for level in levels:
            is_linked = is_near & (comparison.distances < level)
            crowds = joined(count, comparison.pairs(is_linked))
            sizes = np.bincount(crowds)[crowds]
            if sizes.max() < _CROWD:
                continue
            wider = joined(count, comparison.pairs(comparison.distances < _BURST_GAP * level))
            is_apart = sizes == np.bincount(wider)[wider]
            is_mixed = _varies(self.strata, crowds, self.is_new) | _varies(
                self.families, crowds, ~self.is_new
            )
            is_minor = 2 * np.bincount(crowds, self.is_new)[crowds] <= class_sizes
            is_burst = is_apart & ~is_mixed & is_minor & (sizes >= _CROWD)
            is_in_burst |= is_linked & is_burst[comparison.rows, None]
        return comparison.pairs(is_in_burst)


def _varies(values: np.ndarray, crowds: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """For each image, whether the `counted` members of its crowd have several values."""
    one_value = np.zeros(len(crowds), values.dtype)
    one_value[crowds[counted]] = values[counted]
    return np.isin(crowds, crowds[counted & (values != one_value[crowds])])


def _leaves(points: np.ndarray, members: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Halve the members along random directions until they are few enough to compare all with all."""
    if len(members) <= _LEAF:
        yield members
        return
    direction = np.subtract(*points[rng.choice(members, 2, replace=False)])
    for half in np.array_split(members[np.argsort(points[members] @ direction, kind="stable")], 2):
        yield from _leaves(points, half, rng)


def _candidates(traits: np.ndarray) -> np.ndarray:
    """For each image, the others with the nearest traits."""
    count = len(traits)
    rng = np.random.default_rng(0)
    points = (traits - traits.mean(axis=0)) / (traits.std(axis=0) + 1e-6)
    wanted = min(_CANDIDATES, count - 1)
    best = np.zeros((count, wanted), int)
    gaps = np.full((count, wanted), np.inf, np.float32)
    for _ in range(_TREES if count > _LEAF else 1):
        for members in _leaves(points, np.arange(count), rng):
            squares = np.square(points[members]).sum(axis=1)
            between = squares[:, None] + squares - 2 * points[members] @ points[members].T
            np.fill_diagonal(between, np.inf)
            nearest = np.argpartition(between, wanted - 1, axis=1)[:, :wanted]
            new = members[nearest]
            new_gaps = np.take_along_axis(between, nearest, axis=1)
            is_listed = (new[:, :, None] == best[members, None]).any(axis=2) & np.isfinite(gaps[members])
            new_gaps[is_listed] = np.inf
            pool_gaps = np.hstack([gaps[members], new_gaps])
            kept = np.argsort(pool_gaps, axis=1)[:, :wanted]
            best[members] = np.take_along_axis(np.hstack([best[members], new]), kept, axis=1)
            gaps[members] = np.take_along_axis(pool_gaps, kept, axis=1)
    return best
