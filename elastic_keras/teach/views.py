"""What the page is sent."""

from collections import Counter

from msgspec import Struct

from elastic_keras.common.console import printable
from elastic_keras.data.readers.formats.taught import TABLE
from elastic_keras.errors import some
from elastic_keras.tasks.detection.text import Box, boxes_in
from elastic_keras.tasks.forms import Guess
from elastic_keras.teach import offers
from elastic_keras.teach.camera import Camera
from elastic_keras.teach.child import Activity
from elastic_keras.teach.jobs import JOBS
from elastic_keras.teach.jobs.job import Score
from elastic_keras.teach.labelling import CHECKED
from elastic_keras.teach.offers import Offer
from elastic_keras.teach.studio import Studio
from elastic_keras.teach.training import Trained, Trainer

MOST_UPLOAD_BYTES = 50 * 10**6
_QUEUED = 7
_MOST_OUTLINED = 100
_PHOTOS_FOR_POINTS = 10


class TileBoxes(Struct, kw_only=True):
    """What a tile shows of a photo's boxes: the first of those that it has, and of those that are `guessed`.

    The `counts` are of its own, or of the guessed ones if it has none. They are None if it has neither.
    """

    boxes: list[Box]
    guessed: list[Box]
    counts: dict[str, int] | None
    is_done: bool
    is_draft: bool


class Drawing(Struct):
    """All of a photo's `boxes`, if it has been begun. In a folder that `has_points`, a click makes one."""

    boxes: list[Box] | None
    has_points: bool


class Tile(Struct, kw_only=True):
    """One photo. Its `key` changes with its file. An offered one may have an `origin`, to be sent back."""

    id: str
    key: str
    name: str
    label: str
    guess: Guess | None
    problem: str | None
    origin: str | None
    objects: TileBoxes | None


class Tiles(Struct):
    """Some of `total` photos."""

    total: int
    tiles: list[Tile]


class ClassCount(Struct):
    """Besides its `photos`, the run that teaching started from may have `remembered` some."""

    name: str
    photos: int
    remembered: int


class State(Struct, kw_only=True):
    """`is_current` says that the model has learnt all the labels. So many photos are `due` for its pass."""

    version: int
    folder: str
    task: str
    tasks: list[str]
    classes: list[ClassCount]
    normal: str | None
    photos: int
    unlabelled: int
    due: int
    is_loading: bool
    is_current: bool
    has_model: bool
    score: Score
    offers: list[Tile]
    draws: list[Tile]
    doubts: Tiles
    notices: list[str]
    camera: str | None
    activity: Activity | None
    trained: list[Trained]
    most_upload_bytes: int = MOST_UPLOAD_BYTES


class Moment:
    """The photos, the labels and the model as they are now, whatever other threads go on to do."""

    def __init__(self, studio: Studio) -> None:
        self._version = studio.version
        self._folder = studio.folder
        self._progress = studio.progress
        self._labelling, self._album = studio.folder.contents

    def tiles(self, label: str | None, start: int, count: int) -> Tiles:
        """Of the photos with that label, which may be empty. None stands for all."""
        views_of = self._labelling.views_of
        names = [name for name in self._album.photos if label is None or label in views_of(name)]
        return Tiles(len(names), [self._tile(name) for name in names[start : start + count]])

    def drawing(self, name: str) -> Drawing:
        row = self._labelling.rows[name]
        text = row.boxes or row.draft
        texts = [each.boxes for each in self._labelling.labelled if each.boxes][:_PHOTOS_FOR_POINTS]
        are_points = [each.box[:2] == each.box[2:] for sample in texts for each in boxes_in(sample)]
        return Drawing(boxes_in(text) if text else None, 2 * sum(are_points) > len(are_points))

    def state(self, trainer: Trainer, camera: Camera | None) -> State:
        labelling = self._labelling
        progress = self._progress
        lesson = progress.lesson
        counts = Counter(view for name in self._album.photos for view in labelling.views_of(name))
        usable = self._folder.usable(self._album)
        doubts = list(filter(self._is_doubted, lesson.doubts))
        return State(
            version=self._version,
            folder=printable(self._folder.path.name),
            task=labelling.notes.task,
            tasks=[labelling.notes.task] if labelling.notes.run else list(JOBS),
            classes=[
                ClassCount(name, counts[name], lesson.remembered.get(name, 0))
                for name in labelling.notes.classes
            ],
            normal=labelling.notes.normal,
            photos=len(self._album),
            unlabelled=counts[""],
            due=progress.due,
            is_loading=progress.is_loading,
            is_current=progress.learnt is labelling,
            has_model=lesson.reply is not None,
            score=lesson.score,
            offers=self._offered(offers.offers(labelling, usable, lesson.unsure, _QUEUED)),
            draws=self._offered(offers.draws(labelling, usable, _QUEUED)),
            doubts=Tiles(len(doubts), [self._tile(name) for name in doubts[:_QUEUED]]),
            notices=list(map(printable, self._notices())),
            camera=camera.name if camera else None,
            activity=trainer.activity,
            trained=trainer.trained(),
        )

    def _offered(self, found: list[Offer]) -> list[Tile]:
        return [self._tile(*offer) for offer in found]

    def _tile(self, name: str, origin: str | None = None) -> Tile:
        photo = self._album.photos[name]
        guess = self._progress.lesson.guess(name)
        return Tile(
            id=photo.id,
            key=photo.key,
            name=name,
            label="" if self._labelling.has_boxes else self._labelling.rows[name].label,
            guess=guess if guess and guess.name in self._labelling.notes.classes else None,
            problem=self._folder.unreadable.get(photo.key),
            origin=origin,
            objects=self._objects(name) if self._labelling.has_boxes else None,
        )

    def _objects(self, name: str) -> TileBoxes:
        row = self._labelling.rows[name]
        text = row.boxes or row.draft
        boxes = boxes_in(text) if text else []
        guessed = self._progress.lesson.guessed_boxes(name)
        counted = boxes if text else guessed
        return TileBoxes(
            boxes=boxes[:_MOST_OUTLINED],
            guessed=(guessed or [])[:_MOST_OUTLINED],
            counts=None if counted is None else dict(Counter(box.name for box in counted).most_common()),
            is_done=bool(row.boxes),
            is_draft=bool(text and not row.boxes),
        )

    def _is_doubted(self, name: str) -> bool:
        """Still, since the model may lag behind the labels."""
        if name not in self._album.photos or self._labelling.rows[name].mark == CHECKED:
            return False
        if self._labelling.has_boxes:
            return bool(self._labelling.rows[name].boxes and self._progress.lesson.guessed_boxes(name))
        tile = self._tile(name)
        return bool(tile.label and tile.guess and tile.guess.name != tile.label)

    def _notices(self) -> list[str]:
        album = self._album
        notices = [self._progress.problem] if self._progress.problem else []
        if album.unusable:
            notices.append(
                f"{len(album.unusable)} file(s) are not shown, as they are links to other places or have "
                f"unreadable names: {some(album.unusable)}. Copy them into the folder under plain names."
            )
        absent = {row.path for row in self._labelling.labelled} - album.photos.keys() - set(album.unusable)
        if absent:
            notices.append(
                f"{len(absent)} labelled photo(s) are not in the folder: {some(sorted(absent))}. "
                f"{TABLE} keeps their labels."
            )
        unreadable = self._folder.unreadable
        if broken := [
            f"{photo.name} ({unreadable[photo.key]})" for photo in album if photo.key in unreadable
        ]:
            notices.append(f"{len(broken)} file(s) cannot be read: {some(broken, 2)}.")
        return notices
