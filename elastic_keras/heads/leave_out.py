"""Exact cross-validation of a ridge regression from one solve, and what is done with its scores.

`inverse` is that of the examples' penalised Gram matrix, or any multiple of it. `duals` is its product with
the targets.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from elastic_keras.heads.linear import Linear
from elastic_keras.tasks.calibration import RIDGE_SCALES, Bounds
from elastic_keras.tasks.task import Task

MOST_NEIGHBOURS = 7
# Closeness is the partial correlation: the likeness of two examples that no third one explains.
_COPY = 0.12
_STANDARD_ERRORS = 1.0


def neighbourhoods(inverse: np.ndarray) -> np.ndarray:
    """For each example: itself, then its near-duplicates, filled up with -1. Labels play no part."""
    count = len(inverse)
    least = max(0.06, 2 / count**0.5)  # among few examples, any two of a class seem close
    root = np.sqrt(inverse.diagonal())
    found = np.full((count, 1 + MOST_NEIGHBOURS), -1)
    found[:, 0] = np.arange(count)
    for row in range(count):
        closeness = inverse[row] / (-root[row] * root)
        close = np.flatnonzero(closeness > least)
        close = close[np.argsort(-closeness[close])[:MOST_NEIGHBOURS]]
        found[row, 1 : 1 + len(close)] = close
    return found


def likely_copies(inverse: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Of each example's near-duplicates, the closest. The others become -1."""
    own = neighbours[:, :1]
    others = neighbours[:, 1:]
    root = np.sqrt(inverse.diagonal())
    return np.where(-inverse[own, others] > _COPY * root[own] * root[others], others, -1)


def errors_without_neighbours(inverse: np.ndarray, duals: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Target less score for the first example of each row, from a fit without all of that row."""
    members = neighbours >= 0
    identity = np.eye(neighbours.shape[1])
    blocks = inverse[neighbours[:, :, None], neighbours[:, None, :]]
    blocks = np.where(members[:, :, None] & members[:, None, :], blocks, identity)
    factors = np.linalg.solve(blocks, np.broadcast_to(identity[:, :1], (*members.shape, 1)))[:, :, 0]
    places = np.nonzero(members)[0], neighbours[members]
    return sparse.csr_array((factors[members], places), (len(neighbours), len(duals))) @ duals


def errors_without_group(inverse: np.ndarray, duals: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Target less score for all the `members`, from a fit without them."""
    return np.linalg.solve(inverse[np.ix_(members, members)], duals[members])


@dataclass(frozen=True, eq=False)
class Calibration:
    """Turns scores into logits. Both arrays have a number for each output."""

    scale: np.ndarray
    offset: np.ndarray

    @classmethod
    def of(
        cls, scores: np.ndarray, labels: np.ndarray, task: Task, bounds: Bounds = RIDGE_SCALES
    ) -> "Calibration":
        """From the scores of examples that the head was not fitted to."""
        scale, offset = task.calibration(scores.astype(np.float32), labels, bounds)
        ones = np.ones(scores.shape[1])
        return cls(scale * ones, offset * ones)

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return (self.scale * scores + self.offset).astype(np.float32)

    def after(self, head: Linear) -> Linear:
        return head.then(self.scale, self.offset)


def clearly_better(new: np.ndarray, old: np.ndarray, labels: np.ndarray, task: Task) -> bool:
    """The one rule for taking a new model: a paired test of two models' logits for the same examples.

    The loss must fall by more than chance explains, and the task's main score must not fall at all.
    """
    gains = task.losses(old, labels) - task.losses(new, labels)
    significant = len(gains) > 1 and gains.mean() > _STANDARD_ERRORS * gains.std(ddof=1) / len(gains) ** 0.5
    return bool(significant and task.main_score(new, labels) >= task.main_score(old, labels))
