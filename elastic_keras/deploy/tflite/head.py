"""The head and the score for unknown images in int8, fitted to the features as int8 computes them."""

from dataclasses import dataclass

import numpy as np

from elastic_keras.deploy.tflite.arithmetic import Grid, Vector, side_by_side
from elastic_keras.heads import ridge
from elastic_keras.heads.linear import Linear
from elastic_keras.heads.unknown import Novelty

_SCORES = Grid(1 / 64, -128)  # from 0 to 4
_PEAK_FLOOR = 0.1  # of a part's highest peak, so that the factors of its features fit into int8
_SPREAD_FLOOR = 0.3  # of the mean spread, so that a dead feature stays small
_MOST_SPREADS = 8  # with a wider range, the square of a usual feature would round to zero
_HEADROOM = 0.1
_ROOM_FOR_THE_UNKNOWN = 0.25
_NEAR_THE_LIMIT = 0.9  # the quantile of the training images' distances at which both forms agree


@dataclass(frozen=True, eq=False)
class Features:
    """`vector` holds the model's features times `gains`, with int8's errors. `exact` are the model's own."""

    vector: Vector
    gains: np.ndarray
    exact: np.ndarray

    @classmethod
    def of(cls, parts: list[Vector], gains: np.ndarray, exact: np.ndarray) -> "Features":
        """A concatenation has one scale, so each feature is first brought to a peak of about 1."""
        has_negatives = any(part.rows.min() < 0 for part in parts)
        grid = Grid.over(-1 if has_negatives else 0, 1)
        scaled = []
        factors = []
        for part in parts:
            peaks = np.abs(part.rows).max(axis=0)
            vector, rounded = part.times(1 / (peaks + _PEAK_FLOOR * (peaks.max() or 1)), grid)
            scaled.append(vector)
            factors.append(rounded)
        return cls(side_by_side(scaled), gains * np.concatenate(factors), exact)

    def logits(self, head: Linear) -> Vector:
        """The head is solved again to give the model's logits, so that their calibration still holds."""
        wanted = head(self.exact)
        kernel = head.kernel / self.gains[:, None]
        change = ridge.least_squares(self.vector.rows, wanted - self.vector.rows @ kernel - head.bias)
        grid = Grid.around(wanted, _HEADROOM)
        return self.vector.dense(kernel + change.kernel, head.bias + change.bias, grid)

    def unknown(self, novelty: Novelty, logits: Vector) -> Vector:
        """`Novelty.score`, in operators that Coral has."""
        score = self._distance(novelty)
        if novelty.least_probability:
            slope = 1 / (1 - novelty.least_probability)
            top = logits.activated("softmax").largest()
            score = score.maximum(top.dense(np.array([[-slope]]), slope, _SCORES))
        return score.flattened()

    def _distance(self, novelty: Novelty) -> Vector:
        """The squared length of what the usual directions leave of the features.

        `Novelty.distance` takes it as a difference of two squared lengths, which rounding would drown.
        """
        rows = self.vector.rows
        centre = self.gains * novelty.mean + (rows - self.gains * self.exact).mean(axis=0)
        weights = novelty.factor / self.gains
        squared_lengths, rotation = np.linalg.eigh(novelty.directions.T @ novelty.directions)
        directions = novelty.directions @ rotation
        shares = 1 / (1 + np.sqrt(1 - squared_lengths.clip(0, 1)))
        down = weights[:, None] * directions
        up = (directions * shares).T / np.where(weights > 0, weights, np.inf)

        along = self.vector.dense(down, -centre @ down, Grid.around((rows - centre) @ down, _HEADROOM))
        usual = along.dense(up, centre, self.vector.grid)
        rest = self.vector.minus(usual, Grid.around(rows - usual.rows, _ROOM_FOR_THE_UNKNOWN))
        spreads = np.sqrt(np.square(rest.rows).mean(axis=0))
        spreads += _SPREAD_FLOOR * (spreads.mean() or 1)
        standard, factors = rest.times(1 / spreads, Grid.over(-_MOST_SPREADS, _MOST_SPREADS))
        squares = standard.squared(Grid.over(0, _MOST_SPREADS**2))

        kernel = np.square(weights / factors)
        # Rounding adds to every distance, so that much is taken off again.
        wanted = np.quantile(novelty.distance(self.exact), _NEAR_THE_LIMIT)
        found = np.quantile(squares.rows @ kernel, _NEAR_THE_LIMIT)
        return squares.dense(kernel[:, None], wanted - found, _SCORES)
