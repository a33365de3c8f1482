"""What an inspection model knows of its images. It grows batch by batch, and does not need them again."""

from dataclasses import dataclass, fields, replace

import numpy as np

from elastic_keras.heads.inspection.lookout import Appearance, Style

STYLES = {
    # It sees faint faults, and parts that are in the wrong place.
    "layout": Style(by_place=True, smooths=True, directions=512, shrinkage=0.02, patches=512, blur=(1, 2, 1)),
    # It sees small faults on edges that move from part to part, and needs no rig.
    "detail": Style(
        by_place=False, smooths=False, directions=96, shrinkage=0.5, patches=4096, blur=(1, 2, 3, 2, 1)
    ),
}
FEWEST_GOOD = 3
_SCREENER = "layout"
_FOLDS = 5
_MOST_ROWS = 4096
_SUSPECT = 7.0  # times as far beyond the median as the upper quartile is
_MOST_SUSPECTS = 0.2  # of a batch
_FEWEST_SCREENED = 12

Appearances = dict[str, Appearance]
"""By the names of their styles."""


@dataclass(frozen=True, eq=False)
class Scale:
    """For each column, it makes 0 of the median good image's score, and 1 of one that a tenth exceed."""

    centre: np.ndarray
    width: np.ndarray

    @classmethod
    def of(cls, good: np.ndarray) -> "Scale":
        centre, high = np.quantile(good, [0.5, 0.9], axis=0).astype(np.float32)
        return cls(centre, np.maximum(high - centre, np.maximum(0.01 * np.abs(centre), 1e-3)))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return (scores - self.centre) / self.width


@dataclass(frozen=True, eq=False)
class Rows:
    """For each image: its `pooled` features, and each style's highest excess, with its group left out.

    An image that the user picked because the model was wrong about it is not `typical`, and sets no
    threshold. The rows of a federated run, and of its updates, have no features.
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
    """The `appearances` are of the good images, less the `suspects`, whose digests these are."""

    appearances: Appearances
    rows: Rows
    suspects: list[str]

    @classmethod
    def empty(cls, rows: int, columns: int, channels: int) -> "Statistics":
        text = np.empty(0, str)
        features = np.empty((0, 2 * channels), np.float32)
        peaks = np.empty((0, len(STYLES)), np.float32)
        nothing = Rows(text, text, np.empty(0, int), features, peaks, np.empty(0, bool))
        appearances = {
            name: Appearance.empty(style, rows, columns, channels) for name, style in STYLES.items()
        }
        return cls(appearances, nothing, [])

    @property
    def good_count(self) -> int:
        return self.appearances[_SCREENER].sums.count

    def scale(self, good: int) -> Scale:
        """Of the peaks."""
        return Scale.of(self.rows.peaks[(self.rows.labels == good) & self.rows.typical])

    def usual_places(self) -> np.ndarray:
        """The good images' mean map, smoothed."""
        sums = next(seen.sums for seen in self.appearances.values() if seen.style.smooths)
        return sums.places / sums.count

    def merged(self, other: "Statistics") -> "Statistics":
        both = {name: own.merged(other.appearances[name]) for name, own in self.appearances.items()}
        return Statistics(both, (self.rows + other.rows).thinned(), self.suspects + other.suspects)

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
        is_good = labels == good
        is_picked = may_be_picked and self._seem_picked(x[is_good], good)
        is_learnt = is_good if is_picked else is_good & ~self._suspect(x, is_good, groups)
        appearances, peaks = self._learnt(x, is_learnt, groups)
        if is_picked:  # they do not show what is usual, and would dull the places where they are odd
            for name, was in self.appearances.items():
                appearances[name] = replace(appearances[name], distances=was.distances, measured=was.measured)

        features = pooled(x)[:, : self.rows.pooled.shape[1]]
        new = Rows(digests, groups, labels, features, peaks, ~(is_good & is_picked))
        old = self.rows.where(~np.isin(self.rows.digests, digests))  # a suspect may be given again
        suspects = set(self.suspects) - set(digests) | set(digests[is_good & ~is_learnt].tolist())
        return Statistics(appearances, (old + new).thinned(), sorted(suspects))

    def _folds(self, chosen: np.ndarray, groups: np.ndarray) -> list[np.ndarray]:
        """Runs of neighbouring images, since those that were taken in a row are alike. Groups stay whole.

        The first images of all must be divided, even if they are one group.
        """
        indices = np.flatnonzero(chosen)
        _, first, numbers = np.unique(groups[indices], return_index=True, return_inverse=True)
        leaders = first[numbers]
        if not self.good_count and len(indices) - np.bincount(numbers).max() < FEWEST_GOOD - 1:
            leaders = np.arange(len(indices))
        fold_of = np.searchsorted(np.sort(leaders), leaders) * _FOLDS // len(indices)
        return [indices[fold_of == fold] for fold in np.unique(fold_of)]

    def _suspect(self, x: np.ndarray, is_good: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """The few that stand far out."""
        found = np.zeros(len(x), bool)
        if is_good.sum() < _FEWEST_SCREENED:
            return found
        folds = self._folds(is_good, groups)
        peaks = self.appearances[_SCREENER].screened([x[fold] for fold in folds]).max(axis=(1, 2))
        centre, quartile, most = np.quantile(peaks, [0.5, 0.75, 1 - _MOST_SUSPECTS])
        found[np.concatenate(folds)] = peaks > max(
            centre + _SUSPECT * (quartile - centre), most, centre + 0.1
        )
        return found

    def _learnt(
        self, x: np.ndarray, chosen: np.ndarray, groups: np.ndarray
    ) -> tuple[Appearances, np.ndarray]:
        """With the chosen images; and the peaks of all."""
        appearances = dict(self.appearances)
        peaks = np.empty((len(x), len(appearances)), np.float32)
        folds = self._folds(chosen, groups) if chosen.any() else []
        for column, name in enumerate(appearances):
            if folds:
                appearances[name], excess = appearances[name].with_images([x[fold] for fold in folds])
                peaks[np.concatenate(folds), column] = excess.max(axis=(1, 2))
            if not chosen.all():
                peaks[~chosen, column] = appearances[name].excess(x[~chosen]).max(axis=(1, 2))
        return appearances, peaks

    def _seem_picked(self, x: np.ndarray, good: int) -> bool:
        """Whether these good images are few, or mostly score high, as collected false alarms do."""
        if len(x) < _FEWEST_SCREENED:
            return True
        peaks = np.column_stack([seen.excess(x).max(axis=(1, 2)) for seen in self.appearances.values()])
        return bool(np.median(self.scale(good)(peaks).max(axis=1)) > 1)

    def with_classes(self, numbers: np.ndarray) -> "Statistics":
        """`numbers` has each class's new one, or -1 if it is removed."""
        rows = replace(self.rows, labels=numbers[self.rows.labels])
        return replace(self, rows=rows.where(rows.labels >= 0))
