"""From what the user gave as a source to its frames."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

from elastic_keras.common.console import tell
from elastic_keras.data.video import UnreadableVideoError
from elastic_keras.live.feeds import Feed, Pictures, find_feed
from elastic_keras.live.frames import Every, Frame

RETRY_SECONDS = 1.0
_CLOSING_SECONDS = 1.0
_REPLAY_SECONDS = 0.04  # a file of one frame must not keep a core busy
_ALL = Every()


def open_source(text: str, every: Every = _ALL) -> "Source":
    """A camera or a stream gives its newest frame. A file or a folder gives every one."""
    feed = find_feed(text)
    return LiveSource(feed, every) if feed.kind == "live" else Source(feed, every)


def open_camera(text: str, every: Every = _ALL) -> "LiveSource":
    """Any source, as if it were a camera. A video file plays at its own speed, again and again."""
    feed = find_feed(text)
    if feed.kind == "file":
        feed = replace(feed, pictures=partial(_played, feed))
    return LiveSource(feed, every)


class Source:
    """Every frame in turn, for one reader. It is opened by `with`."""

    def __init__(self, feed: Feed, every: Every) -> None:
        self.name = feed.name
        self.kind = feed.kind
        self._feed = feed
        self._is_chosen = every.chooser()
        self._numbers = itertools.count()
        self._start: float | None = None
        self._closed = threading.Event()

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    def frames(self, on_loss: Callable[[], None] = lambda: None) -> Iterator[Frame]:
        """`on_loss` is called between frames, each time that a live source is lost."""
        try:
            with closing(self._feed.pictures(self._closed)) as pictures:
                yield from filter(self._is_chosen, self._numbered(pictures))
        except UnreadableVideoError as error:
            raise self._feed.failure(error) from None

    def _numbered(self, pictures: Pictures) -> Iterator[Frame]:
        """Until the source is closed."""
        for seconds, picture in pictures:
            if self._closed.is_set():
                return
            if self._start is None:
                self._start = seconds
            yield Frame(next(self._numbers), seconds - self._start, picture)


class LiveSource(Source):
    """A thread reads all the time and keeps only the newest frame, so the lag cannot grow.

    Opening it fails if a camera or a stream gives no frame. One that is lost later is tried again and again.
    """

    def __init__(self, feed: Feed, every: Every) -> None:
        super().__init__(feed, every)
        self.newest: Frame | None = None
        """For any thread to look at. It is None while the source is lost, or while a folder is empty."""
        self.problem: str | None = None
        """Why it is lost, while it is."""
        self._error: BaseException | None = None
        self._changed = threading.Condition()
        self._reader = threading.Thread(target=self._run, name="source", daemon=True)

    def __enter__(self) -> "LiveSource":
        self._reader.start()
        if self._feed.kind != "folder":
            with self._changed:
                self._changed.wait_for(lambda: self.newest or self.problem or self._error)
        if self._error:
            raise self._error
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
        self._reader.join(_CLOSING_SECONDS)  # FFmpeg cannot be interrupted while a stream is silent

    def frames(self, on_loss: Callable[[], None] = lambda: None) -> Iterator[Frame]:
        given = None
        while True:
            with self._changed:
                while self.newest is given and not self._error and not self._closed.is_set():
                    self._changed.wait()
                given = self.newest
            if self._error:
                raise self._error
            if self._closed.is_set():
                return
            if given:
                yield given
            else:
                on_loss()

    def _run(self) -> None:
        try:
            self._read_until_closed()
        except BaseException as error:  # for the reader of the frames to raise
            with self._changed:
                self._error = error
                self._changed.notify_all()

    def _read_until_closed(self) -> None:
        while not self._closed.is_set():
            try:
                self._read()
            except UnreadableVideoError as error:
                if self._start is None:
                    raise self._feed.failure(error) from None
                self._lose(str(error))
            self._closed.wait(RETRY_SECONDS)

    def _read(self) -> None:
        """An orderly end is no loss yet, since an address may serve just one picture at a time."""
        frame = None
        with closing(self._feed.pictures(self._closed)) as pictures:
            for frame in self._numbered(pictures):
                if self._is_chosen(frame) or self.problem:
                    self._offer(frame)
        if frame is None and not self._closed.is_set():
            raise UnreadableVideoError("it gives no frames")

    def _offer(self, frame: Frame) -> None:
        if self.problem:
            tell(f"Frames are coming from {self.name} again.")
        with self._changed:
            self.newest = frame
            self.problem = None
            self._changed.notify_all()

    def _lose(self, cause: str) -> None:
        if not self.problem and not self._closed.is_set():
            tell(f"warning: Lost {self.name}: {cause}. Trying again until it is back.")
        with self._changed:
            self.newest = None
            self.problem = cause
            self._changed.notify_all()


def _played(feed: Feed, stop: threading.Event) -> Pictures:
    while not stop.is_set():
        offset = None
        with closing(feed.pictures(stop)) as pictures:
            for seconds, picture in pictures:
                offset = time.monotonic() - seconds if offset is None else offset
                stop.wait(offset + seconds - time.monotonic())
                yield time.monotonic(), picture
        stop.wait(_REPLAY_SECONDS)
