"""Tune a head on sums alone. For that each depth is hashed apart, and weighed afterwards."""

import numpy as np

from elastic_keras.heads.equations import HASHED_WIDTH, NormalEquations, Projection
from elastic_keras.heads.scaling import Scaling
from elastic_keras.heads.tuning import Tuning, best_tuning


def projection_by_depth(scaling: Scaling) -> tuple[Projection, list[int]]:
    """Also how many numbers each depth is hashed to."""
    depths = len(scaling.widths)
    parts = [Projection.of(scaling.of_depths(range(d, d + 1)), HASHED_WIDTH // depths) for d in range(depths)]
    widths = [part.width for part in parts]
    places = [sum(widths[:depth]) + part.places for depth, part in enumerate(parts)]
    signs = [part.signs for part in parts]
    return Projection(scaling, np.concatenate(places), np.concatenate(signs), sum(widths)), widths


def tuned(fitted: NormalEquations, held: NormalEquations, widths: list[int]) -> Tuning:
    """The depths' weights and the penalty that do best on the `held` sums."""
    errors: dict[str, float] = {}

    def error(tuning: Tuning) -> float:
        if repr(tuning) not in errors:
            weights = np.repeat([*tuning.weights, 1], [*widths, 1])
            errors[repr(tuning)] = held.error(fitted.solve(tuning.penalty, weights))
        return errors[repr(tuning)]

    depths = len(widths)
    best = best_tuning(error, depths, held.count)
    least = error(best)
    for end in range(depths - 1, (depths - 1) // 2, -1):  # a shorter model, if it does as well
        weights = np.where(np.arange(depths) < end, best.weights, 0)
        if not weights.any():
            break
        shorter = Tuning.of(weights, best.penalty)
        if error(shorter) > least:
            break
        best = shorter
    return best
