"""How far each place of a feature map is from what good parts have shown.

A place is as far as the nearer of two things: the good parts' mean at that very place, which suits parts on a
rig (after PaDiM, arXiv 2011.08785), and remembered patches, wherever they were, which suits free textures
(after PatchCore, arXiv 2106.08265). That is then set against what left-out good images get at that place.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

_CANDIDATES = 4  # new ones for each patch that is remembered
_AT_ONCE = 32  # patches are picked so many at a time
_PRIOR_IMAGES = 2  # a place's usual distance starts as that of so many images at its neighbours
_TINY = 1e-6


@dataclass(frozen=True)
class Style:
    """How a lookout measures. It remembers so many `patches`, and looks along so many main `directions`.

    With little `shrinkage`, as a share of each channel's variance, faint directions count as much as strong.
    Unless it goes `by_place`, only the patches count. `blur` has the weights of neighbouring places.
    """

    by_place: bool
    smooths: bool
    directions: int
    shrinkage: float
    patches: int
    blur: tuple[int, ...]

    def seen(self, x: np.ndarray) -> np.ndarray:
        return smoothed(x) if self.smooths else x

    @property
    def kernel(self) -> np.ndarray:
        return (np.outer(self.blur, self.blur) / sum(self.blur) ** 2).astype(np.float32)

    def nearer(self, to_means: np.ndarray, to_patches: np.ndarray) -> np.ndarray:
        """The means also stand in where there are no patches."""
        return np.minimum(to_means, to_patches) if self.by_place or np.isinf(to_patches).all() else to_patches

    def excess(self, squares: np.ndarray, usual: np.ndarray) -> np.ndarray:
        """By what share distances exceed the usual ones, blurred. So a speck counts for less, as does the
        rim.
        """
        return ndimage.correlate(np.sqrt(squares) / usual - 1, self.kernel[None], mode="constant")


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
    return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], matrix.shape[1])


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

    def means(self, style: Style) -> np.ndarray:
        own = self.places / self.count
        return own if style.by_place else np.broadcast_to(own.mean(axis=(0, 1)), own.shape)

    def whitening(self, style: Style) -> np.ndarray:
        """The matrix after which a place's features vary about their mean by up to 1 in all."""
        means = self.means(style).reshape(-1, len(self.products))
        covariance = self.products / (self.count * len(means)) - means.T @ means / len(means)
        variances = np.maximum(covariance.diagonal(), 0)
        floor = 1e-2 * variances.mean() + _TINY * (means**2).mean() + _TINY**2  # for dead channels and copies
        spreads = np.sqrt(variances + floor)
        strengths, directions = np.linalg.eigh(covariance / np.outer(spreads, spreads))
        found = directions / np.sqrt(np.maximum(strengths, 0) + style.shrinkage) / spreads[:, None]
        main = found[:, -style.directions :]
        return (main / np.sqrt(main.shape[1])).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Lookout:
    """`means` and `patches` are as `whitened` gives them."""

    style: Style
    whitening: np.ndarray
    offset: np.ndarray
    means: np.ndarray
    patches: np.ndarray

    @classmethod
    def of(cls, sums: Sums, patches: np.ndarray, style: Style) -> "Lookout":
        whitening = sums.whitening(style)
        means = _times(sums.means(style).astype(np.float32), whitening)
        offset = -means.mean(axis=(0, 1))
        return cls(style, whitening, offset, means + offset, patches @ whitening + offset)

    def whitened(self, x: np.ndarray) -> np.ndarray:
        found = _times(x, self.whitening)
        found += self.offset
        return found

    def squared_distances(self, x: np.ndarray) -> np.ndarray:
        white = self.whitened(self.style.seen(x))
        return self.style.nearer(_squared_norms(white - self.means), _to_nearest(white, self.patches))


def _to_nearest(white: np.ndarray, patches: np.ndarray) -> np.ndarray:
    if not len(patches):
        return np.full(white.shape[:-1], np.inf, np.float32)
    kernel = -2 * patches.T
    bias = _squared_norms(patches)
    nearest = np.empty(white.shape[:-1], np.float32)
    for number, image in enumerate(white):  # one at a time, so that the products stay in the cache
        products = _times(image, kernel)
        products += bias
        nearest[number] = products.min(axis=-1)
    return np.maximum(nearest + _squared_norms(white), 0)


@dataclass(frozen=True, eq=False)
class Appearance:
    """What good parts look like in one map.

    Each of the `patches` is from the place with that number in `origins`. `distances` has the sum of
    `measured` images' distances at each place, each from statistics without that image. They are to the
    fourth power, so that a place where good parts differ now and then counts for less.
    """

    style: Style
    sums: Sums
    patches: np.ndarray
    origins: np.ndarray
    distances: np.ndarray
    measured: int

    @classmethod
    def empty(cls, style: Style, rows: int, columns: int, channels: int) -> "Appearance":
        sums = Sums(0, np.zeros((rows, columns, channels)), np.zeros((channels, channels)))
        return cls(
            style, sums, np.empty((0, channels), np.float32), np.empty(0, int), np.zeros((rows, columns)), 0
        )

    def lookout(self) -> Lookout:
        return Lookout.of(self.sums, self.patches, self.style)

    def usual(self) -> np.ndarray:
        """The distance that a new good image has at each place."""
        return _usual(self.distances, self.measured)

    def merged(self, other: "Appearance") -> "Appearance":
        both = Appearance(
            self.style,
            self.sums + other.sums,
            np.concatenate([self.patches, other.patches]),
            np.concatenate([self.origins, other.origins]),
            self.distances + other.distances,
            self.measured + other.measured,
        )
        kept = _hardest(both.lookout(), both.origins, both.usual())
        return replace(both, patches=both.patches[kept], origins=both.origins[kept])

    def _left_out(self, folds: list[np.ndarray]) -> tuple[Sums, list[Lookout]]:
        """The sums with all the folds, and for each fold a lookout without it, which has no patches."""
        parts = [Sums.of(x) for x in folds]
        sums = sum(parts, self.sums)
        return sums, [Lookout.of(sums - part, self.patches[:0], self.style) for part in parts]

    def screened(self, folds: list[np.ndarray]) -> np.ndarray:
        """Each new image's excess at each place, over the median one's and by the means alone.

        So a few faults among them neither excuse each other nor change what is usual.
        """
        _, lookouts = self._left_out(list(map(self.style.seen, folds)))
        squares = np.concatenate([each.squared_distances(x) for each, x in zip(lookouts, folds, strict=True)])
        return self.style.excess(squares, _usual(np.median(squares, axis=0) ** 2, 1))

    def with_images(self, folds: list[np.ndarray]) -> tuple["Appearance", np.ndarray]:
        """Also each new image's excess at each place, from statistics without its fold."""
        folds = list(map(self.style.seen, folds))
        sums, lookouts = self._left_out(folds)
        whites = [lookout.whitened(x) for lookout, x in zip(lookouts, folds, strict=True)]
        squares = [_squared_norms(w - lookout.means) for lookout, w in zip(lookouts, whites, strict=True)]

        patches, origins, owners = self._remembered(sums, folds, squares)
        for fold, (lookout, white) in enumerate(zip(lookouts, whites, strict=True)):
            others = lookout.whitened(patches[owners != fold])
            squares[fold] = self.style.nearer(squares[fold], _to_nearest(white, others))

        own = [np.square(part, dtype=float).sum(axis=0) for part in squares]
        distances = sum(own, self.distances)
        measured = self.measured + sum(map(len, folds))
        excess = [
            self.style.excess(part, _usual(distances - its_own, measured - len(part)))
            for part, its_own in zip(squares, own, strict=True)
        ]
        return Appearance(self.style, sums, patches, origins, distances, measured), np.concatenate(excess)

    def excess(self, x: np.ndarray) -> np.ndarray:
        """Of other images, at each place."""
        return self.style.excess(self.lookout().squared_distances(x), self.usual())

    def left_out(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As if it had not learnt from these images: their part of `distances`, and their `excess`."""
        seen = self.style.seen(x)
        rounding = _TINY * _squared_norms(self.patches)
        is_theirs = np.zeros(len(self.patches), bool)
        for image in seen.reshape(len(x), -1, x.shape[-1]):
            is_theirs |= _squared_norms(image[self.origins] - self.patches) <= rounding
        without = Lookout.of(self.sums - Sums.of(seen), self.patches[~is_theirs], self.style)
        squares = without.squared_distances(x)
        own = np.square(squares, dtype=float).sum(axis=0)
        return own, self.style.excess(squares, _usual(self.distances - own, max(self.measured - len(x), 0)))

    def _remembered(
        self, sums: Sums, folds: list[np.ndarray], squares: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The patches to keep, with their places and their folds. An old one has the fold -1."""
        all_squares = np.concatenate(squares)
        usual = _usual(self.distances + np.square(all_squares).sum(axis=0), self.measured + len(all_squares))
        if self.style.by_place:  # the means explain the others
            order = np.argsort(-(all_squares / usual**2), axis=None, kind="stable")
        else:
            order = np.random.default_rng(self.measured).permutation(all_squares.size)
        images, places = np.divmod(np.sort(order[: _CANDIDATES * self.style.patches]), usual.size)
        starts = np.cumsum([0, *map(len, folds)])
        owners = np.searchsorted(starts, images, "right") - 1
        candidates = [
            x.reshape(len(x), usual.size, -1)[images[owners == fold] - starts[fold], places[owners == fold]]
            for fold, x in enumerate(folds)
        ]
        patches = np.concatenate([self.patches, *candidates])
        origins = np.concatenate([self.origins, places])
        owners = np.concatenate([np.full(len(self.patches), -1), owners])
        kept = _hardest(Lookout.of(sums, patches, self.style), origins, usual)
        return patches[kept], origins[kept], owners[kept]


def _usual(distances: np.ndarray, measured: int) -> np.ndarray:
    """No place is held to less than the median one. A plain background would glow at any change elsewhere."""
    mean = np.maximum(distances, 0) / max(measured, 1)
    nearby = smoothed(mean[None, :, :, None])[0, :, :, 0]
    blend = (measured * mean + _PRIOR_IMAGES * nearby) / (measured + _PRIOR_IMAGES)
    return ((np.maximum(blend, np.median(blend)) + 1e-6 * blend.mean() + _TINY**2) ** 0.25).astype(np.float32)


def _hardest(lookout: Lookout, origins: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The numbers of its patches to keep: again and again, the one that is now explained worst."""
    patches = lookout.patches
    norms = _squared_norms(patches)
    style = lookout.style
    squares = np.full(len(patches), np.inf, np.float32)
    weights = np.ones(len(patches), np.float32)
    if style.by_place:
        squares = _squared_norms(patches - lookout.means.reshape(usual.size, -1)[origins])
        weights = usual.ravel()[origins] ** -2
    kept: list[int] = []
    while (wanted := min(style.patches, len(patches)) - len(kept)) > 0:
        shortlist = np.argsort(-squares * weights, kind="stable")[: 8 * _AT_ONCE]
        between = norms[shortlist, None] + norms[shortlist] - 2 * patches[shortlist] @ patches[shortlist].T
        left = squares[shortlist]
        picked = []
        for _ in range(min(wanted, _AT_ONCE)):
            worst = (left * weights[shortlist]).argmax()
            picked.append(int(shortlist[worst]))
            left = np.minimum(left, between[worst])
            left[worst] = -np.inf
        to_picked = (norms[picked, None] - 2 * patches[picked] @ patches.T).min(axis=0) + norms
        np.minimum(squares, to_picked, out=squares)
        squares[picked] = -np.inf
        kept += picked
    return np.array(kept, int)
