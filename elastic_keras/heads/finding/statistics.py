"""What a finder is made from: the sums of its images, and its finds in some before it had met them."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from elastic_keras.heads.finding.finder import Finder
from elastic_keras.heads.finding.sums import Sums
from elastic_keras.heads.head import HeldOut
from elastic_keras.tasks.detection import DETECTION, boxes
from elastic_keras.tasks.detection.maps import SHAPE
from elastic_keras.tasks.detection.matching import by_centre, rankings

_FOLDS = 4  # so that an image is scored by a head that has met three quarters of those so far, or more
MOST_JUDGED = 512
_MOST_JUDGED_FINDS = 200_000
_PULL = 4.0  # toward leaving the logits as they are, in finds
_NEXT_TO_NOTHING = 0.003


@dataclass(frozen=True, eq=False)
class Lead:
    """What a trained head has over the solved one. Its `kernel` has all the levels' channels, in a row.

    It is added to whatever is solved later, so that new images move the trained head, and do not replace it.
    """

    kernel: np.ndarray
    bias: np.ndarray

    @classmethod
    def of(cls, trained: Finder, solved: Finder) -> "Lead":
        """The `trained` one takes only the first level."""
        kernel = -np.concatenate(solved.kernels, axis=2)
        [own] = trained.kernels
        kernel[:, :, : own.shape[2]] += own
        return cls(kernel, trained.bias - solved.bias)

    def as_finder(self, widths: list[int]) -> Finder:
        return Finder(np.split(self.kernel, np.cumsum(widths)[:-1], axis=2), self.bias)

    def added_to(self, solved: Finder) -> Finder:
        """Levels that add next to nothing are left out."""
        own = self.as_finder([kernel.shape[2] for kernel in solved.kernels])
        kernels = list(map(np.add, solved.kernels, own.kernels))
        while np.abs(kernels[-1]).sum() < _NEXT_TO_NOTHING * np.abs(kernels[0]).sum():
            kernels.pop()
        return Finder(kernels, solved.bias + self.bias)

    def with_classes(self, goes_into: np.ndarray) -> "Lead":
        """A class that is new, or merged from several, has none."""
        alone = goes_into * (goes_into.sum(axis=0) == 1)
        parts = self.kernel, self.bias
        return Lead(*(np.concatenate([x[..., :-SHAPE] @ alone, x[..., -SHAPE:]], axis=-1) for x in parts))


@dataclass(frozen=True, eq=False)
class Statistics:
    """The `left_out` images go by their digests, and are those whose digests come first.

    After rounds there is a `lead`, and the first level is the map that they have learnt.
    """

    sums: Sums
    images: int
    left_out: HeldOut
    lead: Lead | None = None

    @classmethod
    def empty(cls, widths: list[int], classes: int) -> "Statistics":
        nothing = HeldOut(np.empty(0, str), np.empty((0, 0, 2 + SHAPE), np.float32), boxes.padded([]))
        return cls(Sums.none(widths, classes), 0, nothing)

    def with_images(
        self, maps: list[np.ndarray], labels: np.ndarray, digests: np.ndarray, groups: np.ndarray
    ) -> "Statistics":
        """Each is scored by a head that has met neither it nor its group."""
        images = self.images + len(labels)
        distinct, numbers = np.unique(groups, return_inverse=True)
        folds = numbers % min(math.ceil(_FOLDS * len(labels) / images), len(distinct))
        parts = {fold: Sums.none(self.sums.widths, self.sums.classes) for fold in np.unique(folds)}
        lead = self.lead.as_finder(self.sums.widths) if self.lead else None
        for fold, part in parts.items():
            part.add([x[folds == fold] for x in maps], labels[folds == fold], digests[folds == fold], lead)

        left_out = self.left_out
        for fold in parts:
            judged = np.flatnonzero((folds == fold) & _would_stay(digests, left_out))
            if len(judged):
                others = sum((part for other, part in parts.items() if other != fold), self.sums)
                finds = DETECTION.from_outputs(self._head_of(others)([x[judged] for x in maps]))
                left_out = joined(left_out, HeldOut(digests[judged], finds, labels[judged]))
        return Statistics(sum(parts.values(), self.sums), images, left_out, self.lead)

    def merged(self, other: "Statistics") -> "Statistics":
        return Statistics(
            self.sums + other.sums, self.images + other.images, joined(self.left_out, other.left_out)
        )

    def with_classes(self, numbers: np.ndarray, classes: int) -> "Statistics":
        """`numbers` has each class's place among so many new ones, or -1 if it is removed."""
        goes_into = (numbers[:, None] == np.arange(classes)).astype(np.float32)
        scores = self.left_out
        finds = DETECTION.renumbered_logits(scores.logits, numbers)
        left_out = HeldOut(scores.examples, finds, boxes.renumbered(scores.labels, numbers))
        lead = self.lead.with_classes(goes_into) if self.lead else None
        return Statistics(self.sums.with_classes(goes_into), self.images, left_out, lead)

    def _head_of(self, sums: Sums) -> Finder:
        return self.lead.added_to(sums.solved()) if self.lead else sums.solved()

    def solved(self) -> tuple[Finder, HeldOut]:
        """Its probabilities are calibrated on the left-out images."""
        scale, offset = _calibration(self.left_out)
        finds = self.left_out.logits.copy()
        is_find = finds[..., 1] > 0
        finds[is_find, 1] = expit(scale * _logits(finds[is_find, 1]) + offset)
        return self._head_of(self.sums).with_logits(scale, offset), replace(self.left_out, logits=finds)


def _room(scores: HeldOut) -> int:
    return min(MOST_JUDGED, _MOST_JUDGED_FINDS // max(scores.logits.shape[1], 1))


def _would_stay(digests: np.ndarray, left_out: HeldOut) -> np.ndarray:
    return (
        digests < left_out.examples[-1] if len(left_out) >= _room(left_out) else np.ones(len(digests), bool)
    )


def joined(first: HeldOut, second: HeldOut) -> HeldOut:
    """The same whichever comes first, and however the images were divided."""
    parts = [part for part in (first, second) if len(part)] or [first]
    digests = np.concatenate([part.examples for part in parts])
    kept = np.argsort(digests, kind="stable")[: _room(parts[0])]
    finds = np.concatenate([part.logits for part in parts])
    labels = np.concatenate(boxes.equally_long([part.labels for part in parts]))
    return HeldOut(digests[kept], finds[kept], labels[kept])


def _logits(probabilities: np.ndarray) -> np.ndarray:
    return logit(probabilities.astype(float).clip(1e-7, 1 - 1e-7))


def _calibration(scores: HeldOut) -> tuple[float, float]:
    """The scale and the offset of the logits that best tell the right finds from the false ones."""
    ranked = rankings(scores.logits, scores.labels, by_centre, 1)
    logits = _logits(np.concatenate([ranking.probabilities for ranking in ranked]))
    signs = np.where(np.concatenate([ranking.is_right for ranking in ranked]), -1, 1)

    def loss(guess: np.ndarray) -> float:
        scale, offset = guess
        return (
            np.logaddexp(0, signs * (scale * logits + offset)).sum()
            + _PULL * (scale - 1) ** 2
            + 0.1 * offset**2
        )

    scale, offset = minimize(loss, [1, 0], bounds=[(0.25, 2), (-4, 4)]).x
    return float(scale), float(offset)
