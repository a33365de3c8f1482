"""Turn scores of held-out examples into honest probabilities, and measure how honest they are."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

Bounds = tuple[float, float]
RIDGE_SCALES = (1.0, 60.0)
LOGIT_SCALES = (0.2, 5.0)
"""The factors to choose from: for a least-squares head, and for a head that already gives logits."""

TIE = 0.02
"""Two classes this close in probability may trade places, and so may a label and its threshold."""

_OFFSET_PENALTY = 0.003
_BINS = 15


def with_offsets(
    scores: np.ndarray,
    loss_and_gradient: Callable[[np.ndarray], tuple[float, np.ndarray]],
    scale: np.ndarray,
    offset: np.ndarray,
    bounds: Bounds,
    penalty: float = _OFFSET_PENALTY,
) -> tuple[np.ndarray, np.ndarray]:
    """The best `scale * scores + offset`, from that start. There is one scale, or one for each output."""
    scales = len(scale)
    count = len(scores)

    def objective(found: np.ndarray) -> tuple[float, np.ndarray]:
        scale = np.exp(found[:scales])
        offset = found[scales:]
        loss, errors = loss_and_gradient(scale * scores + offset)
        by_scale = scale * (errors * scores).reshape(-1, scales).sum(axis=0)
        pull = penalty * np.r_[np.zeros(scales), offset]
        return loss / count + pull @ found / 2, np.r_[by_scale, errors.sum(axis=0)] / count + pull

    limits = [np.log(bounds)] * scales + [(None, None)] * len(offset)
    start = np.r_[np.log(scale), offset]
    found = minimize(objective, start, jac=True, bounds=limits, options={"maxiter": 30, "ftol": 1e-5}).x
    return np.exp(found[:scales]), found[scales:]


def reliability(confidences: np.ndarray, outcomes: np.ndarray) -> list[list[float]]:
    """For each band of confidence that occurs: its mean, how often it came true, and its count."""
    bands = np.minimum(confidences.ravel() * _BINS, _BINS - 1).astype(int)
    counts = np.bincount(bands)
    sure = np.bincount(bands, confidences.ravel())
    true = np.bincount(bands, outcomes.ravel())
    return [[float(sure[b] / n), float(true[b] / n), int(n)] for b, n in enumerate(counts) if n]


def calibration_error(bands: list[list[float]]) -> float:
    sure, true, counts = np.array(bands).T
    return float(np.average(np.abs(sure - true), weights=counts))
