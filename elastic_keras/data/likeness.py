"""Find near-duplicates from small thumbnails: bursts, video frames, and the copies that augmentation makes.

Each image is first given a few candidates that have its colours and its texture. Their middles are then
laid over it at many places and sizes, mirrored and turned. Labels and models play no part.
"""

import math
from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np

from elastic_keras.data.examples import Examples

_SIDE = 32  # of a thumbnail
_MARGIN = 3  # of its pixels, where a shift or a turn leaves a border
_TERMS = 13  # cosines along each side of a window
_MIDDLE = 0.75
_WINDOWS = {0.62: 7, 0.68: 7, 0.75: 9, 0.82: 5, 0.9: 3}  # sizes, each with its number of places along a side
_CANDIDATES, _STRANGERS = 20, 8
_LEAF, _TREES = 1024, 3
# Distance is one less the correlation. A pair must be far closer than either is to its other candidates.
# In a long burst those are all near-duplicates too, so it may instead be very much closer than strangers are.
_SHARE_OF_CANDIDATES, _SHARE_OF_STRANGERS = 0.33, 0.06
_SAME, _FARTHEST = 1e-4, 0.3
_BATCH = 16


def near_duplicates(examples: Examples, tolerance: float = 1.0) -> np.ndarray:
    """Pairs of indices, one to a row. They link the members of a burst, but need not list every pair.

    A `tolerance` below 1 finds only the surer pairs.
    """
    indices, thumbnails, traits = _look_at(examples)
    if (count := len(indices)) < 2:
        return np.empty((0, 2), int)
    strangers = np.argsort(traits[:, -1] % 1e-3, kind="stable")[:_STRANGERS]  # drawn by content, not by name
    others = np.hstack([_candidates(traits), np.tile(strangers, (count, 1))])
    batches = np.array_split(np.arange(count), math.ceil(count / _BATCH))
    distances = np.concatenate([_distances(thumbnails, rows, others[rows]) for rows in batches])
    distances[others == np.arange(count)[:, None]] = 1
    similar, usual = (np.median(part, axis=1) for part in np.split(distances, [-len(strangers)], axis=1))
    limits = np.maximum(_SHARE_OF_CANDIDATES * np.minimum(similar, usual), _SHARE_OF_STRANGERS * usual)
    limits = np.clip(tolerance * limits, _SAME, _FARTHEST)
    rows, columns = np.nonzero(distances < np.minimum(limits[:, None], limits[others]))
    return indices[np.stack([rows, others[rows, columns]], axis=1)]


@cache
def _shrinking(side: int) -> np.ndarray:
    """The matrix that averages a side's pixels to a thumbnail's."""
    edges = np.linspace(0, side, _SIDE + 1)[:, None]
    overlap = np.diff(np.clip(edges - np.arange(side), 0, 1), axis=0)
    return (overlap * _SIDE / side).astype(np.float32)


def _look_at(examples: Examples) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The readable examples' indices, their grey thumbnails, and their traits."""
    found = []
    for indices, x in examples.batches(range(len(examples)), 16):
        planes = np.nan_to_num(x).transpose(0, 3, 1, 2).astype(np.float32)
        small = _shrinking(x.shape[1]) @ planes @ _shrinking(x.shape[2]).T
        inner = small[..., _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
        found.append((indices, _standard_grey(small).astype(np.float16), _traits(inner)))
    if not found:
        return np.empty(0, int), np.empty(0), np.empty(0)
    indices, thumbnails, traits = map(np.concatenate, zip(*found, strict=True))
    return indices, thumbnails, traits


def _standard_grey(planes: np.ndarray) -> np.ndarray:
    grey = planes.mean(axis=1)
    return (grey - grey.mean(axis=(1, 2), keepdims=True)) / (grey.std(axis=(1, 2), keepdims=True) + 1e-6)


def _traits(planes: np.ndarray) -> np.ndarray:
    """Numbers that change little with brightness, cropping, mirroring and turning."""
    grey, count = _standard_grey(planes), len(planes)
    relative = planes / (np.abs(planes).mean(axis=(1, 2, 3), keepdims=True) + 1e-6)
    tints = relative - relative.mean(axis=1, keepdims=True)
    spreads = np.c_[tints.std(axis=(2, 3)), relative.mean(axis=1).std(axis=(1, 2))]
    shades = np.quantile(grey.reshape(count, -1), [0.05, 0.25, 0.5, 0.75, 0.95], axis=1).T
    both_ways = np.concatenate([grey, grey.transpose(0, 2, 1)], axis=2)
    roughness = [np.abs(both_ways[:, step:] - both_ways[:, :-step]).mean(axis=(1, 2)) for step in (1, 3, 8)]
    waves = np.cos(np.pi * np.arange(3)[:, None] * np.linspace(0, 1, grey.shape[1]))
    layout = np.abs(waves @ grey @ waves.T)
    layout = (layout + layout.transpose(0, 2, 1))[:, [0, 0, 1, 1, 2], [1, 2, 1, 2, 2]]
    logs = np.log(np.column_stack([spreads, *roughness]) + 1e-3)
    return np.hstack([tints.mean(axis=(2, 3)), logs, shades, layout]).astype(np.float32)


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
    count, rng = len(traits), np.random.default_rng(0)
    points = (traits - traits.mean(axis=0)) / (traits.std(axis=0) + 1e-6)
    wanted = min(_CANDIDATES, count - 1)
    best, gaps = np.zeros((count, wanted), int), np.full((count, wanted), np.inf, np.float32)
    for _ in range(_TREES if count > _LEAF else 1):
        for members in _leaves(points, np.arange(count), rng):
            squares = np.square(points[members]).sum(axis=1)
            between = squares[:, None] + squares - 2 * points[members] @ points[members].T
            np.fill_diagonal(between, np.inf)
            nearest = np.argpartition(between, wanted - 1, axis=1)[:, :wanted]
            new, new_gaps = members[nearest], np.take_along_axis(between, nearest, axis=1)
            new_gaps[(new[:, :, None] == best[members, None]).any(axis=2) & np.isfinite(gaps[members])] = (
                np.inf
            )
            pool, pool_gaps = np.hstack([best[members], new]), np.hstack([gaps[members], new_gaps])
            kept = np.argsort(pool_gaps, axis=1)[:, :wanted]
            best[members], gaps[members] = (np.take_along_axis(x, kept, axis=1) for x in (pool, pool_gaps))
    return best


@cache
def _cosines(start: float, size: float) -> np.ndarray:
    """The matrix from a thumbnail's side to the cosine terms of a window on it."""
    places = (np.arange(4 * _SIDE) + 0.5) / (4 * _SIDE)
    pixels = np.clip((start + size * places) * _SIDE - 0.5, 0, _SIDE - 1)
    sampling = np.maximum(1 - np.abs(pixels[:, None] - np.arange(_SIDE)), 0)
    return (np.cos(np.pi * np.arange(_TERMS)[:, None] * places) @ sampling).astype(np.float32)


def _unit(terms: np.ndarray) -> np.ndarray:
    """Finer terms count for more, since any two photos may share their coarse ones."""
    weights = np.hypot(*np.mgrid[:_TERMS, :_TERMS]).astype(np.float32)
    flat = (terms * weights).reshape(len(terms), -1, _TERMS**2)
    return flat / (np.sqrt(np.einsum("ijk,ijk->ij", flat, flat))[..., None] + 1e-3)


def _distances(thumbnails: np.ndarray, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From each of `rows` to its `others`, where they fit best."""
    own, windows = thumbnails[rows].astype(np.float32), []
    for size, places in _WINDOWS.items():
        sides = np.concatenate([_cosines(start, size) for start in np.linspace(0, 1 - size, places)])
        terms = (sides @ own @ sides.T).reshape(len(rows), places, _TERMS, places, _TERMS)
        windows.append(_unit(terms.transpose(0, 1, 3, 2, 4)))
    distinct, places_in_distinct = np.unique(others, return_inverse=True)
    middle, flip = _cosines((1 - _MIDDLE) / 2, _MIDDLE), (-1) ** np.arange(_TERMS, dtype=np.float32)
    terms = middle @ thumbnails[distinct].astype(np.float32) @ middle.T
    turns = product((terms, terms.transpose(0, 2, 1)), (1, flip), (1, flip[:, None]))
    middles = _unit(np.stack([square * across * down for square, across, down in turns], axis=1))
    middles = middles[places_in_distinct.ravel()].reshape(len(rows), -1, _TERMS**2)
    fits = middles @ np.concatenate(windows, axis=1).transpose(0, 2, 1)
    return 1 - fits.reshape(*others.shape, -1).max(axis=2)
