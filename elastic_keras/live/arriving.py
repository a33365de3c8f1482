"""Decode video that does not wait. Where the decoder is too slow, it skips ahead, so the lag cannot grow."""

import threading
import time
from collections.abc import Generator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from elastic_keras.data.video import UnreadableVideoError, Video

SILENCE_SECONDS = 10.0
_BLANK_SECONDS = 30.0  # of data without a frame. A camera's key frames can be many seconds apart
_MOST_BEHIND = 10  # packets, when a key frame comes
_MOST_WAITING = 1000  # packets, where none does


def arriving_frames(place: str, **how: Any) -> Generator[Any, None, None]:
    """PyAV's frames from a camera or a stream. The keywords are those of `av.open`."""
    backlog: SimpleQueue[Any] = SimpleQueue()
    with Video(place, timeout=SILENCE_SECONDS, **how) as video:
        receiver = threading.Thread(target=_receive, args=(video, backlog), name="receiver", daemon=True)
        receiver.start()
        try:
            yield from _decoded(video, backlog)
        finally:
            video.stop()
            receiver.join()


def _receive(video: Video, backlog: SimpleQueue[Any]) -> None:
    """After the packets comes None, or else the error that ended them."""
    try:
        for packet in video.packets():
            if backlog.qsize() > (_MOST_BEHIND if packet.is_keyframe else _MOST_WAITING):
                with suppress(Empty):
                    while True:
                        backlog.get_nowait()
            backlog.put(packet)
        backlog.put(None)
    except Exception as error:
        backlog.put(error)


def _decoded(video: Video, backlog: SimpleQueue[Any]) -> Generator[Any, None, None]:
    deadline = time.monotonic() + _BLANK_SECONDS
    with suppress(Empty):
        while (left := deadline - time.monotonic()) > 0:
            packet = backlog.get(timeout=left)
            if packet is None:
                return
            if isinstance(packet, Exception):
                raise packet
            for frame in video.decoded(packet):
                yield frame
                deadline = time.monotonic() + _BLANK_SECONDS
    raise UnreadableVideoError("it gives no frames")
