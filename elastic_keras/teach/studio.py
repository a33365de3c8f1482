"""The loop that keeps the model up with the labels, and the news that pages wait for."""

import threading
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NoReturn

from elastic_keras.data.decode import UnreadableImageError
from elastic_keras.errors import ElasticError, brief
from elastic_keras.heads.linear import one_thread
from elastic_keras.runs.results import Run
from elastic_keras.teach.folder import SCRATCH, Folder
from elastic_keras.teach.jobs import JOBS
from elastic_keras.teach.jobs.job import Job, Lesson, Score
from elastic_keras.teach.labelling import Labelling
from elastic_keras.teach.photos import Album, Framing

_LEAST_PAUSE = 1.0  # between lessons that only a pass calls for
_LEAST_RESCAN = 3.0
_PAUSE_FACTOR = 10  # so that such work takes only a small share of the time
_RESCAN_FACTOR = 50
_NOTHING = Lesson(score=Score(words="Add some photos, and label them."))


@dataclass(frozen=True)
class Progress:
    """The `lesson` was learnt from `learnt`. So many photos are still `due` to go through the network."""

    lesson: Lesson = _NOTHING
    learnt: Labelling | None = None
    due: int = 0
    is_loading: bool = False
    problem: str = ""


class Studio:
    """One thread has it `run`, and the server's threads use the rest.

    `version` grows with each thing that a page should show.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.progress = Progress()
        self.version = time.time_ns() // 10**6  # a page that outlasts a restart must see news
        self.framing = self._framing()
        self._job: Job | None = None
        self._task = ""
        self._is_behind = False
        self._next_lesson = 0.0
        self._next_rescan = time.monotonic() + _LEAST_RESCAN
        self._news = threading.Condition()
        self._wanted = threading.Event()

    def announce(self) -> None:
        with self._news:
            self.version += 1
            self._news.notify_all()

    def wait_for_news(self, version: int, seconds: float) -> None:
        with self._news:
            self._news.wait_for(lambda: self.version != version, seconds)

    @property
    def is_current(self) -> bool:
        """Whether the model has learnt the labels as they are."""
        return self.progress.learnt is self.folder.contents[0]

    def catch_up(self, seconds: float) -> None:
        """After a change. Waits for the model to learn it, but no longer than that."""
        self._wanted.set()
        with self._news:
            is_told = self._news.wait_for(lambda: self.is_current, seconds)
        if not is_told:
            self.announce()

    def _show(self, progress: Progress) -> None:
        self.progress = progress
        self.announce()

    def run(self) -> NoReturn:
        """On the main thread, where a signal ends it and where loading a model can be kept quiet."""
        while True:
            self._wanted.clear()
            self.work()
            while not self._wanted.wait(self._next_rescan - time.monotonic()) and not self._rescan():
                pass

    def work(self) -> None:
        """Until none is left. After a failure the page can still label, and the next change tries again."""
        try:
            while self._step():
                pass
        except Exception as error:
            if not isinstance(error, ElasticError | OSError | MemoryError):
                traceback.print_exc()
            problem = str(error) if isinstance(error, ElasticError) else brief(error)
            self._show(Progress(learnt=self.folder.contents[0], problem=problem))

    def _rescan(self) -> bool:
        start = time.thread_time()
        has_changed = False
        with suppress(ElasticError, OSError):  # the next edit meets it again, and reports it
            has_changed = self.folder.refresh()
        pause = _RESCAN_FACTOR * (time.thread_time() - start)
        self._next_rescan = time.monotonic() + max(_LEAST_RESCAN, pause)
        return has_changed

    def _step(self) -> bool:
        """Study a few photos, and learn if that is due. Returns whether more work waits."""
        labelling, album = self.folder.contents
        job = self._job_for(labelling)
        if job is None:
            self._show(Progress(learnt=labelling))
            return False
        if job.must_load(labelling, album):
            self._show(replace(self.progress, is_loading=True))
        due = job.study(labelling, album)
        self._is_behind |= due > 0
        is_time = not due or time.monotonic() >= self._next_lesson
        if labelling is not self.progress.learnt or (self._is_behind and is_time):
            start = time.monotonic()
            with one_thread():
                lesson = job.learn(labelling, album)
            self._next_lesson = time.monotonic() + max(
                _LEAST_PAUSE, _PAUSE_FACTOR * (time.monotonic() - start)
            )
            self._is_behind = due > 0
            self._show(Progress(lesson, labelling, due))
        return due > 0

    def _job_for(self, labelling: Labelling) -> Job | None:
        """None while there is no photo to set the model's input by."""
        notes = labelling.notes
        if self._job is None or self._task != notes.task:
            self._job = None
            self.framing = self._framing()
            if not self.framing.side and not notes.run:
                _check_first(self.folder.contents[1], self.framing)
                return None
            self._show(Progress(Lesson(score=Score(words="The model is getting ready.")), is_loading=True))
            scratch = self.folder.path / SCRATCH
            self._job = JOBS[notes.task](notes, self.framing, scratch, self.folder.unreadable)
            self._task = notes.task
        return self._job

    def _framing(self) -> Framing:
        labelling, album = self.folder.contents
        framing = Framing.of(album, labelling.notes.crop)
        if labelling.notes.run:
            return replace(framing, ranges=Run.open(labelling.notes.run).result.pixel_ranges)
        return framing


def _check_first(album: Album, framing: Framing) -> None:
    """Say why, if there are photos and none will do."""
    for photo in album.by_lot[:1]:
        try:
            framing.of_photo(photo)
        except UnreadableImageError as error:
            raise ElasticError(f"No photo can be read, such as {photo.name}: {error}.") from None
