"""Choose the most important tensors that a backward pass can afford."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from elastic_keras.errors import ElasticError

__all__ = ["select"]

GRID = 16384


def select(reach: ArrayLike, update: ArrayLike, importance: ArrayLike, budget: float) -> NDArray[np.bool_]:
    """The mask with the greatest total importance whose cost is at most `budget`.

    A mask costs `reach[mask].max() + update[mask].sum()`, or 0 if it is empty. `reach[i]` is the cost of
    carrying the error signal down to tensor i, and `update[i]` that of its own gradient and update.
    Tensors come output-most first. Those with no positive importance are never chosen.

    The real, unrounded cost never exceeds the budget. The result is exactly optimal when the update costs
    are whole numbers and the budget is at most 16,384. Otherwise they are rounded up to a grid of
    `budget / 16384`, and the result is at least as good as any k tensors that leave k + 1 cells unspent.

    >>> select([1, 3, 5, 8], [2, 1, 1, 1], [1, 1, 2, 3], budget=7).tolist()
    [False, True, True, False]
    """
    reach, update, importance = _checked(reach, update, importance, budget)
    mask = (importance > 0) & (reach + update <= budget)
    if cost(reach, update, mask) <= budget:
        return mask

    candidates = np.flatnonzero(mask)
    candidates = candidates[np.argsort(reach[candidates], kind="stable")]
    chosen = _knapsack(reach[candidates], update[candidates], importance[candidates], budget)
    mask[candidates[~chosen]] = False

    # Back on the real costs: undo an overshoot in the last bit, then spend what rounding up left over.
    by_importance = candidates[np.argsort(importance[candidates], kind="stable")]
    while cost(reach, update, mask) > budget:
        mask[by_importance[mask[by_importance]][0]] = False
    for index in by_importance[~mask[by_importance]][::-1]:
        mask[index] = True
        mask[index] = cost(reach, update, mask) <= budget
    return mask


def cost(reach: np.ndarray, update: np.ndarray, mask: np.ndarray) -> float:
    return float(reach[mask].max() + update[mask].sum()) if mask.any() else 0.0


def _knapsack(reach: np.ndarray, update: np.ndarray, value: np.ndarray, budget: float) -> np.ndarray:
    """One knapsack over tensors in order of reach, read at each depth with the room that its reach leaves."""
    cell = 1.0 if budget <= GRID and np.all(update == np.floor(update)) else budget / GRID
    weights = np.ceil(update / cell).astype(np.int64)
    room = np.floor((budget - reach) / cell).astype(np.int64)
    value = value / 2.0 ** (np.frexp(value.max())[1] - 1)  # exact, and sums can no longer overflow

    best = np.zeros(room[0] + 1)  # best[c]: the greatest value within c cells, among the tensors so far
    taken = np.zeros((len(weights), len(best)), dtype=bool)
    at_depth = np.zeros(len(weights))
    for i, weight in enumerate(weights):
        end = room[i] + 1  # deeper tensors have less room still, so later cells are never read
        if weight < end:
            with_it = best[: end - weight] + value[i]
            taken[i, weight:end] = with_it > best[weight:end]
            np.maximum(best[weight:end], with_it, out=best[weight:end])
        at_depth[i] = best[room[i]]

    depth = int(at_depth.argmax())
    left = room[depth]
    chosen = np.zeros(len(weights), dtype=bool)
    for i in range(depth, -1, -1):
        if taken[i, left]:
            chosen[i] = True
            left -= weights[i]
    return chosen


def _checked(
    reach: ArrayLike, update: ArrayLike, importance: ArrayLike, budget: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    given = {"reach": reach, "update": update, "importance": importance}
    arrays = {name: np.asarray(values, dtype=np.float64) for name, values in given.items()}
    shapes = [array.shape for array in arrays.values()]
    if len(set(shapes)) > 1 or len(shapes[0]) != 1:
        raise ElasticError(
            f"reach, update and importance must be flat and equally long; got shapes {shapes}."
        )
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise ElasticError(f"{name} must be finite, but holds NaN or infinity.")
        if name != "importance" and (array < 0).any():
            raise ElasticError(f"{name} holds costs, which cannot be negative; got {array.min()}.")
    if not budget >= 0:
        raise ElasticError(f"budget must be zero or more; got {budget}.")
    return arrays["reach"], arrays["update"], arrays["importance"]
