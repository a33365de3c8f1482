"""A model that looks at each place of an image, kept up with the labels through its task's `Method`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from elastic_keras.backbones.records import MOBILE_MODEL
from elastic_keras.common.geometry import Size
from elastic_keras.features.places import Maps
from elastic_keras.recipes.options import Options
from elastic_keras.recipes.places.method import Batch, Method, SolvedHead, method_of
from elastic_keras.runs.places import taps_of
from elastic_keras.runs.pretrained import Pretrained
from elastic_keras.runs.results import Run
from elastic_keras.runs.settings import Settings
from elastic_keras.runs.updating.places import network_of
from elastic_keras.tasks.task import Task, Thresholds
from elastic_keras.teach.backbone import BATCH, Backbone
from elastic_keras.teach.notes import Notes
from elastic_keras.teach.photos import Framing, Photo, Sight

_BATCH_IMAGES = 48
_KEPT_PHOTOS = 2 * _BATCH_IMAGES
_ANY_TWO = ["a", "b"]


class PlaceBackbone:
    """The one that `train` takes for the task, or that of the run that teaching started from."""

    def __init__(self, task: Task, notes: Notes, framing: Framing, unreadable: dict[str, str]) -> None:
        method = method_of(task)
        taps = method.taps(task)
        if notes.run:
            run = Run.open(notes.run)
            size = run.settings.size
            taps = taps_of(run)
            network = network_of(run, taps, _ANY_TWO, run.settings)
        else:
            suited = None if notes.model else method.side_for(framing.examples([], Size(1, 1)), framing.side)
            settings = Settings(model=notes.model or MOBILE_MODEL, input_size=notes.input_size or suited)
            size = Size.shaped(settings.side, 1.0 if settings.record.needs_square else framing.aspect)
            network = replace(Pretrained.open(settings), shape=size, places=taps).network(_ANY_TWO, Options())
        self._extractor = network.place_extractor(taps, BATCH)
        self.shapes = self._extractor.shapes
        self._flat = Backbone(self._extractor.running, size, [list(map(math.prod, self.shapes))])
        self._framing = framing
        self._unreadable = unreadable
        self._kept: dict[Photo, np.ndarray] = {}

    def of_picture(self, sight: Sight) -> Maps:
        return self._extractor.split(self._flat.of_picture(sight))

    def of_photos(self, photos: list[Photo]) -> Iterator[tuple[Photo, Maps]]:
        """The readable ones."""
        found = self._flat.of_photos(photos, self._framing, self._unreadable)
        return ((photo, self._extractor.split(rows)) for photo, rows in found)

    def of_batch(self, photos: list[Photo]) -> tuple[list[Photo], Maps]:
        """With each image's photo. The latest maps are kept, since the last batch is often redone."""
        missing = [photo for photo in photos if photo not in self._kept]
        for photo, rows in self._flat.of_photos(missing, self._framing, self._unreadable):
            self._kept[photo] = rows.astype(np.float16)
        found = {photo: self._kept.pop(photo) for photo in photos if photo in self._kept}
        self._kept = dict([*self._kept.items(), *found.items()][-_KEPT_PHOTOS:])
        owners = [photo for photo, rows in found.items() for _ in rows]
        return owners, self._extractor.split(
            np.concatenate(list(found.values()), dtype=np.float32)
        ) if owners else []


class Item(NamedTuple):
    """A photo to learn from, which stands for so many `images`."""

    photo: Photo
    images: int
    label: int
    group: str


@dataclass(frozen=True, eq=False)
class Model:
    task: Task
    solved: SolvedHead
    thresholds: Thresholds

    def left_out(self) -> dict[str, np.ndarray]:
        """The logits of the photos that it has learnt from, each from without that photo, by their names."""
        held_out = self.solved.held_out
        names = (example.rpartition("/")[0] for example in held_out.examples)
        return {name: logits for name, logits in zip(names, held_out.logits, strict=True) if name}


class Growth:
    """Statistics cannot unlearn, so those after each batch are kept. A new label redoes only the last batch.

    `start` are those of a run, if teaching started from one. The `model` is of the batches learnt so far.
    """

    def __init__(self, backbone: PlaceBackbone, task: Task, classes: int, start: Any = None) -> None:
        self._backbone = backbone
        self._task = task
        self._classes = classes
        self._method: Method[Any] = method_of(task)
        self._has_run = start is not None
        self._statistics = [start if self._has_run else self._method.empty(backbone.shapes, task, classes)]
        self._learnt: list[list[Item]] = []
        self._places: dict[Item, int] = {}
        self.model = self._solved()

    def advance(self, first: list[Item], others: list[Item]) -> int:
        """Learn the earliest batch that has changed. Returns how many photos were due.

        The `first` lead the first batch. The others stay in the order in which they came.
        """
        in_order = sorted(others, key=lambda item: (self._places.get(item, math.inf), item.group))
        self._places = {item: place for place, item in enumerate(dict.fromkeys([*first, *in_order]))}
        batches = list(_batches(list(self._places)))
        kept = 0
        while kept < min(len(batches), len(self._learnt)) and batches[kept] == self._learnt[kept]:
            kept += 1
        if kept == len(batches) == len(self._learnt):
            return 0
        del self._learnt[kept:]
        del self._statistics[kept + 1 :]
        for items in batches[kept : kept + 1]:
            self._statistics.append(self._with(items))
            self._learnt.append(items)
        self.model = self._solved()
        return sum(map(len, batches[kept:]))

    def _with(self, items: list[Item]) -> Any:
        by_photo = {item.photo: item for item in items}
        owners, maps = self._backbone.of_batch(list(by_photo))
        if not owners:
            return self._statistics[-1]
        batch = Batch(
            maps=maps,
            labels=np.array([by_photo[photo].label for photo in owners]),
            digests=np.array([f"{photo.name}/{number}" for number, photo in enumerate(owners)]),
            groups=np.array([by_photo[photo].group for photo in owners]),
            may_be_picked=self._has_run,
        )
        return self._method.with_batch(self._statistics[-1], batch, self._task)

    def _solved(self) -> Model | None:
        if not (self._learnt or self._has_run):
            return None
        solved = self._method.solve(self._statistics[-1], self._task, self._classes)
        return Model(
            self._task, solved, self._task.thresholds(solved.held_out.logits, solved.held_out.labels)
        )


def _batches(items: list[Item]) -> Iterator[list[Item]]:
    start = 0
    images = 0
    for end, item in enumerate(items, 1):
        images += item.images
        if images >= _BATCH_IMAGES or end == len(items):
            yield items[start:end]
            start = end
            images = 0
