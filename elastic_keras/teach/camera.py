"""The board's source, as the page sees it and captures from it."""

import os
import shlex
import threading
import time
from datetime import datetime

from msgspec import Struct

from elastic_keras.common.crop import Crop
from elastic_keras.errors import ElasticError
from elastic_keras.live.addresses import is_address
from elastic_keras.live.frames import Frame
from elastic_keras.live.sources import LiveSource
from elastic_keras.teach.folder import Folder
from elastic_keras.teach.jobs.job import Lesson, Reply
from elastic_keras.teach.photos import Framing, as_jpeg

_LONGEST_SIDE = 640
_BURST_SECONDS = 3.0


class View(Struct):
    """`picture` is a JPEG file."""

    picture: bytes
    reply: Reply | None


def _word_for(given: str) -> str:
    """Any part of an address may be secret, and its host alone would look like a command that works."""
    if is_address(given):
        return "ADDRESS"
    path = os.path.expanduser(given)
    is_path = os.path.exists(path) and not given.isdecimal()
    return shlex.quote(os.path.abspath(path) if is_path else given)


class Camera:
    """`given` is the text of --source. `word` stands for it in a command that may be run in any folder."""

    def __init__(self, source: LiveSource, given: str) -> None:
        self.name = source.name
        self.word = _word_for(given)
        self._source = source
        self._lock = threading.Lock()
        self._captured: tuple[int, str] | None = None
        self._captured_at = 0.0
        self._burst = ""

    def check(self, crop: Crop | None) -> None:
        """Refuse a crop that reaches beyond its frames."""
        if crop and (frame := self._source.newest):
            crop.box(frame.picture.size)

    def view(self, framing: Framing, lesson: Lesson) -> View:
        sight = framing.of_frame(self._frame().picture)
        return View(as_jpeg(sight.image(_LONGEST_SIDE)), lesson.reply(sight) if lesson.reply else None)

    def capture(self, folder: Folder, label: str) -> str | None:
        """The whole frame is kept. Quick captures for one class are a group. None if the frame is not new."""
        with self._lock:
            frame = self._frame()
            if self._captured == (frame.number, label):
                return None
            name = f"camera-{datetime.now():%Y%m%d-%H%M%S-%f}"[:-3]
            is_soon = time.monotonic() - self._captured_at < _BURST_SECONDS
            if not (self._captured and self._captured[1] == label and is_soon):
                self._burst = name
            content, suffix = frame.picture.encoded()
            ticket = folder.add(name + suffix, content, label, self._burst)
            self._captured = frame.number, label
            self._captured_at = time.monotonic()
            return ticket

    def _frame(self) -> Frame:
        frame = self._source.newest
        if frame is None:
            raise ElasticError(f"No picture from {self.name}: {self._source.problem or 'it has none yet'}.")
        return frame
