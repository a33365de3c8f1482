"""Misses and false alarms: where a threshold goes, and what it then gives. A score above it is an alarm."""

import math
from dataclasses import dataclass

import numpy as np

from elastic_keras.records.error_rates import Tally
from elastic_keras.tasks.intervals import wilson

USUAL_FALSE_ALARMS = 0.05
SURELY_FAULTY = 6.0  # as a fault score; so far out, a "good" image would spoil the threshold
_MOST_DISBELIEVED = 0.1  # of the good images
_BEYOND_THE_HIGHEST = 0.25  # of the false alarms that a threshold at the highest good image would give


@dataclass(frozen=True)
class Wish:
    """The share of the faults that may be missed, or else of the good parts that may raise an alarm."""

    share: float = USUAL_FALSE_ALARMS
    is_of_faults: bool = False

    @property
    def fewest_images(self) -> int:
        """With fewer, even the most extreme of them is passed more often than is wished."""
        return math.ceil(1 / self.share - 1e-9) - 1

    def threshold(self, good: np.ndarray, faulty: np.ndarray) -> float:
        """From the scores of images that the model was not fitted to.

        A threshold that is clear of all the good parts goes no higher: it would only miss more faults.
        """
        good = believed(good)
        if not self.is_of_faults:
            return _bound(good, self.share)
        clear_of_good = _bound(good, _BEYOND_THE_HIGHEST / (len(good) + 1))
        return min(-_bound(-faulty, self.share), clear_of_good)


def believed(good: np.ndarray) -> np.ndarray:
    """Without the few that are surely faults under a wrong label."""
    count = min(int((good > SURELY_FAULTY).sum()), int(_MOST_DISBELIEVED * len(good)))
    return np.sort(good)[: len(good) - count]


def _bound(scores: np.ndarray, share: float) -> float:
    """A new score exceeds this with at most that probability. It is the conformal quantile.

    Beyond the highest score, the tail is taken to fall off exponentially.
    """
    ordered = np.sort(scores).astype(float)
    rank = math.ceil((len(ordered) + 1) * (1 - share) - 1e-9)
    if rank <= len(ordered):
        found = ordered[rank - 1]
    else:
        upper = ordered[(len(ordered) - 1) // 2 :]
        found = ordered[-1] - (upper.mean() - upper[0]) * math.log(share * (len(ordered) + 1))
    return float(found + 1e-4 * (1 + abs(found)))  # so that another engine's rounding changes no answer


def tally(errors: np.ndarray, worth: float = 1.0) -> Tally:
    """Of the images among which `errors` marks some. Each counts for `worth`."""
    interval = wilson(float(errors.mean()), worth * len(errors)) if len(errors) else None
    return Tally(examples=len(errors), errors=int(errors.sum()), interval=interval)


def auroc(good: np.ndarray, faulty: np.ndarray) -> float | None:
    """How often a fault scores higher than a good part. None without both."""
    if not (len(good) and len(faulty)):
        return None
    return float(_shares_below(good, faulty).mean())


def auroc_interval(good: np.ndarray, faulty: np.ndarray, worth: float = 1.0) -> list[float] | None:
    """Newcombe's score interval (2006). Like Wilson's, it does not take a flawless test for certainty."""
    value = auroc(good, faulty)
    if value is None:
        return None
    true = np.append(np.linspace(0, 1, 2001), value)
    others = (len(good) + len(faulty)) / 2 - 1
    spread = 1 + others * ((1 - true) / (2 - true) + true / (1 + true))
    variances = true * (1 - true) * spread / (worth * len(good) * len(faulty))
    plausible = true[(true - value) ** 2 <= 1.96**2 * variances]
    return [float(plausible.min()), float(plausible.max())]


def _shares_below(others: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each score. A tie counts half."""
    ordered = np.sort(others)
    ranks = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return ranks / (2 * len(others))


def trade_off(good: np.ndarray, faulty: np.ndarray, most: int = 200) -> list[list[float]]:
    """Rows of a threshold, its false alarm rate and its miss rate. It takes both kinds of image."""
    if not (len(good) and len(faulty)):
        return []
    scores = np.unique(np.concatenate([good, faulty]))
    thresholds = scores[np.unique(np.linspace(0, len(scores) - 1, most).round().astype(int))]
    alarms = 1 - np.searchsorted(np.sort(good), thresholds, "right") / len(good)
    misses = np.searchsorted(np.sort(faulty), thresholds, "right") / len(faulty)
    return np.column_stack([thresholds, alarms, misses]).tolist()
