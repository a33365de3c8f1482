"""Solve and cross-validate a head from projected features, which are read a few rows at a time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import blas

from elastic_keras.heads import bursts
from elastic_keras.heads.equations import NormalEquations, weighted_rows
from elastic_keras.heads.leave_out import MOST_NEIGHBOURS, Calibration
from elastic_keras.heads.linear import Linear
from elastic_keras.heads.sample import Sample, Solution
from elastic_keras.heads.statistics import Pooled

MOST_ROWS = 4096  # that the dual form is used for
JUDGED = 512  # examples that are scored, where there are more than that
_CHUNK = 256
_NEAR = 0.1  # of the usual square distance. Frames of a video are that close, with no gap around them
_LARGEST_BLOCK = 2048  # rows; for a larger group it is cheaper to solve the equations again


def solve(sample: Sample, penalty: float, pooled: Pooled | None = None) -> Solution:
    """The head takes projected features, as `sample` has them. `pooled` examples are fitted to as well."""
    groups = bursts.joined(len(sample.rows), sample.groups, _close_pairs(sample))
    judged = [members for members in bursts.members_of(groups) if len(members) and members[0] < sample.judged]
    small = [members for members in judged if len(members) * len(sample.parts) <= _LARGEST_BLOCK]
    large = [members for members in judged if len(members) * len(sample.parts) > _LARGEST_BLOCK]

    equations = NormalEquations.empty(sample.x.shape[1], sample.outputs)
    if pooled:
        equations.merge(pooled.equations)
        sample = replace(sample, class_weights=pooled.class_weights)
    for chunk in _chunks(np.arange(len(sample.rows))):
        equations.add(_rows(sample, chunk), len(chunk))
    factor = equations.factor(penalty, in_place=not large)  # only large groups need the sums again
    head = equations.solve_with(factor)

    scores = np.zeros((sample.judged, sample.outputs), np.float32)
    for members, found in _scores_by_downdate(sample, small, factor, head):
        scores[members] = found
    for members in large:
        rest = equations.copy()
        for chunk in _chunks(members):
            rest.subtract(_rows(sample, chunk), len(chunk))
        scored = members[members < sample.judged]
        scores[scored] = rest.solve(penalty)(sample.x[sample.rows[scored]])

    calibration = pooled.calibration if pooled else None
    calibration = calibration or Calibration.of(scores, sample.labels[: sample.judged], sample.task)
    return Solution(calibration.after(head), calibration(scores), groups, np.empty((sample.judged, 0), int))


def _chunks(places: np.ndarray) -> list[np.ndarray]:
    return [places[start : start + _CHUNK] for start in range(0, len(places), _CHUNK)]


def _rows(sample: Sample, places: np.ndarray) -> np.ndarray:
    """The examples, and then each of their views. These share an example's weight."""
    weights = sample.weights[places] / len(sample.parts)
    return np.vstack(
        [weighted_rows(x[sample.rows[places]], sample.targets[places], weights) for x in sample.parts]
    )


def _close_pairs(sample: Sample) -> np.ndarray:
    """The judged examples, each with the rest of its burst and with its few closest neighbours."""
    judged = sample.x[sample.rows[: sample.judged]].astype(np.float32)
    judged_norms = np.square(judged).sum(axis=1, keepdims=True)
    distances = np.empty((len(judged), len(sample.rows)), np.float32)
    for chunk in _chunks(np.arange(len(sample.rows))):
        x = sample.x[sample.rows[chunk]].astype(np.float32)
        distances[:, chunk] = judged_norms + np.square(x).sum(axis=1) - 2 * judged @ x.T
    class_sizes = sample.class_sizes
    pairs = [bursts.burst_pairs(distances, class_sizes)]
    for example, row in enumerate(distances):
        # The usual distance is to the nearer half of its class, so a class that varies little is not joined.
        usual = np.partition(row, class_sizes[example] // 2)[class_sizes[example] // 2]
        close = np.flatnonzero(row < _NEAR * usual)
        close = close[np.argsort(row[close])[: 1 + MOST_NEIGHBOURS]]
        pairs.append(np.c_[np.full(len(close), example), close])
    return np.concatenate(pairs)


def _scores_by_downdate(
    sample: Sample, groups: list[np.ndarray], factor: np.ndarray, head: Linear
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each group's judged examples, with their scores from a fit without that group."""
    kernel = np.vstack([head.kernel, head.bias])
    ends = np.cumsum([len(members) for members in groups])
    for batch in bursts.members_of(ends // _CHUNK) if groups else []:  # several at once, which is far quicker
        blocks = [_rows(sample, groups[number]) for number in batch]
        inputs, targets = np.hsplit(np.vstack(blocks), [len(factor)])
        whitened = blas.strsm(1.0, factor, inputs.T, trans_a=True).T
        residuals = targets - inputs @ kernel
        start = 0
        for number, block in zip(batch, blocks, strict=True):
            own = slice(start, start + len(block))
            errors = np.linalg.solve(np.eye(len(block)) - whitened[own] @ whitened[own].T, residuals[own])
            scored = groups[number][groups[number] < sample.judged]
            yield scored, ((targets[own] - errors) / inputs[own, -1:])[: len(scored)]
            start = own.stop
