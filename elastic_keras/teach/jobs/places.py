"""A model that looks at each place of an image, kept up with the labels through its task's `Method`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from elastic_keras.common.geometry import Size
from elastic_keras.features.places import Maps, PlaceExtractor
from elastic_keras.recipes.options import Options
from elastic_keras.recipes.places.batches import most_in_a_batch
from elastic_keras.recipes.places.method import Batch, Method, SolvedHead, method_of
from elastic_keras.runs.places import taps_of
from elastic_keras.runs.pretrained import Pretrained
from elastic_keras.runs.results import Run
from elastic_keras.runs.updating.places import network_of
from elastic_keras.tasks.detection import boxes
from elastic_keras.tasks.task import Task, Thresholds
from elastic_keras.teach.backbone import BATCH, Backbone
from elastic_keras.teach.photos import Framing, Photo, Sight

_ANY_TWO = ["a", "b"]


class PlaceBackbone:
    """Its network takes images of that `size`."""

    def __init__(
        self, extractor: PlaceExtractor, size: Size, framing: Framing, unreadable: dict[str, str]
    ) -> None:
        self._extractor = extractor
        self.shapes = extractor.shapes
        self._flat = Backbone(extractor.running, size, [list(map(math.prod, self.shapes))])
        self._framing = framing
        self._unreadable = unreadable
        self._kept: dict[Photo, np.ndarray] = {}

    @classmethod
    def named(cls, pretrained: Pretrained, framing: Framing, unreadable: dict[str, str]) -> "PlaceBackbone":
        assert pretrained.places
        extractor = pretrained.network(_ANY_TWO, Options()).place_extractor(pretrained.places, BATCH)
        return cls(extractor, pretrained.image_size, framing, unreadable)

    @classmethod
    def of_run(cls, run: Run, framing: Framing, unreadable: dict[str, str]) -> "PlaceBackbone":
        taps = taps_of(run)
        extractor = network_of(run, taps, _ANY_TWO, run.settings).place_extractor(taps, BATCH)
        return cls(extractor, run.settings.size, framing, unreadable)

    def of_picture(self, sight: Sight) -> Maps:
        return self._extractor.split(self._flat.of_picture(sight))

    def of_photos(self, photos: list[Photo]) -> Iterator[tuple[Photo, Maps]]:
        """The readable ones."""
        found = self._flat.of_photos(photos, self._framing, self._unreadable)
        return ((photo, self._extractor.split(rows)) for photo, rows in found)

    def of_batch(self, photos: list[Photo], kept: int) -> tuple[list[Photo], Maps]:
        """With each image's photo. The latest maps are `kept`, since the last batch is often redone."""
        missing = [photo for photo in photos if photo not in self._kept]
        for photo, rows in self._flat.of_photos(missing, self._framing, self._unreadable):
            self._kept[photo] = rows.astype(np.float16)
        found = {photo: self._kept.pop(photo) for photo in photos if photo in self._kept}
        self._kept = dict([*self._kept.items(), *found.items()][-kept:])
        owners = [photo for photo, rows in found.items() for _ in rows]
        return owners, self._extractor.split(
            np.concatenate(list(found.values()), dtype=np.float32)
        ) if owners else []


class Item(NamedTuple):
    """A photo to learn from, which stands for so many `images`. Its `label` is a class, or rows of boxes."""

    photo: Photo
    images: int
    label: int | tuple[tuple[float, ...], ...]
    group: str


@dataclass(frozen=True, eq=False)
class Model:
    """It has learnt the photos of these `batches`."""

    task: Task
    solved: SolvedHead
    thresholds: Thresholds
    batches: list[list[Item]]

    def left_out(self) -> dict[str, np.ndarray]:
        """The logits of the photos that it has learnt from, each from without that photo, by their names."""
        held_out = self.solved.held_out
        names = {_stem(item.photo): item.photo.name for batch in self.batches for item in batch}
        stems = (example.rpartition("/")[0] for example in held_out.examples)
        return {names[stem]: x for stem, x in zip(stems, held_out.logits, strict=True) if stem in names}


def _stem(photo: Photo) -> str:
    """Of its images' digests. A method may score only the first of those, which are then a fair sample.

    They come ahead of a run's.
    """
    return f"/{photo.id}"


class Judgements:
    """The logits of photos that no model has learnt from. Each new model goes through them again."""

    def __init__(self, backbone: PlaceBackbone) -> None:
        self.logits: dict[Photo, np.ndarray] = {}
        self._backbone = backbone
        self._model: Model | None = None
        self._fresh: set[Photo] = set()

    def advance(self, model: Model, first: list[Photo], others: list[Photo]) -> int:
        """Of the `others`, those go ahead that no model has judged. Returns how many were due.

        A photo has a row for each of its images. Its finds are kept without their padding.
        """
        if model is not self._model:
            self._model = model
            self._fresh = set()
        in_order = [*first, *sorted(others, key=self.logits.__contains__)]
        due = [photo for photo in in_order if photo not in self._fresh]
        for photo, maps in self._backbone.of_photos(due[:BATCH]):
            logits = model.task.from_outputs(model.solved.head(maps))
            self.logits[photo] = logits[:, logits[0, :, 1] > 0] if model.task.has_boxes else logits
            self._fresh.add(photo)
        return len(due)

    def are_by(self, model: Model, photos: list[Photo]) -> bool:
        return model is self._model and self._fresh.issuperset(photos)


class Growth:
    """Statistics cannot unlearn, so those after some batches are kept. A new label redoes only the last one.

    `start` are those of a run, if teaching started from one. The `model` is of the batches learnt so far,
    but a better informed one stays while earlier batches are redone.
    """

    def __init__(
        self, backbone: PlaceBackbone, task: Task, classes: int, batch_images: int, start: Any = None
    ) -> None:
        self._backbone = backbone
        self._task = task
        self._classes = classes
        self._batch_images = min(batch_images, most_in_a_batch(backbone.shapes, task))
        self._method: Method[Any] = method_of(task)
        self._has_run = start is not None
        self._after = {0: start if self._has_run else self._method.empty(backbone.shapes, task, classes)}
        self._learnt: list[list[Item]] = []
        self._places: dict[Item, int] = {}
        self.model = self._solved()

    def advance(self, first: list[Item], others: list[Item]) -> int:
        """Learn the earliest batch that has changed. Returns how many photos were due.

        The `first` lead the first batch. The others stay in the order in which they came.
        """
        in_order = sorted(others, key=lambda item: (self._places.get(item, math.inf), item.group))
        self._places = {item: place for place, item in enumerate(dict.fromkeys([*first, *in_order]))}
        batches = list(_batches(list(self._places), self._batch_images))
        kept = 0
        while kept < min(len(batches), len(self._learnt)) and batches[kept] == self._learnt[kept]:
            kept += 1
        if kept == len(batches) == len(self._learnt) and self._is_solved:
            return 0
        kept = max(count for count in self._after if count <= kept)
        del self._learnt[kept:]
        for items in batches[kept : kept + 1]:
            self._after[kept + 1] = self._with(self._after[kept], items)
            self._learnt.append(items)
        count = len(self._learnt)
        self._after = {each: found for each, found in self._after.items() if each in _milestones(count)}
        if not self.model or count >= min(len(batches), len(self.model.batches)):
            self.model = self._solved()
        return max(sum(map(len, batches[kept:])), 1)

    @property
    def _is_solved(self) -> bool:
        return self._learnt == (self.model.batches if self.model else [])

    def _with(self, statistics: Any, items: list[Item]) -> Any:
        by_photo = {item.photo: item for item in items}
        owners, maps = self._backbone.of_batch(list(by_photo), 2 * self._batch_images)
        if not owners:
            return statistics
        labels = [np.array(by_photo[photo].label) for photo in owners]
        batch = Batch(
            maps=maps,
            labels=boxes.labels_of(labels) if self._task.has_boxes else np.array(labels),
            digests=np.array([f"{_stem(photo)}/{number}" for number, photo in enumerate(owners)]),
            groups=np.array([by_photo[photo].group for photo in owners]),
            may_be_picked=self._has_run,
        )
        return self._method.with_batch(statistics, batch, self._task)

    def _solved(self) -> Model | None:
        if not (self._learnt or self._has_run):
            return None
        solved = self._method.solve(self._after[len(self._learnt)], self._task, self._classes)
        thresholds = self._task.thresholds(solved.held_out.logits, solved.held_out.labels)
        return Model(self._task, solved, thresholds, list(self._learnt))


def _milestones(count: int) -> set[int]:
    """Some counts of batches up to this one, which are further apart the earlier they are. 0 is one."""
    return {count - 1, *(count >> bits << bits for bits in range(count.bit_length() + 1))}


def _batches(items: list[Item], most: int) -> Iterator[list[Item]]:
    start = 0
    images = 0
    for end, item in enumerate(items, 1):
        images += item.images
        if images >= most or end == len(items):
            yield items[start:end]
            start = end
            images = 0
