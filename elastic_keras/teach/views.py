"""What the page is sent."""

from collections import Counter

from msgspec import Struct

from elastic_keras.common.console import printable
from elastic_keras.data.readers.formats.taught import TABLE
from elastic_keras.errors import some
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


class Tile(Struct, kw_only=True):
    """One photo. Its `key` changes with its file. An offered one may have an `origin`, to be sent back."""

    id: str
    key: str
    name: str
    label: str
    guess: Guess | None
    problem: str | None
    origin: str | None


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
        rows = self._labelling.rows
        names = [name for name in self._album.photos if label in (None, rows[name].label)]
        return Tiles(len(names), [self._tile(name) for name in names[start : start + count]])

    def state(self, trainer: Trainer, camera: Camera | None) -> State:
        labelling = self._labelling
        progress = self._progress
        lesson = progress.lesson
        counts = Counter(labelling.rows[name].label for name in self._album.photos)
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
            label=self._labelling.rows[name].label,
            guess=guess if guess and guess.name in self._labelling.notes.classes else None,
            problem=self._folder.unreadable.get(photo.key),
            origin=origin,
        )

    def _is_doubted(self, name: str) -> bool:
        """Still, since the model may lag behind the labels."""
        if name not in self._album.photos:
            return False
        tile = self._tile(name)
        is_settled = self._labelling.rows[name].mark == CHECKED
        return bool(tile.label and tile.guess and tile.guess.name != tile.label and not is_settled)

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
