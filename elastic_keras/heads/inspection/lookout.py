"""How far each place of a feature map is from what good parts have shown.

A place is as far as the nearer of two things: the good parts' mean at that very place, which suits parts on a
rig (after PaDiM, arXiv 2011.08785), and the remembered patches that those means explained worst, wherever
they were, which suits free textures (after PatchCore, arXiv 2106.08265). Both are measured under one shared
covariance, and then against what left-out good images get at that place.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import blas, lapack

PATCHES = 512
_CANDIDATES = 4096
_SHRINKAGE = 0.02  # of each channel's variance
_PRIOR_IMAGES = 2  # a place's usual distance starts as that of so many images at its neighbours
_TINY = 1e-6


def smoothed(x: np.ndarray) -> np.ndarray:
    """The mean of each 3x3 places, as far as they are inside the map."""

    def summed(values: np.ndarray) -> np.ndarray:
        rows = values.copy()
        rows[:, 1:] += values[:, :-1]
        rows[:, :-1] += values[:, 1:]
        both = rows.copy()
        both[:, :, 1:] += rows[:, :, :-1]
        both[:, :, :-1] += rows[:, :, 1:]
        return both

    found = summed(x)
    found /= summed(np.ones((1, *x.shape[1:3], 1), x.dtype))
    return found


def _times(x: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], -1)


def _squared_norms(x: np.ndarray) -> np.ndarray:
    return np.einsum("...c,...c->...", x, x)


@dataclass(frozen=True, eq=False)
class Sums:
    """Over `count` images: the features at each place, and the products of the channels at all places."""

    count: int
    places: np.ndarray
    products: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray) -> "Sums":
        """The products are taken about the mean, where single precision is enough."""
        mean = x.mean(axis=0, dtype=float)
        rest = (x - mean.astype(np.float32)).reshape(-1, x.shape[-1])
        flat_mean = mean.reshape(-1, x.shape[-1])
        return cls(len(x), len(x) * mean, rest.T @ rest + len(x) * flat_mean.T @ flat_mean)

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.count + other.count, self.places + other.places, self.products + other.products)

    def __sub__(self, other: "Sums") -> "Sums":
        return Sums(self.count - other.count, self.places - other.places, self.products - other.products)

    def whitening(self) -> np.ndarray:
        """The matrix after which a place's features vary about their mean by 1 in all."""
        means = self.places.reshape(-1, len(self.products)) / self.count
        covariance = self.products / (self.count * len(means)) - means.T @ means / len(means)
        variances = covariance.diagonal()
        floor = 1e-3 * variances.mean() + _TINY * (means**2).mean() + _TINY**2  # for dead channels and copies
        upper = np.linalg.cholesky(covariance + np.diag(_SHRINKAGE * np.maximum(variances, 0) + floor)).T
        return (lapack.dtrtri(upper)[0] / np.sqrt(len(upper))).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Lookout:
    """`means` and `patches` are as `whitened` gives them."""

    whitening: np.ndarray
    offset: np.ndarray
    means: np.ndarray
    patches: np.ndarray

    @classmethod
    def of(cls, sums: Sums, patches: np.ndarray) -> "Lookout":
        whitening = sums.whitening()
        means = _times((sums.places / sums.count).astype(np.float32), whitening)
        offset = -means.mean(axis=(0, 1))
        return cls(whitening, offset, means + offset, patches @ whitening + offset)

    def whitened(self, x: np.ndarray) -> np.ndarray:
        found = _times(x, self.whitening)
        found += self.offset
        return found

    def squared_distances(self, x: np.ndarray) -> np.ndarray:
        white = self.whitened(x)
        return np.minimum(_squared_norms(white - self.means), _to_nearest(white, self.patches))


def _to_nearest(white: np.ndarray, patches: np.ndarray) -> np.ndarray:
    if not len(patches):
        return np.full(white.shape[:-1], np.inf, np.float32)
    products = _times(white, -2 * patches.T)
    products += _squared_norms(patches)
    return np.maximum(products.min(axis=-1) + _squared_norms(white), 0)


@dataclass(frozen=True, eq=False)
class Appearance:
    """What good parts look like in one map.

    Each of the `patches` is from the place with that number in `origins`. `distances` has the sum of
    `measured` images' squared distances at each place, each from statistics without that image.
    """

    sums: Sums
    patches: np.ndarray
    origins: np.ndarray
    distances: np.ndarray
    measured: int

    @classmethod
    def empty(cls, rows: int, columns: int, channels: int) -> "Appearance":
        sums = Sums(0, np.zeros((rows, columns, channels)), np.zeros((channels, channels)))
        return cls(sums, np.empty((0, channels), np.float32), np.empty(0, int), np.zeros((rows, columns)), 0)

    def lookout(self) -> Lookout:
        return Lookout.of(self.sums, self.patches)

    def usual(self) -> np.ndarray:
        """The distance that a new good image has at each place."""
        return _usual(self.distances, self.measured)

    def merged(self, other: "Appearance") -> "Appearance":
        both = Appearance(
            self.sums + other.sums,
            np.concatenate([self.patches, other.patches]),
            np.concatenate([self.origins, other.origins]),
            self.distances + other.distances,
            self.measured + other.measured,
        )
        kept = _hardest(both.sums, both.patches, both.origins, both.usual())
        return replace(both, patches=both.patches[kept], origins=both.origins[kept])

    def with_images(self, folds: list[np.ndarray], remembers: bool = True) -> tuple["Appearance", np.ndarray]:
        """Also each new image's distances as shares of the usual ones, from statistics without its fold."""
        parts = [Sums.of(x) for x in folds]
        sums = sum(parts, self.sums)
        lookouts = [Lookout.of(sums - part, self.patches[:0]) for part in parts]
        whites = [lookout.whitened(x) for lookout, x in zip(lookouts, folds, strict=True)]
        squares = [_squared_norms(w - lookout.means) for lookout, w in zip(lookouts, whites, strict=True)]

        patches, origins = self.patches, self.origins
        if remembers:
            patches, origins, owners = self._remembered(sums, folds, squares)
            for fold, (lookout, white) in enumerate(zip(lookouts, whites, strict=True)):
                others = lookout.whitened(patches[owners != fold])
                squares[fold] = np.minimum(squares[fold], _to_nearest(white, others))

        distances = self.distances + sum(part.sum(axis=0) for part in squares)
        measured = self.measured + sum(map(len, folds))
        shares = [np.sqrt(d) / _usual(distances - d.sum(axis=0), measured - len(d)) for d in squares]
        return Appearance(sums, patches, origins, distances, measured), np.concatenate(shares)

    def _remembered(
        self, sums: Sums, folds: list[np.ndarray], squares: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The patches to keep, with their places and their folds. An old one has the fold -1."""
        all_squares = np.concatenate(squares)
        usual = _usual(self.distances + all_squares.sum(axis=0), self.measured + len(all_squares))
        worst = np.argsort(-(all_squares / usual**2), axis=None, kind="stable")[:_CANDIDATES]
        images, places = np.divmod(np.sort(worst), usual.size)
        starts = np.cumsum([0, *map(len, folds)])
        owners = np.searchsorted(starts, images, "right") - 1
        candidates = [
            x.reshape(len(x), usual.size, -1)[images[owners == fold] - starts[fold], places[owners == fold]]
            for fold, x in enumerate(folds)
        ]
        patches = np.concatenate([self.patches, *candidates])
        origins = np.concatenate([self.origins, places])
        owners = np.concatenate([np.full(len(self.patches), -1), owners])
        kept = _hardest(sums, patches, origins, usual)
        return patches[kept], origins[kept], owners[kept]


def _usual(distances: np.ndarray, measured: int) -> np.ndarray:
    mean = np.maximum(distances, 0) / max(measured, 1)
    nearby = smoothed(mean[None, :, :, None])[0, :, :, 0]
    blend = (measured * mean + _PRIOR_IMAGES * nearby) / (measured + _PRIOR_IMAGES)
    return np.sqrt(blend + 1e-3 * blend.mean() + _TINY).astype(np.float32)


def _hardest(sums: Sums, patches: np.ndarray, origins: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The numbers of the patches to remember: again and again, the one that is now explained worst."""
    lookout = Lookout.of(sums, patches)
    white = np.asfortranarray(lookout.patches.T)
    norms = _squared_norms(lookout.patches)
    squares = _squared_norms(lookout.patches - lookout.means.reshape(usual.size, -1)[origins])
    weights = usual.ravel()[origins] ** -2
    kept = []
    for _ in range(min(PATCHES, len(patches))):
        worst = int((squares * weights).argmax())
        kept.append(worst)
        to_it = blas.sgemv(-2.0, white, white[:, worst], trans=True) + norms + norms[worst]
        np.minimum(squares, to_it, out=squares)
        squares[worst] = -np.inf
    return np.array(kept, int)
