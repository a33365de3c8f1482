"""A folder of images, labelled by its subfolders or by the tables in it."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from elastic_keras.data.decode import is_image
from elastic_keras.data.readers import packed
from elastic_keras.data.readers.class_folders import Places, find_classes, read_classes, unwrapped
from elastic_keras.data.readers.columns import Columns, Roles
from elastic_keras.data.readers.listing import Entry, Listing
from elastic_keras.data.readers.sheet import NoImagesError, Sheet, read_sheet
from elastic_keras.data.readers.table import entries_of, read_tables
from elastic_keras.data.readers.walk import files_under, images_under
from elastic_keras.errors import ElasticError, some, warn

_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
_RUN_FILES = ("result.json", "model.keras")
_MOST_TABLES, _TABLE_DEPTH = 50, 2
_AGREEMENT = 0.9  # of the images, between a table and the folders
_LAYOUTS = "Lay them out as <class>/ or {train,test}/<class>/, or add a CSV file of paths and labels."


def read_folder(root: Path, columns: Columns) -> Listing:
    top = unwrapped(root)
    places = find_classes(top)
    classes = {label for label, split in places.values() if split in ("", "train")}
    has_classes = len(classes) > 1 and (
        columns.task != "regression" or all(c[-1:].isdigit() for c in classes)
    )
    folders_suffice = has_classes and not columns.label
    sheets, problems = [], []
    for table in _tables(root, top, places if folders_suffice else {}):
        try:
            sheets.append(read_sheet(table, list(dict.fromkeys([table.parent, top])), columns.path))
        except NoImagesError as error:
            problems.append(error)
        except ElasticError as error:
            if not folders_suffice:
                raise
            warn(f"Passed over a table. {error}")

    other_task = columns.task in ("multilabel", "regression")
    if sheets and (other_task or not folders_suffice or any(_cuts_across(sheet, places) for sheet in sheets)):
        return read_tables(sheets, columns, root, images_under(top))
    if not sheets and columns != Columns():
        raise next(iter(problems), ElasticError(f"{root} has no table. Leave out the flags for columns."))
    if not classes or (problems and not folders_suffice):
        raise next(iter(problems), None) or _no_labels(root)
    entries, notes = read_classes(top, places)
    for sheet in sheets:
        entries = _with_splits_and_groups(entries, Roles(sheet, replace(columns, label="none")), notes)
    return Listing.of(entries, notes, columns.task)


def _tables(root: Path, top: Path, not_inside: Places) -> list[Path]:
    """The nearest first. A competition's sample answers are not labels, and a run's splits are its own."""
    depth = len(top.relative_to(root).parts) + _TABLE_DEPTH
    found = [
        path
        for _, path in files_under([root], depth)
        if path.suffix.lower() in _TABLE_SUFFIXES and not not_inside.keys() & path.parents
        if "submission" not in path.stem.lower()
        if path.name not in ("splits.csv", "doubts.csv")
        or not any(map(Path.exists, map(path.with_name, _RUN_FILES)))
    ]
    if len(found) > _MOST_TABLES:
        warn(f"{root} holds {len(found)} tables, and only the nearest {_MOST_TABLES} were read.")
    return sorted(found, key=lambda path: (len(path.parts), len(path.name), path))[:_MOST_TABLES]


def _cuts_across(sheet: Sheet, places: Places) -> bool:
    """Whether a table has labels of its own that mix within the folders, which then are only parts."""
    if len(titled := Roles(sheet, Columns()).titled_label) != 1:
        return False
    cells = {row.cells[sheet.path_column]: row.cells[titled[0]] for row in sheet.rows}
    if len(cells) < len(sheet.rows) or {label for label, _ in places.values()}.intersection(cells.values()):
        return False  # it lists boxes, or a model's answers
    labels = defaultdict[Path | None, Counter[str]](Counter)
    for cell, label in cells.items():
        for path in sheet.locator.matches(cell)[:1]:
            labels[next(filter(places.__contains__, path.parents), None)][label] += 1
    agreeing = sum(max(counts.values()) for counts in labels.values())
    return agreeing < _AGREEMENT * sum(counts.total() for counts in labels.values())


def _with_splits_and_groups(entries: list[Entry], roles: Roles, notes: list[str]) -> list[Entry]:
    """What a table adds to class folders. It adds to the `notes` too."""
    if not (roles.split or roles.group):
        warn(f"The folders name the classes, so {roles.sheet.file} is not used. See --label_column.")
        return entries
    notes.append(roles.describe())
    rows = {row.path: row for row in entries_of(roles)}
    if missing := [str(entry.path) for entry in entries if entry.path not in rows]:
        warn(f"{roles.sheet.file} lacks {len(missing)} of the images: {some(missing)}.")
    pairs = ((entry, rows.get(entry.path, entry)) for entry in entries)
    return [own._replace(split=own.split or row.split, group=own.group or row.group) for own, row in pairs]


def _no_labels(root: Path) -> ElasticError:
    files = [path for _, path in files_under([root])]
    if any(map(is_image, files)):
        return ElasticError(f"The training images in {root} have no labels. {_LAYOUTS}")
    archive = next(filter(packed.is_packed, files), None)
    fix = f"Give {archive} itself, or unpack the archives." if archive else _LAYOUTS
    return ElasticError(f"Found no images in {root}. {fix}")
