"""From labels and features to a classifier, its honest score, and the photos that it asks for."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from elastic_keras.data.readers.formats.taught import Row, fair_rows
from elastic_keras.heads import ridge, streaming, unknown
from elastic_keras.heads.sample import Sample, Solution
from elastic_keras.heads.tuning import USUAL_PENALTY, Tuning
from elastic_keras.heads.unknown import Novelty
from elastic_keras.tasks.forms import Guess
from elastic_keras.tasks.multiclass.task import MULTICLASS
from elastic_keras.teach.jobs import scores
from elastic_keras.teach.jobs.job import Lesson, Reply, Score
from elastic_keras.teach.jobs.space import Space
from elastic_keras.teach.labelling import CHECKED, Labelling
from elastic_keras.teach.photos import Sight

_MOST_UNSURE = 300
_SURE_OF_A_DOUBT = 0.5
_SHOWN = 3


class Example(NamedTuple):
    """One labelled image, at its `place` in the space. If a run remembers it, its `row` has no path."""

    place: int
    row: Row
    group: str
    is_fair: bool


@dataclass(frozen=True)
class Learner:
    """`features` gives those of a picture, as they were before the `space` scaled them."""

    space: Space
    features: Callable[[Sight], np.ndarray]
    penalty: float = USUAL_PENALTY

    def lesson(
        self,
        labelling: Labelling,
        keys: Mapping[str, str],
        remembered: Sequence[Example] = (),
        never_scored: frozenset[str] = frozenset(),
    ) -> Lesson:
        """`keys` has the space's key for each photo that is there, by its name, in a random order."""
        self.space.update()
        places = {name: self.space.rows[key] for name, key in keys.items() if key in self.space.rows}
        fair = {row.path for row in fair_rows(labelling.labelled)} - never_scored
        rows = [row for name in places if (row := labelling.rows[name]).label]
        examples = [
            Example(place, row, row.group or row.path, row.path in fair)
            for row in sorted(rows, key=lambda row: row.path not in fair)
            for place in places[row.path]
        ]
        taught = [example for example in [*examples, *remembered] if not example.row.is_held_out]
        names = sorted({example.row.label for example in taught})
        counts = Counter(example.row.label for example in remembered)
        if len(names) < 2 or not self.space.x.shape[1]:
            return Lesson(score=Score(words="Label some photos of at least two classes."), remembered=counts)

        sample = self._sample(taught, names)
        solution = self._solve(sample)
        logits = solution.head(self.space.x)
        logits[sample.rows[: sample.judged]] = solution.left_out
        probabilities = MULTICLASS.probabilities(logits)

        def guess(name: str) -> Guess | None:
            if name not in places:
                return None
            mean = probabilities[places[name].start : places[name].stop].mean(axis=0)
            return Guess(names[mean.argmax()], float(mean.max()))

        held_out = [example for example in examples if example.row.is_held_out]
        judged = taught[: sample.judged]
        waiting = {name: place[0] for name, place in places.items() if labelling.is_open(name)}
        return Lesson(
            score=_score(taught, held_out, solution, logits, names),
            guess=guess,
            reply=self._replier(sample, solution, names),
            unsure=self._unsure(taught, names, waiting),
            doubts=_doubts([*judged, *held_out], probabilities, names),
            remembered=counts,
        )

    def _sample(self, taught: list[Example], names: list[str]) -> Sample:
        labels = _labels(taught, names)
        groups = _groups(taught)
        # Leaving out the only group of a class would wreck the calibration.
        groups = np.where(scores.is_alone(labels, groups), len(groups) + np.arange(len(groups)), groups)
        return Sample(
            x=self.space.x,
            rows=_places(taught),
            labels=labels,
            widths=[[self.space.x.shape[1]]],
            task=MULTICLASS.for_labels(labels),
            outputs=len(names),
            judged=len(taught) if len(taught) <= streaming.MOST_ROWS else streaming.JUDGED,
            groups=groups,
        )

    def _solve(self, sample: Sample) -> Solution:
        if len(sample.rows) > streaming.MOST_ROWS:
            return streaming.solve(sample, self.penalty)
        return ridge.solve_scaled(sample, self.space.gram(sample.rows), self.penalty)

    def _unsure(self, taught: list[Example], names: list[str], waiting: dict[str, int]) -> list[str]:
        """Those whose two best classes are closest, for a head that knows none of the hidden labels."""
        known = [example for example in taught if not (example.row.path and example.row.is_hidden)]
        known = known[-streaming.MOST_ROWS :]
        if not waiting or len({example.row.label for example in known}) < 2:
            return []
        places = _places(known)
        targets = MULTICLASS.encoded(_labels(known, names), len(names))
        chooser = ridge.fit_scaled(self.space.x[places], self.space.gram(places), targets, self.penalty)
        best = np.sort(chooser(self.space.x)[list(waiting.values())], axis=1)
        candidates = list(waiting)
        return [candidates[index] for index in np.argsort(best[:, -1] - best[:, -2])[:_MOST_UNSURE]]

    def _replier(self, sample: Sample, solution: Solution, names: list[str]) -> Callable[[Sight], Reply]:
        projection = self.space.projection
        assert projection

        @cache
        def novelty() -> Novelty | None:
            first = slice(unknown.EXAMPLES)
            x = sample.x[sample.rows[first]]
            return Novelty.of(x, solution.groups[first], sample.widths, Tuning.of([1], self.penalty), None)

        def reply(sight: Sight) -> Reply:
            x = projection(self.features(sight))
            limits = novelty()
            answer = MULTICLASS.answer(solution.head(x)[0], names, None, _SHOWN)
            return Reply(answer=answer, is_unknown=bool(limits and limits.distance(x)[0] >= 1))

        return reply


def _places(examples: Sequence[Example]) -> np.ndarray:
    return np.array([example.place for example in examples], int)


def _labels(examples: Sequence[Example], names: list[str]) -> np.ndarray:
    """A class that the model lacks is -1."""
    numbers = {name: number for number, name in enumerate(names)}
    return np.array([numbers.get(example.row.label, -1) for example in examples], int)


def _groups(examples: Sequence[Example]) -> np.ndarray:
    return np.unique([example.group for example in examples], return_inverse=True)[1]


def _score(
    taught: list[Example], held_out: list[Example], solution: Solution, logits: np.ndarray, names: list[str]
) -> Score:
    """On the data's own test split if it has one, and otherwise by leaving out each fair example."""
    for split in ("test", "validation"):
        tested = [each for each in held_out if each.row.split == split and each.is_fair]
        if len(tested) >= scores.FEWEST:
            basis = f"On your {len(tested)} {split} images, which it does not learn from."
            return scores.accuracy(
                logits[_places(tested)], _labels(tested, names), _groups(tested), names, basis
            )
    labels = _labels(taught, names)
    is_alone = scores.is_alone(labels, _groups(taught)) | scores.is_alone(labels, solution.groups)
    fair = np.flatnonzero([example.is_fair for example in taught[: len(solution.left_out)]])
    is_picked = any(example.row.path and not example.is_fair for example in taught)
    if withheld := scores.withheld(labels[fair], is_alone[fair], names, is_picked):
        return withheld
    which = "images that had no part in choosing others" if is_picked else "labelled images"
    basis = f"On {len(fair)} {which}, each left out in turn with its near-copies."
    # What could only be left out with its whole class counts as wrong.
    left_out = np.where(
        is_alone[fair, None], -MULTICLASS.encoded(labels[fair], len(names)), solution.left_out[fair]
    )
    return scores.accuracy(left_out, labels[fair], solution.groups[fair], names, basis, is_picked)


def _doubts(judged: list[Example], probabilities: np.ndarray, names: list[str]) -> list[str]:
    """The photos for which another class is likelier than not. A class's first photo says nothing."""
    labels = _labels(judged, names)
    found = probabilities[_places(judged)]
    own = found[np.arange(len(labels)), labels]
    recurs = (labels >= 0) & (np.bincount(labels + 1)[labels + 1] > 1)
    doubted = np.flatnonzero(
        recurs & (found.argmax(axis=1) != labels) & (found.max(axis=1) > _SURE_OF_A_DOUBT)
    )
    rows = (judged[index].row for index in doubted[np.argsort(own[doubted])])
    return list(dict.fromkeys(row.path for row in rows if row.path and row.mark != CHECKED))
