"""Decode video with PyAV, which comes with the extra `live`."""

import io
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from elastic_keras.common.geometry import Size
from elastic_keras.errors import ElasticError

SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".3gp", ".ogv"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".h264", ".h265", ".mjpeg", ".mjpg"),
}
INSTALL = "Install the extra 'live', or run: pip install av paho-mqtt"
_MOST_MISSING = 0.1  # of a file's stated length, and at least a second, before it counts as cut short
_JPEG_QUALITY = 95
_BILINEAR_IN_FULL_COLOUR = 0x2002  # FFmpeg's SWS_BILINEAR and SWS_FULL_CHR_H_INT, unnamed in PyAV 17
_own = threading.local()


class UnreadableVideoError(Exception):
    """Its text is the cause alone. FFmpeg's own errors quote the address, and with it any password."""


def has_video_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES


def pyav() -> Any:
    """PyAV discards FFmpeg's log lines, which also quote addresses, unless a program asks for them."""
    try:
        import av
    except ImportError as error:
        raise ElasticError(f"Videos, cameras and streams need PyAV. {INSTALL}") from error
    return av


class Video:
    """The first video stream at a `place`. The keywords are those of `av.open`."""

    def __init__(self, place: Path | str, **how: Any) -> None:
        self._av = pyav()
        self._is_stopped = False
        self.is_damaged = False
        """Whether any of what has been read was lost."""
        name = f"file:{place}" if isinstance(place, Path) else place  # a file's name may hold a colon
        try:
            self._container = self._av.open(name, metadata_errors="replace", **how)
        except self._av.FFmpegError as error:
            raise self._unreadable(error) from None
        streams = [stream for stream in self._container.streams.video if stream.codec_context]
        if not streams or self._container.format.name == "tty":  # FFmpeg would play a text file
            self._container.close()
            raise UnreadableVideoError("it holds no video that FFmpeg can decode")
        self.stream = streams[0]

    def __enter__(self) -> "Video":
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def packets(self) -> Iterator[Any]:
        """The encoded frames. The last is empty, and makes the decoder give those that it holds back."""
        reached = 0.0
        try:
            for packet in self._container.demux():  # the sound counts too for the stated length
                if self._is_stopped:
                    return
                if packet.pts is not None:
                    reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is self.stream:
                    yield packet
        except self._av.FFmpegError as error:
            raise self._unreadable(error) from None
        stated = (self._container.duration or 0) / self._av.time_base
        self.is_damaged |= stated - reached > max(_MOST_MISSING * stated, 1)

    def stop(self) -> None:
        """End the `packets` that another thread is reading."""
        self._is_stopped = True

    def decoded(self, packet: Any) -> list[Any]:
        """The frames that this packet completes. None completes them all."""
        try:
            return self.stream.codec_context.decode(packet)
        except self._av.FFmpegError:  # the decoder recovers at the next key frame
            self.is_damaged = True
            return []

    def decoded_alone(self, packet: Any) -> list[Any]:
        """The frame of a key frame's packet, whatever came before it."""
        frames = self.decoded(packet) + self.decoded(None)
        self.stream.codec_context.flush_buffers()
        return frames

    def frames(self) -> Iterator[Any]:
        for packet in self.packets():
            yield from self.decoded(packet)

    def _unreadable(self, error: Any) -> UnreadableVideoError:
        if isinstance(error, self._av.error.ExitError):
            return UnreadableVideoError("it does not answer")
        if isinstance(error, self._av.error.InvalidDataError | EOFError):
            return UnreadableVideoError("it is damaged, or is no video")
        return UnreadableVideoError(error.strerror)


def upright_rgb(frame: Any) -> np.ndarray:
    """A phone stores its frames as its sensor lies, with a note of how to turn them."""
    return np.rot90(_rgb(frame), _turns(frame))


def size_of(frame: Any) -> Size:
    """Once it is upright."""
    return Size(frame.width, frame.height) if _turns(frame) % 2 else Size(frame.height, frame.width)


def resized_rgb(frame: Any, size: Size) -> np.ndarray:
    """Upright, and squashed by the filter that Pillow uses. Doing so before the conversion is much faster."""
    height, width = reversed(size) if _turns(frame) % 2 else size
    pixels = _rgb(frame, height=height, width=width, interpolation=_BILINEAR_IN_FULL_COLOUR)
    return np.rot90(pixels, _turns(frame))


def as_jpeg(frame: Any) -> bytes:
    content = io.BytesIO()
    Image.fromarray(upright_rgb(frame)).save(content, "JPEG", quality=_JPEG_QUALITY, subsampling=0)
    return content.getvalue()


def _turns(frame: Any) -> int:
    return round(frame.rotation / 90)


def _rgb(frame: Any, **how: Any) -> np.ndarray:
    """Each thread keeps a converter, which is dear to make. Its own threads would only fight the model's."""
    if not hasattr(_own, "converter"):
        _own.converter = pyav().video.reformatter.VideoReformatter()
    return _own.converter.reformat(frame, format="rgb24", threads=1, **how).to_ndarray()
