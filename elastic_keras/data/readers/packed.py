"""Unpack a zip or tar file."""

import hashlib
import lzma
import os
import shutil
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from elastic_keras.data.readers import cache
from elastic_keras.data.readers.locate import parts_of
from elastic_keras.errors import ElasticError, brief

MAX_NESTING = 32
UNREADABLE_NAME = "not-utf8-"
"""A name in an unknown code page becomes this, and a number that stands for its bytes."""
_ZIP_SUFFIXES = (".zip", ".tm")  # the second is a Teachable Machine project
_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_UTF8_FLAG = 0x800
_UNICODE_PATH_FIELD = 0x7075
_SYMBOLIC_LINK = 0o12
_DAMAGE = (EOFError, OSError, RuntimeError, UnicodeError, struct.error, lzma.LZMAError, zlib.error)


class _Member(NamedTuple):
    """`open` is None for whatever is not a file, such as a folder or a symbolic link."""

    name: bytes
    size: int
    open: Callable[[], IO[bytes] | None] | None


def is_packed(file: Path) -> bool:
    return file.name.lower().endswith(_ZIP_SUFFIXES + _TAR_SUFFIXES)


def unpacked(file: Path) -> Path:
    try:
        return cache.copy_of(file, _unpack)
    except (*_DAMAGE, tarfile.TarError, zipfile.BadZipFile) as error:
        raise ElasticError(
            f"Could not unpack {file}: {brief(error).rstrip(':')}. Download it again, or unpack it yourself."
        ) from error


def _unpack(file: Path, folder: Path, room: cache.Room) -> None:
    is_named_zip = file.name.lower().endswith(_ZIP_SUFFIXES)
    if is_named_zip and not zipfile.is_zipfile(file) and not tarfile.is_tarfile(file):
        raise zipfile.BadZipFile("it is cut short, or is no zip file")
    for member in _zipped(file, room) if zipfile.is_zipfile(file) else _tarred(file):
        room.take(member.size)
        name = "/".join(map(_readable, member.name.split(b"/")))
        parts = [part.replace(":", "_") for part in parts_of(name) if part.strip("/")]
        if ".." in parts or len(parts) > MAX_NESTING:
            raise ElasticError(
                f"{file} holds {name[:200]!r}, which points outside it or lies over {MAX_NESTING} "
                "folders deep. Pack the folder again."
            )
        if member.open and (source := member.open()):
            folder.joinpath(*parts[:-1]).mkdir(parents=True, exist_ok=True)
            with source, folder.joinpath(*parts).open("wb") as target:
                shutil.copyfileobj(source, target)


def _readable(name: bytes) -> str:
    """An archive does not say which code page it is in. macOS writes UTF-8 without saying so."""
    try:
        return name.decode()
    except UnicodeError:
        hidden = "." if name.startswith(b".") else ""
        number = hashlib.sha256(name).hexdigest()[:12]
        suffix = os.path.splitext(name)[1].decode("ascii", "ignore")
        return f"{hidden}{UNREADABLE_NAME}{number}{suffix}"


def _zipped(file: Path, room: cache.Room) -> Iterator[_Member]:
    with zipfile.ZipFile(file) as archive:
        room.check(len(archive.infolist()), sum(info.file_size for info in archive.infolist()))
        for info in archive.infolist():
            is_file = not info.filename.endswith(("/", "\\")) and info.external_attr >> 28 != _SYMBOLIC_LINK
            yield _Member(_name_of(info), info.file_size, partial(archive.open, info) if is_file else None)


def _name_of(info: zipfile.ZipInfo) -> bytes:
    """WinRAR and Info-ZIP add the name in UTF-8 as an extra field, after a version and a checksum."""
    if info.flag_bits & _UTF8_FLAG:
        return info.filename.encode()
    extra = info.extra
    while len(extra) >= 4:
        kind, length = struct.unpack("<HH", extra[:4])
        if kind == _UNICODE_PATH_FIELD and length > 5:
            return extra[9 : 4 + length].partition(b"\0")[0]
        extra = extra[4 + length :]
    return info.filename.encode("cp437")


def _tarred(file: Path) -> Iterator[_Member]:
    with tarfile.open(file, encoding="utf-8") as archive:
        files: dict[str, tarfile.TarInfo] = {}
        for info in archive:
            content = files.get(info.linkname, info) if info.islnk() else info
            files[info.name] = content
            opener = partial(archive.extractfile, content) if content.isfile() else None
            yield _Member(info.name.encode(errors="surrogateescape"), content.size, opener)
