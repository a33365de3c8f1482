"""Versioned JSON documents, written atomically."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from elastic_keras.errors import ElasticError, brief

MAX_DOCUMENT_BYTES = 64 * 2**20


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "elastic_keras"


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


def write_text(path: Path, text: str) -> None:
    """After a crash, `path` holds either its old content or all of `text`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_document(path: Path, version: int, content: dict[str, Any]) -> None:
    """Write JSON with one line per field, or per entry of a list of records, so that diffs stay readable."""

    def render(value: Any) -> str:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return "[\n  " + ",\n  ".join(json.dumps(row, allow_nan=False) for row in value) + "\n ]"
        return json.dumps(value, allow_nan=False)

    fields = {"format_version": version, **content}
    write_text(path, "{\n" + ",\n".join(f' "{key}": {render(v)}' for key, v in fields.items()) + "\n}\n")


def read_document(path: Path, version: int, kind: str, fix: str) -> dict[str, Any]:
    """The fields of a document, less its version. `fix` tells the user what to do about a damaged one."""
    try:
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise ValueError(f"it is larger than {MAX_DOCUMENT_BYTES >> 20} MB")
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        found = content.pop("format_version", None) if isinstance(content, dict) else None
        if type(found) is not int or found < 1:
            raise ValueError("it has no format_version")
    except (OSError, ValueError, RecursionError) as error:
        raise ElasticError(f"The {kind} {path} is damaged or unreadable: {brief(error)}. {fix}") from error
    if found > version:
        raise ElasticError(
            f"The {kind} {path} has format version {found}, and this release reads up to {version}. "
            "Upgrade elastic-keras."
        )
    return content
