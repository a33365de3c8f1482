"""How well heat maps tell the pixels of faults from all others."""

import numpy as np

# A score is counted under its bits in half precision, which keeps three digits, whatever its size.
_BINS = 2**16
_RISING = np.r_[_BINS - 1 : _BINS // 2 - 1 : -1, : _BINS // 2]
_LARGEST = float(np.finfo(np.float16).max)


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

    @property
    def has_faults(self) -> bool:
        return bool(self._faulty.any())

    def auroc(self) -> float | None:
        """How often a fault's pixel scores higher than a sound one. None without both."""
        faulty = self._faulty[_RISING]
        sound = self._all[_RISING] - faulty
        if not (faulty.any() and sound.any()):
            return None
        shares_below = (np.cumsum(sound) - sound / 2) / sound.sum()
        return float(shares_below @ faulty / faulty.sum())
