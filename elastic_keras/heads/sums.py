"""The one-pass head for any number of examples. It keeps sums, whose size does not depend on that number.

The scaled features are hashed, with random signs, to a few thousand numbers. For cross-validation, the
first examples stay as *anchors*, each with the few later ones that resemble it most.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from elastic_keras.heads.leave_out import COPY, LARGEST_GROUP, Calibrated, close_in, near, shares
from elastic_keras.heads.ridge import Sample, Solution, Tuning, cholesky
from elastic_keras.heads.scaling import Scaling

MOST_ROWS = 4096  # of features that the head holds; with more examples, it keeps sums
HASHED_WIDTH = 4096
ANCHORS = 512
_CHUNK = 64
# Per example. Below this, the rounding of sums in single precision could outweigh the penalty.
LEAST_PENALTY = 1e-5


def hashing(scaling: Scaling, width: int) -> sparse.csr_array:
    """From scaled features to at most `width` numbers, and a constant that carries the bias."""
    used, rng = np.flatnonzero(scaling.factor), np.random.default_rng(0)
    size = min(width, len(used)) + 1
    signs = rng.choice(np.array([-1, 1], np.float32), len(used))
    places = used, rng.permutation(len(used)) % max(size - 1, 1)
    return sparse.csr_array((signs, places), (len(scaling.factor), size))


def hashed(
    x: np.ndarray, scaling: Scaling, hashing: sparse.csr_array, weights: np.ndarray | float
) -> np.ndarray:
    """Each row is multiplied by the root of its weight, which its last number therefore is."""
    z = np.ascontiguousarray(((x - scaling.mean) * scaling.factor) @ hashing)
    z[:, -1] = 1
    z *= np.sqrt(weights).reshape(-1, 1)
    return z


def packed(squares: np.ndarray) -> np.ndarray:
    """The upper triangle alone."""
    return lapack.strttp(squares)[0]


def unpacked(triangle: np.ndarray, size: int) -> np.ndarray:
    return lapack.stpttr(size, triangle)[0]


class Sums:
    """Starts with the examples of `sample`, which also sets the scale. `state` is all that changes.

    `weights` say how much each example counts. They depend on all the labels, and not only on the sample's.
    The `earlier` totals of another head are added to, and then they set the scale. Examples that they hold
    already are not `is_new`, and serve only for cross-validation. Totals with a `calibration` keep it,
    because the examples that set it stayed on their boards.
    """

    def __init__(
        self,
        sample: Sample,
        tuning: Tuning,
        width: int = HASHED_WIDTH,
        weights: np.ndarray | None = None,
        earlier: dict[str, Any] | None = None,
        is_new: np.ndarray | None = None,
    ) -> None:
        weights = sample.weights if weights is None else weights
        self._task, self._outputs, self._penalty = sample.task, sample.outputs, tuning.penalty
        self._weighted = np.repeat(np.array(tuning.weights) > 0, list(map(sum, sample.widths)))
        if earlier:
            self._scaling = Scaling(sample.widths, earlier["mean"], earlier["factor"])
        else:
            self._scaling = sample.scaling.weighted(tuning.weights)
        self._hash = hashing(self._scaling, len(earlier["products"]) - 1 if earlier else width)
        size = self._hash.shape[1]

        slots = min(sample.judged, ANCHORS), LARGEST_GROUP - 1
        self._anchors, self._anchor_labels = (
            self._hashed(sample.x[sample.rows[: slots[0]]], weights[: slots[0]]),
            sample.labels[: slots[0]],
        )
        self.count = 0
        self._squares = np.zeros((size, size), np.float32, order="F")
        self._products = np.zeros((size, sample.outputs), np.float32)
        self._near = np.zeros((*slots, size), np.float16)
        self._near_labels = np.zeros((*slots, *sample.labels.shape[1:]), sample.labels.dtype)
        self._near_numbers, self._likeness = np.full(slots, -1), np.full(slots, -np.inf, np.float32)
        self._unseen = earlier["count"] if earlier else 0
        self._calibration = (earlier or {}).get("calibration")
        if earlier:
            self._squares = unpacked(earlier["squares"], size)
            self._products[:, : earlier["products"].shape[1]] = earlier["products"]
        is_new = np.ones(len(weights), bool) if is_new is None else is_new
        for start in range(0, len(sample.rows), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            self.add(sample.x[sample.rows[chunk]], sample.labels[chunk], weights[chunk], is_new[chunk])

    def _hashed(self, x: np.ndarray, weights: np.ndarray | float) -> np.ndarray:
        return hashed(x, self._scaling, self._hash, weights)

    def add(
        self,
        x: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | float = 1.0,
        is_new: np.ndarray | None = None,
    ) -> None:
        z, rows = self._hashed(x, weights), slice(None) if is_new is None else is_new
        self._unseen -= len(z) - len(new := z[rows])
        if len(new):
            self._squares = blas.ssyrk(1.0, new.T, 1.0, self._squares, overwrite_c=True)
            self._products += new.T @ (new[:, -1:] * self._task.encoded(labels[rows], self._outputs))
        likeness = z[:, :-1] @ self._anchors[:, :-1].T / (np.linalg.norm(z[:, :-1], axis=1)[:, None] + 1e-9)
        for values, label, alike in zip(z.astype(np.float16), labels, likeness, strict=True):
            alike[self.count : self.count + 1] = -np.inf  # an anchor is not its own neighbour
            anchors = np.flatnonzero(alike > self._likeness.min(axis=1))
            places = anchors, self._likeness[anchors].argmin(axis=1)
            self._near[places], self._near_labels[places] = values, label
            self._near_numbers[places], self._likeness[places] = self.count, alike[anchors]
            self.count += 1

    def totals(self) -> dict[str, Any]:
        """The sums and their scale, for the depths that have any weight."""
        return {
            "squares": packed(self._squares),
            "products": self._products,
            "count": self.count + self._unseen,
            "mean": self._scaling.mean[self._weighted],
            "factor": self._scaling.factor[self._weighted],
            **({} if self._calibration is None else {"calibration": self._calibration}),
        }

    def solve(self) -> Solution:
        """This uses the sums up."""
        squares, size = self._squares, len(self._squares)
        squares[np.diag_indices(size)] += max(self._penalty, LEAST_PENALTY * (self.count + self._unseen))
        factor = cholesky(squares)
        weights = lapack.spotrs(factor, self._products)[0]
        chunks = [slice(start, start + _CHUNK) for start in range(0, len(self._anchors), _CHUNK)]
        scores, copies = map(
            np.concatenate, zip(*(self._left_out(c, factor, weights) for c in chunks), strict=True)
        )
        calibrated = Calibrated.of(scores, self._anchor_labels, self._task, self._calibration)
        return Solution.of(
            self._hash @ weights, weights[-1], self._scaling, self._penalty, calibrated, copies
        )

    def _left_out(
        self, chunk: slice, factor: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Some anchors' scores, and their likely copies."""
        z = np.concatenate([self._anchors[chunk, None], self._near[chunk]], axis=1)
        labels = np.concatenate([self._anchor_labels[chunk, None], self._near_labels[chunk]], axis=1)
        targets = z[..., -1:] * np.stack([self._task.encoded(group, self._outputs) for group in labels])
        whitened = blas.strsm(1.0, factor, z.reshape(-1, len(factor)).T, trans_a=True).T.reshape(z.shape)
        blocks = np.eye(LARGEST_GROUP) - whitened @ whitened.transpose(0, 2, 1)
        members = close_in(blocks, near(self.count + self._unseen))
        errors = np.einsum("gm,gmo->go", shares(blocks, members), targets - z @ weights)
        return (targets[:, 0] - errors) / z[:, 0, -1:], np.where(
            (members & close_in(blocks, COPY))[:, 1:], self._near_numbers[chunk], -1
        )

    def state(self) -> dict[str, Any]:
        names = "count", "_squares", "_products", "_near", "_near_labels", "_near_numbers", "_likeness"
        return {name: vars(self)[name] for name in names}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _squares=np.asfortranarray(state["_squares"]))
