"""How well one label's scores rank the examples. `truth` has 1 or 0 for each."""

import numpy as np
from scipy.special import expit

from elastic_keras.records.scores import LabelScore

_CURVE_POINTS = 50
_LEAST_FOR_THRESHOLD = 5  # examples with the label, and without it


def average_precision(scores: np.ndarray, truth: np.ndarray) -> float | None:
    if not truth.any():
        return None
    _, hits, named = _cuts(scores, truth)
    return min(float((np.diff(hits, prepend=0) * hits / named).sum() / hits[-1]), 1.0)


def best_threshold(scores: np.ndarray, truth: np.ndarray) -> float:
    """The probability from which on the label has the best F1 score."""
    present = np.count_nonzero(truth)
    if min(present, len(truth) - present) < _LEAST_FOR_THRESHOLD:
        return 0.5
    cuts, hits, named = _cuts(scores, truth)
    best = int(np.argmax(hits / (named + hits[-1])))
    return float(expit(cuts[best : best + 2].mean()))


def label_score(name: str, scores: np.ndarray, truth: np.ndarray, answers: np.ndarray) -> LabelScore:
    count = int(truth.sum())
    right = int((truth & answers).sum())
    precision = right / int(answers.sum()) if answers.any() else None
    if not count:
        return LabelScore(name=name, examples=0, precision=precision)
    _, hits, named = _cuts(scores, truth)
    shown = np.unique(np.searchsorted(hits, np.linspace(1, count, _CURVE_POINTS)))
    return LabelScore(
        name=name,
        examples=count,
        average_precision=average_precision(scores, truth),
        recall=right / count,
        precision=precision,
        curve=np.c_[hits[shown] / count, hits[shown] / named[shown]].round(4).tolist(),
    )


def _cuts(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct score from the highest down, with the true examples and all those that reach it."""
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.r_[np.diff(scores[order]) != 0, True])
    return scores[order][ends].astype(float), np.cumsum(truth[order], dtype=int)[ends], ends + 1
