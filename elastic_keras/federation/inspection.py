"""How boards share what good parts look like. Faults are only scored, so no photo's pooled features leave.

A board's own distances are not those of a model that knows other rigs or lighting too. So the boards measure
their photos against the merged statistics: first for each place's usual distance, and then for the scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from elastic_keras.errors import ElasticError
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.messages import Arrays
from elastic_keras.federation.roster import none_answered
from elastic_keras.federation.sharing import Folds, Sharing, Visit, taken
from elastic_keras.federation.wire import ANY_FINITE, Refusal, at_most
from elastic_keras.heads.inspection.lookout import Appearance, Sums
from elastic_keras.heads.inspection.statistics import FEWEST_GOOD, STYLES, Rows, Statistics
from elastic_keras.tasks.anomaly.task import Anomaly
from elastic_keras.tasks.task import Task

SHARED_PLACES = 0.1
"""Of all the places in a board's photos, at most this share leaves it as patches of one style."""

_LARGEST_FEATURE = 1e6
_DIGEST_DIGITS = 12


class SharedInspection(Sharing[Statistics]):
    stop_reason = "one pass is all that inspection needs"
    summed_photos = "photos of good parts"
    fewest = FEWEST_GOOD

    def check(self, task: Task) -> None:
        assert isinstance(task, Anomaly)
        shown = np.flatnonzero(self.agreement.counts)
        if not self.is_summed(shown).any():
            raise ElasticError(f"No board has training photos of '{self.agreement.normal}'. Add some.")
        task.check_wish(shown)

    def is_summed(self, labels: np.ndarray) -> np.ndarray:
        return labels == _good(self.agreement)

    def offered(self, own: Statistics) -> Arrays:
        def with_fewer_patches(seen: Appearance) -> Appearance:
            most = int(SHARED_PLACES * seen.sums.count * seen.distances.size) or 1
            return replace(seen, patches=seen.patches[:most], origins=seen.origins[:most])

        appearances = {name: with_fewer_patches(seen) for name, seen in own.appearances.items()}
        return self.packed(Statistics(appearances, own.rows.where(np.empty(0, int)), own.suspects))

    def packed(self, statistics: Statistics) -> Arrays:
        arrays = {
            "labels": statistics.rows.labels,
            "peaks": statistics.rows.peaks,
            "suspects": np.array([int(digest, 16) for digest in statistics.suspects], np.int64),
            "count": np.array(statistics.good_count),
        }
        for name, seen in statistics.appearances.items():
            arrays[f"{name} sums"] = seen.sums.places
            arrays[f"{name} products"] = seen.sums.products
            arrays[f"{name} patches"] = seen.patches
            arrays[f"{name} origins"] = seen.origins
            arrays[f"{name} distances"] = seen.distances
            arrays[f"{name} measured"] = np.array(seen.measured)
        return arrays

    def unpacked(self, arrays: Arrays, most: int) -> Statistics:
        count = int(taken(arrays, "count", (), most, FEWEST_GOOD))
        suspects = taken(arrays, "suspects", (-1,), 16**_DIGEST_DIGITS - 1, 0)
        at_most(len(suspects), "number of suspects", most - count)
        return Statistics(
            {name: self._appearance(arrays, name, count) for name in STYLES},
            _rows(arrays, self.agreement, most),
            [f"{int(number):0{_DIGEST_DIGITS}x}" for number in suspects],
        )

    def _appearance(self, arrays: Arrays, name: str, count: int) -> Appearance:
        [(rows, columns, channels)] = self.shapes
        places = rows * columns
        largest = count * _LARGEST_FEATURE
        sums = Sums(
            count,
            taken(arrays, f"{name} sums", (rows, columns, channels), largest).astype(float),
            taken(arrays, f"{name} products", (channels,) * 2, places * largest * _LARGEST_FEATURE).astype(
                float
            ),
        )
        if (np.square(sums.places).sum(axis=(0, 1)) > 1.001 * count * sums.products.diagonal()).any():
            raise Refusal(f"its sums are not those of the {count} photos that it claims")
        patches = taken(arrays, f"{name} patches", (-1, channels), _LARGEST_FEATURE).astype(np.float32)
        if not 0 < len(patches) <= STYLES[name].patches:
            raise Refusal(f"it has {len(patches)} patches, and not 1 to {STYLES[name].patches}")
        origins = taken(arrays, f"{name} origins", (len(patches),), places - 1, 0).astype(int)
        measured = _Measured.of(arrays, name, (rows, columns), count)
        return Appearance(STYLES[name], sums, patches, origins, measured.distances, measured.count)

    def visits(self) -> list[Visit[Statistics]]:
        return [_UsualDistances(self.shapes[0][:2]), _Peaks(self.agreement)]


@dataclass(frozen=True, eq=False)
class _Measured:
    """The sum of so many photos' distances at each place."""

    distances: np.ndarray
    count: int

    @classmethod
    def of(cls, arrays: Arrays, name: str, grid: tuple[int, int], most: int) -> "_Measured":
        distances = taken(arrays, f"{name} distances", grid, ANY_FINITE, 0).astype(float)
        return cls(distances, int(taken(arrays, f"{name} measured", (), most, 1)))


@dataclass(frozen=True)
class _UsualDistances(Visit[Statistics]):
    grid: tuple[int, int]

    def answer(self, total: Statistics, folds: Folds) -> Arrays:
        sums = {name: np.zeros(self.grid) for name in STYLES}
        count = 0
        for fold in folds.learnt:
            count += len(fold.labels)
            for name, seen in total.appearances.items():
                sums[name] += seen.left_out(fold.maps[0])[0]
        if count < folds.fewest:
            return {}
        counts = {f"{name} measured": np.array(count) for name in STYLES}
        return {f"{name} distances": distances for name, distances in sums.items()} | counts

    def read(self, answer: Arrays, most: int) -> dict[str, _Measured]:
        return {name: _Measured.of(answer, name, self.grid, most) for name in STYLES if answer}

    def applied(self, total: Statistics, answers: Sequence[dict[str, _Measured]]) -> Statistics:
        appearances = dict(total.appearances)
        for name, seen in total.appearances.items():
            if found := [answer[name] for answer in answers if answer]:
                distances = np.sum([each.distances for each in found], axis=0)
                measured = min(sum(each.count for each in found), seen.sums.count)
                appearances[name] = replace(seen, distances=distances, measured=measured)
        return replace(total, appearances=appearances)


@dataclass(frozen=True)
class _Peaks(Visit[Statistics]):
    agreement: Agreement

    def answer(self, total: Statistics, folds: Folds) -> Arrays:
        labels = [np.empty(0, int)]
        peaks = [np.empty((0, len(STYLES)), np.float32)]
        for batches, is_learnt in ((folds.learnt, True), (folds.others, False)):
            for fold in batches:
                [x] = fold.maps
                excess = [
                    seen.left_out(x)[1] if is_learnt else seen.excess(x)
                    for seen in total.appearances.values()
                ]
                labels.append(fold.labels)
                peaks.append(np.max(excess, axis=(2, 3)).T)
        return {"labels": np.concatenate(labels), "peaks": np.concatenate(peaks)}

    def read(self, answer: Arrays, most: int) -> Rows:
        return _rows(answer, self.agreement, most)

    def applied(self, total: Statistics, answers: Sequence[Rows]) -> Statistics:
        rows = sum(answers[1:], answers[0])
        if _good(self.agreement) not in rows.labels:
            raise none_answered("score good parts")
        return replace(total, rows=rows)


def _good(agreement: Agreement) -> int:
    return agreement.classes.index(agreement.normal) if agreement.normal in agreement.classes else -1


def _rows(arrays: Arrays, agreement: Agreement, most: int) -> Rows:
    """They have no features, and do not say which photo they are of."""
    peaks = taken(arrays, "peaks", (-1, len(STYLES)), 1e12).astype(np.float32)
    count = at_most(len(peaks), "number of scores", most)
    labels = agreement.checked_labels(taken(arrays, "labels", (count,)), count)
    nameless = np.full(count, "")
    return Rows(nameless, nameless, labels, np.empty((count, 0), np.float32), peaks, np.ones(count, bool))
