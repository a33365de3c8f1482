"""The method of the task anomaly."""

import numpy as np

from elastic_keras.data.examples import Examples
from elastic_keras.errors import ElasticError
from elastic_keras.features.places import PlaceTaps, Shapes
from elastic_keras.heads.head import HeldOut
from elastic_keras.heads.inspection import inspector
from elastic_keras.heads.inspection.statistics import FEWEST_GOOD, Statistics
from elastic_keras.recipes.places.method import Batch, Method, SolvedHead
from elastic_keras.tasks.anomaly.task import Anomaly
from elastic_keras.tasks.task import Task

_TAPS = PlaceTaps(strides=(16,), most_channels=400)
_ENLARGED = 1.6  # a place sees 16 pixels, which is too much of a small photo
_LEAST_SIDE = 96
_MOST_SIDE = 384


def _own(task: Task) -> Anomaly:
    assert isinstance(task, Anomaly)
    return task


class Inspection(Method[Statistics]):
    statistics = Statistics
    stop_reason = "one pass is all that inspection needs"
    sharing = "elastic_keras.federation.inspection:SharedInspection"

    def taps(self, task: Task) -> PlaceTaps:
        return _TAPS

    def side_for(self, train: Examples, photo_side: float) -> int:
        return 32 * round(min(max(_ENLARGED * photo_side, _LEAST_SIDE), _MOST_SIDE) / 32)

    def check(self, train: Examples, task: Task) -> None:
        _own(task).check_wish(train.labels)
        count = int(self.first(train.labels, task).sum())
        if count < FEWEST_GOOD:
            raise _too_few(count)

    def first(self, labels: np.ndarray, task: Task) -> np.ndarray:
        return labels == _own(task).good

    def empty(self, shapes: Shapes, task: Task, classes: int) -> Statistics:
        return Statistics.empty(*shapes[0])

    def with_batch(self, statistics: Statistics, batch: Batch, task: Task) -> Statistics:
        good = _own(task).good
        count = statistics.good_count + int((batch.labels == good).sum())
        if count < FEWEST_GOOD:
            raise _too_few(count)
        [x] = batch.maps
        return statistics.with_images(x, batch.labels, batch.digests, batch.groups, good, batch.may_be_picked)

    def merged(self, first: Statistics, second: Statistics) -> Statistics:
        return first.merged(second)

    def with_classes(self, statistics: Statistics, numbers: np.ndarray, classes: int) -> Statistics:
        return statistics.with_classes(numbers)

    def solve(self, statistics: Statistics, task: Task, classes: int) -> SolvedHead:
        head, logits = inspector.solve(statistics, _own(task).good, classes)
        rows = statistics.rows
        return SolvedHead(
            head, HeldOut(*(each[rows.typical] for each in (rows.digests, logits, rows.labels)))
        )

    def set_aside(self, statistics: Statistics) -> list[str]:
        return statistics.suspects

    def outside_sums(self, statistics: Statistics, task: Task) -> list[str]:
        rows = statistics.rows
        return [*statistics.suspects, *rows.digests[rows.labels != _own(task).good].tolist()]


def _too_few(count: int) -> ElasticError:
    return ElasticError(
        f"Inspection needs at least {FEWEST_GOOD} readable training images of good parts, and there are "
        f"{count}. Add more; twenty make a fair start."
    )


INSPECTION = Inspection()
