"""The method of the task detection. The objects' sizes choose the images' size and the strides."""

import math
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from elastic_keras.backbones.records import DEFAULT_INPUT_SIZE
from elastic_keras.common.geometry import Size
from elastic_keras.data.examples import Examples
from elastic_keras.errors import ElasticError
from elastic_keras.features.places import PlaceTaps, Shapes
from elastic_keras.heads.finding.statistics import Statistics
from elastic_keras.recipes.places.method import Batch, Method, SolvedHead
from elastic_keras.tasks.task import Task

_TAPS = PlaceTaps(strides=(8, 16, 32), most_channels=512, most_blocks=1)
# In pixels. Small objects are brought to the first size if they can be, and the others set the strides.
_WANTED_SMALL = 18
_LEAST_FOR_STRIDE_8 = 13
_LEAST_FOR_STRIDE_16 = 64
_MOST_WITHOUT_STRIDE_32 = 144
_MOST_ENLARGED = 2
_ENOUGH_ENLARGED = 640
_MOST_SIDE = 3584
_SIDE_STEP = 32
_WIDEST_POINT = 0.06  # of the image


class Finding(Method[Statistics]):
    statistics = Statistics
    stop_reason = "one pass is done; state a budget to go further"
    site = "elastic_keras.recipes.finding.site:FindingSite"
    sharing = "elastic_keras.federation.finding:SharedFinding"
    may_tile = True
    fewest_in_a_batch = 4

    def taps(self, task: Task) -> PlaceTaps:
        return _TAPS

    def taps_for(self, train: Examples, size: Size, task: Task) -> PlaceTaps:
        small, large = (share * math.sqrt(size.pixels) for share in _small_and_large(train.labels))
        strides: tuple[int, ...] = (8, 16)
        if small < _LEAST_FOR_STRIDE_8:
            strides = (4, 8, 16)
        elif small >= _LEAST_FOR_STRIDE_16:
            strides = (16, 32)
        if large > _MOST_WITHOUT_STRIDE_32 and 32 not in strides:
            strides = (*strides, 32)
        return replace(_TAPS, strides=strides)

    def side_for(self, train: Examples, photo_side: float) -> int:
        most = max(photo_side, min(_MOST_ENLARGED * photo_side, _ENOUGH_ENLARGED))
        wanted = min(_WANTED_SMALL / _small_and_large(train.labels)[0], most, _MOST_SIDE)
        return _SIDE_STEP * round(max(wanted, DEFAULT_INPUT_SIZE) / _SIDE_STEP)

    def check(self, train: Examples, task: Task) -> None:
        count = int((train.labels[..., 0] >= 0).any(axis=1).sum())
        if count < 2:
            raise ElasticError(
                f"Finding objects needs at least two training images that have a box or a point, and there "
                f"{'is one' if count else 'are none'}. Label more; twenty make a fair start."
            )

    def empty(self, shapes: Shapes, task: Task, classes: int) -> Statistics:
        return Statistics.empty([channels for _, _, channels in shapes], classes)

    def with_batch(self, statistics: Statistics, batch: Batch, task: Task) -> Statistics:
        return statistics.with_images(batch.maps, batch.labels, batch.digests, batch.groups)

    def merged(self, first: Statistics, second: Statistics) -> Statistics:
        return first.merged(second)

    def with_classes(self, statistics: Statistics, numbers: np.ndarray, classes: int) -> Statistics:
        return statistics.with_classes(numbers, classes)

    def solve(self, statistics: Statistics, task: Task, classes: int) -> SolvedHead:
        return SolvedHead(*statistics.solved())


def _small_and_large(labels: np.ndarray) -> tuple[float, float]:
    """As shares of the image: the lower quartile of the smallest class, and the upper one of the largest."""
    sides = np.sqrt((labels[..., 3:] - labels[..., 1:3]).prod(axis=-1))
    is_point = (labels[..., 0] >= 0) & (sides == 0)
    for image in np.flatnonzero(is_point.any(axis=1)):  # a point's object is taken to fill half of the gaps
        points = labels[image, is_point[image], 1:3]
        gaps, _ = KDTree(points).query(points, k=[2])
        sides[image, is_point[image]] = np.clip(np.median(gaps) / 2, 1 / _MOST_SIDE, _WIDEST_POINT)
    numbers = labels[..., 0]
    quartiles = [
        np.quantile(sides[numbers == number], [0.25, 0.75]) for number in np.unique(numbers[numbers >= 0])
    ]
    return (float(np.min(quartiles)), float(np.max(quartiles))) if quartiles else (1.0, 1.0)


FINDING = Finding()
