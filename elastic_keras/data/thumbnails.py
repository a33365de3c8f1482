"""What an image looks like, in a few numbers, and how far two such looks are apart."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product

import numpy as np

from elastic_keras.data.examples import Examples, Look
from elastic_keras.device.boards import usable_cores

SIDE = 32
BLANK = Look(np.zeros((SIDE, SIDE), np.float16), np.zeros(20, np.float32), np.zeros(12, np.float32))
_MARGIN = 3  # of a thumbnail's pixels, where a shift or a turn leaves a border
_TERMS = 13  # cosines along each side of a window
_MIDDLE = 0.75
_WINDOWS = {0.62: 7, 0.68: 7, 0.75: 9, 0.82: 5, 0.9: 3}  # sizes, each with its number of places along a side
_BATCH = 16


def look_at(examples: Examples) -> None:
    """Give the ledger the look of each readable image. None is decoded for this twice."""
    looks = examples.ledger.looks
    unseen = [index for index, name in enumerate(examples.names) if name not in looks]
    for indices, x in examples.batches(examples.without_skipped(np.array(unseen, int)), _BATCH):
        if x.ndim != 4:
            return
        small = shrunk(x, SIDE)
        if small.shape[1] != 3:
            small = small.mean(axis=1, keepdims=True).repeat(3, axis=1)
        thumbnails = _standard_grey(small).astype(np.float16)
        traits = _traits(small[..., _MARGIN:-_MARGIN, _MARGIN:-_MARGIN])
        colours = small.reshape(len(x), 3, 2, SIDE // 2, 2, SIDE // 2).mean(axis=(3, 5)).reshape(len(x), -1)
        for row, index in enumerate(indices):
            looks[examples.names[index]] = Look(thumbnails[row], traits[row], colours[row])


def shrunk(images: np.ndarray, side: int) -> np.ndarray:
    """Each image averaged to a square of that side, with its channels first."""
    count, height, width, channels = images.shape
    finite = np.nan_to_num(images) if images.dtype.kind == "f" else images
    lines = finite.reshape(count, height, -1).astype(np.float32)
    lower = (_shrinking(height, side) @ lines).reshape(count, side, width, channels)
    return np.ascontiguousarray(lower.transpose(0, 3, 1, 2)) @ _shrinking(width, side).T


@cache
def _shrinking(side: int, small: int) -> np.ndarray:
    """The matrix that averages a side's pixels to fewer."""
    edges = np.linspace(0, side, small + 1)[:, None]
    overlap = np.diff(np.clip(edges - np.arange(side), 0, 1), axis=0)
    return (overlap * small / side).astype(np.float32)


def _standard_grey(planes: np.ndarray) -> np.ndarray:
    grey = planes.mean(axis=1)
    return (grey - grey.mean(axis=(1, 2), keepdims=True)) / (grey.std(axis=(1, 2), keepdims=True) + 1e-6)


def _traits(planes: np.ndarray) -> np.ndarray:
    """Numbers that change little with brightness, cropping, mirroring and turning."""
    grey = _standard_grey(planes)
    relative = planes / (np.abs(planes).mean(axis=(1, 2, 3), keepdims=True) + 1e-6)
    tints = relative - relative.mean(axis=1, keepdims=True)
    spreads = np.c_[tints.std(axis=(2, 3)), relative.mean(axis=1).std(axis=(1, 2))]
    shades = np.quantile(grey.reshape(len(grey), -1), [0.05, 0.25, 0.5, 0.75, 0.95], axis=1).T
    both_ways = np.concatenate([grey, grey.transpose(0, 2, 1)], axis=2)
    roughness = [np.abs(both_ways[:, step:] - both_ways[:, :-step]).mean(axis=(1, 2)) for step in (1, 3, 8)]
    waves = np.cos(np.pi * np.arange(3)[:, None] * np.linspace(0, 1, grey.shape[1]))
    layout = np.abs(waves @ grey @ waves.T)
    layout = (layout + layout.transpose(0, 2, 1))[:, [0, 0, 1, 1, 2], [1, 2, 1, 2, 2]]
    logs = np.log(np.column_stack([spreads, *roughness]) + 1e-3)
    return np.hstack([tints.mean(axis=(2, 3)), logs, shades, layout]).astype(np.float32)


def distances(thumbnails: np.ndarray, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """One less the correlation of each of `rows` with each of its `others`, where they fit best.

    The middle of the other is laid over the image at many places and sizes, mirrored and turned.
    """
    batches = np.array_split(np.arange(len(rows)), math.ceil(len(rows) / _BATCH))
    with ThreadPoolExecutor(usable_cores()) as threads:
        found = threads.map(lambda batch: _batch_distances(thumbnails, rows[batch], others[batch]), batches)
        return np.concatenate(list(found))


def _batch_distances(thumbnails: np.ndarray, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    own = thumbnails[rows].astype(np.float32)
    windows = []
    for size, places in _WINDOWS.items():
        sides = np.concatenate([_cosines(start, size) for start in np.linspace(0, 1 - size, places)])
        terms = (sides @ own @ sides.T).reshape(len(rows), places, _TERMS, places, _TERMS)
        windows.append(_unit(terms.transpose(0, 1, 3, 2, 4)))
    distinct, places_in_distinct = np.unique(others, return_inverse=True)
    middle = _cosines((1 - _MIDDLE) / 2, _MIDDLE)
    terms = middle @ thumbnails[distinct].astype(np.float32) @ middle.T
    flip = (-1) ** np.arange(_TERMS, dtype=np.float32)
    turns = product((terms, terms.transpose(0, 2, 1)), (1, flip), (1, flip[:, None]))
    middles = _unit(np.stack([square * across * down for square, across, down in turns], axis=1))
    middles = middles[places_in_distinct.ravel()].reshape(len(rows), -1, _TERMS**2)
    fits = middles @ np.concatenate(windows, axis=1).transpose(0, 2, 1)
    return 1 - fits.reshape(*others.shape, -1).max(axis=2)


@cache
def _cosines(start: float, size: float) -> np.ndarray:
    """The matrix from a thumbnail's side to the cosine terms of a window on it."""
    places = (np.arange(4 * SIDE) + 0.5) / (4 * SIDE)
    pixels = np.clip((start + size * places) * SIDE - 0.5, 0, SIDE - 1)
    sampling = np.maximum(1 - np.abs(pixels[:, None] - np.arange(SIDE)), 0)
    return (np.cos(np.pi * np.arange(_TERMS)[:, None] * places) @ sampling).astype(np.float32)


def _unit(terms: np.ndarray) -> np.ndarray:
    """Finer terms count for more, since any two photos may share their coarse ones."""
    weights = np.hypot(*np.mgrid[:_TERMS, :_TERMS]).astype(np.float32)
    flat = (terms * weights).reshape(len(terms), -1, _TERMS**2)
    return flat / (np.sqrt(np.einsum("ijk,ijk->ij", flat, flat))[..., None] + 1e-3)
