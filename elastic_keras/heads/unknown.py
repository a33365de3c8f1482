"""How unlike the training data an input is. From a score of 1 on, it counts as unknown.

Another kind of picture lies far from the training features, where the head may well be sure of itself. An
unseen class of the same kind lies near them, but leaves the head unsure. The score is the worse of the two.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elastic_keras.heads.bursts import leading_groups
from elastic_keras.heads.scaling import Scaling, Widths
from elastic_keras.heads.tuning import Tuning

EXAMPLES = 768
DIRECTIONS = 24
FEWEST = 8
_FITTED = 256
# The limit of distance is this many times what 98% of other training images stay within, since new
# occasions bring more variety than one set of photos shows.
_USUAL = 0.98
_MARGIN = 1.3
_UNSURE = 0.025
_SURE_ENOUGH = 0.9


@dataclass(frozen=True, eq=False)
class Novelty:
    """`directions` are those in which scaled training features vary most. All is in units of the limit."""

    mean: np.ndarray
    factor: np.ndarray
    directions: np.ndarray
    least_probability: float = 0.0

    @classmethod
    def of(
        cls,
        x: np.ndarray,
        groups: np.ndarray,
        widths: Widths,
        tuning: Tuning,
        top_probabilities: np.ndarray | None,
    ) -> "Novelty | None":
        """From training features in a balanced order, and for classes, the left-out top probabilities.

        The limit is set by other groups than the directions are, as a new image's would be.
        """
        is_fitted = leading_groups(groups, min(_FITTED, len(x) // 2))
        fitted = np.flatnonzero(is_fitted)
        if len(fitted) < FEWEST // 2:
            return None
        scaling = Scaling.of(x, fitted, widths).weighted(tuning.weights)
        z = (x[fitted] - scaling.mean) * scaling.factor
        variances, mixes = (part[..., -DIRECTIONS:] for part in np.linalg.eigh(z @ z.T))
        directions = z.T @ mixes / np.sqrt(np.maximum(variances, 0) + tuning.penalty)
        unlimited = cls(scaling.mean, scaling.factor, directions)
        return unlimited.limited(unlimited.distance(x)[~is_fitted], top_probabilities)

    def limited(self, distances: np.ndarray, top_probabilities: np.ndarray | None) -> "Novelty":
        """With the limits that suit these distances of training images, which did not set the directions."""
        limit = _MARGIN * float(np.quantile(distances, _USUAL, method="higher")) or 1.0
        least = 0 if top_probabilities is None else min(np.quantile(top_probabilities, _UNSURE), _SURE_ENOUGH)
        return replace(self, factor=self.factor / np.float32(limit**0.5), least_probability=float(least))

    def covering(self, x: np.ndarray) -> "Novelty":
        """With a limit of distance that these features stay within too."""
        wider = self.limited(self.distance(x), None).factor
        return replace(self, factor=np.minimum(self.factor, wider))

    def distance(self, x: Any, ops: Any = np) -> Any:
        """The ridge's predictive variance, from those directions alone. `ops` is NumPy or `keras.ops`."""
        z = (x - self.mean) * self.factor
        return ops.sum(ops.square(z), axis=1) - ops.sum(ops.square(ops.matmul(z, self.directions)), axis=1)

    def score(self, x: Any, logits: Any, ops: Any = np) -> Any:
        if not self.least_probability:
            return self.distance(x, ops)
        top = 1 / ops.sum(ops.exp(logits - ops.max(logits, axis=1, keepdims=True)), axis=1)
        return ops.maximum(self.distance(x, ops), (1 - top) / (1 - self.least_probability))
