"""From a table's cell to the image file that it names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from elastic_keras.data.decode import has_image_suffix
from elastic_keras.data.readers.masks import masks_among
from elastic_keras.data.readers.names import split_in, tidy
from elastic_keras.data.readers.walk import files_under
from elastic_keras.errors import ElasticError

_SEARCH_DEPTH = 3
Index = dict[tuple[str, ...], list[Path]]


class NoImagesError(ElasticError):
    """The file is not about images, or not about any that are here."""


def _folded(name: str) -> str:
    """Windows and macOS ignore letter case, and a spreadsheet drops the leading zeros of an id."""
    name = tidy(name).casefold()
    return name.lstrip("0") if name.isdigit() else name


def _index(paths: Iterable[Path]) -> Index:
    """Each path under its name, with and without an image's extension, and with and without its folder's."""
    index: Index = defaultdict(list)
    for path in paths:
        for name in (path.name, path.stem) if has_image_suffix(path.name) else (path.name,):
            index[_folded(name),].append(path)
            index[_folded(path.parent.name), _folded(name)].append(path)
    return index


def parts_of(cell: str) -> tuple[str, ...]:
    return PurePosixPath(cell.replace("\\", "/")).parts


class Locator:
    """`roots` are the folders that relative paths may start from. With `searches`, so may those below."""

    def __init__(self, roots: list[Path], searches: bool = False) -> None:
        self.roots = roots
        self._searches = searches
        self._inside = cache(lambda folder: _index(folder.iterdir() if os.path.isdir(folder) else []))

    def file(self, spellings: list[str], where: str, split: str = "", label: str = "") -> Path:
        """The file for the first spelling that has any, or else where it should be.

        Of several with its name, its split's and its class's folders decide. `where` says which file or line
        names it. It is empty for an image that will not be used, and then any of several will do.
        """
        found = next(filter(None, map(self.matches, spellings)), [])
        split = split or "train"
        for fits in (
            lambda name: split_in(name).split == split,
            lambda name: split == "validation" and split_in(name).split == "train",
            lambda name: tidy(name) == label,
        ):
            if len(found) > 1:
                found = [path for path in found if any(map(fits, path.parts[-4:-1]))] or found
        if len(found) > 1:
            found = sorted(set(found) - masks_among(found))
        if len(found) > 1 and where:
            raise ElasticError(
                f"'{spellings[-1]}' {where} could be {found[0]} or {found[1]}. "
                "Write the whole path there, or point --data_dir at the right folder."
            )
        return found[0] if found else self.roots[0].joinpath(*parts_of(spellings[-1]))

    def matches(self, cell: str) -> list[Path]:
        parts = parts_of(cell)
        if re.match(r"[A-Za-z]:[\\/]|[\\/]", cell):  # from another machine: its longest tail that exists here
            tails = range(1, len(parts))
        elif self._searches:
            tails = range(len(parts))
        else:
            tails = range(len(parts[:1]))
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
    def images(self) -> list[Path]:
        """Those in and a little below the first root that has any."""
        for root in self.roots:
            files = (path for _, path in files_under([root], _SEARCH_DEPTH))
            if images := sorted(path for path in files if has_image_suffix(path.name)):
                return images
        return []

    @cached_property
    def _below(self) -> Index:
        return _index(self.images)
