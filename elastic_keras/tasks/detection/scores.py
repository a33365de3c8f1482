"""From each class's ranked finds to mAP50, F1, the count's error and the thresholds."""

from dataclasses import dataclass

import numpy as np

from elastic_keras.records.scores import ObjectScore
from elastic_keras.tasks.detection.boxes import for_each_class
from elastic_keras.tasks.detection.matching import Ranking
from elastic_keras.tasks.intervals import interval_of_errors, variance_of_few, wilson

_RECALLS = np.linspace(0, 1, 101)  # at which COCO reads the precision
_CURVE_POINTS = 50
_LEAST_FOR_THRESHOLD = 5  # objects


def shortfalls(ranking: Ranking) -> np.ndarray:
    """What each image takes from the average precision of a class that has objects. The rest of 1 is that.

    A recall that is never reached is charged to the missed objects. At any other, the precision falls short
    of 1 by the false finds up to there.
    """
    hits = np.cumsum(ranking.is_right)
    precisions = hits / np.arange(1, len(hits) + 1)
    reached = np.searchsorted(hits / ranking.objects.sum(), _RECALLS)
    reached = reached[reached < len(hits)]
    peaks = np.flatnonzero(precisions == np.maximum.accumulate(precisions[::-1])[::-1])
    read_at = peaks[np.searchsorted(peaks, reached)]
    charges = np.cumsum(np.bincount(read_at, 1 / (read_at + 1), len(hits))[::-1])[::-1]
    missed = ranking.missed
    for_misses = (len(_RECALLS) - len(reached)) * missed / max(missed.sum(), 1)
    return (ranking.by_image(charges * ~ranking.is_right) + for_misses) / len(_RECALLS)


def average_precision(ranking: Ranking) -> float | None:
    return max(1 - float(shortfalls(ranking).sum()), 0.0) if ranking.objects.any() else None


def map50(rankings: list[Ranking]) -> float | None:
    """Over the classes that have objects."""
    found = [value for value in map(average_precision, rankings) if value is not None]
    return float(np.mean(found)) if found else None


def map50_interval(rankings: list[Ranking], worth: float = 1.0) -> list[float] | None:
    if (score := map50(rankings)) is None:
        return None
    tested = [ranking for ranking in rankings if ranking.objects.any()]
    sway = np.mean([_sway(shortfalls(ranking), ranking.objects) for ranking in tested], axis=0)
    return _interval(score, sway, np.sum([ranking.objects for ranking in tested], axis=0), worth)


def _sway(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """How far each image moves the ratio of these two sums."""
    return parts / wholes.sum() - wholes * parts.sum() / wholes.sum() ** 2


def _interval(score: float, sway: np.ndarray, objects: np.ndarray, worth: float) -> list[float]:
    """The objects of one image fare alike, so they count for as many independent ones as the sway shows."""
    images = int(np.count_nonzero(objects))
    variance = variance_of_few(float(np.square(sway).sum()), images)
    independent = score * (1 - score) / variance if variance > 1e-12 else images
    return [float(end) for end in wilson(score, worth * np.clip(independent, 1, objects.sum()))]


@dataclass(frozen=True)
class Counts:
    """For each image: its objects, the finds that reach their threshold, and those of them that are right.

    `errors` says by how many the finds of each class are too many or too few, over all the classes.
    """

    objects: np.ndarray
    found: np.ndarray
    right: np.ndarray
    errors: np.ndarray

    @classmethod
    def of(cls, rankings: list[Ranking], thresholds: list[float] | None, images: int) -> "Counts":
        sums = np.zeros((4, images))
        for ranking, threshold in zip(rankings, for_each_class(thresholds, len(rankings)), strict=True):
            is_likely = ranking.probabilities >= threshold
            found = ranking.by_image(is_likely)
            right = ranking.by_image(is_likely & ranking.is_right)
            sums += [ranking.objects, found, right, np.abs(found - ranking.objects)]
        return cls(*sums)

    @property
    def f1(self) -> float | None:
        if not self.objects.any():
            return None
        return float(2 * self.right.sum() / (self.found.sum() + self.objects.sum()))

    @property
    def count_error(self) -> float:
        return float(self.errors.mean())

    def intervals(self, worth: float) -> dict[str, list[float]]:
        found = {}
        if self.f1 is not None:
            both = self.found + self.objects
            found["f1"] = _interval(self.f1, _sway(2 * self.right, both), both, worth)
        if interval := interval_of_errors(self.errors, worth):
            found["count_error"] = interval
        return found


def object_score(name: str, by_centre: Ranking, by_overlap: Ranking, threshold: float) -> ObjectScore:
    counts = Counts.of([by_centre], [threshold], len(by_centre.objects))
    objects = int(counts.objects.sum())
    right = float(counts.right.sum())
    return ObjectScore(
        name=name,
        examples=objects,
        average_precision=average_precision(by_overlap),
        recall=right / objects if objects else None,
        precision=right / float(counts.found.sum()) if counts.found.any() else None,
        curve=_curve(by_overlap),
        false_finds=int(counts.found.sum() - right),
        f1=counts.f1,
        count_error=counts.count_error,
    )


def _curve(ranking: Ranking) -> list[list[float]]:
    ranks = np.flatnonzero(ranking.is_right) + 1
    if not len(ranks):
        return []
    hits = np.unique(np.linspace(1, len(ranks), _CURVE_POINTS).round().astype(int))
    return np.c_[hits / ranking.objects.sum(), hits / ranks[hits - 1]].round(4).tolist()


def best_thresholds(rankings: list[Ranking]) -> list[float]:
    """Those with the best F1. A class with too few objects gets the one that is best for all together."""
    shared = _best_threshold(rankings) or 0.5
    return [_best_threshold([ranking]) or shared for ranking in rankings]


def _best_threshold(rankings: list[Ranking]) -> float | None:
    objects = sum(ranking.objects.sum() for ranking in rankings)
    if objects < _LEAST_FOR_THRESHOLD or not any(ranking.is_right.any() for ranking in rankings):
        return None
    probabilities = np.concatenate([ranking.probabilities for ranking in rankings])
    order = np.argsort(-probabilities)
    hits = np.cumsum(np.concatenate([ranking.is_right for ranking in rankings])[order])
    ranked = np.r_[probabilities[order], 0]
    ends = np.flatnonzero(np.diff(ranked))
    best = ends[np.argmax(hits[ends] / (ends + 1 + objects))]
    return float(ranked[best : best + 2].mean())
