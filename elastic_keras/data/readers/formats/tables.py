"""Tables of paths and labels: one that the user gave, or those in a folder."""

from collections import Counter, defaultdict
from pathlib import Path

from elastic_keras.data.readers.columns import Columns, Roles
from elastic_keras.data.readers.listing import Listing
from elastic_keras.data.readers.sheet import Sheet
from elastic_keras.data.readers.source import Source
from elastic_keras.data.readers.table import read_tables
from elastic_keras.errors import ElasticError

_AGREEMENT = 0.9  # of the images, between a table and the folders


def read(source: Source) -> Listing | None:
    sheets, problems = source.sheets
    if not source.is_folder:
        if not sheets:
            raise next(iter(problems), ElasticError(f"{source.path} has no visible sheet."))
        return read_tables(sheets, source.columns, source.path.parent if len(sheets) > 1 else None)
    if not sheets:
        return None
    wants_classes = source.columns.form in (None, "name")
    if wants_classes and source.folders_suffice and not any(_cuts_across(sheet, source) for sheet in sheets):
        return None
    photos = [file for file in source.files if file.is_relative_to(source.folders.top)]
    return read_tables(sheets, source.columns, source.path, filter(source.folders.is_photo, photos))


def _cuts_across(sheet: Sheet, source: Source) -> bool:
    """Whether a table has labels of its own that mix within the folders, which then are only parts."""
    titled = Roles(sheet, Columns()).titled_label
    if len(titled) != 1:
        return False
    cells = {row.cells[sheet.path_column]: row.cells[titled[0]] for row in sheet.rows}
    if len(cells) < len(sheet.rows) or source.folders.classes.intersection(cells.values()):
        return False  # it lists a model's answers
    labels = defaultdict[Path | None, Counter[str]](Counter)
    for cell, label in cells.items():
        for path in sheet.locator.matches(cell)[:1]:
            labels[source.folders.place_of(path)][label] += 1
    agreeing = sum(max(counts.values()) for counts in labels.values())
    return agreeing < _AGREEMENT * sum(counts.total() for counts in labels.values())
