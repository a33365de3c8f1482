"""The table that `predict --format csv` writes, after somebody has corrected it.

It has a row for each of an image's likeliest classes. The label is that of the best rank that is left, or of
the rows marked as present. A column `label` that the user has added outranks both, where it is filled.
A model that finds objects writes a row for each box instead, and an inspection model one verdict.
"""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from elastic_keras.data.readers.boxes.listing import listing_of_boxes
from elastic_keras.data.readers.formats import box_rows
from elastic_keras.data.readers.listing import Form, Listing
from elastic_keras.data.readers.names import labels_in, split_named, truth
from elastic_keras.data.readers.sheet import Sheet, column_called, read_sheet
from elastic_keras.data.readers.source import Source
from elastic_keras.data.readers.table import read_tables
from elastic_keras.data.readers.table_files import Table
from elastic_keras.data.readers.tagged import Tagged, listing_of, mentioning
from elastic_keras.data.readers.tags import tags_in
from elastic_keras.errors import ElasticError
from elastic_keras.tasks import INSPECTION_TASK
from elastic_keras.tasks.anomaly.names import FAULT, GOOD, sounds_good

_KIND = "a table of corrected predictions"
_OWN_TITLES = {"file", "rank", "class", "probability", "present", "value", "unknown"}
_BOX_TITLES = {"file", "class", "probability", "left", "top", "right", "bottom"}
_VERDICT_TITLES = {"fault", "fault_score"}
_TITLE_LINES = 10


def read(source: Source) -> Listing | None:
    if source.has_class_folders or len(source.tables) != 1:
        return None
    [table] = source.tables
    roots = [*source.roots_for(table.file), Path()]  # its paths start from where predict was run
    titles = _titles(table)
    if titles >= _BOX_TITLES:
        return listing_of_boxes(source, *box_rows.readings(source, [read_sheet(table, roots, "file")], []))
    if titles >= _VERDICT_TITLES:
        return replace(
            _ranked(read_sheet(table, roots, "file"), source, has_verdicts=True), task=INSPECTION_TASK
        )
    if "class" in titles and ("rank" in titles or ("probability" in titles and titles <= _OWN_TITLES)):
        return _ranked(read_sheet(table, roots, "file"), source)
    if "value" in titles and titles <= _OWN_TITLES and source.columns.form == "number":
        columns = replace(source.columns, label=source.columns.label or "value")
        return read_tables([read_sheet(table, roots, "file")], columns)
    return None


def _titles(table: Table) -> set[str]:
    """Of the first line that has the title 'file'."""
    lines = (
        {cell.strip('" \r\n').lower() for cell in re.split("[,;\t]", line)}
        for line in table.lines[:_TITLE_LINES]
    )
    return next((cells - {""} for cells in lines if "file" in cells), set())


def _verdict(fault: str, name: str, normal: str | None, place: str) -> str:
    """The class of an inspected image, from its cells `fault` and `class`. Either may have been changed."""
    is_fault = truth(fault)
    if is_fault is None:
        raise ElasticError(f"{place} needs 1 or 0 under 'fault'.")
    if not name:
        return FAULT if is_fault else GOOD
    is_good = sounds_good(name) or name.casefold() == (normal or "").casefold()
    if is_good == is_fault:
        kind = "the good one" if is_good else "a fault"
        raise ElasticError(
            f"{place} has {fault} under 'fault', but its class '{name}' is {kind}. "
            "Make them agree, or empty the class."
        )
    return name


def _ranked(sheet: Sheet, source: Source, has_verdicts: bool = False) -> Listing:
    def cells(title: str) -> list[str]:
        column = column_called(title, sheet.titles)
        return ["" if column is None else row.cells[column] for row in sheet.rows]

    def labels(title: str) -> list[str]:
        meaning = labels_in(cells(title))
        return [meaning[cell] for cell in cells(title)]

    if source.columns.label and column_called(source.columns.label, sheet.titles) is None:
        raise ElasticError(f"{sheet.table} has no column '{source.columns.label}'. Leave out --label_column.")
    classes = labels("class")
    added = "label" if source.columns.label in (None, "class", "fault") else source.columns.label
    corrections = labels(added or "label")
    has_marks = column_called("present", sheet.titles) is not None
    marks = cells("present")
    faults = cells("fault")
    ranks = labels("rank")
    splits = cells(source.columns.split or "split")
    groups = labels(source.columns.group or "group")
    rows_of = defaultdict[Path, list[int]](list)
    for index, row in enumerate(sheet.rows):
        name = row.cells[sheet.path_column]
        path = sheet.locator.file([name, name.removeprefix("'")], f"on line {row.line} of {sheet.table}")
        rows_of[path].append(index)
        if has_verdicts and not corrections[index]:
            place = f"Line {row.line} of {sheet.table}"
            classes[index] = _verdict(faults[index], classes[index], source.columns.normal, place)
        is_clear = truth(marks[index]) is not None if has_marks else (ranks[index] or "0").isdecimal()
        if not is_clear:
            fix = "1 or 0 under 'present'" if has_marks else "a whole number under 'rank'"
            raise ElasticError(f"Line {row.line} of {sheet.table} needs {fix}.")

    def tags(rows: list[int]) -> list[str]:
        corrected = {corrections[index] for index in rows} - {""}
        if corrected and has_marks:
            return [tag for found in tags_in(corrected).values() for tag in found]
        if corrected:
            return sorted(corrected)
        if has_marks:
            return [classes[index] for index in rows if truth(marks[index])]
        if not any(ranks):
            return [classes[rows[0]]]
        best = min(int(ranks[index] or 0) for index in rows)  # a row that was added by hand has no rank
        return [classes[index] for index in rows if int(ranks[index] or 0) == best]

    images = []
    for path, rows in rows_of.items():
        images.append(Tagged(path, tags(rows), split_named(splits[rows[0]]), groups[rows[0]]))
    form: Form = "list" if has_marks else "name"
    listing = listing_of(images, source.columns, str(sheet.table), _KIND, form)
    return mentioning(listing, classes)
