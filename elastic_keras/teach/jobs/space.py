"""The features of all the photos, on a scale that labels do not change. So a new label costs little."""

import numpy as np

from elastic_keras.heads.equations import Projection
from elastic_keras.heads.scaling import Scaling, Widths
from elastic_keras.heads.tuning import Tuning

_ALWAYS_RESCALED = 64  # images
_GROWTH = 1.25
_SETTLED = 800
_CHUNK = 128


class Space:
    """`x` has a row of scaled and hashed features for each image, and `rows` has each key's.

    The scale follows the images until there are enough to settle it. A given `projection` never changes.
    """

    def __init__(self, widths: Widths, projection: Projection | None = None) -> None:
        self.rows: dict[str, range] = {}
        self.projection = projection
        self._widths = widths
        self._count = 0
        self._pending: list[np.ndarray] = []
        self._unscaled: list[np.ndarray] | None = None if projection else []
        self._scaled_on = 0
        self._clear()

    def _clear(self) -> None:
        self._filled = 0
        self._room = np.empty((0, self.projection.width if self.projection else 0), np.float32)
        self._gram_rows = np.empty(0, int)
        self._gram = np.empty((0, 0), np.float32)

    def add(self, key: str, features: np.ndarray) -> None:
        """They reach `x` with the next `update`."""
        self.rows[key] = range(self._count, self._count + len(features))
        self._count += len(features)
        self._pending.append(features)

    def add_projected(self, x: np.ndarray) -> None:
        """Rows without a key, ahead of all others."""
        self._append(x)
        self._count += len(x)

    def update(self) -> None:
        pending = self._pending
        self._pending = []
        if pending and self._unscaled is not None:
            self._unscaled += pending
            if self._count <= _ALWAYS_RESCALED or self._count >= min(_GROWTH * self._scaled_on, _SETTLED):
                pending = self._unscaled
                self._rescale(np.concatenate(pending, dtype=np.float32))
        for start in range(0, len(pending), _CHUNK):
            assert self.projection
            self._append(self.projection(np.concatenate(pending[start : start + _CHUNK], dtype=np.float32)))

    def _rescale(self, features: np.ndarray) -> None:
        scaling = Scaling.of(features, np.arange(len(features)), self._widths)
        self.projection = Projection.of(scaling.weighted(Tuning.of([1] * len(self._widths)).weights))
        self._scaled_on = len(features)
        if len(features) >= _SETTLED:
            self._unscaled = None
        self._clear()

    def _append(self, x: np.ndarray) -> None:
        end = self._filled + len(x)
        if end > len(self._room):
            larger = np.empty(
                (2 * end, x.shape[1]), np.float32
            )  # the part that is not written takes no memory
            larger[: self._filled] = self.x
            self._room = larger
        self._room[self._filled : end] = x
        self._filled = end

    @property
    def x(self) -> np.ndarray:
        return self._room[: self._filled]

    def gram(self, rows: np.ndarray) -> np.ndarray:
        """Their products with each other. Only those that the last call lacked are worked out."""
        places = np.full(self._filled, -1)
        places[self._gram_rows] = np.arange(len(self._gram_rows))
        places = places[rows]
        is_new = places < 0
        gram = np.empty((len(rows), len(rows)), np.float32)
        if not is_new.all():
            gram = self._gram.take(places, axis=0).take(places, axis=1)
        if is_new.any():
            gram[is_new] = self.x[rows[is_new]] @ self.x[rows].T
            gram[:, is_new] = gram[is_new].T
            self._gram_rows = rows
            self._gram = gram
        return gram
