"""The solved head: a map of how odd each place is, a classifier of known faults, and one score of both."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from elastic_keras.heads.inspection.lookout import Lookout, Style, smoothed
from elastic_keras.heads.inspection.statistics import Rows, Scale, Statistics, pooled
from elastic_keras.heads.linear import Linear
from elastic_keras.heads.ridge import Search
from elastic_keras.heads.sample import Sample
from elastic_keras.tasks.anomaly.task import CLASS_LOGITS, MAP, SCORE
from elastic_keras.tasks.multiclass.balanced import BALANCED

if TYPE_CHECKING:
    import keras

_FEWEST_FAULTS = 5  # for a classifier
_ABSENT = -20.0  # the logit of a class without training images
_NEIGHBOURS = 9  # whose mean `smoothed` takes


@dataclass(frozen=True, eq=False)
class KnownFaults:
    """From pooled features: every class's logit, and for each kind of fault a fault score.

    `usual_maxima` are those of the channels in a good image, and `usual_added` is what its places add.
    """

    logits: Linear
    scores: Linear
    usual_maxima: np.ndarray
    usual_added: np.ndarray

    def heat(self, x: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The places that add most to an image's `scores` get those, and others fall short as they do.

        A place adds its share of each average, and as much of a maximum as it lies above the usual one.
        """
        shares = np.concatenate([x / math.prod(x.shape[1:3]), np.maximum(x - self.usual_maxima, 0)], axis=-1)
        added = smoothed(shares @ (_NEIGHBOURS * self.scores.kernel)) - self.usual_added
        return (added - added.max(axis=(1, 2), keepdims=True) + scores[:, None, None]).max(axis=-1)

    def weights(self) -> dict[str, list[np.ndarray]]:
        unused_count = np.zeros((), np.int64)
        return {
            "known-faults": [self.scores.kernel, self.scores.bias],
            "less-maxima": [self.usual_maxima, np.ones_like(self.usual_maxima), unused_count],
            "known-less-usual": [self.usual_added, np.ones_like(self.usual_added), unused_count],
            "known-places": [_NEIGHBOURS * self.scores.kernel[None, None]],
            CLASS_LOGITS: [self.logits.kernel, self.logits.bias],
        }


@dataclass(frozen=True, eq=False)
class Gauge:
    """A lookout on the common scale. A place's fault score is its excess, less `centre`, over `width`."""

    name: str
    lookout: Lookout
    usual: np.ndarray
    centre: float
    width: float

    @property
    def style(self) -> Style:
        return self.lookout.style

    def __call__(self, x: np.ndarray) -> np.ndarray:
        squares = self.lookout.squared_distances(x)
        return (self.style.excess(squares, self.usual) - self.centre) / self.width

    def weights(self) -> dict[str, list[np.ndarray]]:
        lookout = self.lookout
        patches = np.resize(lookout.patches, (self.style.patches, len(lookout.offset)))  # so no shape varies
        unused_count = np.zeros((), np.int64)
        found = {
            f"{self.name}-whitening": [lookout.whitening[None, None], lookout.offset],
            f"{self.name}-patches": [-2 * patches.T[None, None], np.square(patches).sum(axis=1)],
            f"{self.name}-excess": [self.usual, np.square(self.usual), unused_count],
            f"{self.name}-scores": [
                self.style.kernel[..., None, None] / self.width,
                np.array([-self.centre / self.width]),
            ],
        }
        if self.style.by_place:
            found[f"{self.name}-less-means"] = [lookout.means, np.ones_like(lookout.means), unused_count]
        return found


@dataclass(frozen=True, eq=False)
class Inspector:
    """A `PlaceHead`. An image's fault score is the highest that any place has in its map."""

    gauges: list[Gauge]
    known: KnownFaults | None

    def __call__(self, maps: list[np.ndarray]) -> dict[str, np.ndarray]:
        [x] = maps
        heat = np.max([gauge(x) for gauge in self.gauges], axis=0)
        outputs = {}
        if self.known:
            features = pooled(x)
            heat = np.maximum(heat, self.known.heat(x, self.known.scores(features)))
            outputs[CLASS_LOGITS] = self.known.logits(features)
        return {SCORE: heat.max(axis=(1, 2))[:, None], MAP: heat, **outputs}

    def weights(self) -> dict[str, list[np.ndarray]]:
        found = {name: arrays for gauge in self.gauges for name, arrays in gauge.weights().items()}
        return found | self.known.weights() if self.known else found

    def layers(self, maps: "list[keras.KerasTensor]") -> "dict[str, keras.KerasTensor]":
        from elastic_keras.heads.inspection.in_keras import inspecting

        [x] = maps
        if self.known is None:
            return inspecting(x, self.gauges)
        return inspecting(x, self.gauges, len(self.known.logits.bias), len(self.known.scores.bias))


def solve(statistics: Statistics, good: int, classes: int) -> tuple[Inspector, np.ndarray]:
    """Also the left-out logits of the statistics' rows."""
    rows = statistics.rows
    scale = statistics.scale(good)
    gauges = [
        Gauge(name, seen.lookout(), seen.usual(), float(centre), float(width))
        for (name, seen), centre, width in zip(
            statistics.appearances.items(), scale.centre, scale.width, strict=True
        )
    ]
    scores = scale(rows.peaks).max(axis=1, keepdims=True)
    known = None
    if rows.pooled.size and (rows.labels != good).sum() >= _FEWEST_FAULTS:
        known, left_out = _known_faults(rows, good, classes, statistics.usual_places())
        scores = np.hstack([np.maximum(scores, left_out[:, :1]), left_out[:, 1:]])
    return Inspector(gauges, known), scores.astype(np.float32)


def _known_faults(
    rows: Rows, good: int, classes: int, usual_places: np.ndarray
) -> tuple[KnownFaults, np.ndarray]:
    """Also each row's left-out fault score and logits."""
    present, labels = np.unique(rows.labels, return_inverse=True)
    channels = rows.pooled.shape[1] // 2
    sample = Sample(
        x=rows.pooled,
        rows=np.arange(len(rows)),
        labels=labels,
        widths=[[channels, channels]],
        task=BALANCED,
        outputs=len(present),
        judged=len(rows),
        groups=np.unique(rows.groups, return_inverse=True)[1],
    )
    search = Search(sample)
    solution = search.solve(search.best())

    picking = np.eye(len(present), dtype=np.float32)
    over_good = picking[:, present != good] - picking[:, present == good]
    odds = (solution.left_out @ over_good).max(axis=1)
    scale = Scale.of(odds[(rows.labels == good) & rows.typical])
    scores = Linear(solution.head.kernel @ over_good, solution.head.bias @ over_good)
    scores = scores.then(1 / scale.width, -scale.centre / scale.width)

    placing = np.eye(classes, dtype=np.float32)[present]
    absent = np.where(placing.any(axis=0), 0, _ABSENT).astype(np.float32)
    logits = Linear(solution.head.kernel @ placing, solution.head.bias @ placing + absent)
    usual_maxima = rows.pooled[rows.labels == good, channels:].mean(axis=0)
    usual_added = usual_places @ scores.kernel[:channels] * (_NEIGHBOURS / math.prod(usual_places.shape[:2]))
    known = KnownFaults(logits, scores, usual_maxima, usual_added.astype(np.float32))
    return known, np.column_stack([scale(odds), solution.left_out @ placing + absent])
