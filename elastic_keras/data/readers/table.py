"""Labels in tables, as spreadsheets, Kaggle, Roboflow and Hugging Face write them."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from elastic_keras.data.decode import has_image_suffix
from elastic_keras.data.readers.columns import Columns, Roles, shows_lists
from elastic_keras.data.readers.listing import Entry, Form, Listing, split_by_place, without_lone_split
from elastic_keras.data.readers.masks import masks_among, warn_of_masks
from elastic_keras.data.readers.names import (
    is_missing,
    labels_in,
    means_unlabelled,
    split_in,
    split_named,
    tidy,
    truth,
)
from elastic_keras.data.readers.sheet import Row, Sheet
from elastic_keras.data.readers.table_files import Table
from elastic_keras.data.readers.tags import are_joined_by, are_lists, as_list
from elastic_keras.errors import ElasticError, some, warn
from elastic_keras.tasks.detection.text import looks_like_text

_WESTERN_MARKS = "°€£©®\u00d7\u2013\u2019"


def read_tables(
    sheets: list[Sheet], columns: Columns, root: Path | None = None, images: Iterable[Path] = ()
) -> Listing:
    """Of tables found under a `root`, names and places give splits. Other `images` there have no label."""

    def split_of(sheet: Sheet) -> str:
        if not root:
            return ""
        file = sheet.table.file
        names = [sheet.table.tab, file.stem, *reversed(file.relative_to(root).parts[:-1])]
        return next(filter(None, (split_in(name).split for name in names)), "")

    def rank(sheet: Sheet) -> tuple[bool, bool]:
        return split_of(sheet) not in ("train", ""), not Roles(sheet, Columns()).titled_label

    first, *others = sorted(sheets, key=rank)
    main = Roles(first, columns)
    tables = [main, *(Roles(sheet, columns, main) for sheet in others)]
    form = columns.form or _form_of(main)
    entries = entries_of(main, split_of(first), form)
    for roles in tables[1:]:
        entries = _merged(entries, entries_of(roles, split_of(roles.sheet), form), roles.sheet.table)
    if columns.split is None:
        entries = split_by_place(entries, partial(_folders_around, first.locator.roots))
    if not main.split:
        entries = without_lone_split(entries)
    listed = {entry.path: None for entry in entries}
    masks = masks_among(listed)
    warn_of_masks(masks)
    entries = [entry for entry in entries if entry.path not in masks]
    entries += [Entry(path, "") for path in images if path not in listed]
    listing = Listing.of(entries, [roles.describe() for roles in tables], form)
    title = first.titles[main.label[0]] if main.label else ""
    mentioned = {label for roles in tables for label in _mentioned(roles)} if form == "list" else set()
    return replace(listing, title=title, mentioned=tuple(sorted(mentioned)))


def _mentioned(roles: Roles) -> list[str]:
    """The labels that have a column. One in which nobody has written anything says nothing."""
    columns = _tick_columns(roles) if roles.has_ticks else []
    return [roles.sheet.titles[c] for c in columns if any(row.cells[c] for row in roles.sheet.rows)]


def _form_of(roles: Roles) -> Form:
    rows = roles.sheet.rows
    if roles.has_ticks:
        several = sum(sum(bool(truth(row.cells[column])) for column in roles.label) > 1 for row in rows)
        return "list" if shows_lists(several, len(rows)) else "name"
    if len(roles.label) > 1:  # the user has named several columns of names
        return "list"
    cells = set(labels_in(row.cells[column] for column in roles.label for row in rows).values()) - {""}
    if all(map(looks_like_text, cells)) and cells - {"{}"}:
        return "boxes"
    if any(not cell.replace(",", "").isdigit() for cell in cells) and are_lists(cells):  # 1,5 is a number
        return "list"
    if are_joined_by(" ", cells):
        warn(
            f"Each label in {roles.sheet.table} is one class. If its words are labels, add --task multilabel."
        )
    return "name"


def _tick_columns(roles: Roles) -> list[int]:
    """Roboflow gives the images without a label a column too."""
    return [column for column in roles.label if not means_unlabelled(roles.sheet.titles[column])]


def _merged(earlier: list[Entry], later: list[Entry], table: Table) -> list[Entry]:
    """An image keeps its earlier label. If the later table holds it out, it leaves the training images."""
    known = {entry.path: entry.label for entry in earlier if entry.label}
    again = [entry for entry in later if entry.label and entry.path in known]
    if disputed := [str(entry.path) for entry in again if entry.label != known[entry.path]]:
        warn(
            f"Ignored {len(disputed)} label(s) in {table} that differ from another table's: {some(disputed)}."
        )
    held_out = {entry.path: entry.split for entry in again if entry.split not in ("train", "")}
    kept = [entry._replace(split=held_out.get(entry.path, entry.split)) for entry in earlier]
    return kept + [entry for entry in later if entry.path not in known]


def _folders_around(roots: list[Path], entry: Entry) -> tuple[str, ...]:
    """Below the table's roots, and without the class's own folder, which may be called 'valid'."""
    parts = entry.path.parts[:-1]
    if entry.path.is_absolute() and not roots[0].is_absolute():
        return ()
    inside = [parts[len(root.parts) :] for root in roots if parts[: len(root.parts)] == root.parts]
    parts = max(inside, key=len, default=())
    return parts[:-1] if parts and parts[-1].casefold() == entry.label.casefold() else parts


def placed_rows(roles: Roles, labels: list[str], usual_split: str) -> list[Entry]:
    """Each row's image, with its one of the `labels`, its split and its group."""
    sheet = roles.sheet
    if strays := [f"line {line} ({' '.join(cells).strip()[:40]})" for line, cells in sheet.strays]:
        warn(f"Ignored {len(strays)} row(s) of {sheet.table} that name no image: {some(strays)}.")
    groups = labels_in(row.cells[column] for column in roles.group for row in sheet.rows)
    entries = []
    for row, label in zip(sheet.rows, labels, strict=True):
        split = _split(roles, row) or usual_split
        group = "".join(groups[row.cells[column]] for column in roles.group)
        where = f"on line {row.line} of {sheet.table}" if label else ""
        path = sheet.locator.file([row.cells[sheet.path_column]], where, split, label)
        entries.append(Entry(path, label, split, group))
    return entries


def entries_of(roles: Roles, usual_split: str = "", form: Form = "name") -> list[Entry]:
    sheet = roles.sheet
    if len(roles.label) > 1 and form != "list" and (form == "number" or not roles.has_ticks):
        raise ElasticError(f"This task learns one column of {sheet.table}. Name it with --label_column.")
    labels = _lists(roles) if form == "list" else _labels(roles)
    _check_labels(sheet.table, set(labels) - {""})
    entries = placed_rows(roles, labels, usual_split)
    if form == "list":  # a held-out split whose cells are all empty has yet to be labelled
        labelled = {
            entry.split
            for entry, row in zip(entries, sheet.rows, strict=True)
            if any(row.cells[c] or entry.split in ("", "train") for c in roles.label)
        }
        entries = [entry if entry.split in labelled else entry._replace(label="") for entry in entries]
    marked = sum(entry.split == "validation" for entry in entries)
    if roles.split and len(entries) > marked > len(entries) / 2:
        warn(
            f"{sheet.name(roles.split[0])} in {sheet.table} sets {marked} of {len(entries)} images aside for "
            "validation. If that column is no split, add --split_column none."
        )
    return entries


def _labels(roles: Roles) -> list[str]:
    sheet = roles.sheet
    if len(roles.label) == 1:
        cells = [row.cells[roles.label[0]] for row in sheet.rows]
        meaning = labels_in(cells)
        if marks := sorted(f"'{cell}'" for cell, label in meaning.items() if cell and not label):
            warn(f"In {sheet.table}, {some(marks)} counts as no label. For a class, put a ' in front of it.")
        return [
            "" if meaning[cell].lower() in ("unlabeled", "unlabelled") else meaning[cell] for cell in cells
        ]
    classes = _tick_columns(roles)
    labels = []
    for line, cells in sheet.rows:
        if len(ticked := [sheet.titles[column] for column in classes if truth(cells[column])]) > 1:
            raise ElasticError(
                f"Line {line} of {sheet.table} gives an image several classes: {some(ticked)}. Correct the "
                "line, or add --task multilabel if an image can have several."
            )
        labels.append("".join(ticked))
    if classes and (unticked := labels.count("")):
        warn(
            f"{unticked} row(s) of {sheet.table} tick no class. If they are a class, give them a column too, "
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
    columns = _tick_columns(roles)
    ticks = ({sheet.titles[column]: truth(row.cells[column]) for column in columns} for row in sheet.rows)
    return ["" if None in row.values() else as_list(filter(row.__getitem__, row)) for row in ticks]


def _check_labels(table: Table, labels: set[str]) -> None:
    if len(labels) > 1 and all(map(has_image_suffix, labels)):
        raise ElasticError(
            f"The labels in {table} are images, such as '{min(labels)}'. Masks give a photo no class. "
            "Name the column of classes with --label_column."
        )
    accented = sorted(label for label in labels if not label.isascii())
    if table.is_unicode or not accented:
        return
    if foreign := [label for label in accented if not _is_western(label)]:
        raise ElasticError(
            f"{table} is neither Unicode nor Windows-1252, in which a label would be '{foreign[0]}'. "
            "Save it as UTF-8, or give the workbook itself."
        )
    warn(f"Read {table} as Windows-1252. If {some(accented)} is misspelt, save it as UTF-8.")


def _is_western(label: str) -> bool:
    has_plain_letter = any(mark.isascii() and mark.isalnum() for mark in label)
    return has_plain_letter and all(
        mark.isascii() or mark.isalpha() or mark in _WESTERN_MARKS for mark in label
    )


def _split(roles: Roles, row: Row) -> str:
    sheet = roles.sheet
    unticked = ""
    for column in roles.split:
        cell = tidy(row.cells[column])
        title = split_named(sheet.titles[column])
        if is_missing(cell):
            continue
        if named := split_named(cell):
            return named
        if not title or truth(cell) is None:
            raise ElasticError(
                f"Line {row.line} of {sheet.table} puts an image in the split '{cell}'. Use train, "
                "validation or test; or ignore that column with --split_column none."
            )
        if truth(cell):
            return title
        if title == "train":
            unticked = "test"
    return unticked
