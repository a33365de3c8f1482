"""Labels in tables, as spreadsheets, Kaggle, Roboflow and Hugging Face write them."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from elastic_keras.data.readers.columns import Columns, Roles
from elastic_keras.data.readers.listing import Entry
from elastic_keras.data.readers.locate import parts_of
from elastic_keras.data.readers.names import is_missing, labels_in, split_in, split_named, tidy, truth
from elastic_keras.data.readers.sheet import Row, Sheet
from elastic_keras.errors import ElasticError, some, warn

_NO_CLASS = {"unlabeled", "unlabelled"}  # Roboflow gives such images a column
# No label in a Western language looks like this.
_GARBLED = re.compile(r"[^\0-\x7f]{3}|^[^\0-\x7f]{2}$|^[‘’“”•–—]|[\x80-\x9f¡-¨ª-¬¯±³´¶-¹»-¿÷ƒ‚„†‡ˆ‰‹›˜]")  # noqa: RUF001


def read_tables(
    sheets: list[Sheet], columns: Columns, root: Path | None = None
) -> tuple[list[Entry], list[str]]:
    """The entries, and notes for the user. Of tables found under a `root`, names and places give splits."""

    def split_of(sheet: Sheet) -> str | None:
        names = [*sheet.file.relative_to(root).parts[:-1], sheet.file.stem] if root else []
        return next(filter(None, (split_in(name)[0] for name in reversed(names))), None)

    def rank(sheet: Sheet) -> tuple[bool, bool, bool]:
        titled = Roles(sheet, Columns()).titled_label
        return split_of(sheet) not in ("train", None), not titled, split_of(sheet) is None

    first, *others = sorted(sheets, key=rank)
    main = Roles(first, columns)
    tables = [main, *(Roles(sheet, columns, main) for sheet in others)]
    entries: dict[Path, list[Entry]] = {}
    for roles in tables:  # where two tables label an image, the first counts
        known = {path for path, found in entries.items() if any(entry.label for entry in found)}
        for entry in _entries(roles, split_of(roles.sheet)):
            if entry.path not in known or (entry.split != "train" and entry.label):
                entries.setdefault(entry.path, []).append(entry)
    found = [entry for same in entries.values() for entry in _outside_general_lists(same, split_of(first))]
    if columns.split is None and not any(roles.split for roles in tables):
        found = split_by_place(found, lambda entry: entry.path.parts[-4:-1])
    if not any(entry.split == "train" for entry in found) and not main.split:
        found = [entry._replace(split="train") for entry in found]
    return found, [roles.describe() for roles in tables]


def _outside_general_lists(same: list[Entry], main_split: str | None) -> list[Entry]:
    """With all.csv and test.csv, an image that both list is a test image."""
    return [entry for entry in same if main_split or entry.split != "train"] or same


def split_by_place(entries: list[Entry], folders: Callable[[Entry], tuple[str, ...]]) -> list[Entry]:
    """Unsplit entries get the splits that their `folders` are named after, if all have one."""
    named = cache(lambda names: next(filter(None, map(split_named, reversed(names))), ""))
    splits = [named(folders(entry)) for entry in entries]
    if {entry.split for entry in entries} != {"train"} or "" in splits or "train" not in splits:
        return entries
    return [entry._replace(split=split) for entry, split in zip(entries, splits, strict=True)]


def _entries(roles: Roles, usual_split: str | None) -> list[Entry]:
    sheet = roles.sheet
    if strays := [f"line {line} ({' '.join(cells).strip()[:40]})" for line, cells in sheet.strays]:
        warn(f"Ignored {len(strays)} row(s) of {sheet.file} that name no image: {some(strays)}.")
    labels = _labels(roles)
    _check_spelling(sheet, set(labels))
    groups = labels_in(row.cells[column] for column in roles.group for row in sheet.rows)
    entries = []
    for row, label in zip(sheet.rows, labels, strict=True):
        split = _split(roles, row) or usual_split or "train"
        group = "".join(groups[row.cells[column]] for column in roles.group)
        entries.append(Entry(_file(sheet, row, label, split), label, split, group))
    return entries


def _labels(roles: Roles) -> list[str]:
    sheet = roles.sheet
    if len(roles.label) == 1:
        cells = [row.cells[roles.label[0]] for row in sheet.rows]
        meaning = labels_in(cells)
        if marks := sorted(f"'{cell}'" for cell, label in meaning.items() if cell and not label):
            warn(f"In {sheet.file}, {some(marks)} counts as no label. For a class, put a ' in front of it.")
        return [meaning[cell] for cell in cells]
    classes = [column for column in roles.label if sheet.titles[column].lower() not in _NO_CLASS]
    labels = []
    for line, cells in sheet.rows:
        if len(ticked := [sheet.titles[column] for column in classes if truth(cells[column])]) > 1:
            raise ElasticError(
                f"Line {line} of {sheet.file} gives an image several classes: {some(ticked)}. An image can "
                "have only one. Correct the line, or learn one column with --label_column."
            )
        labels.append("".join(ticked))
    return labels


def _check_spelling(sheet: Sheet, labels: set[str]) -> None:
    """Only Unicode says which letters its bytes stand for."""
    if not sheet.is_unicode and (doubtful := sorted(label for label in labels if not label.isascii())):
        if garbled := list(filter(_GARBLED.search, doubtful)):
            raise ElasticError(
                f"The labels in {sheet.file} come out garbled, such as '{garbled[0]}'. Save it as UTF-8."
            )
        warn(f"Read {sheet.file} as Windows-1252. If {some(doubtful)} is misspelt, save it as UTF-8.")


_split_named = cache(split_named)


def _split(roles: Roles, row: Row) -> str | None:
    sheet, unticked = roles.sheet, None
    for column in roles.split:
        cell, title = tidy(row.cells[column]), _split_named(sheet.titles[column])
        if is_missing(cell):
            continue
        if named := _split_named(cell):
            return named
        if not title or truth(cell) is None:
            raise ElasticError(
                f"Line {row.line} of {sheet.file} puts an image in the split '{cell}'. Use train, validation "
                "or test; or ignore that column with --split_column none."
            )
        if truth(cell):
            return title
        unticked = "test" if title == "train" else unticked
    return unticked


def _file(sheet: Sheet, row: Row, label: str, split: str) -> Path:
    """Or where it should be. Of several with its name, its split's and its class's folders decide."""
    cell = row.cells[sheet.path_column]
    found = sheet.locator.matches(cell) or [sheet.locator.roots[0].joinpath(*parts_of(cell))]
    for fits in (
        lambda name: split_in(name)[0] == split,
        lambda name: split == "validation" and split_in(name)[0] == "train",
        lambda name: tidy(name) == label,
    ):
        found = [path for path in found if found[1:] and any(map(fits, path.parts[-4:-1]))] or found
    if found[1:] and label:
        raise ElasticError(
            f"'{cell}' on line {row.line} of {sheet.file} could be {found[0]} or {found[1]}. "
            "Write the whole path there, or point --data_dir at the right folder."
        )
    return found[0]
