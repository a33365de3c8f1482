"""What an inspection model knows of its images. It grows batch by batch, and does not need them again."""

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.special import bdtrc

from elastic_keras.heads.inspection.lookout import Appearance, smoothed

FEWEST_GOOD = 3
_FOLDS = 5
_MOST_ROWS = 4096
_SUSPECT = 3.0  # as a fault score
_MOST_SUSPECTS = 0.2  # of a batch
_FEWEST_SCREENED = 12
_CHANCE = 1e-3


@dataclass(frozen=True)
class Scale:
    """It makes 0 of the median good image's score, and 1 of a score that one in ten exceeds."""

    centre: float
    width: float

    @classmethod
    def of(cls, good: np.ndarray) -> "Scale":
        centre, high = np.quantile(good, [0.5, 0.9]).tolist()
        return cls(centre, max(high - centre, 0.01 * abs(centre), 1e-3))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return (scores - self.centre) / self.width


@dataclass(frozen=True, eq=False)
class Rows:
    """For each image: its `pooled` features, and the `peak` of its map from statistics without its group.

    An image that the user picked because the model was wrong about it is not `typical`, and sets no
    threshold.
    """

    digests: np.ndarray
    groups: np.ndarray
    labels: np.ndarray
    pooled: np.ndarray
    peaks: np.ndarray
    typical: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __add__(self, other: "Rows") -> "Rows":
        names = [each.name for each in fields(self)]
        return Rows(*(np.concatenate([getattr(self, name), getattr(other, name)]) for name in names))

    def where(self, chosen: np.ndarray) -> "Rows":
        return Rows(*(getattr(self, each.name)[chosen] for each in fields(self)))

    def thinned(self) -> "Rows":
        """The largest classes lose their oldest rows."""
        newer = np.zeros(len(self), int)
        for label in np.unique(self.labels):
            members = np.flatnonzero(self.labels == label)
            newer[members] = np.arange(len(members))[::-1]
        return self.where(np.sort(np.argsort(newer, kind="stable")[:_MOST_ROWS]))


def pooled(x: np.ndarray) -> np.ndarray:
    return np.hstack([x.mean(axis=(1, 2)), x.max(axis=(1, 2))])


@dataclass(frozen=True, eq=False)
class Statistics:
    """`appearance` is of the good images, less the `suspects`, whose digests these are."""

    appearance: Appearance
    rows: Rows
    suspects: list[str]

    @classmethod
    def empty(cls, rows: int, columns: int, channels: int) -> "Statistics":
        text = np.empty(0, str)
        features = np.empty((0, 2 * channels), np.float32)
        nothing = Rows(text, text, np.empty(0, int), features, np.empty(0, np.float32), np.empty(0, bool))
        return cls(Appearance.empty(rows, columns, channels), nothing, [])

    def good_peaks(self, good: int) -> np.ndarray:
        return self.rows.peaks[(self.rows.labels == good) & self.rows.typical]

    def merged(self, other: "Statistics") -> "Statistics":
        rows = (self.rows + other.rows).thinned()
        return Statistics(self.appearance.merged(other.appearance), rows, self.suspects + other.suspects)

    def with_images(
        self,
        x: np.ndarray,
        labels: np.ndarray,
        digests: np.ndarray,
        groups: np.ndarray,
        good: int,
        may_be_picked: bool,
    ) -> "Statistics":
        """`x` is their maps. The first images must include a few good ones."""
        smooth = smoothed(x)
        is_good = labels == good
        peaks = np.zeros(len(x), np.float32)
        is_learnt = is_good.copy()
        is_picked = may_be_picked and is_good.sum() < _FEWEST_SCREENED
        if is_good.sum() >= _FEWEST_SCREENED:
            _, rough = self._learnt(smooth, is_good, groups, remembers=False)
            is_learnt[is_good] = ~_suspect(rough)

        appearance = self.appearance
        if is_learnt.any():
            appearance, peaks[is_learnt] = self._learnt(smooth, is_learnt, groups)
        if may_be_picked and not is_picked and self._are_odd(peaks[is_learnt], good):
            is_picked = True
            is_learnt = is_good
            appearance, peaks[is_learnt] = self._learnt(smooth, is_learnt, groups)
        if not is_learnt.all():
            squares = appearance.lookout().squared_distances(smooth[~is_learnt])
            peaks[~is_learnt] = (np.sqrt(squares) / appearance.usual()).max(axis=(1, 2))

        new = Rows(digests, groups, labels, pooled(x), peaks, ~(is_good & is_picked))
        old = self.rows.where(~np.isin(self.rows.digests, digests))  # a suspect may be given again
        suspects = sorted(set(self.suspects) - set(digests) | set(digests[is_good & ~is_learnt].tolist()))
        return Statistics(appearance, (old + new).thinned(), suspects)

    def _learnt(
        self, smooth: np.ndarray, chosen: np.ndarray, groups: np.ndarray, remembers: bool = True
    ) -> tuple[Appearance, np.ndarray]:
        """With the chosen images, and their left-out peaks."""
        indices = np.flatnonzero(chosen)
        folds = _folds(groups[indices], may_be_one=bool(self.appearance.sums.count))
        appearance, shares = self.appearance.with_images([smooth[indices[f]] for f in folds], remembers)
        peaks = np.empty(len(indices), np.float32)
        peaks[np.concatenate(folds)] = shares.max(axis=(1, 2))
        return appearance, peaks

    def _are_odd(self, peaks: np.ndarray, good: int) -> bool:
        """Whether more are high than chance explains, as among false alarms that a user has collected."""
        high = int((Scale.of(self.good_peaks(good))(peaks) > 1).sum())
        return bool(3 * high > len(peaks) and bdtrc(high - 1, len(peaks), 0.1) < _CHANCE)

    def with_classes(self, numbers: np.ndarray) -> "Statistics":
        """`numbers` has each class's new one, or -1 if it is removed."""
        rows = replace(self.rows, labels=numbers[self.rows.labels])
        return replace(self, rows=rows.where(rows.labels >= 0))


def _suspect(peaks: np.ndarray) -> np.ndarray:
    """The scale comes from the better ones, since faults among them would widen it."""
    ordered = np.sort(peaks)
    trusted = ordered[: len(ordered) - int(_MOST_SUSPECTS * len(ordered))]
    centre, high = np.quantile(peaks, [0.5, 0.75])
    return peaks > max(centre + _SUSPECT * 2.3 * (high - centre), trusted[-1], 1.1 * centre)


def _folds(groups: np.ndarray, may_be_one: bool) -> list[np.ndarray]:
    """Runs of neighbouring images, since those that were taken in a row are alike. Groups stay whole.

    The first images of all must be divided, even if they are one group.
    """
    _, first, numbers = np.unique(groups, return_index=True, return_inverse=True)
    leaders = first[numbers]
    if not may_be_one and len(groups) - np.bincount(numbers).max() < FEWEST_GOOD - 1:
        leaders = np.arange(len(groups))
    fold_of = np.searchsorted(np.sort(leaders), leaders) * _FOLDS // len(groups)
    return [np.flatnonzero(fold_of == fold) for fold in np.unique(fold_of)]
