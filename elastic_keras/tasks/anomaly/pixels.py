"""How well heat maps tell the pixels of faults from all others."""

from collections.abc import Iterable

import numpy as np

from elastic_keras.common.geometry import Size
from elastic_keras.tasks.heat import Heat

# A score is counted under its bits in half precision, which keeps three digits, whatever its size.
_BINS = 2**16
_RISING = np.r_[_BINS - 1 : _BINS // 2 - 1 : -1, : _BINS // 2]
_LARGEST = float(np.finfo(np.float16).max)


def pixel_auroc(good: Iterable[Heat], faulty: Iterable[tuple[Heat, np.ndarray]]) -> float | None:
    """Each faulty part comes with its mask. All the maps are enlarged to the masks' one size."""
    counts = PixelCounts()
    size = None
    for heat, mask in faulty:
        size = Size(*mask.shape)
        counts.add(heat.at(size), mask)
    if size is None:
        return None
    for heat in good:
        counts.add(heat.at(size))
    return counts.auroc()


class PixelCounts:
    """How often each score occurs. It takes the same memory for any number of images."""

    def __init__(self) -> None:
        self._all = np.zeros(_BINS, np.int64)
        self._faulty = np.zeros(_BINS, np.int64)

    def add(self, scores: np.ndarray, is_faulty: np.ndarray | None = None) -> None:
        """Those of one image. A good part has no mask."""
        bins = scores.clip(-_LARGEST, _LARGEST).astype(np.float16).view(np.uint16)
        self._all += np.bincount(bins.ravel(), minlength=_BINS)
        if is_faulty is not None:
            self._faulty += np.bincount(bins[is_faulty], minlength=_BINS)

    def auroc(self) -> float | None:
        """How often a fault's pixel scores higher than a sound one. None without both."""
        faulty = self._faulty[_RISING]
        sound = self._all[_RISING] - faulty
        if not (faulty.any() and sound.any()):
            return None
        shares_below = (np.cumsum(sound) - sound / 2) / sound.sum()
        return float(shares_below @ faulty / faulty.sum())
