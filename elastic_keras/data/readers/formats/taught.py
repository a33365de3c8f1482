"""The table that `teach` keeps in a folder. It outranks the folder's other labels, from which it began."""

import csv
import hashlib
import re
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from elastic_keras.common.files import write_table
from elastic_keras.data.known import TRAIN
from elastic_keras.data.readers import table_files
from elastic_keras.data.readers.columns import Columns
from elastic_keras.data.readers.listing import Entry, Listing
from elastic_keras.data.readers.names import (
    as_cell,
    is_generic,
    labels_in,
    means_unlabelled,
    split_named,
    tidy,
)
from elastic_keras.data.readers.source import Source
from elastic_keras.data.readers.videos import live_photo_clips
from elastic_keras.errors import ElasticError, some, warn
from elastic_keras.tasks.detection.text import boxes_in

TABLE = "teach-labels.csv"
DRAWN = "drawn"
"""The origin of a label whose photo was drawn at random."""
CHOSEN = "chosen"
"""That of one whose photo the model chose, or that came from what its choices had left."""
_HIDDEN_SHARE = 0.2


class Row(NamedTuple):
    """`path` starts from the folder. Its `mark` keeps a photo from being offered again.

    Beside its class, it may have the text of its `boxes`. They are a `draft` until no object lacks one.
    """

    path: str
    label: str = ""
    split: str = ""
    group: str = ""
    origin: str = ""
    mark: str = ""
    boxes: str = ""
    draft: str = ""

    @property
    def work(self) -> tuple[str, str, str]:
        """All that the user has said of what the photo shows."""
        return self.label, self.boxes, self.draft

    @property
    def is_held_out(self) -> bool:
        return self.split in ("validation", "test")

    @property
    def is_hidden(self) -> bool:
        """Whether the model chooses photos without knowing this label, which can therefore judge it."""
        is_spared = not self.origin and lot_of(self.path) < _HIDDEN_SHARE
        return self.origin == DRAWN or self.is_held_out or is_spared


USUAL_COLUMNS = Row._fields.index("boxes")
"""A table without boxes has only so many."""
_TITLES = re.compile(r"\W+".join(Row._fields[:USUAL_COLUMNS]))


@cache
def lot_of(path: str) -> float:
    """A photo's place in a random order, from 0 to 1."""
    return int.from_bytes(hashlib.sha256(ascii(path).encode()).digest()[:7], "big") / 2**56


def fair_rows(labelled: Collection[Row]) -> list[Row]:
    """Those that a score may be taken on."""
    if any(row.origin == CHOSEN for row in labelled):
        return [row for row in labelled if row.is_hidden]
    return list(labelled)


def read(source: Source) -> Listing | None:
    file = _table_of(source)
    if not file or source.columns != Columns():
        return None
    root = source.images or file.parent
    rows = rows_in(file)
    if source.is_folder:
        clips = live_photo_clips(source.files)
        photos = [each for each in source.files if source.folders.is_photo(each) and each not in clips]
        rows += rows_of_new([photo.relative_to(file.parent).as_posix() for photo in photos], rows)
    form = source.columns.form
    if not form and _have_only_boxes(rows):
        form = "boxes"
    if form == "boxes":
        rows = [row._replace(label=row.boxes, origin="") for row in rows]
    labelled = [row for row in rows if row.label]
    if form == "boxes" and not labelled:
        raise ElasticError(f"No photo in {file} has its boxes yet. Draw some in teach, and press Done.")
    gone = {row.path for row in labelled if not (root / row.path).is_file()}
    if gone:
        warn(f"Left out {len(gone)} image(s) of {file} that are gone: {some(sorted(gone))}.")
    fair = set(fair_rows(labelled))
    if len(fair) < len(labelled):
        warn(
            "Label next chose some of these images for being hard, so the estimated score errs low. "
            "Only images that had no part in that choice are set aside for the test."
        )
    entries = [
        Entry(root / row.path, row.label, row.split, row.group, may_test=row in fair)
        for row in labelled
        if row.path not in gone
    ]
    notes = [f"The labels are those that teach keeps in {file}."]
    if len(labelled) < len(rows):
        notes.append(f"Left out {len(rows) - len(labelled)} image(s) that have no label yet.")
    return Listing.of(entries, notes, form)


def _have_only_boxes(rows: Collection[Row]) -> bool:
    return any(row.boxes or row.draft for row in rows) and not any(row.label for row in rows)


def _table_of(source: Source) -> Path | None:
    if not source.is_folder:
        is_ours = source.path.name == TABLE or _TITLES.match(table_files.start_of(source.path))
        return source.path if is_ours else None
    file = next((file for file in source.markers(TABLE) if file.name == TABLE), None)
    return file if file and all(other.is_relative_to(file.parent) for other in source.files) else None


def rows_in(file: Path) -> list[Row]:
    """As we wrote them, or as a spreadsheet has saved them again."""
    [table] = table_files.tables_in(file)
    separator = max(",;\t", key="".join(table.lines[:1]).count)
    try:
        titles, *lines = list(csv.reader(table.lines, delimiter=separator, strict=True)) or [[]]
    except csv.Error as error:
        raise ElasticError(f"{file} is damaged: {error}. Correct it, or restore it from a copy.") from None
    titles = [tidy(title).lower() for title in titles]
    if not {"path", "label"} <= set(titles) <= {"", *Row._fields}:
        raise ElasticError(
            f"The columns of {file} must be {', '.join(Row._fields)}. Put those back, and remove any others."
        )
    records = [dict(zip(titles, cells, strict=False)) for cells in lines]
    labels = labels_in(record.get("label", "") for record in records)
    groups = labels_in(record.get("group", "") for record in records)
    return [
        Row(
            record["path"].removeprefix("./"),
            labels[record.get("label", "")],
            split_named(record.get("split", "")),
            groups[record.get("group", "")],
            tidy(record.get("origin", "")),
            tidy(record.get("mark", "")),
            _boxes_cell(record, "boxes", file),
            _boxes_cell(record, "draft", file),
        )
        for record in records
        if record.get("path")
    ]


def _boxes_cell(record: dict[str, str], title: str, file: Path) -> str:
    cell = tidy(record.get(title, ""))
    try:
        is_sound = not cell or all(box.name for box in boxes_in(cell))
    except ElasticError:
        is_sound = False
    if not is_sound:
        raise ElasticError(
            f"The cell '{title}' of {record['path']} in {file} is damaged. Empty it, or write it in shares "
            'of the photo, as in {"nut":[[0.1,0.2,0.3,0.4]]}.'
        )
    return cell


def write_rows(file: Path, rows: Collection[Row]) -> None:
    """A spreadsheet takes none of the cells for a formula."""
    text = cache(as_cell)
    columns = None if any(row.boxes or row.draft for row in rows) else USUAL_COLUMNS

    def cells(row: Row) -> list[str]:
        is_plain = row.path[0].isalnum() or row.path[0] == "/"
        return [row.path if is_plain else f"./{row.path}", *map(text, row[1:columns])]

    write_table(file, [Row._fields[:columns], *map(cells, rows)])


def rows_of_new(paths: Iterable[str], rows: Collection[Row]) -> list[Row]:
    """For the paths that have no row. A photo that is put into a class's folder gets that class."""
    known = {row.path for row in rows}
    new = [path for path in paths if path not in known]
    if not new or _have_only_boxes(rows):
        return list(map(Row, new))
    listed = [(PurePosixPath(row.path).parent, row) for row in rows]
    folders = {folder for folder, _ in listed}
    splits = {folder.parent: row.split for folder, row in listed if row.label == tidy(folder.name) != ""}
    classes = {row.label for row in rows} - {""}

    @cache
    def row_in(folder: PurePosixPath) -> Row:
        name = tidy(folder.name)
        place = folder.parent
        split = splits.get(place)
        if split is None and (name in classes or not classes):  # else the folders may be albums
            split = _split_at(place)
        is_new_class = name and folder not in folders and not means_unlabelled(name) and not is_generic(name)
        is_class = name in classes or is_new_class
        return Row("", name, split) if is_class and split is not None else Row("")

    return [row_in(PurePosixPath(path).parent)._replace(path=path) for path in new]


def _split_at(place: PurePosixPath) -> str | None:
    """As a row has it. None unless the place is the taught folder, or one in it that is named for a split."""
    if not place.parts:
        return ""
    split = split_named(place.name) if len(place.parts) == 1 else ""
    return {"": None, TRAIN: ""}.get(split, split)
