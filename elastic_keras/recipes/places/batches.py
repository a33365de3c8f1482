"""The batches in which a method learns from examples."""

import math

import numpy as np

from elastic_keras.data.examples import Examples
from elastic_keras.features.places import Shapes
from elastic_keras.recipes.places.method import method_of
from elastic_keras.tasks.task import Task

_BATCH_BYTES = 64 * 10**6
_MOST_IN_A_BATCH = 256


def in_order(train: Examples, groups: np.ndarray | None, task: Task) -> tuple[np.ndarray, np.ndarray]:
    """Groups stay together, and any beginning has its share of each class.

    Also a name for each example's group, which means the same in a later batch and in an update.
    """
    method = method_of(task)
    numbers = np.arange(len(train)) if groups is None else groups
    _, firsts, numbers = np.unique(numbers, return_index=True, return_inverse=True)
    leaders = firsts[numbers]
    when = np.zeros(len(train))
    for stratum in np.unique(train.strata):
        members = np.flatnonzero(train.strata == stratum)
        when[members] = np.arange(len(members)) / len(members)
    when = when[leaders]
    when[np.flatnonzero(method.first(train.labels, task))[: method.fewest_in_a_batch // 2]] = -1
    return np.lexsort((leaders, when)), np.array(train.digests, str)[leaders]


def image_bytes(shapes: Shapes) -> int:
    """Of one image's maps."""
    return 4 * sum(map(math.prod, shapes))


def most_in_a_batch(shapes: Shapes, task: Task) -> int:
    fitting = _BATCH_BYTES // image_bytes(shapes)
    return int(np.clip(fitting, method_of(task).fewest_in_a_batch, _MOST_IN_A_BATCH))


def spans(groups: np.ndarray, most: int) -> list[tuple[int, int]]:
    """Of the batches, which are about equally long, and end between groups where they can."""
    even = np.linspace(0, len(groups), math.ceil(len(groups) / most) + 1).round().astype(int).tolist()
    edges = even[:1]
    for edge in even[1:-1]:
        later = (each for each in range(edge, edge + most // 4) if groups[each] != groups[each - 1])
        edges.append(next(later, edge))
    return list(zip(edges, [*edges[1:], len(groups)], strict=True))[: len(even) - 1]
