"""Unpack a zip or tar file into a folder of its own in the user's cache, once."""

import hashlib
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from elastic_keras.common import console
from elastic_keras.common.files import scratch_folder
from elastic_keras.data.readers.locate import parts_of
from elastic_keras.errors import ElasticError, brief

MAX_MEMBERS = 1_000_000
MAX_BYTES = 50 * 10**9
MAX_NESTING = 32
_SPARE_BYTES = 10**8
_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_UTF8_FLAG = 0x800
_DAMAGE = (EOFError, OSError, RuntimeError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


class _Member(NamedTuple):
    """`open` is None for whatever is not a file, such as a folder or a symbolic link."""

    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None


def is_packed(file: Path) -> bool:
    return file.name.lower().endswith(_SUFFIXES)


def unpacked(file: Path) -> Path:
    facts = file.stat()
    tag = hashlib.sha256(ascii((file.resolve(), facts.st_size, facts.st_mtime_ns)).encode()).hexdigest()[:12]
    folder = scratch_folder() / "unpacked" / tag
    if not folder.is_dir():
        console.say(f"Unpacking {console.printable(file)} into {folder}.")
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
            try:
                _unpack(file, Path(scratch, tag))
            except _DAMAGE as error:
                raise ElasticError(
                    f"Could not unpack {file}: {brief(error)}. Download it again, or unpack it yourself."
                ) from error
            with suppress(OSError):  # another run was first
                Path(scratch, tag).rename(folder)
    return folder


def _unpack(file: Path, folder: Path) -> None:
    folder.mkdir()
    room = min(MAX_BYTES, shutil.disk_usage(folder).free - _SPARE_BYTES)

    def check(count: int, size: int) -> None:
        if count > MAX_MEMBERS or size > room:
            limit = f"{MAX_MEMBERS:,} files" if count > MAX_MEMBERS else f"{max(room, 0) / 1e9:.1f} GB"
            raise ElasticError(
                f"{file} holds more than {limit}, the most that can be unpacked into {folder.parents[1]}. "
                "Unpack it yourself, and give the folder."
            )

    total = 0
    for count, member in enumerate(_zipped(file, check) if zipfile.is_zipfile(file) else _tarred(file), 1):
        check(count, total := total + member.size)
        parts = [part.replace(":", "_") for part in parts_of(member.name) if part.strip("/")]
        if ".." in parts or len(parts) > MAX_NESTING:
            raise ElasticError(
                f"{file} holds '{member.name[:200]}', which points outside it or lies over {MAX_NESTING} "
                "folders deep. Pack the folder again."
            )
        if member.open and (source := member.open()):
            folder.joinpath(*parts[:-1]).mkdir(parents=True, exist_ok=True)
            with source, folder.joinpath(*parts).open("wb") as target:
                shutil.copyfileobj(source, target)


def _zipped(file: Path, check: Callable[[int, int], None]) -> Iterator[_Member]:
    with zipfile.ZipFile(file) as archive:
        check(len(archive.infolist()), sum(info.file_size for info in archive.infolist()))
        for info in archive.infolist():
            name = info.filename
            if not info.flag_bits & _UTF8_FLAG:  # macOS writes UTF-8 without saying so
                with suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            is_file = not name.endswith(("/", "\\")) and info.external_attr >> 28 != 0o12
            yield _Member(name, info.file_size, partial(archive.open, info) if is_file else None)


def _tarred(file: Path) -> Iterator[_Member]:
    with tarfile.open(file) as archive:
        files: dict[str, tarfile.TarInfo] = {}
        for info in archive:
            content = files.get(info.linkname, info) if info.islnk() else info
            files[info.name] = content
            opener = partial(archive.extractfile, content) if content.isfile() else None
            yield _Member(info.name, content.size, opener)
