"""Checkpoints on disk. Each is one zip file, which holds the arrays that changed and points to the rest."""

import io
import json
import zipfile
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from elastic_keras.common.files import NewerFormatError, parse_document, replacing
from elastic_keras.common.packing import Tree, put_back, without_arrays
from elastic_keras.errors import ElasticError, brief, warn

FORMAT_VERSION = 4
_STATE = "state.json"
_DAMAGE = OSError, EOFError, LookupError, RuntimeError, TypeError, ValueError, zipfile.BadZipFile, zlib.error

Saved = Tree
"""One part of a checkpoint."""

_Places = dict[str, list[int]]
"""For each array: the number of the file that holds it, its checksum, and its size in bytes."""


def checksum(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array).data)


@dataclass(frozen=True)
class Checkpoint:
    """As it was written, in the format of that `version`."""

    version: int
    parts: dict[str, Saved]


class Checkpoints:
    """The checkpoints in `folder`. The last two are kept, along with the files that they point to."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._last: int | None = None
        self._places: _Places = {}

    def numbers(self) -> list[int]:
        """Newest first."""
        return sorted(
            (int(p.stem[5:]) for p in self.folder.glob("save-*.zip") if p.stem[5:].isdecimal()), reverse=True
        )

    def remove(self) -> None:
        """Only our own files go: a user's folder may have the same name."""
        for number in self.numbers():
            self._path(number).unlink()
        with suppress(OSError):
            self.folder.rmdir()

    def _path(self, number: int) -> Path:
        return self.folder / f"save-{number:06d}.zip"

    def write(self, parts: dict[str, Saved]) -> None:
        number = max(self.numbers(), default=0) + 1
        arrays: dict[str, Any] = {}
        values = without_arrays(parts, arrays)
        places: _Places = {}
        try:
            reusable = self._reusable()
            with replacing(self._path(number)) as partial, zipfile.ZipFile(partial, "w") as archive:
                for name, value in arrays.items():
                    array = np.asarray(value)
                    places[name] = [number, checksum(array), array.nbytes]
                    if name in reusable and reusable[name][1:] == places[name][1:]:
                        places[name] = reusable[name]
                    else:
                        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                            np.lib.format.write_array(member, array, allow_pickle=False)
                content = {"format_version": FORMAT_VERSION, "values": values, "arrays": places}
                archive.writestr(_STATE, json.dumps(content))
        except OSError as error:
            raise ElasticError(
                f"Could not write a checkpoint to {self.folder}: {error.strerror}. Earlier ones are intact: "
                "free some space or make the folder writable, and run again with --resume."
            ) from error
        needed = {number, self._last, *(place[0] for place in [*places.values(), *self._places.values()])}
        for old in set(self.numbers()) - needed:
            self._path(old).unlink()
        self._last = number
        self._places = places

    def _reusable(self) -> _Places:
        """The arrays of the last checkpoint, less those that would keep a mostly stale file on the disk."""
        live: Counter[int] = Counter()
        for number, _, size in self._places.values():
            live[number] += size
        sizes = {n: self._path(n).stat().st_size for n in set(live) & set(self.numbers())}
        worth_keeping = {number for number, size in sizes.items() if size < 4 * live[number] + 2**20}
        return {name: place for name, place in self._places.items() if place[0] in worth_keeping}

    def read(self) -> Checkpoint | None:
        """The newest checkpoint that is whole."""
        for number in self.numbers():
            try:
                content = self._content(number)
                parts = content["values"]
                for name, (holder, expected, _) in content["arrays"].items():
                    with zipfile.ZipFile(self._path(holder)) as archive:
                        data = archive.read(f"{name}.npy")  # whole, so that damage shows before parsing
                    array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
                    if checksum(array) != expected:
                        raise ValueError(f"{name} has changed")
                    put_back(parts, name, array)
            except NewerFormatError:
                raise
            except _DAMAGE as error:
                warn(
                    f"The checkpoint {self._path(number)} is damaged ({brief(error)}), so it is passed over."
                )
                continue
            self._last = number
            self._places = content["arrays"]
            return Checkpoint(content["format_version"], parts)
        return None

    def peek(self, part: str) -> Saved | None:
        """One part of the newest checkpoint that opens, without its arrays."""
        for number in self.numbers():
            try:
                return self._content(number)["values"][part]
            except _DAMAGE:
                continue
        return None

    def _content(self, number: int) -> dict[str, Any]:
        with zipfile.ZipFile(self._path(number)) as archive, archive.open(_STATE) as member:
            size = archive.getinfo(_STATE).file_size
            return parse_document(member, size, FORMAT_VERSION, f"checkpoint {self._path(number)}")
