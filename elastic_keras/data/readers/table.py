"""Labels in tables, as spreadsheets, Kaggle, Roboflow and Hugging Face write them."""

import re
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path

from elastic_keras.data.readers.columns import Columns, Roles
from elastic_keras.data.readers.listing import Entry, Listing, split_by_place
from elastic_keras.data.readers.locate import parts_of
from elastic_keras.data.readers.names import is_missing, labels_in, split_in, split_named, tidy, truth
from elastic_keras.data.readers.sheet import Row, Sheet
from elastic_keras.data.readers.tags import are_joined_by, are_lists, as_list
from elastic_keras.errors import ElasticError, some, warn

_FEWEST_MULTIPLE = 3
_NO_CLASS = {"unlabeled", "unlabelled"}  # Roboflow gives such images a column
# No label in a Western language looks like this.
_GARBLED = re.compile(r"[^\0-\x7f]{3}|^[^\0-\x7f]{2}$|^[‘’“”•–—]|[\x80-\x9f¡-¨ª-¬¯±³´¶-¹»-¿÷ƒ‚„†‡ˆ‰‹›˜]")  # noqa: RUF001


def read_tables(
    sheets: list[Sheet], columns: Columns, root: Path | None = None, images: Iterable[Path] = ()
) -> Listing:
    """Of tables found under a `root`, names and places give splits. Other `images` there have no label."""

    def split_of(sheet: Sheet) -> str:
        names = [*sheet.file.relative_to(root).parts[:-1], sheet.file.stem] if root else []
        return next(filter(None, (split_in(name)[0] for name in reversed(names))), "")

    def rank(sheet: Sheet) -> tuple[bool, bool]:
        return split_of(sheet) not in ("train", ""), not Roles(sheet, Columns()).titled_label

    first, *others = sorted(sheets, key=rank)
    main = Roles(first, columns)
    tables = [main, *(Roles(sheet, columns, main) for sheet in others)]
    task = columns.task or _task_of(main)
    entries = entries_of(main, split_of(first), task)
    for roles in tables[1:]:
        entries = _merged(entries, entries_of(roles, split_of(roles.sheet), task), roles.sheet.file)
    if columns.split is None:
        entries = split_by_place(entries, partial(_folders_around, first.locator.roots))
    if not main.split and all(entry.split not in ("train", "") for entry in entries):  # a lone test.csv
        entries = [entry._replace(split="") for entry in entries]
    listed, title = {entry.path for entry in entries}, "".join(first.titles[c] for c in main.label[:1])
    entries += [Entry(path, "") for path in images if path not in listed]
    return Listing.of(entries, [roles.describe() for roles in tables], task, title)


def _task_of(roles: Roles) -> str:
    """Several labels per image, where a slip of the finger cannot explain them."""
    rows = roles.sheet.rows
    if roles.has_ticks:
        several = sum(sum(bool(truth(row.cells[column])) for column in roles.label) > 1 for row in rows)
        return "multilabel" if several >= max(_FEWEST_MULTIPLE, len(rows) / 100) else "multiclass"
    if len(roles.label) > 1:  # the user has named several columns of names
        return "multilabel"
    cells = set(labels_in(row.cells[column] for column in roles.label for row in rows).values()) - {""}
    if any(not cell.replace(",", "").isdigit() for cell in cells) and are_lists(cells):  # 1,5 is a number
        return "multilabel"
    if are_joined_by(" ", cells):
        warn(
            f"Each label in {roles.sheet.file} is one class. If its words are labels, add --task multilabel."
        )
    return "multiclass"


def _merged(earlier: list[Entry], later: list[Entry], file: Path) -> list[Entry]:
    """An image keeps its earlier label. If the later table holds it out, it leaves the training images."""
    known = {entry.path: entry.label for entry in earlier if entry.label}
    again = [entry for entry in later if entry.label and entry.path in known]
    if disputed := [str(entry.path) for entry in again if entry.label != known[entry.path]]:
        warn(
            f"Ignored {len(disputed)} label(s) in {file} that differ from another table's: {some(disputed)}."
        )
    held_out = {entry.path: entry.split for entry in again if entry.split not in ("train", "")}
    kept = [entry._replace(split=held_out.get(entry.path, entry.split)) for entry in earlier]
    return kept + [entry for entry in later if entry.path not in known]


def _folders_around(roots: list[Path], entry: Entry) -> tuple[str, ...]:
    """Below the table's roots, and without the class's own folder, which may be called 'valid'."""
    parts = entry.path.parts[:-1]
    inside = [parts[len(root.parts) :] for root in roots if parts[: len(root.parts)] == root.parts]
    parts = max(inside, key=len, default=()) if not entry.path.is_absolute() or roots[0].is_absolute() else ()
    return parts[:-1] if parts and parts[-1].casefold() == entry.label.casefold() else parts


def entries_of(roles: Roles, usual_split: str = "", task: str = "multiclass") -> list[Entry]:
    sheet = roles.sheet
    if strays := [f"line {line} ({' '.join(cells).strip()[:40]})" for line, cells in sheet.strays]:
        warn(f"Ignored {len(strays)} row(s) of {sheet.file} that name no image: {some(strays)}.")
    if len(roles.label) > 1 and task != "multilabel" and (task == "regression" or not roles.has_ticks):
        raise ElasticError(f"The task {task} learns one column of {sheet.file}. Name it with --label_column.")
    labels = _lists(roles) if task == "multilabel" else _labels(roles)
    _check_spelling(sheet, set(labels))
    groups = labels_in(row.cells[column] for column in roles.group for row in sheet.rows)
    entries = []
    for row, label in zip(sheet.rows, labels, strict=True):
        split = _split(roles, row) or usual_split
        group = "".join(groups[row.cells[column]] for column in roles.group)
        entries.append(Entry(_file(sheet, row, label, split or "train"), label, split, group))
    if task == "multilabel":  # a held-out split whose cells are all empty has yet to be labelled
        labelled = {
            entry.split
            for entry, row in zip(entries, sheet.rows, strict=True)
            if any(row.cells[c] or entry.split in ("", "train") for c in roles.label)
        }
        entries = [entry if entry.split in labelled else entry._replace(label="") for entry in entries]
    marked = sum(entry.split == "validation" for entry in entries)
    if roles.split and len(entries) > marked > len(entries) / 2:
        warn(
            f"{sheet.name(roles.split[0])} in {sheet.file} sets {marked} of {len(entries)} images aside for "
            "validation. If that column is no split, add --split_column none."
        )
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
                f"Line {line} of {sheet.file} gives an image several classes: {some(ticked)}. Correct the "
                "line, or add --task multilabel if an image can have several."
            )
        labels.append("".join(ticked))
    if classes and (unticked := labels.count("")):
        warn(
            f"{unticked} row(s) of {sheet.file} tick no class. If they are a class, give them a column too, "
            "or add --task multilabel."
        )
    return labels


def _lists(roles: Roles) -> list[str]:
    """An empty cell says that a label is absent. One such as NA says nothing, so its row is left out."""
    sheet = roles.sheet
    if not roles.has_ticks:
        given = ([row.cells[column] for column in roles.label] for row in sheet.rows)
        cells = [";".join(cell for cell in row if len(row) == 1 or not is_missing(cell)) for row in given]
        meaning = labels_in(cells)
        return [meaning[cell] if tidy(cell) not in ("", "-") else as_list([]) for cell in cells]
    columns = [column for column in roles.label if sheet.titles[column].lower() not in _NO_CLASS]
    ticks = ({sheet.titles[column]: truth(row.cells[column]) for column in columns} for row in sheet.rows)
    return ["" if None in row.values() else as_list(filter(row.__getitem__, row)) for row in ticks]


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
        if len(found) > 1:
            found = [path for path in found if any(map(fits, path.parts[-4:-1]))] or found
    if len(found) > 1 and label:
        raise ElasticError(
            f"'{cell}' on line {row.line} of {sheet.file} could be {found[0]} or {found[1]}. "
            "Write the whole path there, or point --data_dir at the right folder."
        )
    return found[0]
