"""Finding and counting objects, from photos with boxes."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from elastic_keras.backbones.records import MOBILE_MODEL
from elastic_keras.common import console
from elastic_keras.common.clock import Clock
from elastic_keras.common.geometry import Size
from elastic_keras.data.known import TRAIN
from elastic_keras.data.video import has_video_suffix
from elastic_keras.errors import ElasticError
from elastic_keras.heads.linear import one_thread
from elastic_keras.recipes.options import Options
from elastic_keras.recipes.places.method import method_of
from elastic_keras.runs.images import known_images
from elastic_keras.runs.places import for_places
from elastic_keras.runs.places_file import PlacesFile
from elastic_keras.runs.pretrained import Pretrained
from elastic_keras.runs.results import Run
from elastic_keras.runs.settings import Settings
from elastic_keras.session.session import Session
from elastic_keras.tasks.detection import DETECTION, boxes
from elastic_keras.tasks.detection.matching import by_centre
from elastic_keras.tasks.detection.text import Box, boxes_in
from elastic_keras.tasks.names import places_among
from elastic_keras.teach.jobs import scores
from elastic_keras.teach.jobs.job import Job, Lesson, Reply, Score
from elastic_keras.teach.jobs.kinship import Kinship
from elastic_keras.teach.jobs.places import Growth, Item, Judgements, Model, PlaceBackbone
from elastic_keras.teach.labelling import Labelling
from elastic_keras.teach.notes import Notes
from elastic_keras.teach.photos import Album, Framing, Photo, Sight

_FEWEST_PHOTOS = 2  # with objects
_BATCH_IMAGES = 24
_CLOSE_SIDES = 1.3  # times each other, at which another network is not worth its wait
_SURELY_THERE = 0.9


@dataclass(frozen=True, eq=False)
class _Course:
    """A folder's photos, by what the model is to do with them."""

    labelling: Labelling
    album: Album
    taught: list[Item]
    tested: list[Item]
    unlabelled: list[Photo]

    @cached_property
    def classes(self) -> set[float]:
        """The numbers of those that the taught photos have boxes of."""
        return {number for item in self.taught for number in np.reshape(item.label, (-1, 5))[:, 0].tolist()}

    @property
    def is_enough(self) -> bool:
        return sum(bool(item.label) for item in self.taught) >= _FEWEST_PHOTOS


class Objects(Job):
    """Without a run, the boxes choose the network's size and strides, so it waits for the first of them."""

    def __init__(self, notes: Notes, framing: Framing, scratch: Path, unreadable: dict[str, str]) -> None:
        self._framing = framing
        self._unreadable = unreadable
        self._kinship = Kinship(framing)
        self._run = Run.open(notes.run) if notes.run else None
        self._learnt = PlacesFile.read(self._run).learnt if self._run else None
        self._backbone = PlaceBackbone.of_run(self._run, framing, unreadable) if self._run else None
        self._remembered = known_images(self._run).having(TRAIN).labels if self._run else boxes.padded([])
        self._course: _Course | None = None
        self._choice = _Choice(framing)
        self._loaded: Pretrained | None = None
        self._pupil: _Pupil | None = None

    @staticmethod
    def check_run(run: Run) -> None:
        PlacesFile.read(run)

    @staticmethod
    def begun(labelling: Labelling) -> Labelling:
        if labelling.notes.crop:
            raise ElasticError("Finding objects needs whole photos. Start teach with --crop 0,0,1,1.")
        return labelling

    def must_load(self, labelling: Labelling, album: Album) -> bool:
        course = self._course_for(labelling, album)
        return not self._run and course.is_enough and self._choice.suited_to(course) is not self._loaded

    def study(self, labelling: Labelling, album: Album) -> int:
        """It learns from the finished photos. Then it guesses the others, and again after each change."""
        course = self._course_for(labelling, album)
        if self.must_load(labelling, album):
            pretrained = self._choice.suited_to(course)
            self._backbone = PlaceBackbone.named(pretrained, self._framing, self._unreadable)
            self._loaded = pretrained
            self._pupil = None
        notes = labelling.notes
        if not (self._backbone and notes.classes and (self._run or course.is_enough)):
            self._pupil = None
            return 0
        fates = places_among(self._fates(notes), notes.classes).tolist()
        with one_thread():
            if not self._pupil or (self._pupil.classes, self._pupil.fates) != (len(notes.classes), fates):
                start = self._learnt.statistics if self._learnt else None
                self._pupil = _Pupil(self._backbone, len(notes.classes), start, fates)
            if due := self._pupil.growth.advance([], course.taught):
                return due
            assert self._pupil.growth.model
            tested = self._readable([item.photo for item in course.tested])
            return self._pupil.judged.advance(
                self._pupil.growth.model, tested, self._readable(course.unlabelled)
            )

    def learn(self, labelling: Labelling, album: Album) -> Lesson:
        if not (self._pupil and (model := self._pupil.growth.model)):
            words = (
                f"It starts to guess when {_FEWEST_PHOTOS} photos have their boxes. Twenty make a fair start."
            )
            return Lesson(score=Score(words=words))
        course = self._course_for(labelling, album)
        names = labelling.notes.classes
        backbone = self._pupil.backbone
        judged = self._pupil.judged
        finds = {photo.name: judged.logits[photo][0] for photo in course.unlabelled if photo in judged.logits}
        lacking = _lacking(model)

        def guessed_boxes(name: str) -> list[Box] | None:
            found = finds.get(name, lacking.get(name))
            if found is None:
                return None
            objects = model.task.answer(found, names, model.thresholds, 1).objects or []
            return [Box(each.name, tuple(np.clip(each.box, 0, 1).round(4).tolist())) for each in objects]

        def reply(sight: Sight) -> Reply:
            [found] = model.task.from_outputs(model.solved.head(backbone.of_picture(sight)))
            return Reply(answer=model.task.answer(found, names, model.thresholds, 1))

        remembered = Counter[str]()
        fates = self._fates(labelling.notes)
        for fate, count in zip(fates, DETECTION.counts(self._remembered, len(fates)).tolist(), strict=True):
            remembered[fate] += count
        return Lesson(
            score=self._score(course, model, judged),
            guessed_boxes=guessed_boxes,
            reply=reply,
            doubts=sorted(lacking, key=lambda name: -lacking[name][0, 1]),
            remembered=remembered,
        )

    def _score(self, course: _Course, model: Model, judged: Judgements) -> Score:
        names = course.labelling.notes.classes
        tested = [item for item in course.tested if item.photo.key not in self._unreadable]
        if len(tested) < scores.FEWEST:
            return _left_out_score(model, tuple(names))
        if not judged.are_by(model, [item.photo for item in tested]):
            return Score(words="It is going through your test images.")
        finds = _stacked([judged.logits[item.photo][0] for item in tested])
        return scores.objects_found(finds, _labels_of(tested), _groups_of(tested), names, model.thresholds)

    def _fates(self, notes: Notes) -> list[str]:
        return notes.fates(self._run.result.class_names) if self._run else []

    def _readable(self, photos: list[Photo]) -> list[Photo]:
        return [photo for photo in photos if photo.key not in self._unreadable]

    def _course_for(self, labelling: Labelling, album: Album) -> _Course:
        """The photos that a run has learnt from are neither taught again nor tested."""
        if self._course and self._course.labelling is labelling and self._course.album is album:
            return self._course
        rows = labelling.rows
        photos = [photo for photo in album if not has_video_suffix(photo.name)]
        met = set(self._learnt.digests if self._learnt else ())
        done = [photo for photo in photos if rows[photo.name].boxes and not (met and photo.digest in met)]
        taught = [photo for photo in done if not rows[photo.name].is_held_out]
        groups = self._kinship.groups(self._readable(taught), labelling)
        classes = tuple(labelling.notes.classes)

        def item(photo: Photo, group: str) -> Item:
            return Item(photo, 1, _rows_in(rows[photo.name].boxes, classes), group)

        self._course = _Course(
            labelling,
            album,
            taught=[item(photo, group) for photo, group in groups.items()],
            tested=[item(p, rows[p.name].group or p.name) for p in done if rows[p.name].is_held_out],
            unlabelled=[photo for photo in photos if not rows[photo.name].boxes],
        )
        return self._course


class _Choice:
    """The network that `train` would take. It is chosen again when the photos double, or a class comes."""

    def __init__(self, framing: Framing) -> None:
        self._framing = framing
        self._chosen: Pretrained | None = None
        self._photos = 0
        self._classes = 0

    def suited_to(self, course: _Course) -> Pretrained:
        """The same as before, unless another is clearly better."""
        classes = len(course.classes)
        if not self._chosen or len(course.taught) >= 2 * self._photos or classes > self._classes:
            best = self._best_for(course)
            self._chosen = self._chosen if self._chosen and _will_do(self._chosen, best) else best
            self._photos = len(course.taught)
            self._classes = classes
        return self._chosen

    def _best_for(self, course: _Course) -> Pretrained:
        notes = course.labelling.notes
        files = [item.photo.file for item in course.taught]
        train = replace(self._framing.examples(files, Size(1, 1)), labels=_labels_of(course.taught))
        pretrained = Pretrained.open(Settings(model=notes.model or MOBILE_MODEL, input_size=notes.input_size))
        with console.verbosity(False):
            return for_places(pretrained, DETECTION, train, Options(), Session(Clock()), not notes.input_size)


def _will_do(loaded: Pretrained, best: Pretrained) -> bool:
    assert loaded.places and best.places
    is_close = 1 / _CLOSE_SIDES < best.side / loaded.side < _CLOSE_SIDES
    return is_close and set(best.places.strides) <= set(loaded.places.strides)


class _Pupil:
    """What is learnt with one network and so many `classes`. `fates` number those of a run's `start`."""

    def __init__(self, backbone: PlaceBackbone, classes: int, start: object, fates: list[int]) -> None:
        self.backbone = backbone
        self.classes = classes
        self.fates = fates
        task = DETECTION.for_counts(np.ones(classes))
        if start is not None:
            start = method_of(task).with_classes(start, np.array(fates), classes)
        self.growth = Growth(backbone, task, classes, _BATCH_IMAGES, start)
        self.judged = Judgements(backbone)


@lru_cache(2**14)
def _rows_in(text: str, classes: tuple[str, ...]) -> tuple[tuple[float, ...], ...]:
    numbered = ((classes.index(each.name), each) for each in boxes_in(text))
    return tuple(sorted((boxes.crowd_of(n) if each.is_crowd else n, *each.box) for n, each in numbered))


def _stacked(finds: list[np.ndarray]) -> np.ndarray:
    most = max([1, *map(len, finds)])
    return np.array([np.pad(each, ((0, most - len(each)), (0, 0))) for each in finds])


def _labels_of(items: list[Item]) -> np.ndarray:
    return boxes.labels_of([np.array(item.label) for item in items])


def _groups_of(items: list[Item]) -> np.ndarray:
    return np.array([item.group for item in items], str)


@lru_cache(1)
def _left_out_score(model: Model, names: tuple[str, ...]) -> Score:
    """A photo is left out with the rest of its group in its own batch, but not with any in earlier ones."""
    left_out = model.left_out()
    fair: list[Item] = []
    met: set[str] = set()
    for batch in model.batches:
        fair += [item for item in batch if item.group not in met and item.photo.name in left_out]
        met.update(item.group for item in batch)
    finds = np.array([left_out[item.photo.name] for item in fair])
    return scores.objects_found(finds, _labels_of(fair), _groups_of(fair), list(names), None)


@lru_cache(1)
def _lacking(model: Model) -> dict[str, np.ndarray]:
    """For the photos that have any: the sure finds that lie in no box, when the photo is left out."""
    left_out = model.left_out()
    lacking = {}
    for item in (item for batch in model.batches for item in batch if item.photo.name in left_out):
        finds = left_out[item.photo.name]
        finds = finds[(finds[:, 1] >= _SURELY_THERE) & boxes.are_likely(finds, model.thresholds)]
        is_boxed = by_centre(boxes.as_rows(finds), np.reshape(item.label, (-1, 5))).any(axis=1)
        if not is_boxed.all():
            lacking[item.photo.name] = finds[~is_boxed]
    return lacking
