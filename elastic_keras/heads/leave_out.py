"""Exact cross-validation of a ridge regression from one solve, and what is done with its scores.

`inverse` is that of the examples' penalised Gram matrix, or any multiple of it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from elastic_keras.tasks.calibration import RIDGE_SCALES
from elastic_keras.tasks.task import Task

LARGEST_GROUP = 8
# Closeness is the partial correlation: the likeness of two examples that no third one explains.
COPY = 0.12
_STANDARD_ERRORS = 1.0


def near(examples: int) -> float:
    """The closeness of near-duplicates. Among few examples, any two of a class seem close."""
    return max(0.06, 2 / examples**0.5)


def near_duplicates(inverse: np.ndarray) -> np.ndarray:
    """Each example's group: itself, then its near-duplicates, filled up with -1. Labels play no part."""
    count, root = len(inverse), np.sqrt(inverse.diagonal())
    groups = np.full((count, LARGEST_GROUP), -1)
    groups[:, 0] = np.arange(count)
    for row in range(count):
        closeness = inverse[row] / (-root[row] * root)
        close = np.flatnonzero(closeness > near(count))
        close = close[np.argsort(-closeness[close])[: LARGEST_GROUP - 1]]
        groups[row, 1 : 1 + len(close)] = close
    return groups


def close_in(blocks: np.ndarray, least: float) -> np.ndarray:
    """For square blocks of the inverse: which members are the first one or at least that close to it."""
    root = np.sqrt(blocks.diagonal(axis1=1, axis2=2))
    close = -blocks[:, 0] > least * root[:, :1] * root
    close[:, 0] = True
    return close


def shares(blocks: np.ndarray, members: np.ndarray) -> np.ndarray:
    """The factors that turn the `members`' residuals into the first one's, had they all been left out."""
    identity = np.eye(blocks.shape[1])
    blocks = np.where(members[:, :, None] & members[:, None, :], blocks, identity)
    return np.linalg.solve(blocks, np.broadcast_to(identity[:, :1], (*members.shape, 1)))[:, :, 0]


def blocks_of(inverse: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return inverse[groups[:, :, None], groups[:, None, :]]


def left_out_errors(inverse: np.ndarray, duals: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Target less score for each group's first member, from a fit without the group.

    `duals` is `inverse @ targets`.
    """
    members = groups >= 0
    factors = shares(blocks_of(inverse, groups), members)
    places = np.nonzero(members)[0], groups[members]
    return sparse.csr_array((factors[members], places), (len(groups), len(duals))) @ duals


def errors_without_group(inverse: np.ndarray, duals: np.ndarray, stated: np.ndarray) -> dict[int, np.ndarray]:
    """The same for groups of any size, which `stated` numbers. An example that is alone has none."""
    numbers, sizes = np.unique(stated, return_counts=True)
    groups = (np.flatnonzero(stated == number) for number in numbers[sizes > 1])
    return {
        int(row): error
        for rows in groups
        for row, error in zip(rows, np.linalg.solve(inverse[np.ix_(rows, rows)], duals[rows]), strict=True)
    }


@dataclass(frozen=True, eq=False)
class Calibrated:
    """Left-out scores, as logits after a `scale` and each output's `offset`; and their mean `loss`."""

    logits: np.ndarray
    scale: Any
    offset: Any
    loss: float

    @classmethod
    def of(
        cls, scores: np.ndarray, labels: np.ndarray, task: Task, given: np.ndarray | None = None
    ) -> "Calibrated":
        """`given` has a row of scales and one of offsets. Outputs beyond its own get their means."""
        scores = scores.astype(np.float32)
        if given is None:
            scale, offset = task.calibration(scores, labels, RIDGE_SCALES)
        else:
            scale, offset = np.pad(given, [(0, 0), (0, scores.shape[1] - given.shape[1])], "mean")
        logits = (scale * scores + offset).astype(np.float32)
        return cls(logits, scale, offset, task.loss(logits, labels, 1 / (len(labels) + 1)))


def clearly_better(new: np.ndarray, old: np.ndarray, labels: np.ndarray, task: Task) -> bool:
    """A paired test of two models' logits for the same examples.

    The loss must fall by more than chance explains, and the accuracy must not fall at all.
    """
    gains = task.losses(old, labels) - task.losses(new, labels)
    significant = len(gains) > 1 and gains.mean() > _STANDARD_ERRORS * gains.std(ddof=1) / len(gains) ** 0.5
    return bool(significant and task.main_score(new, labels) >= task.main_score(old, labels))
