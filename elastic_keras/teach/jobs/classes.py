"""Sorting photos into classes."""

from pathlib import Path

import numpy as np

from elastic_keras.data.readers.formats.taught import Row
from elastic_keras.errors import ElasticError
from elastic_keras.heads.equations import Projection
from elastic_keras.heads.scaling import Scaling
from elastic_keras.heads.statistics import Statistics
from elastic_keras.heads.tuning import USUAL_PENALTY
from elastic_keras.runs.head_file import HeadFile
from elastic_keras.runs.results import HEAD, Run
from elastic_keras.teach.backbone import BATCH, Backbone, FeatureStore
from elastic_keras.teach.jobs.job import Job, Lesson
from elastic_keras.teach.jobs.learner import Example, Learner
from elastic_keras.teach.jobs.space import Space
from elastic_keras.teach.labelling import Labelling
from elastic_keras.teach.notes import Notes
from elastic_keras.teach.photos import Album, Framing, Photo

_STORED_BATCH = 256


class Classes(Job):
    def __init__(self, notes: Notes, framing: Framing, scratch: Path, unreadable: dict[str, str]) -> None:
        self._framing = framing
        self._unreadable = unreadable
        self._memory = Memory(Run.open(notes.run)) if notes.run else None
        if self._memory:
            statistics = self._memory.statistics
            self._backbone = Backbone.of_run(self._memory.run, statistics.widths)
            self._learner = Learner(
                self._memory.space(), self._backbone.of_picture, statistics.tuning.penalty
            )
        else:
            self._backbone = Backbone.named(notes, framing)
            self._learner = Learner(Space(self._backbone.widths), self._backbone.of_picture, USUAL_PENALTY)
        self._store = FeatureStore(scratch, self._backbone, framing)

    @staticmethod
    def check_run(run: Run) -> None:
        Memory(run)

    def study(self, labelling: Labelling, album: Album) -> int:
        """Labelled photos go first. The others come in a random order, so any beginning is a fair sample."""
        space = self._learner.space
        due = [
            each for each in album.by_lot if each.key not in space.rows and each.key not in self._unreadable
        ]
        due.sort(key=lambda photo: not labelling.rows[photo.name].label)
        new: list[Photo] = []
        for photo in due[:_STORED_BATCH]:
            if (stored := self._store.get(photo)) is not None:
                space.add(photo.key, stored)
            else:
                new.append(photo)
            if len(new) == BATCH:
                break
        found = dict(self._backbone.of_photos(new, self._framing, self._unreadable))
        self._store.put(found)
        for photo, features in found.items():
            space.add(photo.key, features.astype(np.float16))  # as a later start will have them
        return len(due)

    def learn(self, labelling: Labelling, album: Album) -> Lesson:
        keys = {photo.name: photo.key for photo in album.by_lot}
        if not self._memory:
            return self._learner.lesson(labelling, keys)
        return self._learner.lesson(labelling, keys, *self._memory.beside(labelling, album))


class Memory:
    """What a run keeps of its training images, which themselves need not be there."""

    def __init__(self, run: Run) -> None:
        statistics = HeadFile.read(run).statistics if (run.folder / HEAD).exists() else None
        if statistics is None or statistics.pooled:
            raise ElasticError(
                f"{run.folder} does not keep the features of each of its photos, as the fast recipe does on "
                "one device. Leave out --model, and teach from the photos."
            )
        self.run = run
        self.statistics: Statistics = statistics

    def space(self) -> Space:
        """It starts with the run's images, on the run's scale."""
        statistics = self.statistics
        x = statistics.features.read(slice(None))
        projection = statistics.projection
        if projection is None:
            scaling = Scaling.of(x, np.arange(len(x)), statistics.widths)
            projection = Projection.of(scaling.weighted(statistics.tuning.weights))
            x = projection(x)
        space = Space(statistics.widths, projection)
        space.add_projected(x)
        return space

    def beside(self, labelling: Labelling, album: Album) -> tuple[list[Example], frozenset[str]]:
        """The run's images that the folder does not label anew; and the photos that trained its backbone."""
        statistics = self.statistics
        digests = {photo.name: photo.digest for photo in album if labelling.rows[photo.name].label}
        labelled = set(digests.values())
        fates = labelling.notes.fates(self.run.result.class_names)
        remembered = [
            Example(place, Row("", fates[label]), f"/{group or digest}", is_fair=False)
            for place, (label, digest, group) in enumerate(
                zip(statistics.labels, statistics.digests, statistics.groups, strict=True)
            )
            if fates[label] and digest not in labelled
        ]
        met = set(statistics.digests[statistics.trained_backbone])
        return remembered, frozenset(name for name, digest in digests.items() if digest in met)
