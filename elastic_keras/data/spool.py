"""Byte strings in one temporary file, which has no name and so vanishes with the process."""

import os
import tempfile
import threading
import weakref
from typing import IO

from elastic_keras.common.files import chosen_scratch, scratch_folder

Place = tuple[int, int]


class Spool:
    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self._folder = chosen_scratch()

    def add(self, data: bytes) -> Place:
        with self._lock:
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=scratch_folder(self._folder), buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset = self._file.seek(0, os.SEEK_END)
            if self._file.write(data) != len(data):
                raise OSError("No space left on device")
            return offset, len(data)

    def read(self, place: Place) -> bytes:
        assert self._file is not None
        with self._lock:
            self._file.seek(place[0])
            return self._file.read(place[1])
