"""Files that are written atomically, and versioned JSON documents."""

import csv
import io
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

import msgspec

from elastic_keras.errors import ElasticError, brief

MAX_DOCUMENT_BYTES = 64 * 2**20
MAX_OWN_DOCUMENT_BYTES = 4 * 2**30  # for one that starts as ours do
MAX_NESTING = 16
_OUR_START = re.compile(rb'{\s*"format_version"')
_chosen_scratch = ContextVar[str | Path | None]("chosen_scratch", default=None)


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "elastic_keras"


@contextmanager
def scratch_in(folder: str | Path | None) -> Iterator[None]:
    """Inside, this is the `chosen_scratch`: the user's place for all large temporary files."""
    token = _chosen_scratch.set(folder)
    try:
        yield
    finally:
        _chosen_scratch.reset(token)


def chosen_scratch() -> str | Path | None:
    return _chosen_scratch.get()


def scratch_folder(chosen: str | Path | None = None) -> Path:
    """A place for large temporary files. The system's own comes last, because on boards it is often RAM."""
    folder = Path(chosen).expanduser() if chosen else user_cache()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        if chosen:
            raise ElasticError(
                f"Cannot write to {folder}: {error.strerror}. Choose another cache_dir."
            ) from error
        return Path(tempfile.gettempdir())
    return folder


def nearest_existing(folder: Path) -> Path:
    return next(path for path in [folder.absolute(), *folder.absolute().parents] if path.exists())


def check_writable(folder: Path, choice: str = "--out") -> None:
    """Before the work, and without making the folder."""
    nearest = nearest_existing(folder)
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise ElasticError(
            f"Cannot write to {nearest}: {error.strerror}. Choose another {choice}."
        ) from error


def partial_prefix() -> str:
    """Starts the name of whatever is still being written."""
    return f".partial-{os.getpid()}-"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a file to write. After a power cut, `path` holds either its old content or all of the new."""
    partial = path.with_name(partial_prefix() + path.name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
        _sync_folder(path.parent)
    finally:
        with suppress(OSError):
            partial.unlink()


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_partial_files(folder: Path) -> None:
    """What a killed writer left behind. The caller must know that no writer is alive."""
    for path in folder.glob(".partial-[0-9]*-*"):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding=encoding, errors="backslashreplace")


def write_table(path: Path, rows: Iterable[Iterable[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    write_text(path, text.getvalue(), "utf-8-sig")  # without the mark, Excel garbles it


def plain(record: object) -> Any:
    """A record as the dicts, lists and numbers of JSON. NumPy's numbers and arrays become Python's."""
    return msgspec.to_builtins(record, enc_hook=lambda value: value.tolist())


def write_document(path: Path, version: int, content: dict[str, Any]) -> None:
    """Write JSON with one line per field, or per entry of a list of records, so that diffs stay readable."""

    def render(value: Any) -> str:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return "[\n  " + ",\n  ".join(json.dumps(row, allow_nan=False) for row in value) + "\n ]"
        return json.dumps(value, allow_nan=False)

    fields = {"format_version": version, **content}
    write_text(path, "{\n" + ",\n".join(f' "{key}": {render(v)}' for key, v in fields.items()) + "\n}\n")


class NewerFormatError(ElasticError):
    pass


def _check_nesting(value: Any, levels: int) -> None:
    if isinstance(value, dict | list):
        if not levels:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_nesting(item, levels - 1)


def parse_document(file: IO[bytes], size: int, version: int, label: str) -> dict[str, Any]:
    """Raises ValueError for a damaged document. The result keeps its `format_version`."""
    data = file.read(64)
    if size > (limit := MAX_OWN_DOCUMENT_BYTES if _OUR_START.match(data) else MAX_DOCUMENT_BYTES):
        raise ValueError(f"it is larger than {limit >> 20} MB")
    data += file.read(size)
    try:
        content = json.loads(data)
        _check_nesting(content, MAX_NESTING)
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_NESTING} deep") from None
    found = content.get("format_version") if isinstance(content, dict) else None
    if type(found) is not int or found < 1:
        raise ValueError("it has no format_version")
    if found > version:
        raise NewerFormatError(
            f"The {label} has format version {found}, and this release reads up to {version}. "
            "Upgrade elastic-keras."
        )
    return content


def read_versioned(path: Path, version: int, kind: str, fix: str) -> tuple[int, dict[str, Any]]:
    """A document's version and its other fields. `fix` tells the user what to do about a damaged one."""
    try:
        with path.open("rb") as file:
            content = parse_document(file, path.stat().st_size, version, f"{kind} {path}")
    except NewerFormatError:
        raise
    except (OSError, ValueError) as error:
        raise ElasticError(f"The {kind} {path} is damaged or unreadable: {brief(error)}. {fix}") from error
    return content.pop("format_version"), content


def read_document(path: Path, version: int, kind: str, fix: str) -> dict[str, Any]:
    """The fields of a document whose earlier versions need no migration."""
    return read_versioned(path, version, kind, fix)[1]
