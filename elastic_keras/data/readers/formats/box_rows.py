"""Tables with a row for each box or point. A row without one says that its image shows no object."""

import ast
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from elastic_keras.data.decode import has_image_suffix
from elastic_keras.data.readers.box_tables import Layout, Meaning, layout_of, size_columns
from elastic_keras.data.readers.boxes.listing import furthest, split_of_file
from elastic_keras.data.readers.boxes.photos import Photos
from elastic_keras.data.readers.boxes.shapes import Marked, Reading, Shape, number, size_of
from elastic_keras.data.readers.columns import Roles
from elastic_keras.data.readers.listing import Entry
from elastic_keras.data.readers.names import is_missing, labels_in, split_in, words
from elastic_keras.data.readers.sheet import Row, Sheet
from elastic_keras.data.readers.source import Source
from elastic_keras.data.readers.table import placed_rows
from elastic_keras.errors import ElasticError, some

_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_CLASS_WORDS = {"name", "object", "object name", "type", "kind", "species", "tag"}
_CLASS_KEYS = ("category", "categories", "label", "labels")


def readings(source: Source, sheets: Sequence[Sheet], photos: Sequence[Path]) -> list[Reading]:
    """One for each meaning that the numbers could have."""
    tables = [_BoxTable(sheet, source) for sheet in sheets]
    meanings = tables[0].layout.meanings
    names = some([str(sheet.table) for sheet in sheets])
    return [
        Reading(
            [image for table in tables for image in table.images(choice)],
            f"{names}, as {meaning.words}, with {tables[0].classes_in_words}",
            photos,
            has_split_column=tables[0].has_split_column,
        )
        for choice, meaning in enumerate(meanings)
    ]


def entries_in(sheet: Sheet, source: Source) -> list[Entry]:
    """Each row's image, with its split and its group."""
    roles = Roles(sheet, replace(source.columns, label="none"))
    table = sheet.table
    split = (split_in(table.tab).split or split_of_file(table.file, source)) if len(source.tables) > 1 else ""
    return placed_rows(roles, ["an object"] * len(sheet.rows), split)


def photos_around(source: Source) -> list[Path]:
    """A table that is given by itself may cover only one split of the photos around it."""
    if source.is_folder:
        return Photos.of(source).paths
    is_alone = len(list(source.home.glob(f"*{source.path.suffix}"))) == 1
    sheets = source.box_sheets if is_alone and not split_in(source.path.stem).split else []
    return Photos(path for sheet in sheets for path in sheet.locator.images).paths


class _BoxTable:
    def __init__(self, sheet: Sheet, source: Source) -> None:
        self._sheet = sheet
        self.layout = _checked_layout(sheet)
        self._entries = entries_in(sheet, source)
        self._size = size_columns(sheet, self.layout)
        roles = Roles(sheet, source.columns)
        self.has_split_column = bool(roles.split)
        self._class = self._class_column(roles, is_stated=bool(source.columns.label))

    @property
    def classes_in_words(self) -> str:
        return (
            "no column of classes"
            if self._class is None
            else f"the classes in {self._sheet.name(self._class)}"
        )

    def images(self, choice: int) -> list[Marked]:
        sheet = self._sheet
        meaning = self.layout.meanings[min(choice, len(self.layout.meanings) - 1)]
        cells = ["" if self._class is None else row.cells[self._class] for row in sheet.rows]
        names = labels_in(cells)
        found: dict[Path, Marked] = {}
        shapes = defaultdict[Path, list[Shape]](list)
        for row, entry, cell in zip(sheet.rows, self._entries, cells, strict=True):
            shapes[entry.path] += self._shapes(row, names[cell], meaning)
            size = size_of(*(row.cells[column] for column in self._size)) if self._size else None
            image = found.setdefault(
                entry.path, Marked(entry.path, sheet.table.file, shapes[entry.path], size)
            )
            split = furthest(image.split, entry.split)
            found[entry.path] = image._replace(split=split, group=image.group or entry.group)
        return list(found.values())

    def _shapes(self, row: Row, name: str, meaning: Meaning) -> list[Shape]:
        cells = [row.cells[column] for column in self.layout.columns]
        try:
            if len(cells) == 1:
                return [meaning.shape(own or name, *values) for own, values in _listed(cells[0])]
            return [] if all(map(is_missing, cells)) else [meaning.shape(name, *map(number, cells))]
        except (LookupError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
            raise ElasticError(
                f"Line {row.line} of {self._sheet.table} has no box in '{', '.join(cells):.60}'. Give each "
                "box a row, with numbers under xmin, ymin, xmax and ymax."
            ) from None

    def _class_column(self, roles: Roles, *, is_stated: bool) -> int | None:
        """Without a title that says so, it is the one whose words differ within an image, or never differ."""
        sheet = self._sheet
        if is_stated or roles.titled_label:
            return next(iter(roles.label), None)
        taken = {sheet.path_column, *self.layout.columns, *self._size, *roles.split, *roles.group}
        free = [column for column in range(len(sheet.titles)) if column not in taken]
        if not any(sheet.titles) and len(free) == 1:
            return free[0]
        titled = [column for column in free if " ".join(words(sheet.titles[column])) in _CLASS_WORDS]
        worded = [column for column in titled or free if titled or self._has_words(column)]
        if not worded:
            return None
        if len(worded) == 1 and (titled or not self._is_about_images(worded[0])):
            return worded[0]
        raise ElasticError(
            f"Cannot tell which column of {sheet.table} holds the boxes' classes; candidates: "
            f"{some(list(map(sheet.name, worded)), 8)}. Name it with --label_column, or give that 'none'."
        )

    def _has_words(self, column: int) -> bool:
        cells = {row.cells[column] for row in self._sheet.rows if not is_missing(row.cells[column])}
        return any(words(cell) and not has_image_suffix(cell) for cell in cells)

    def _is_about_images(self, column: int) -> bool:
        pairs = {
            (entry.path, row.cells[column])
            for entry, row in zip(self._entries, self._sheet.rows, strict=True)
        }
        cells = {cell for _, cell in pairs if cell}
        return len(cells) > 1 and len(pairs) == len({path for path, _ in pairs})


def _checked_layout(sheet: Sheet) -> Layout:
    layout = layout_of(sheet)
    if not layout or not layout.meanings:
        raise ElasticError(
            f"Cannot tell which numbers in {sheet.table} are its boxes. Title them xmin, ymin, xmax and ymax."
        )
    if sheet.path_column in layout.columns:
        raise ElasticError(f"Cannot tell which column of {sheet.table} names the images. Give --path_column.")
    return layout


def _listed(cell: str) -> list[tuple[str, list[float]]]:
    """The boxes in one cell: four numbers each, or Hugging Face's lists of boxes and of their classes."""
    if cell.startswith("{"):
        objects = ast.literal_eval(cell)
        names = next((objects[key] for key in _CLASS_KEYS if key in objects), [""] * len(objects["bbox"]))
        return [(str(name), list(map(number, box))) for name, box in zip(names, objects["bbox"], strict=True)]
    values = list(map(number, re.findall(_NUMBER, cell)))
    return [("", values[start : start + 4]) for start in range(0, len(values), 4)]
