"""Finding faults, from photos of good parts.

Its threshold must come from typical parts. So it asks for no photo in particular, and Label next draws them.
"""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from elastic_keras.backbones.records import MOBILE_MODEL
from elastic_keras.common.geometry import Size
from elastic_keras.data.decode import UnreadableImageError
from elastic_keras.data.known import TRAIN
from elastic_keras.data.readers.formats.taught import fair_rows
from elastic_keras.heads.inspection.statistics import FEWEST_GOOD
from elastic_keras.heads.linear import one_thread
from elastic_keras.recipes.places.method import method_of
from elastic_keras.runs.images import known_images
from elastic_keras.runs.places_file import PlacesFile
from elastic_keras.runs.pretrained import Pretrained
from elastic_keras.runs.results import Run
from elastic_keras.runs.settings import Settings
from elastic_keras.tasks.anomaly.names import GOOD, sounds_good
from elastic_keras.tasks.anomaly.task import ANOMALY, UNNAMED_FAULT
from elastic_keras.tasks.forms import Guess
from elastic_keras.tasks.names import places_among
from elastic_keras.teach.jobs import scores
from elastic_keras.teach.jobs.job import Job, Lesson, Reply, Score
from elastic_keras.teach.jobs.places import Growth, Item, Judgements, Model, PlaceBackbone
from elastic_keras.teach.labelling import CHECKED, Labelling
from elastic_keras.teach.notes import Notes
from elastic_keras.teach.photos import Album, Framing, Photo, Sight, as_jpeg

FAULT = "fault"
_CLEARLY_BEYOND = 2.0  # the threshold, as a fault score
_LONGEST_SIDE = 640
_BATCH_IMAGES = 48


class Inspection(Job):
    def __init__(self, notes: Notes, framing: Framing, scratch: Path, unreadable: dict[str, str]) -> None:
        self._unreadable = unreadable
        self._run = Run.open(notes.run) if notes.run else None
        if self._run:
            self._backbone = PlaceBackbone.of_run(self._run, framing, unreadable)
        else:
            self._backbone = PlaceBackbone.named(_pretrained(notes, framing), framing, unreadable)
        self._learnt = PlacesFile.read(self._run).learnt if self._run else None
        self._remembered = known_images(self._run).having(TRAIN).labels if self._run else np.empty(0, int)
        self._notes: Notes | None = None
        self._growth: Growth | None = None
        self._judged = Judgements(self._backbone)

    @staticmethod
    def check_run(run: Run) -> None:
        PlacesFile.read(run)

    @staticmethod
    def begun(labelling: Labelling) -> Labelling:
        notes = labelling.notes
        normal = notes.normal or next(filter(sounds_good, notes.classes), GOOD)
        classes = notes.classes if normal in notes.classes else [normal, *notes.classes]
        if not _any_fault(classes, normal):
            classes = [*classes, FAULT]
        return labelling.with_notes(notes.changed(normal=normal, classes=classes))

    def study(self, labelling: Labelling, album: Album) -> int:
        """It learns from the labelled photos. Then it judges the others, and again after each change."""
        if labelling.notes != self._notes:
            self._growth = self._new_growth(labelling.notes)
            self._notes = labelling.notes
        if not self._growth:
            return 0
        photos = [photo for photo in album if photo.key not in self._unreadable]
        items = self._items(labelling, photos)
        good = [item for item in items if labelling.rows[item.photo.name].label == labelling.notes.normal]
        is_enough = self._run or sum(item.images for item in good) >= FEWEST_GOOD
        with one_thread():
            due = (
                self._growth.advance(good[:FEWEST_GOOD], items) if is_enough else self._growth.advance([], [])
            )
            if due or not self._growth.model:
                return due
            learnt = {item.photo for item in items}
            others = [photo for photo in photos if photo not in learnt]
            tested = [photo for photo in others if labelling.rows[photo.name].label]
            unlabelled = [photo for photo in others if not labelling.rows[photo.name].label]
            return self._judged.advance(self._growth.model, tested, unlabelled)

    def _new_growth(self, notes: Notes) -> Growth | None:
        if not notes.normal:
            return None
        task = ANOMALY.for_classes(notes.classes, notes.normal)
        if not (self._run and self._learnt):
            return Growth(self._backbone, task, len(notes.classes), _BATCH_IMAGES)
        numbers = places_among(notes.fates(self._run.result.class_names), notes.classes)
        start = method_of(task).with_classes(self._learnt.statistics, numbers, len(notes.classes))
        task = task.for_rates(self._run.settings.miss_rate, self._run.settings.false_alarms)
        return Growth(self._backbone, task, len(notes.classes), _BATCH_IMAGES, start)

    def _items(self, labelling: Labelling, photos: list[Photo]) -> list[Item]:
        """The oldest first, but for those that are held out or that the run has learnt from."""
        numbers = {name: number for number, name in enumerate(labelling.notes.classes)}
        met = set(self._learnt.digests if self._learnt else ())
        items = []
        for photo in sorted(photos, key=lambda photo: photo.modified):
            row = labelling.rows[photo.name]
            if row.label and not row.is_held_out and not (met and photo.digest in met):
                try:
                    items.append(Item(photo, len(photo.images()), numbers[row.label], row.group or row.path))
                except UnreadableImageError as error:
                    self._unreadable[photo.key] = str(error)
        return items

    def learn(self, labelling: Labelling, album: Album) -> Lesson:
        notes = labelling.notes
        model = self._growth.model if self._growth else None
        if not notes.normal:
            return Lesson(score=Score(words="Choose the class of good parts, with the button beside it."))
        if not model:
            words = f"Label at least {FEWEST_GOOD} good parts as {notes.normal}. Twenty make a fair start."
            return Lesson(score=Score(words=words))
        left_out = {name: logits for name, logits in model.left_out().items() if name in album.photos}
        judged = {
            photo.name: _worst(x) for photo in album if (x := self._judged.logits.get(photo)) is not None
        }
        verdicts = _Verdicts(model, labelling, judged | left_out)

        rows = [row for row in fair_rows(labelling.labelled) if row.path in album.photos]
        tested = [album.photos[row.path] for row in rows if row.is_held_out]
        tested = [photo for photo in tested if photo.key not in self._unreadable]
        if not tested:
            score = verdicts.score([row.path for row in rows if row.path in left_out], are_tested=False)
        elif self._judged.are_by(model, tested):
            score = verdicts.score([photo.name for photo in tested], are_tested=True)
        else:
            score = Score(words="It is going through your test images.")
        fates = notes.fates(self._run.result.class_names) if self._run else []
        return Lesson(
            score=score,
            guess=verdicts.guess,
            reply=lambda sight: verdicts.reply(model.solved.head(self._backbone.of_picture(sight)), sight),
            doubts=verdicts.doubts(),
            remembered=Counter(fates[label] for label in self._remembered),
        )


@dataclass(frozen=True)
class _Verdicts:
    """`logits` are by the photos' names. Those of unlabelled photos may be from a slightly older model."""

    model: Model
    labelling: Labelling
    logits: dict[str, np.ndarray]

    @property
    def threshold(self) -> float:
        assert self.model.thresholds
        return self.model.thresholds[0]

    def guess(self, name: str) -> Guess | None:
        """A fault score is no probability."""
        notes = self.labelling.notes
        if name not in self.logits or len(self.logits[name]) not in (1, 1 + len(notes.classes)):
            return None
        [number] = self.model.task.answers(self.logits[name][None], self.model.thresholds)
        found = _any_fault(notes.classes, notes.normal) if number == UNNAMED_FAULT else notes.classes[number]
        return Guess(found, 1.0) if found else None

    def reply(self, outputs: dict[str, np.ndarray], sight: Sight) -> Reply:
        task = self.model.task
        names = self.labelling.notes.classes
        thresholds = self.model.thresholds
        answer = task.answer(task.from_outputs(outputs)[0], names, thresholds, 1)
        [heat] = task.maps_in(outputs)
        drawn = task.marked(sight.image(_LONGEST_SIDE), answer, heat, names, thresholds)
        return Reply(answer=answer, threshold=self.threshold, overlay=as_jpeg(drawn))

    def doubts(self) -> list[str]:
        """Good parts that are clearly beyond the threshold, and faults that are within it."""
        doubts = {}
        for row in self.labelling.labelled:
            if row.path in self.logits and row.mark != CHECKED:
                beyond = self.logits[row.path][0] - self.threshold
                is_good = row.label == self.labelling.notes.normal
                doubts[row.path] = beyond - _CLEARLY_BEYOND if is_good else -beyond
        return sorted((name for name in doubts if doubts[name] > 0), key=doubts.__getitem__, reverse=True)

    def score(self, names: list[str], are_tested: bool) -> Score:
        rows = [self.labelling.rows[name] for name in names]
        return scores.faults_found(
            alarms=np.array([self.logits[name][0] > self.threshold for name in names], bool),
            is_good=np.array([row.label == self.labelling.notes.normal for row in rows], bool),
            groups=np.array([row.group or row.path for row in rows], str),
            are_tested=are_tested,
        )


def _pretrained(notes: Notes, framing: Framing) -> Pretrained:
    """The one that `train` takes."""
    method = method_of(ANOMALY)
    suited = None if notes.model else method.side_for(framing.examples([], Size(1, 1)), framing.side)
    settings = Settings(model=notes.model or MOBILE_MODEL, input_size=notes.input_size or suited)
    size = Size.shaped(settings.side, 1.0 if settings.record.needs_square else framing.aspect)
    return replace(Pretrained.open(settings), shape=size, places=method.taps(ANOMALY))


def _worst(logits: np.ndarray) -> np.ndarray:
    """A video goes by its worst frame."""
    return logits[logits[:, 0].argmax()]


def _any_fault(classes: list[str], normal: str | None) -> str | None:
    """The class for a fault whose kind is not known."""
    faults = [name for name in classes if name != normal]
    return faults[0] if len(faults) == 1 else next((name for name in faults if name.lower() == FAULT), None)
