"""A table's text as titled rows, each of which names an image."""

import csv
import io
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from charset_normalizer import from_bytes

from elastic_keras.data.decode import SUFFIXES
from elastic_keras.data.readers.locate import Locator
from elastic_keras.data.readers.names import split_named, tidy, truth, words
from elastic_keras.errors import ElasticError, brief, some

MAX_BYTES = 100 * 10**6
MAX_COLUMNS = 2000
_SEPARATORS = {",": "a comma", ";": "a semicolon", "\t": "a tab", "|": "a bar", " ": "a space"}
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_PATH_WORDS = {"path", "filepath", "file", "filename", "fname", "image", "img", "photo", "name", "id"}
_SAMPLED_LINES = 50
_LAYOUT = (
    "Give it the columns path and label, with paths relative to the file or to --data_dir, "
    "and save it as UTF-8 CSV."
)


class NoImagesError(ElasticError):
    """The file is not about images, or not about any that are here."""


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Sheet:
    """All `rows` are as wide as the `titles`, which may be empty. The `strays` name no image."""

    file: Path
    titles: list[str]
    rows: list[Row]
    strays: list[Row]
    path_column: int
    locator: Locator
    is_unicode: bool

    def name(self, column: int) -> str:
        return f"'{self.titles[column]}'" if self.titles[column] else f"column {column + 1}"


def column_called(wanted: str, titles: list[str]) -> int | None:
    """By its title, or else by its number from 1."""
    folded = [title.casefold() for title in titles]
    numbers = [str(number + 1) for number in range(len(titles))]
    return next(
        (k.index(w) for k, w in ((folded, tidy(wanted).casefold()), (numbers, wanted)) if w in k), None
    )


def read_sheet(file: Path, roots: list[Path], path_column: str | None = None) -> Sheet:
    if file.stat().st_size > MAX_BYTES:
        raise ElasticError(f"{file} is larger than {MAX_BYTES // 10**6} MB. Keep only its paths and labels.")
    decoded = from_bytes(file.read_bytes(), cp_isolation=_ENCODINGS, threshold=1).best()
    lines = io.StringIO(str(decoded or "").replace("\0", "").lstrip("\ufeff"), None).readlines()
    is_json = file.suffix.lower() == ".jsonl"
    lines = _json_as_csv(file, lines) if is_json else lines
    separator, column, locator = _where_the_paths_are(file, lines, roots, path_column)

    def names_image(cells: list[str]) -> bool:
        cell = "".join(cells[column : column + 1])
        return _has_suffix(cell) or bool(cell and locator.matches(cell))

    rows = []
    for row, swallowed in _rows(file, lines, separator, first_line=1 - is_json):
        if any(names_image(_cells(line, separator)) for line in swallowed):
            raise _open_quote(file, row.line)
        rows += [row] if any(row.cells) else []
    named = [names_image(row.cells) for row in rows]
    if not any(named):
        raise _open_quote(file, rows[-1].line)
    titled = _title_row(rows[: named.index(True)], column)
    titles = list(map(tidy, titled.cells)) if titled else []
    body = [row for row, is_named in zip(rows, named, strict=True) if is_named]
    start = titled.line if titled else body[0].line
    strays = [r for r, ok in zip(rows, named, strict=True) if not ok and r.line > start]
    strays = [row for row in strays if not titled or row.cells != titled.cells]
    _refuse_overflow(file, titles, body + [r for r in strays if any(map(_has_suffix, r.cells))], separator)

    width = len(titles) or max(len(row.cells) for row in body)
    body = [Row(line, (cells + [""] * width)[:width]) for line, cells in body]
    is_unicode = bool(decoded and decoded.encoding != "cp1252")
    return Sheet(file, titles or [""] * width, body, strays, column, locator, is_unicode)


def _has_suffix(cell: str) -> bool:
    return PurePosixPath(cell).suffix.lower() in SUFFIXES


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return []


def _rows(file: Path, lines: list[str], separator: str, first_line: int) -> Iterator[tuple[Row, list[str]]]:
    """Each row, and the further lines that a quoted cell of it runs over."""
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    try:
        for cells in reader:
            if len(cells) > MAX_COLUMNS:
                raise ElasticError(f"{file} has over {MAX_COLUMNS} columns. Put the labels into one column.")
            yield Row(start + first_line, [c.strip() for c in cells]), lines[start + 1 : reader.line_num]
            start = reader.line_num
    except csv.Error:  # a cell past the reader's limit
        raise _open_quote(file, start + first_line) from None


def _open_quote(file: Path, line: int) -> ElasticError:
    return ElasticError(
        f"Line {line} of {file} opens a quote that it does not close. Close it, or remove it."
    )


def _json_as_csv(file: Path, lines: list[str]) -> list[str]:
    """A line of titles, and then one line for each of the file's."""
    try:
        records = [dict(json.loads(line)) if line.strip() else {} for line in lines]
    except (RecursionError, TypeError, ValueError) as error:
        raise ElasticError(f"{file} must have one JSON object on each line: {brief(error)}.") from error
    titles, text = list({key: None for record in records for key in record})[:MAX_COLUMNS], io.StringIO()
    rows = ([record.get(title) for title in titles] for record in records)
    csv.writer(text).writerows(
        [" ".join(str("" if value is None else value).splitlines()) for value in row]
        for row in (titles, *rows)
    )
    return io.StringIO(text.getvalue(), None).readlines()


class _Candidate(NamedTuple):
    """Of two that find about as many files, the greater is the column of paths."""

    has_suffix: bool
    is_titled: bool
    found: int
    rank: tuple[int, int]
    separator: str
    column: int
    cells: list[str]


def _where_the_paths_are(
    file: Path, lines: list[str], roots: list[Path], wanted: str | None
) -> tuple[str, int, Locator]:
    """The separator and the column under which most cells name different files."""
    sample = lines[:_SAMPLED_LINES] + lines[_SAMPLED_LINES :: len(lines) // _SAMPLED_LINES + 1]
    best: tuple[_Candidate, Locator] | None = None
    for locator in (Locator(roots), Locator(roots, searches=True)):
        candidates = list(_candidates(sample, locator, wanted))
        most = max((candidate.found for candidate in candidates), default=0)
        chosen = max((c for c in candidates if c.found >= 0.8 * most), default=None)
        if chosen and (not best or chosen.found > 2 * best[0].found):
            best = chosen, locator
        if best and 2 * best[0].found >= len(best[0].cells):
            break
    if best and best[0].found:
        return best[0].separator, best[0].column, best[1]
    if wanted and not best:
        raise NoImagesError(f"{file} has no column '{wanted}'. Give --path_column a title or a number.")
    if best and (examples := [f"'{cell}'" for cell in best[0].cells if _has_suffix(cell)]):
        raise NoImagesError(f"The images that {file} lists are not there, such as {examples[0]}. {_LAYOUT}")
    raise NoImagesError(
        f"{file} is not a CSV file that names images in {some(list(map(str, roots)))}. {_LAYOUT}"
    )


def _candidates(lines: list[str], locator: Locator, wanted: str | None) -> Iterator[_Candidate]:
    for rank, separator in enumerate(_SEPARATORS):
        rows = [row[:MAX_COLUMNS] for line in lines if any(row := _cells(line, separator))]
        width = max(map(len, rows), default=0)
        stated = {column_called(wanted, row) for row in rows[:10]} if wanted else range(width)
        for column in (c for c in range(width if width > 1 else 0) if c in stated):
            cells = [row[column] for row in rows if len(row) > column and row[column]]
            found = len({matches[0] for cell in set(cells) if (matches := locator.matches(cell))})
            has_suffix = any(map(_has_suffix, cells))
            is_titled = any(map(_is_path_title, cells[:3]))
            yield _Candidate(has_suffix, is_titled, found, (-rank, -column), separator, column, cells)


def _title_row(rows: list[Row], column: int) -> Row | None:
    """The row above the first image with the most words. Others are headings, units or missing images."""

    def likelihood(row: Row) -> tuple[int, bool, int]:
        worded = sum(bool(words(cell)) and truth(cell) is None for cell in row.cells)
        return worded, _is_path_title(row.cells[column]), row.line

    wide = [row for row in rows if len(row.cells) > column and sum(map(bool, row.cells)) > 1]
    return max(wide, key=likelihood, default=None)


def _is_path_title(cell: str) -> bool:
    return not _PATH_WORDS.isdisjoint(words(cell)) and not any(map(str.isdigit, cell))


def _refuse_overflow(file: Path, titles: list[str], rows: list[Row], separator: str) -> None:
    """A separator inside an unquoted cell makes its row longer than the titles, or than other rows."""
    lengths = Counter(len(row.cells) for row in rows if any(row.cells[2:]) or all(row.cells[:2]))
    width = len(titles) or (2 if separator == " " else max(min(lengths, default=2), 2))
    last_is_spare = not any(row.cells[-1] for row in rows if len(row.cells) == width) and lengths[width] > 0
    for line, cells in rows:
        extra = [
            cell for cell in cells[width - last_is_spare :] if cell and (titles or not split_named(cell))
        ]
        if len(cells) > width and extra:
            raise ElasticError(
                f"Line {line} of {file} has {len(cells)} cells, where {width} are expected. If a name in it "
                f"holds {_SEPARATORS[separator]}, put the name in double quotes."
            )
