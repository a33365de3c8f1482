"""Unpacked copies of archives, and frames of videos, in the user's cache.

An archive has one copy, whose place follows from its path. So a run finds its images again when the archive
has been replaced by a fuller one, or when the copy was removed to make room and is then unpacked again.
A video's few frames need no room to be made, and stay for as long as the video does.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec
import psutil
from filelock import BaseFileLock, FileLock

from elastic_keras.common import console
from elastic_keras.common.files import scratch_folder
from elastic_keras.data.video import has_video_suffix
from elastic_keras.errors import ElasticError

MAX_FILES = 1_000_000
MAX_BYTES = 50 * 10**9
KEPT = 3
_SPARE_BYTES = 10**8
_COPY = re.compile(r"[/\\]unpacked[/\\]([0-9a-f]{16})[/\\]")


class _Origin(msgspec.Struct):
    """What a copy was made from, and the processes that have used it. It outlasts the copy."""

    path: str
    size: int
    modified: int
    users: list[int] = []
    format_version: int = 1


class Room:
    """What is left for the content of `file`."""

    def __init__(self, file: Path, folder: Path) -> None:
        self._file = file
        self._folder = folder
        self._most_bytes = max(min(MAX_BYTES, shutil.disk_usage(folder).free - _SPARE_BYTES), 0)
        self._files = 0
        self._bytes = 0

    def take(self, size: int) -> None:
        self._files += 1
        self._bytes += size
        self.check(self._files, self._bytes)

    def check(self, files: int, size: int) -> None:
        if files > MAX_FILES or size > self._most_bytes:
            limit = f"{MAX_FILES:,} files" if files > MAX_FILES else f"{self._most_bytes / 1e9:.1f} GB"
            raise ElasticError(
                f"{self._file} holds more than {limit}, the most that can be unpacked into {self._folder}. "
                "Unpack it yourself, and give the folder."
            )


def copy_of(file: Path, unpack: Callable[[Path, Path, Room], None]) -> Path:
    """The folder that `unpack` has filled from the file as it is now."""
    path = str(file.resolve())
    tag = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
    folder = _copies() / tag
    facts = file.stat()
    with _lock():
        old = _origin(tag)
        if not (old and (old.size, old.modified) == (facts.st_size, facts.st_mtime_ns) and folder.is_dir()):
            if has_video_suffix(file.name):
                console.say(f"Taking frames from {console.printable(file)}.")
            else:
                _make_room(tag)
                console.say(f"Unpacking {console.printable(file)} into {folder}.")
            _fill(folder, file, unpack)
        users = {os.getpid(), *filter(psutil.pid_exists, old.users if old else [])}
        origin = _Origin(path, facts.st_size, facts.st_mtime_ns, sorted(users))
        (_origins() / f"{tag}.json").write_text(json.dumps(msgspec.to_builtins(origin)))
    return folder


def archives_behind(texts: Iterable[str]) -> list[Path]:
    """The archives whose copies these texts have paths into."""
    tags = {tag for text in texts for tag in _COPY.findall(text)}
    return [Path(origin.path) for origin in map(_origin, sorted(tags)) if origin]


def remove_frames_of_lost_videos() -> None:
    """Their origins stay, since a video may come back with its disk or its archive."""
    with _lock():
        for record in _origins().glob("*.json"):
            origin = _origin(record.stem)
            if origin and _is_video(origin) and not os.path.exists(origin.path) and not _is_in_use(origin):
                _remove(_copies() / record.stem)


def _is_video(origin: _Origin | None) -> bool:
    return origin is not None and has_video_suffix(origin.path)


def _is_in_use(origin: _Origin) -> bool:
    return any(map(psutil.pid_exists, origin.users))


def _lock() -> BaseFileLock:
    _copies().mkdir(exist_ok=True)
    _origins().mkdir(exist_ok=True)
    return FileLock(_origins() / "lock")


def _copies() -> Path:
    return scratch_folder() / "unpacked"


def _origins() -> Path:
    return scratch_folder() / "archives"


def _origin(tag: str) -> _Origin | None:
    try:
        return msgspec.convert(json.loads((_origins() / f"{tag}.json").read_bytes()), _Origin)
    except (OSError, ValueError, msgspec.MsgspecError):
        return None


def _fill(folder: Path, file: Path, unpack: Callable[[Path, Path, Room], None]) -> None:
    """The old copy stays if the new one fails."""
    partial = folder.with_name(".partial")
    shutil.rmtree(partial, ignore_errors=True)  # what a killed run left
    partial.mkdir()
    try:
        unpack(file, partial, Room(file, folder.parent))
        _remove(folder)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _remove(folder: Path) -> None:
    """In one step, so that a kill leaves no half of a copy under its name."""
    doomed = folder.with_name(".removed")
    shutil.rmtree(doomed, ignore_errors=True)
    if folder.is_dir():
        shutil.rmtree(folder.rename(doomed), ignore_errors=True)


def _make_room(new_tag: str) -> None:
    """Remove all but the copies that were used last, and those that a running program uses."""
    records = sorted(_origins().glob("*.json"), key=lambda record: record.stat().st_mtime_ns, reverse=True)
    others = [record for record in records if record.stem != new_tag and not _is_video(_origin(record.stem))]
    for record in others[KEPT - 1 :]:
        origin = _origin(record.stem)
        if origin and _is_in_use(origin):
            continue
        _remove(_copies() / record.stem)
        if not origin or not Path(origin.path).exists():
            record.unlink()
