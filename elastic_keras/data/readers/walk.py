"""Find the files under some folders: each once, where it really lies."""

import math
import os
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from elastic_keras.data.decode import is_image

MAP_SUFFIX = ".ek-map.jpg"
"""Ends the names of the pictures that `predict` draws, so that they are never taken for photos."""

_SYSTEM_NAMES = {
    "$recycle.bin",
    "@eadir",
    "__macosx",
    "__pycache__",
    "desktop.ini",
    "lost+found",
    "system volume information",
    "thumbs.db",
}


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        found = [entry for entry in entries if not _is_passed_over(entry.name)]
    return sorted(found, key=lambda entry: entry.name)


def _is_passed_over(name: str) -> bool:
    return name.startswith(".") or name.endswith(MAP_SUFFIX) or name.lower() in _SYSTEM_NAMES


def files_under(folders: Sequence[Path], depth: float = math.inf) -> Iterator[tuple[Path, Path]]:
    """Each file, after the one of `folders` that holds it. `depth` bounds the levels of subfolders.

    Links are followed last, and only to what has not been seen and does not lead back up the tree.
    """
    seen = {str(parent) for folder in folders for parent in folder.resolve().parents}
    waiting = deque((folder, folder, depth) for folder in sorted(folders, key=Path.is_symlink))
    while waiting:
        top, start, levels = waiting.popleft()
        stack = [(start, os.path.realpath(start), os.path.isdir(start), levels)]
        while stack:
            path, real, is_folder, levels = stack.pop()
            if real in seen:
                continue
            seen.add(real)
            if not is_folder:
                yield top, path
            for entry in _visible(path) if is_folder and levels >= 0 else []:
                if entry.is_symlink():
                    waiting.append((top, path / entry.name, levels - 1))
                else:
                    stack.append(
                        (path / entry.name, os.path.join(real, entry.name), entry.is_dir(), levels - 1)
                    )


def images_under(folder: Path) -> list[Path]:
    return sorted(path for _, path in files_under([folder]) if is_image(path))


def subfolders(folder: Path) -> list[Path]:
    inside = (folder / entry.name for entry in _visible(folder) if os.path.isdir(entry))
    return [path for path in inside if not folder.resolve().is_relative_to(path.resolve())]
