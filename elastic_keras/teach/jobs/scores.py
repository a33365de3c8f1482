"""The score that the page shows for each job, and when it shows none."""

import numpy as np

from elastic_keras.errors import some
from elastic_keras.tasks.detection import boxes
from elastic_keras.tasks.detection.matching import Ranking, by_centre, rankings
from elastic_keras.tasks.detection.scores import Counts, best_thresholds
from elastic_keras.tasks.intervals import wilson, worth_of_one
from elastic_keras.teach.jobs.job import Score

FEWEST = 10
_FEWEST_FAULTS = 5
_FEWEST_GROUPS = 4
_FOLDS = 4
_MOST_ALONE = 0.2
_FEWEST_MISTAKES = 2


def is_alone(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each example, whether its class has no group but its own."""
    pairs = np.unique(np.c_[labels, groups], axis=0)
    return np.bincount(pairs[:, 0])[labels] == 1


def withheld(labels: np.ndarray, alone: np.ndarray, names: list[str], is_picked: bool) -> Score | None:
    """If these examples cannot give a score. With `is_picked`, they are not all that have labels."""
    lacking = FEWEST - len(labels)
    if lacking > 0 and is_picked:
        words = f"A fair score needs {lacking} more drawn at random. Label next mixes them in."
        return Score(words=words, lacks_draws=True)
    if lacking > 0:
        return Score(words=f"Label {lacking} more to see a score.")
    if alone.mean() > _MOST_ALONE:
        classes = some([names[label] for label in np.unique(labels[alone])])
        return Score(words=f"A fair score needs more photos of {classes}, taken on another occasion.")
    return None


def accuracy(
    logits: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    names: list[str],
    basis: str,
    lacks_draws: bool = False,
) -> Score:
    """Examples of one group count for less in the interval."""
    is_right = logits.argmax(axis=1) == labels
    share = float(is_right.mean())
    count = len(labels) * worth_of_one(is_right.astype(float), groups)
    return Score(
        title="accuracy",
        value=share,
        interval=wilson(share, count),
        words=basis,
        weakness=_weakness(is_right[labels >= 0], labels[labels >= 0], names),
        lacks_draws=lacks_draws,
    )


def _weakness(is_right: np.ndarray, labels: np.ndarray, names: list[str]) -> str:
    counts = np.bincount(labels, minlength=len(names))
    wrong = np.bincount(labels[~is_right], minlength=len(names))
    worst = int(np.where(wrong >= _FEWEST_MISTAKES, wrong / np.maximum(counts, 1), 0).argmax())
    if wrong[worst] < _FEWEST_MISTAKES:
        return ""
    return f"Weakest is {names[worst]}, with {counts[worst] - wrong[worst]} of {counts[worst]} right."


def faults_found(alarms: np.ndarray, is_good: np.ndarray, groups: np.ndarray, are_tested: bool) -> Score:
    """Unless they `are_tested`, the good images have set the threshold, and so cannot judge it."""
    found = alarms[~is_good]
    if are_tested:
        basis = f"On your {len(found)} test faults. "
        good = f"{alarms[is_good].sum()} of {is_good.sum()} good test images raise a false alarm."
    else:
        basis = f"On {len(found)} faults, each left out in turn. "
        good = "The limit is set by good parts that were left out in turn."
    if len(found) < _FEWEST_FAULTS:
        return Score(
            words=f"Label {_FEWEST_FAULTS - len(found)} more faults to see how many it finds. {good}"
        )
    share = float(found.mean())
    count = len(found) * worth_of_one(found.astype(float), groups[~is_good])
    return Score(title="of faults found", value=share, interval=wilson(share, count), words=basis + good)


def objects_found(
    finds: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    names: list[str],
    thresholds: list[float] | None,
) -> Score:
    """F1 on test images, at those `thresholds`. Without any, these are the images that would set them."""
    if (lacking := FEWEST - len(labels)) > 0:
        return Score(words=f"Finish {lacking} more {'photo' if lacking == 1 else 'photos'} to see a score.")
    if thresholds is None and len(np.unique(groups)) < _FEWEST_GROUPS:
        return Score(words="A fair score needs photos that differ more, or were taken on other occasions.")
    is_likely = (
        boxes.are_likely(finds, thresholds) if thresholds else _likely_by_others(finds, labels, groups)
    )
    ranked = rankings(finds * is_likely[..., None], labels, by_centre, len(names))
    counts = Counts.of(ranked, [0.0] * len(ranked), len(labels))
    if counts.f1 is None:
        return Score(words="A score needs photos that have objects.")
    photos = len(labels)
    basis = f"your {photos} test images" if thresholds else f"{photos} photos that it had not yet met"
    right = counts.right.sum()
    return Score(
        title="F1",
        value=counts.f1,
        interval=counts.intervals(worth_of_one(counts.errors, groups))["f1"],
        words=f"In {basis}, it found {right:.0f} of {counts.objects.sum():.0f} objects, and "
        f"{counts.found.sum() - right:.0f} that have no box. A photo's counts are off by "
        f"{counts.count_error:.1f} on average.",
        weakness=_most_missed(ranked, names) if len(names) > 1 else "",
    )


def _most_missed(ranked: list[Ranking], names: list[str]) -> str:
    missed = np.array([each.missed.sum() for each in ranked], int)
    objects = np.array([each.objects.sum() for each in ranked])
    worst = int(np.where(missed >= _FEWEST_MISTAKES, missed / np.maximum(objects, 1), 0).argmax())
    if missed[worst] < _FEWEST_MISTAKES:
        return ""
    return f"Weakest is {names[worst]}, with {objects[worst] - missed[worst]} of {objects[worst]} found."


def _likely_by_others(finds: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Which finds reach thresholds that other images have set. An image's own would flatter it."""
    folds = np.unique(groups, return_inverse=True)[1] % _FOLDS
    is_likely = np.zeros(finds.shape[:2], bool)
    for fold in range(_FOLDS):
        is_own = folds == fold
        thresholds = best_thresholds(rankings(finds[~is_own], labels[~is_own], by_centre))
        is_likely[is_own] = boxes.are_likely(finds[is_own], thresholds)
    return is_likely
