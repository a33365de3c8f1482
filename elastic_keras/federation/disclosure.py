"""What a board refuses to tell. docs/federate.md says what a server can learn all the same.

One answer is a sum over many photos. But answers can be subtracted from each other, and many narrow ones add
up to a whole. So a board answers each kind of question only a few times, and always about the same photos.
"""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from elastic_keras.errors import ElasticError
from elastic_keras.federation.wire import Refusal
from elastic_keras.heads.scaling import Scaling, columns

FEWEST_PHOTOS = 20
FEWEST_LEFT_IN_CLASS = 8  # where the server has named some of the class's photos as counted elsewhere
MOST_ANSWERS = 5  # of one kind. A run needs two; the others are for a server that is killed and resumed
_MOST_UNEVEN = 1000.0  # how much more one tap may be magnified than another
_FOREIGN_SCORES = 32


class Disclosure:
    """The account of what one board has told since it was started. It needs `fewest` photos."""

    def __init__(self, fewest: int) -> None:
        self.fewest = fewest
        self._answers = Counter[str]()
        self._photos: dict[str, Hashable] = {}

    def require_enough(self, count: int, which: str) -> None:
        """`count` is the number of different training photos that are `which`."""
        if count >= self.fewest:
            return
        if not count:
            raise ElasticError(f"This board has no training photo {which}. Add its photos later with update.")
        raise ElasticError(
            f"This board has {count} different training photo(s) {which}. The sums of fewer than "
            f"{FEWEST_PHOTOS} say much about each one. Add photos, or send them anyway with --allow_few."
        )

    def count(self, stage: str) -> None:
        """Before each answer. Every round that the board trains in earns one more judging."""
        self._answers[stage] += 1
        earned = self._answers["train"] if stage in ("train", "judge") else 0
        if self._answers[stage] > MOST_ANSWERS + earned:
            raise Refusal(
                f"it has asked for this board's '{stage}' {self._answers[stage]} times, and so many answers "
                "could give single photos away. If you have restarted it that often yourself, join again"
            )

    def require_same(self, purpose: str, photos: Hashable) -> None:
        if photos != self._photos.setdefault(purpose, photos):
            raise Refusal(
                "it asks about other photos than before, and the difference could give single photos away. "
                "If you have started a new run there yourself, join again"
            )


def require_wide(scaling: Scaling, own_moments: np.ndarray) -> None:
    """Refuse a scaling that hides most taps, since hashing would then leave the others' features unmixed.

    Within a tap, the floor that `Scaling` adds to each spread already sees to that.
    """
    mean, spread = own_moments
    sizes = np.hypot(mean, spread)
    taps = [
        tap
        for depth in columns(scaling.widths)
        for tap in depth
        if spread[tap].max() > 1e-4 * sizes[tap].max()
    ]
    gains = [np.median(scaling.factor[tap]) * np.linalg.norm(sizes[tap]) for tap in taps]
    if gains and not _MOST_UNEVEN * min(gains) > max(gains):
        raise Refusal("it asks for sums of a few features alone, which could give single photos away")


def blurred(scores: np.ndarray, is_own: np.ndarray) -> np.ndarray:
    """Of the outputs that a board has no photo of, all but each row's highest are replaced by their mean.

    Otherwise a server could invent two thousand classes, and read that many features of each photo.
    """
    foreign = np.flatnonzero(~is_own)
    if len(foreign) <= _FOREIGN_SCORES:
        return scores
    lowest = foreign[np.argsort(scores[:, foreign], axis=1)[:, :-_FOREIGN_SCORES]]
    mean = np.take_along_axis(scores, lowest, axis=1).mean(axis=1, keepdims=True)
    scores = scores.copy()
    np.put_along_axis(scores, lowest, mean, axis=1)
    return scores
