"""What a head needs of features that stay on their boards: their moments, and the roots of their sums.

A board's rows are the `weighted_rows` of its photos. It sends their triangular *root* R, for which RᵀR is the
rows' own product. That tells no more than the sums do, is far smaller while there are few rows, and cannot
describe sums that no rows could have.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import linalg


@dataclass
class Moments:
    count: int = 0
    mean: np.ndarray | float = 0.0
    variance: np.ndarray | float = 0.0

    def add(self, count: int, mean: np.ndarray, variance: np.ndarray) -> None:
        self.count += count
        share = count / self.count
        gap = mean.astype(float) - self.mean
        self.variance = (1 - share) * (self.variance + share * gap**2) + share * variance
        self.mean = self.mean + share * gap

    def arrays(self) -> np.ndarray:
        """The mean and the spread."""
        return np.stack([self.mean, np.sqrt(self.variance)])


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


def chunks_of(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
