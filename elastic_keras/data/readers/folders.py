"""A folder of images, labelled by its subfolders or by the tables in it."""

from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from elastic_keras.data.decode import is_image
from elastic_keras.data.readers import packed
from elastic_keras.data.readers.columns import Columns, Roles
from elastic_keras.data.readers.listing import Entry, Listing
from elastic_keras.data.readers.names import split_in, split_named, tidy
from elastic_keras.data.readers.sheet import NoImagesError, Sheet, read_sheet
from elastic_keras.data.readers.table import read_tables, split_by_place
from elastic_keras.data.readers.walk import files_under, image_folders, images_under
from elastic_keras.errors import ElasticError, some, warn

_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
_MOST_WRAPPERS, _MOST_TABLES, _TABLE_DEPTH = 8, 12, 2
_AGREEMENT = 0.9  # of the images, between a table and the folders
_LAYOUTS = "Lay them out as <class>/ or {train,test}/<class>/, or add a CSV file of paths and labels."

Places = dict[Path, tuple[str, str]]
"""Each class folder with its label and its split."""


def read_folder(root: Path, columns: Columns) -> Listing:
    top = _unwrapped(root)
    places, tables = _class_folders(top), _tables(root, top)
    has_classes = len({label for label, split in places.values() if split == "train"}) > 1
    if has_classes and columns == Columns():
        tables = [table for table in tables if not places.keys() & table.parents]
        sheets = [sheet for table in tables for sheet in _if_readable(table, top, columns, ElasticError)]
        if not any(_cuts_across(sheet, places) for sheet in sheets):
            return _from_class_folders(top, places, [str(sheet.file) for sheet in sheets])
    else:
        sheets = [sheet for table in tables for sheet in _if_readable(table, top, columns, NoImagesError)]
    if (
        not sheets
        and "train" in {split for _, split in places.values()}
        and not tables
        and columns == Columns()
    ):
        return _from_class_folders(top, places, [])
    if not sheets:
        raise _no_labels(root, top, tables, columns)
    entries, notes = read_tables(sheets, columns, root)
    listed = {entry.path for entry in entries}
    return Listing.of(entries + [Entry(path, "") for path in images_under(top) if path not in listed], notes)


def _unwrapped(folder: Path, classes: frozenset[str] = frozenset()) -> Path:
    """Down through folders that only wrap one other, as an archive's do."""
    for _ in range(_MOST_WRAPPERS):
        inner = image_folders(folder)
        if len(inner) != 1 or tidy(inner[0].name) in classes or not image_folders(inner[0]):
            break
        [folder] = inner
    return folder


def _class_folders(top: Path) -> Places:
    """A folder called train may be a class. It is a split if it holds classes, or has its like beside it."""
    folders = image_folders(top)
    names = {folder: split_in(folder.name) for folder in folders}
    held_out = {rest for split, rest in names.values() if split not in ("train", None)}
    stems = {
        rest
        for folder, (split, rest) in names.items()
        if split == "train" and (rest in held_out or (not rest and image_folders(folder)))
    }
    if not stems:
        return {folder: (tidy(folder.name), "train") for folder in folders}
    splits = {folder: split for folder, (split, rest) in names.items() if split and rest in {"", *stems}}
    places: Places = {}
    for folder, split in sorted(splits.items(), key=lambda pair: pair[1] != "train"):
        inside = image_folders(_unwrapped(folder, frozenset(label for label, _ in places.values())))
        places.update({sub: (tidy(sub.name), split) for sub in inside})
    return places


def _from_class_folders(top: Path, places: Places, unused_tables: list[str]) -> Listing:
    entries, others, below = [], [], {}
    for folder, path in files_under(list(places)):
        if is_image(path):
            entries.append(Entry(path, *places[folder]))
            below[path] = path.parts[len(folder.parts) : -1]
        else:
            others.append(path.suffix or path.name)
    entries = split_by_place(entries, lambda entry: below[entry.path])

    inside = defaultdict(set)
    for entry in entries:
        inside[entry.label].add(below[entry.path][:1])
    first, *rest = inside.values()
    if (
        rest
        and len(first) > 1
        and all(names == first for names in rest)
        and all(n and not split_named(n[0]) for n in first)
    ):
        shared = some(sorted(name for [name] in first))
        warn(
            f"Every class folder holds {shared}. If those are the classes, give one of the folders in {top}."
        )
    if outside := _outside(top, places):
        warn(f"Ignored the images that lie outside the class folders: {some(outside)}.")
    notes = [f"The classes are the folders in {some(sorted({str(folder.parent) for folder in places}), 4)}."]
    if others:
        notes.append(f"Passed over {len(others)} file(s) that are not images: {some(sorted(set(others)))}.")
    if unused_tables:
        warn(
            f"The folders name the classes, so {some(unused_tables)} is not used. "
            "To use it, give it as --dataset."
        )
    return Listing.of(entries, notes)


def _outside(top: Path, places: Places) -> list[str]:
    above = {parent for folder in places for parent in folder.parents if parent.is_relative_to(top)}
    loose = [path for parent in above for _, path in files_under([parent], 0) if is_image(path)]
    strays = [
        sub for parent in above for sub in image_folders(parent) if sub not in above and sub not in places
    ]
    return sorted(map(str, loose + strays))


def _tables(root: Path, top: Path) -> list[Path]:
    """The nearest ones. A competition's sample answers are not labels, and a run's splits are its own."""
    depth = len(top.relative_to(root).parts) + _TABLE_DEPTH
    found = [path for _, path in files_under([root], depth) if path.suffix.lower() in _TABLE_SUFFIXES]
    found = sorted(found, key=lambda path: (len(path.parts), path))
    ours = ("result.json", "model.keras")
    return [
        path
        for path in found
        if "submission" not in path.stem.lower()
        if path.name != "splits.csv" or not any(path.with_name(name).exists() for name in ours)
    ][:_MOST_TABLES]


def _roots(table: Path, top: Path) -> list[Path]:
    return list(dict.fromkeys([table.parent, top]))


def _if_readable(table: Path, top: Path, columns: Columns, excuse: type[ElasticError]) -> list[Sheet]:
    with suppress(excuse):
        return [read_sheet(table, _roots(table, top), columns.path)]
    return []


def _cuts_across(sheet: Sheet, places: Places) -> bool:
    """Whether a table has plain labels that mix within the folders, which then are only parts or batches."""
    if len(titled := Roles(sheet, Columns()).titled_label) != 1:
        return False
    labels = defaultdict[Path | None, Counter[str]](Counter)
    cells = {row.cells[sheet.path_column]: row.cells[titled[0]] for row in sheet.rows}
    for cell, label in cells.items():
        for path in sheet.locator.matches(cell)[:1]:
            labels[next(filter(places.__contains__, path.parents), None)][label] += 1
    agreeing = sum(max(counts.values()) for counts in labels.values())
    return len(cells) == len(sheet.rows) and agreeing < _AGREEMENT * sum(c.total() for c in labels.values())


def _no_labels(root: Path, top: Path, tables: list[Path], columns: Columns) -> ElasticError:
    files = [path for _, path in files_under([root])]
    if not any(map(is_image, files)):
        archive = next(filter(packed.is_packed, files), None)
        fix = f"Give {archive} itself, or unpack the archives." if archive else _LAYOUTS
        return ElasticError(f"Found no images in {root}. {fix}")
    if tables:
        read_sheet(tables[0], _roots(tables[0], top), columns.path)  # which says what is wrong with it
    if columns != Columns():
        return ElasticError(f"{root} has no table to choose columns from. Leave out those flags.")
    return ElasticError(f"The training images in {root} have no labels. {_LAYOUTS}")
