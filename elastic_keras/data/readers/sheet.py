"""A table as titled rows, each of which names an image."""

import csv
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from elastic_keras.data.decode import has_image_suffix
from elastic_keras.data.readers.locate import Locator, NoImagesError
from elastic_keras.data.readers.masks import sounds_like_mask
from elastic_keras.data.readers.names import split_named, tidy, truth, words
from elastic_keras.data.readers.table_files import MAX_COLUMNS, Table
from elastic_keras.errors import ElasticError, some

_SEPARATOR_NAMES = {",": "a comma", ";": "a semicolon", "\t": "a tab", "|": "a bar", " ": "a space"}
_PATH_WORDS = {"path", "filepath", "file", "filename", "fname", "image", "img", "photo", "name", "id"}
_SAMPLED_LINES = 50
_LAYOUT = "Give it the columns path and label, with paths relative to the file or to --data_dir."


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Sheet:
    """All `rows` are as wide as the `titles`, which may be empty. The `strays` name no image."""

    table: Table
    titles: list[str]
    rows: list[Row]
    strays: list[Row]
    path_column: int
    locator: Locator

    def name(self, column: int) -> str:
        return f"'{self.titles[column]}'" if self.titles[column] else f"column {column + 1}"


def column_called(wanted: str, titles: list[str]) -> int | None:
    """By its title, or else by its number from 1."""
    folded = [title.casefold() for title in titles]
    if (title := tidy(wanted).casefold()) in folded:
        return folded.index(title)
    if wanted.isdecimal() and 1 <= int(wanted) <= len(titles):
        return int(wanted) - 1
    return None


def read_sheet(table: Table, roots: list[Path], path_column: str | None = None) -> Sheet:
    separator, column, locator = _where_the_paths_are(table, roots, path_column)

    def names_image(cells: list[str]) -> bool:
        cell = cells[column] if column < len(cells) else ""
        return has_image_suffix(cell) or bool(cell and locator.matches(cell))

    body: list[Row] = []
    others = []
    last_line = 1
    for row, swallowed in _rows(table, separator):
        last_line = row.line
        if any(names_image(_cells(line, separator)) for line in swallowed):
            raise _open_quote(table, row.line)
        if names_image(row.cells):
            body.append(row)
        elif any(row.cells):
            others.append(row)
    if not body:
        raise _open_quote(table, last_line)
    above = [row for row in others if row.line < body[0].line]
    title_row = _title_row(above, column) or Row(body[0].line, [])
    titles = list(map(tidy, title_row.cells))
    strays = [row for row in others if row.line > title_row.line and row.cells != title_row.cells]
    shifted = [row for row in strays if any(map(has_image_suffix, row.cells))]
    _refuse_overflow(table, titles, body + shifted, separator)

    width = len(titles) or max(len(row.cells) for row in body)
    body = [Row(line, (cells + [""] * width)[:width]) for line, cells in body]
    return Sheet(table, titles or [""] * width, body, strays, column, locator)


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return []


def _rows(table: Table, separator: str) -> Iterator[tuple[Row, list[str]]]:
    """Each row, and the further lines that a quoted cell of it runs over."""
    reader = csv.reader(table.lines, delimiter=separator, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            if len(cells) > MAX_COLUMNS:
                raise ElasticError(f"{table} has over {MAX_COLUMNS} columns. Put the labels into one column.")
            row = Row(start + table.first_line, [cell.strip() for cell in cells])
            yield row, table.lines[start + 1 : reader.line_num]
            start = reader.line_num
    except csv.Error:  # a cell past the reader's limit
        raise _open_quote(table, start + table.first_line) from None


def _open_quote(table: Table, line: int) -> ElasticError:
    return ElasticError(
        f"Line {line} of {table} opens a quote that it does not close. Close it, or remove it."
    )


class _Candidate(NamedTuple):
    """Of two that find about as many files, the greater is the column of paths."""

    has_suffix: bool
    is_not_masks: bool
    is_titled: bool
    found: int
    rank: tuple[int, int]
    separator: str
    column: int
    cells: list[str]


def _where_the_paths_are(table: Table, roots: list[Path], wanted: str | None) -> tuple[str, int, Locator]:
    """The separator and the column under which most cells name different files."""
    lines = table.lines
    sample = lines[:_SAMPLED_LINES] + lines[_SAMPLED_LINES :: len(lines) // _SAMPLED_LINES + 1]
    locator = Locator(roots)
    best = _best(list(_candidates(sample, table.separators, locator, wanted)))
    if best and 2 * best.found < len(best.cells):  # the images may lie further down
        searcher = Locator(roots, searches=True)
        further = _best(list(_candidates(sample, table.separators, searcher, wanted)))
        if further and further.found > 2 * best.found:
            return further.separator, further.column, searcher
    if best and best.found:
        return best.separator, best.column, locator
    if wanted and not best:
        raise NoImagesError(f"{table} has no column '{wanted}'. Give --path_column a title or a number.")
    if best and (example := next(filter(has_image_suffix, best.cells), None)):
        raise NoImagesError(f"The images that {table} lists are not there, such as '{example}'. {_LAYOUT}")
    folders = some(list(map(str, roots)))
    if table.tab:
        raise NoImagesError(f"{table} names no images in {folders}. {_LAYOUT}")
    raise NoImagesError(
        f"{table} is not a CSV file that names images in {folders}. {_LAYOUT} Save it as UTF-8."
    )


def _best(candidates: list[_Candidate]) -> _Candidate | None:
    """Where an image has many rows, the edges of its boxes may name more files, such as 12.jpg, by chance."""
    if any(c.has_suffix and c.found > max(1, 0.8 * len(set(c.cells[1:]))) for c in candidates):
        candidates = [c for c in candidates if not all(map(str.isdecimal, c.cells[1:]))]
    most = max((candidate.found for candidate in candidates), default=0)
    return max((candidate for candidate in candidates if candidate.found >= 0.8 * most), default=None)


def _candidates(
    lines: list[str], separators: str, locator: Locator, wanted: str | None
) -> Iterator[_Candidate]:
    for rank, separator in enumerate(separators):
        rows = [row[:MAX_COLUMNS] for line in lines if any(row := _cells(line, separator))]
        width = max(map(len, rows), default=0)
        if width < 2:
            continue
        stated = {column_called(wanted, row) for row in rows[:10]} if wanted else range(width)
        for column in filter(stated.__contains__, range(width)):
            cells = [row[column] for row in rows if len(row) > column and row[column]]
            yield _Candidate(
                is_not_masks=not cells or not all(map(sounds_like_mask, cells[1:])),
                has_suffix=any(map(has_image_suffix, cells)),
                is_titled=any(map(_is_path_title, cells[:3])),
                found=len({matches[0] for cell in set(cells) if (matches := locator.matches(cell))}),
                rank=(-rank, -column),
                separator=separator,
                column=column,
                cells=cells,
            )


def _title_row(rows: list[Row], column: int) -> Row | None:
    """The row above the first image with the most words. Others are headings, units or missing images."""

    def likelihood(row: Row) -> tuple[int, bool, int]:
        worded = sum(bool(words(cell)) and truth(cell) is None for cell in row.cells)
        return worded, _is_path_title(row.cells[column]), row.line

    wide = [row for row in rows if len(row.cells) > column and sum(map(bool, row.cells)) > 1]
    return max(wide, key=likelihood, default=None)


def _is_path_title(cell: str) -> bool:
    return not _PATH_WORDS.isdisjoint(words(cell)) and not any(map(str.isdigit, cell))


def _refuse_overflow(table: Table, titles: list[str], rows: list[Row], separator: str) -> None:
    """A separator inside an unquoted cell makes its row longer than the titles, or than other rows."""
    lengths = Counter(len(row.cells) for row in rows if any(row.cells[2:]) or all(row.cells[:2]))
    if titles:
        width = len(titles)
    elif separator == " ":
        width = 2
    else:
        width = max(min(lengths, default=2), 2)
    last_is_spare = lengths[width] and not any(row.cells[-1] for row in rows if len(row.cells) == width)
    used = width - 1 if last_is_spare else width
    for line, cells in rows:
        extra = [cell for cell in cells[used:] if cell and (titles or not split_named(cell))]
        if len(cells) > width and extra:
            raise ElasticError(
                f"Line {line} of {table} has {len(cells)} cells, where {width} are expected. If a name in it "
                f"holds {_SEPARATOR_NAMES[separator]}, put the name in double quotes."
            )
