"""Do devices differ, and by enough to matter? The tests are those of Abdelhafez et al., EdgeSys 2021."""

import itertools
import math
import warnings

import numpy as np
from scipy import stats

from elastic_keras.records.fleet import Analysis, AndersonDarling, Device, Pair

Samples = dict[str, np.ndarray]
EFFECT_SIZES = {"small": 0.25, "medium": 0.5, "large": 1.0, "very large": 2.0}
_TRIM = 0.2
_LARGEST_EFFECT = 1e6  # stands for infinity, which JSON lacks


def level(sample: np.ndarray) -> float:
    return float(stats.trim_mean(sample, _TRIM))


def _winsorised(sample: np.ndarray) -> np.ndarray:
    ordered = np.sort(sample)
    cut = int(_TRIM * len(sample))
    return ordered.clip(ordered[cut], ordered[-1 - cut])


def effect_size(a: np.ndarray, b: np.ndarray) -> float:
    """The scaled robust effect size of Algina, Keselman and Penfield (2005). Positive if `a` is larger."""
    squares = sum(len(x) * _winsorised(x).var() for x in (a, b))
    deviation = math.sqrt(squares / (len(a) + len(b) - 2))
    difference = 0.642 * (level(a) - level(b))
    if abs(difference) >= _LARGEST_EFFECT * deviation:
        return float(np.sign(difference)) * _LARGEST_EFFECT
    return difference / deviation


def percent(a: np.ndarray, b: np.ndarray) -> float:
    """By how much `a` exceeds `b`."""
    return 100 * (level(a) / level(b) - 1)


def differ(a: np.ndarray, b: np.ndarray, min_percent: float) -> bool:
    """Consecutive timings are correlated, so a test alone would call nearly every pair different."""
    return (
        max(percent(a, b), percent(b, a)) >= min_percent and abs(effect_size(a, b)) >= EFFECT_SIZES["large"]
    )


def reference_group(samples: Samples, min_percent: float) -> list[str]:
    """The devices that the others are measured against.

    Faults slow a board down, so it is the lowest group of like devices, if that holds a third of them.
    """
    groups = [
        [other for other in samples if not differ(samples[name], samples[other], min_percent)]
        for name in sorted(samples, key=lambda name: level(samples[name]))
    ]
    lowest = next((group for group in groups if 3 * len(group) >= len(samples)), max(groups, key=len))
    return max((group for group in groups if set(lowest) <= set(group)), key=len)


def _pair(samples: Samples, one: str, other: str) -> Pair:
    test = stats.ks_2samp(samples[one], samples[other])
    return Pair(
        devices=[one, other],
        ks_statistic=float(test.statistic),
        ks_p=float(test.pvalue),
        effect_size=effect_size(samples[one], samples[other]),
        percent=percent(samples[one], samples[other]),
    )


def analyse(samples: Samples, min_percent: float) -> Analysis:
    """For two devices or more."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a p-value is capped, which the page says
        varied = np.ptp(np.concatenate(list(samples.values()))) > 0
        overall = stats.anderson_ksamp(list(samples.values())) if varied else None
        pairs = [_pair(samples, one, other) for one, other in itertools.combinations(samples, 2)]
    group = reference_group(samples, min_percent)
    reference = np.concatenate([samples[name] for name in group])
    devices = [
        Device(
            device=name,
            samples=len(sample),
            trimmed_mean=level(sample),
            percent=percent(sample, reference),
            effect_size=effect_size(sample, reference),
            outlier=name not in group and differ(sample, reference, min_percent),
        )
        for name, sample in samples.items()
    ]
    return Analysis(
        anderson_darling=AndersonDarling(float(overall.statistic), float(overall.pvalue))
        if overall
        else None,
        ks_rejected={f"{alpha:.0%}": _share([pair.ks_p < alpha for pair in pairs]) for alpha in (0.01, 0.05)},
        effect_at_least={
            name: _share([abs(pair.effect_size) >= size for pair in pairs])
            for name, size in EFFECT_SIZES.items()
        },
        reference=group,
        devices=devices,
        pairs=pairs,
    )


def _share(flags: list[bool]) -> float:
    return sum(flags) / len(flags)
