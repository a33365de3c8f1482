"""What shows that a file has changed, without reading it."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Stamp(NamedTuple):
    """`written` is in seconds since 1970."""

    written: float
    size: int
    inode: int


def stamp_of(file: Path) -> Stamp | None:
    """None for a file that is not there."""
    with suppress(OSError):
        facts = file.stat()
        return Stamp(facts.st_mtime, facts.st_size, facts.st_ino)
    return None
