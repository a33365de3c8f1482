"""The kinds of source. Each gives its pictures one after another, until it ends or fails."""

import io
import os
import re
import ssl
import sys
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from elastic_keras.common.console import printable, tell
from elastic_keras.common.stamps import Stamp, stamp_of
from elastic_keras.data.decode import UnreadableImageError, has_image_suffix, opened
from elastic_keras.data.readers.walk import files_under
from elastic_keras.data.sizes import upright_size
from elastic_keras.data.video import UnreadableVideoError, Video, pyav
from elastic_keras.errors import ElasticError, brief
from elastic_keras.live.addresses import Address, is_address
from elastic_keras.live.arriving import SILENCE_SECONDS, arriving_frames
from elastic_keras.live.frames import Photo, Picture, Shot

PASSWORD_VARIABLE = "ELASTIC_KERAS_SOURCE_PASSWORD"
_SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "tcp", "udp")
_USUAL_RATE = 25  # frames a second, for a file that states neither times nor a rate
_PI_SIZE = (1280, 720)
_LOOK_SECONDS = 0.2
_REST = 5  # times as long as a look at a folder took, so that a huge one does not keep a core busy
_RESTLESS_SECONDS = 1.0  # after which a file is tried even if a camera keeps overwriting it
_WRITING_SECONDS = 3.0  # for which a file that cannot be read may just be unfinished

Pictures = Generator[tuple[float, Picture], None, None]
"""Each with its time in seconds, on a clock that may start anywhere."""


@dataclass(frozen=True)
class Feed:
    """`pictures` opens it, and may raise UnreadableVideoError. It takes an event that ends any waiting.

    `name` is safe to show. `fix` says what to do if it cannot be read. A live feed does not wait for its
    reader.
    """

    name: str
    pictures: Callable[[threading.Event], Pictures]
    fix: str
    kind: Literal["live", "file", "folder"]

    def failure(self, cause: object) -> ElasticError:
        return ElasticError(f"Could not read {self.name}: {cause}. {self.fix}")


def find_feed(text: str) -> Feed:
    """For what the user gave as --source. A file or folder named like a camera is reached as ./0."""
    if is_address(text):
        address = Address.parse(text, "--source", _SCHEMES, PASSWORD_VARIABLE)
        fix = "Check the address and its password."
        if address.scheme in ("https", "rtsps"):
            fix += " A private certificate must be named in SSL_CERT_FILE."
        return Feed(str(address), partial(_stream, address), fix, "live")
    if found := re.fullmatch(r"picamera2?(?::(\d{1,3}))?", text):
        fix = "Check its cable, and that rpicam-hello --list-cameras shows it."
        return Feed("the Pi camera", partial(_pi_camera, int(found[1] or 0)), fix, "live")
    path = Path(text).expanduser()
    if re.fullmatch(r"\d{1,3}|/dev/(video|v4l/).*|video=.+", text) or path.is_char_device():
        fix = "Check that it is plugged in, that you may use it, and that no other program does."
        return Feed(f"the camera {printable(text)}", partial(_camera, text), fix, "live")
    if text and path.is_dir():
        return Feed(printable(path), partial(_folder, path), "Check the folder.", "folder")
    if path.is_file():
        return Feed(printable(path), partial(_file, path), "Give a whole video file.", "file")
    is_secret = re.search("[@=]", text)  # an address whose start was left out or mistyped
    raise ElasticError(
        f"There is no file or folder {'of that name' if is_secret else repr(text)}. Give --source a camera's "
        "number, picamera, a video file, a folder, or an address that starts with rtsp:// or http://."
    )


def _file(path: Path, _: threading.Event) -> Pictures:
    with Video(path) as video:
        step = 1 / float(video.stream.guessed_rate or _USUAL_RATE)
        seconds = None
        for frame in video.frames():
            following = 0.0 if seconds is None else seconds + step
            seconds = following if frame.time is None else frame.time
            yield seconds, Shot(frame)
        if seconds is None:
            raise UnreadableVideoError("it has no frame that can be decoded")
        if video.is_damaged:
            raise UnreadableVideoError("it is damaged or cut short, so some frames are missing")


def _arriving(place: str, **how: Any) -> Pictures:
    with closing(arriving_frames(place, **how)) as frames:
        for frame in frames:
            yield time.monotonic(), Shot(frame)


def _stream(address: Address, _: threading.Event) -> Pictures:
    options = {
        "rtsp_transport": "tcp",  # UDP loses packets on Wi-Fi, which smears the picture
        "analyzeduration": "100000",  # microseconds. Left alone, FFmpeg studies a stream for five seconds
        "fpsprobesize": "0",
        "tls_verify": "1",
    }
    if authorities := ssl.get_default_verify_paths().cafile:
        options["ca_file"] = authorities
    return _arriving(address.with_secrets(), options=options)


def _camera(name: str, _: threading.Event) -> Pictures:
    if sys.platform == "darwin":
        return _arriving(name, format="avfoundation", options={"framerate": "30"})
    if sys.platform == "win32":
        return _arriving(name, format="vfwcap" if name.isdecimal() else "dshow")
    device = f"/dev/video{int(name)}" if name.isdecimal() else name
    if not os.path.exists(device):
        raise UnreadableVideoError(f"there is no {printable(device)}")
    return _arriving(device, format="v4l2")


def _pi_camera(number: int, _: threading.Event) -> Pictures:
    as_frame = pyav().VideoFrame.from_ndarray
    os.environ.setdefault("LIBCAMERA_LOG_LEVELS", "*:ERROR")
    try:
        from picamera2 import Picamera2
    except ImportError as error:
        raise ElasticError(
            "A Pi camera needs picamera2. Run: sudo apt install python3-picamera2. Then make the virtual "
            "environment with --system-site-packages."
        ) from error
    try:
        with Picamera2(number) as camera:
            # libcamera names a format by its bytes from the last to the first, so this one is RGB.
            camera.configure(camera.create_video_configuration(main={"format": "BGR888", "size": _PI_SIZE}))
            camera.start()
            while True:
                pixels = camera.wait(camera.capture_array(wait=False), timeout=SILENCE_SECONDS)
                yield time.monotonic(), Shot(as_frame(np.ascontiguousarray(pixels), format="rgb24"))
    except IndexError as error:
        raise UnreadableVideoError(f"there is no camera {number}") from error
    except Exception as error:  # picamera2 raises several kinds, and its timeout differs between versions
        raise UnreadableVideoError(brief(error)) from error


def _folder(folder: Path, stop: threading.Event) -> Pictures:
    """Each image once, the oldest first, and again if it is written anew."""
    before: dict[Path, Stamp] = {}
    done: dict[Path, Stamp] = {}
    noticed: dict[Path, float] = {}
    while True:
        started = time.monotonic()
        now = _stamps(folder)
        pause = max(_LOOK_SECONDS, _REST * (time.monotonic() - started))
        done = {path: stamp for path, stamp in done.items() if now.get(path) == stamp}
        noticed = {path: noticed.get(path, started) for path in now if path not in done}
        settled = [
            path
            for path in noticed
            if before.get(path) == now[path] or started - noticed[path] > _RESTLESS_SECONDS
        ]
        for written, path in sorted((now[path].written, path) for path in settled):
            try:
                photo = _photo(path)
            except (OSError, UnreadableImageError) as error:
                if abs(time.time() - written) < _WRITING_SECONDS or not path.exists():
                    continue
                tell(printable(f"warning: Passed over {path}: {error}."))
            else:
                yield written, photo
            done[path] = now[path]
            del noticed[path]
        before = now
        if stop.wait(pause):
            return


def _stamps(folder: Path) -> dict[Path, Stamp]:
    try:
        images = [path for _, path in files_under([folder]) if has_image_suffix(path.name)]
    except FileNotFoundError:  # a subfolder was removed meanwhile
        return _stamps(folder)
    return {path: stamp for path in images if (stamp := stamp_of(path))}


def _photo(path: Path) -> Photo:
    content = path.read_bytes()
    with opened(io.BytesIO(content)) as image:
        size = upright_size(image)
        image.draft("RGB", (1, 1))
        image.load()  # which fails for a file that is only half written
    return Photo(path, content, size)
