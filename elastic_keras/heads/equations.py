"""The ridge for any number of examples, on one device or on many. Its sums do not grow with them."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from elastic_keras.heads.linear import Linear
from elastic_keras.heads.ridge import cholesky
from elastic_keras.heads.scaling import Scaling, columns_of

HASHED_WIDTH = 4096
# Per example. Below this, the rounding of sums in single precision could outweigh the penalty.
_LEAST_PENALTY = 1e-5


@dataclass(frozen=True, eq=False)
class Projection:
    """Hashes scaled features to `width` numbers. Each is added to one of the `places`, times its sign.

    A feature that has no weight has the sign 0.
    """

    scaling: Scaling
    places: np.ndarray
    signs: np.ndarray
    width: int

    @classmethod
    def of(cls, scaling: Scaling, most: int = HASHED_WIDTH) -> "Projection":
        """The same on every machine, and with every release of NumPy."""
        used = np.flatnonzero(scaling.factor)
        draws = np.frombuffer(hashlib.shake_128(b"projection").digest(8 * len(used)), "<u8")
        width = min(most, len(used))
        places = np.zeros(len(scaling.factor), np.int32)
        signs = np.zeros(len(scaling.factor), np.int8)
        places[used] = np.argsort(draws, kind="stable") % max(width, 1)
        signs[used] = np.where(draws % 2, 1, -1)
        return cls(scaling, places, signs, width)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        used = np.flatnonzero(self.signs)
        entries = self.signs[used].astype(np.float32), (used, self.places[used])
        return sparse.csr_array(entries, (len(self.signs), self.width))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(((x - self.scaling.mean) * self.scaling.factor) @ self.matrix)

    def before(self, head: Linear) -> Linear:
        """The head on unscaled features that does what `head` does on projected ones."""
        unhashed = Linear(self.matrix @ head.kernel, head.bias)
        return unhashed.after_scaling(self.scaling.mean, self.scaling.factor)

    def of_depths(self, depths: range) -> "Projection":
        place = columns_of(self.scaling.widths, depths)
        return Projection(self.scaling.of_depths(depths), self.places[place], self.signs[place], self.width)


def weighted_rows(projected: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What the equations add up: an example's inputs, a 1 for the bias, and its targets, side by side.

    Each row is multiplied by the root of its example's weight.
    """
    rows = np.hstack([projected, np.ones((len(targets), 1)), targets], dtype=np.float32)
    rows *= np.sqrt(weights)[:, None]
    return rows


@dataclass(eq=False)
class NormalEquations:
    """Sums over `count` examples: of products of two inputs, of an input and a target, and of square targets.

    The last input is the constant. Only the upper triangle of `squares` is filled.
    """

    squares: np.ndarray
    products: np.ndarray
    square_targets: float = 0.0
    count: int = 0

    @classmethod
    def empty(cls, width: int, outputs: int) -> "NormalEquations":
        return cls(np.zeros((width + 1,) * 2, np.float32, "F"), np.zeros((width + 1, outputs), np.float32))

    def copy(self) -> "NormalEquations":
        return replace(self, squares=np.array(self.squares, order="F"), products=self.products.copy())

    def add(self, rows: np.ndarray, count: int, sign: float = 1.0) -> None:
        """`rows` are the `weighted_rows` of `count` examples, or any with the same products."""
        if len(rows):
            inputs, targets = np.hsplit(rows, [len(self.squares)])
            self.squares = blas.ssyrk(sign, inputs.T, 1.0, self.squares, overwrite_c=True)
            self.products += sign * (inputs.T @ targets)
            self.square_targets += sign * float(np.square(targets).sum(dtype=float))
        self.count += int(sign) * count

    def subtract(self, rows: np.ndarray, count: int) -> None:
        self.add(rows, count, -1.0)

    def merge(self, other: "NormalEquations") -> None:
        self.squares += other.squares
        self.products += other.products
        self.square_targets += other.square_targets
        self.count += other.count

    def factor(self, penalty: float, weights: np.ndarray | None = None, in_place: bool = False) -> np.ndarray:
        """The Cholesky factor of the penalised squares. `weights` are for the squares of the last inputs.

        `in_place` spares a copy of the squares, and spoils them.
        """
        weights = np.ones(len(self.squares)) if weights is None else weights
        squares = self.squares[-len(weights) :, -len(weights) :]
        squares = np.asfortranarray(squares) if in_place else np.array(squares, order="F")
        penalty = max(penalty, _LEAST_PENALTY * self.count)
        squares[np.diag_indices_from(squares)] += penalty / np.maximum(weights, 1e-12)
        return cholesky(squares)

    def solve(self, penalty: float, weights: np.ndarray | None = None) -> Linear:
        """The head on projected features. Leading inputs of weight 0 cost no time."""
        if weights is not None:
            weights = np.trim_zeros(weights, "f")
        return self.solve_with(self.factor(penalty, weights))

    def solve_with(self, factor: np.ndarray) -> Linear:
        kernel = np.zeros_like(self.products)
        kernel[-len(factor) :] = lapack.spotrs(factor, self.products[-len(factor) :])[0]
        return Linear(kernel[:-1], kernel[-1])

    def error(self, head: Linear) -> float:
        """That head's mean square error on these examples."""
        kernel = np.vstack([head.kernel, head.bias])
        fitted = blas.ssymm(1.0, self.squares, kernel) - 2 * self.products
        return float((np.sum(kernel * fitted, dtype=float) + self.square_targets) / self.count)
