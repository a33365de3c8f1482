"""A file's content as text, as JSON, or as tables. Every kind of table becomes lines of CSV."""

import csv
import io
import json
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from charset_normalizer import CharsetMatch, from_bytes

from elastic_keras.data.readers import workbook
from elastic_keras.errors import ElasticError, brief

MAX_BYTES = 100 * 10**6
MAX_COLUMNS = 2000
SUFFIXES = (".csv", ".tsv", ".jsonl", *workbook.SUFFIXES)
_START_BYTES = 2**16
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]


@dataclass(frozen=True)
class Table:
    """One of the `separators` parts its cells. A workbook has a table for each of its sheets, or `tab`s."""

    file: Path
    lines: list[str]
    separators: str = ","
    first_line: int = 1
    tab: str = ""
    is_unicode: bool = True

    def __str__(self) -> str:
        return f"{self.file} (sheet '{self.tab}')" if self.tab else str(self.file)


def tables_in(file: Path) -> list[Table]:
    check_size(file)
    if file.suffix.lower() in workbook.SUFFIXES:
        return _workbook(file)
    decoded = _decoded(file)
    lines = io.StringIO(_text(decoded), newline=None).readlines()
    if file.suffix.lower() == ".jsonl":
        return [_json_lines(file, lines)]
    return [Table(file, lines, ",;\t| ", is_unicode=bool(decoded and decoded.encoding != "cp1252"))]


def text_in(file: Path) -> str:
    check_size(file)
    return _text(_decoded(file))


def start_of(file: Path) -> str:
    """Enough to look for a format's marker, which is in ASCII."""
    if not file.is_file():
        return ""
    with file.open("rb") as content:
        return content.read(_START_BYTES).decode("ascii", "ignore").replace("\0", "")


def json_in(file: Path, shape: Any, kind: str) -> Any:
    """Checked against the type `shape`. `kind` says what the file should be."""
    text = text_in(file)
    try:
        return msgspec.json.decode(text, type=shape)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise damaged(file, kind, error) from error


def damaged(file: Path, kind: str, error: Exception) -> ElasticError:
    return ElasticError(f"{file} is not a whole {kind}: {brief(error).rstrip('.')}. Export it again.")


def check_size(file: Path) -> None:
    if file.stat().st_size > MAX_BYTES:
        raise ElasticError(f"{file} is larger than {MAX_BYTES // 10**6} MB. Keep only its paths and labels.")


def _decoded(file: Path) -> CharsetMatch | None:
    return from_bytes(file.read_bytes(), cp_isolation=_ENCODINGS, threshold=1).best()


def _text(decoded: CharsetMatch | None) -> str:
    return str(decoded or "").replace("\0", "").lstrip("\ufeff")  # Python 3.10's csv refuses a NUL


def _as_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue()


def _json_lines(file: Path, lines: list[str]) -> Table:
    records = []
    for number, line in enumerate(lines, 1):
        try:
            records.append(msgspec.json.decode(line.strip() or "{}", type=dict))
        except (msgspec.MsgspecError, RecursionError) as error:
            raise ElasticError(
                f"Line {number} of {file} is not one JSON object: {brief(error)}. Correct it."
            ) from error
    titles = list({key: None for record in records for key in record})[:MAX_COLUMNS]
    rows = [_as_line(map(record.get, titles)) for record in records]
    return Table(file, [_as_line(titles), *rows], first_line=0)


def _workbook(file: Path) -> list[Table]:
    command = [sys.executable, "-m", workbook.__name__, str(file.absolute())]
    # Python imports from its working folder first, so that must not be the user's.
    done = subprocess.run(command, cwd=Path(workbook.__file__).parents[3], capture_output=True)
    if done.returncode:
        reason = (
            done.stdout.decode(errors="replace") or f"it needs over {workbook.MAX_MEMORY >> 20} MB of memory"
        )
        raise ElasticError(f"Could not read the workbook {file}: {reason}. Save its sheet as UTF-8 CSV.")
    tabs = json.loads(done.stdout)
    return [Table(file, list(map(_as_line, rows)), tab=tab) for tab, rows in tabs.items()]
