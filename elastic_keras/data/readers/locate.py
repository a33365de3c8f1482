"""From a table's cell to the image file that it names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from elastic_keras.data.decode import SUFFIXES
from elastic_keras.data.readers.walk import files_under

_SEARCH_DEPTH = 3
Index = dict[tuple[str, ...], list[Path]]


def _folded(name: str) -> str:
    """Windows and macOS ignore letter case, and a spreadsheet drops the leading zeros of an id."""
    name = unicodedata.normalize("NFC", name).casefold()
    return name.lstrip("0") if name.isdigit() else name


def _index(paths: Iterable[Path]) -> Index:
    """Each path under its name, with and without an image's extension, and with and without its folder's."""
    index: Index = defaultdict(list)
    for path in paths:
        for name in (path.name, path.stem) if path.suffix.lower() in SUFFIXES else (path.name,):
            index[_folded(name),].append(path)
            index[_folded(path.parent.name), _folded(name)].append(path)
    return index


def parts_of(cell: str) -> tuple[str, ...]:
    return PurePosixPath(cell.replace("\\", "/")).parts


class Locator:
    """`roots` are the folders that relative paths may start from. With `searches`, so may those below."""

    def __init__(self, roots: list[Path], searches: bool = False) -> None:
        self.roots, self._searches = roots, searches
        self._inside = cache(lambda folder: _index(folder.iterdir() if os.path.isdir(folder) else []))

    def matches(self, cell: str) -> list[Path]:
        parts = parts_of(cell)
        # A path from another machine is matched by its longest tail that exists here.
        absolute = bool(re.match(r"[A-Za-z]:[\\/]|[\\/]", cell))
        tails = range(absolute, len(parts) if absolute or self._searches else min(len(parts), 1))
        with suppress(OSError, ValueError):  # too long to be a path, say
            for root in self.roots:
                if os.path.isfile(root / cell):
                    return [root / cell]
            for tail, root in ((tail, root) for tail in tails for root in self.roots):
                if found := self._follow(root, parts[tail:]):
                    return found
        return self._below.get(tuple(map(_folded, parts[-2:])), []) if self._searches else []

    def _follow(self, folder: Path, parts: tuple[str, ...]) -> list[Path]:
        for part in parts[:-1]:
            alike = [] if os.path.isdir(folder / part) else self._inside(folder).get((_folded(part),), [])
            folder = next(filter(Path.is_dir, alike), folder / part)
        found = [path for path in self._inside(folder).get((_folded(parts[-1]),), []) if path.is_file()]
        return [path for path in found if parts[-1] in (path.name, path.stem)] or found

    @cached_property
    def _below(self) -> Index:
        for root in self.roots:
            files = (path for _, path in files_under([root], _SEARCH_DEPTH))
            if index := _index(sorted(path for path in files if path.suffix.lower() in SUFFIXES)):
                return index
        return {}
