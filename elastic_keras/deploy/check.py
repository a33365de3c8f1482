"""Whether an export gives the Keras model's answers, as far as a sample of images can tell."""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from elastic_keras.deploy.models import Deployed, Outputs

# By quantisation: the least share of answers that are Keras's, and the most that outputs may drift.
_LIMITS = {None: (0.995, 0.001), "float16": (0.98, 0.02), "int8": (0.9, 0.15), "uint8": (0.9, 0.15)}
_CHANCE = 0.01  # that an export which is just at a limit fails it
_RESAMPLES = 300
_UNKNOWN_TOLERANCE = 0.3  # scores this close may lie on either side of the limit


@dataclass(frozen=True)
class Check:
    """`drift` is the mean share of probability that moved, or of its spread that a value moved."""

    images: int
    agreement: float
    drift: float
    passed: bool

    @classmethod
    def of(cls, model: Deployed, expected: Outputs, found: Outputs, quantize: str | None) -> "Check":
        """It fails only where the images show a limit to be broken beyond chance."""
        count = len(found.indices)
        if not np.isfinite(found.logits).all():
            return cls(count, 0.0, np.inf, passed=False)

        def compared(rows: np.ndarray) -> tuple[np.ndarray, float]:
            return model.task.agreement(expected.logits[rows], found.logits[rows], model.about.thresholds)

        agrees, drift = compared(np.arange(count))
        shares = agrees.reshape(count, -1).mean(axis=1)
        if expected.unknown is not None and found.unknown is not None:
            is_close = np.abs(found.unknown - expected.unknown) <= _UNKNOWN_TOLERANCE
            shares *= is_close | ((found.unknown >= 1) == (expected.unknown >= 1))

        least_agreement, most_drift = _LIMITS[quantize]
        agrees_enough = bdtr(round(shares.sum()), count, least_agreement) >= _CHANCE
        least_drift = drift
        if drift > most_drift:
            resamples = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
            least_drift = np.quantile([compared(rows)[1] for rows in resamples], _CHANCE)
        return cls(count, float(shares.mean()), drift, bool(agrees_enough and least_drift <= most_drift))
