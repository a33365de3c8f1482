"""The one-pass head for examples that stay on many boards. What is added up does not grow with their number.

A board's rows are its hashed features, a constant and its targets, side by side. It sends the triangular
*root* R of their sums, for which RᵀR is the rows' own product. That tells no more than the sums do, is far
smaller while there are few rows, and cannot describe sums that no rows could have.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import blas, lapack

from elastic_keras.heads.ridge import Tuning, best_tuning, cholesky
from elastic_keras.heads.scaling import Scaling
from elastic_keras.heads.sums import HASHED_WIDTH, LEAST_PENALTY, hashing


@dataclass
class Moments:
    count: int = 0
    mean: np.ndarray | float = 0.0
    variance: np.ndarray | float = 0.0

    def add(self, count: int, mean: np.ndarray, variance: np.ndarray) -> None:
        self.count += count
        share, gap = count / self.count, mean.astype(float) - self.mean
        self.variance = (1 - share) * (self.variance + share * gap**2) + share * variance
        self.mean = self.mean + share * gap

    def arrays(self) -> np.ndarray:
        """The mean and the spread."""
        return np.stack([self.mean, np.sqrt(self.variance)])


def hashing_by_depth(scaling: Scaling) -> tuple[sparse.csr_array, list[int]]:
    """Each depth has numbers of its own, so it can be weighed after the sums are made. Also how many."""
    depths = len(scaling.widths)
    alone = (scaling.weighted(Tuning.window(d, d + 1, depths).weights) for d in range(depths))
    blocks = [hashing(one, HASHED_WIDTH // depths)[:, :-1] for one in alone]
    constant = sparse.csr_array((len(scaling.mean), 1), dtype=np.float32)
    return sparse.csr_array(sparse.hstack([*blocks, constant])), [block.shape[1] for block in blocks]


def root_size(count: int, width: int) -> int:
    rows = min(count, width)
    return rows * width - rows * (rows - 1) // 2


def root_of(chunks: Iterable[np.ndarray], width: int) -> np.ndarray:
    """Its upper part, row by row."""
    root = np.empty((0, width), np.float32)
    for rows in chunks:
        root = linalg.qr(np.vstack([root, rows]), overwrite_a=True, mode="r")[0][:width]
    return root[~np.tri(*root.shape, -1, bool)]


def unpacked_root(upper: np.ndarray, count: int, width: int) -> np.ndarray:
    root = np.zeros((min(count, width), width), np.float32)
    root[~np.tri(*root.shape, -1, bool)] = upper
    return root


class Total:
    """The sums of `count` rows, whose first `inputs` numbers end in the constant. The lower half is empty."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.count, self._inputs = 0, inputs
        self.sums = np.zeros((inputs + outputs,) * 2, np.float32, order="F")

    def add(self, root: np.ndarray, count: int) -> None:
        if count:
            self.sums = blas.ssyrk(1.0, root.T, 1.0, self.sums, overwrite_c=True)
            self.count += count

    def merge(self, other: "Total") -> None:
        self.sums += other.sums
        self.count += other.count

    @property
    def squares(self) -> np.ndarray:
        return self.sums[: self._inputs, : self._inputs]

    @property
    def products(self) -> np.ndarray:
        return self.sums[: self._inputs, self._inputs :]

    def solve(self, penalty: float, weights: np.ndarray | None = None) -> np.ndarray:
        """The kernel, whose last row is the bias. An input's weight is that of its square."""
        weights = np.ones(self._inputs) if weights is None else weights
        first = int(np.argmax(weights > 0))
        squares, kernel = np.array(self.squares[first:, first:], order="F"), np.zeros_like(self.products)
        penalties = max(penalty, LEAST_PENALTY * self.count) / np.maximum(weights[first:], 1e-12)
        squares[np.diag_indices_from(squares)] += penalties
        kernel[first:] = lapack.spotrs(cholesky(squares), self.products[first:])[0]
        return kernel

    def error(self, kernel: np.ndarray) -> float:
        """The mean square error of its rows."""
        both = np.vstack([kernel, -np.eye(kernel.shape[1], dtype=np.float32)])
        return float(np.sum(both * blas.ssymm(1.0, self.sums, both), dtype=float) / self.count)


def tuned(fitted: Total, held: Total, blocks: list[int]) -> Tuning:
    """The weights and the penalty that do best on the `held` sums. Both are hashed by depth."""
    errors: dict[str, float] = {}

    def error(tuning: Tuning) -> float:
        if repr(tuning) not in errors:
            weights = np.repeat([*tuning.weights, 1], [*blocks, 1])
            errors[repr(tuning)] = held.error(fitted.solve(tuning.penalty, weights))
        return errors[repr(tuning)]

    best = best_tuning(error, len(blocks), held.count)
    least = error(best)
    for end in range(len(blocks) - 1, (len(blocks) - 1) // 2, -1):  # a shorter model, if it does as well
        weights = np.where(np.arange(len(blocks)) < end, best.weights, 0)
        if not weights.any() or error(shorter := Tuning.of(weights, best.penalty)) > least:
            break
        best = shorter
    return best


def chunks_of(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start:end] for start, end in pairwise([*range(0, len(rows), size), len(rows)])]
