"""Files of boxes, outlines and points. They say where objects are, and never give an image's class."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from elastic_keras.data.readers.box_tables import refusal, warn_of_unused
from elastic_keras.data.readers.boxes.listing import listing_of_boxes
from elastic_keras.data.readers.boxes.shapes import Reading
from elastic_keras.data.readers.columns import Roles
from elastic_keras.data.readers.formats import box_rows, coco, create_ml, edge_impulse, labelme, voc, yolo
from elastic_keras.data.readers.listing import Listing
from elastic_keras.data.readers.names import is_generic, split_named
from elastic_keras.data.readers.sheet import Sheet
from elastic_keras.data.readers.source import Source
from elastic_keras.data.readers.table_files import start_of
from elastic_keras.errors import ElasticError

_LOOKED_AT = 30  # of each extension


class _Format(NamedTuple):
    """`read` is given the files that show the `marker`, or with `marks_objects`, all of that extension."""

    suffixes: tuple[str, ...]
    marker: str
    read: Callable[[Source, list[Path]], Reading]
    is_per_image: bool = False
    marks_objects: bool = False


_FORMATS = [
    _Format((".xml",), r"<bndbox\b", voc.read_boxes, is_per_image=True, marks_objects=True),
    _Format((".json",), labelme.MARKER, labelme.read_boxes, is_per_image=True),
    _Format((".json",), coco.MARKER, coco.read_boxes),
    _Format((".json",), create_ml.MARKER, create_ml.read_boxes),
    _Format((".labels",), r'"bounding-box-labels"', edge_impulse.read_boxes),
    _Format((".txt",), yolo.LINE, yolo.read_boxes, is_per_image=True, marks_objects=True),
]
_YOLO_SETTINGS = _Format((".yaml", ".yml"), yolo.SETTINGS, yolo.read_boxes)


def read(source: Source) -> Listing | None:
    """Where the images have classes too, those count, unless the user asks for boxes."""
    is_wanted = source.columns.form == "boxes"
    found = _find(source, [*_FORMATS, _YOLO_SETTINGS] if is_wanted or not source.is_folder else _FORMATS)
    sheets = source.box_sheets if source.is_folder or not found else []
    if not found and not sheets:
        if is_wanted and not source.tables:
            raise ElasticError(
                f"Found no boxes or points in {source.path}. Add labels in the format of Pascal VOC, YOLO or "
                "COCO, or a table with a row for each box."
            )
        return None
    example = found.example if found else sheets[0].table.file
    if source.is_folder and not is_wanted and _has_classes(source, example):
        warn_of_unused(example)
        return None
    if source.columns.form not in (None, "boxes"):
        raise refusal(example)
    if found and found.format.is_per_image and not source.is_folder:
        raise ElasticError(f"{example} holds the boxes of one image. Give the folder that holds them all.")
    readings = (
        [found.read(source)] if found else box_rows.readings(source, sheets, box_rows.photos_around(source))
    )
    others = [*source.sheets[0], *(sheets if found else [])] if source.is_folder else []
    beside = [entry for sheet in others for entry in box_rows.entries_in(sheet, source)]
    return listing_of_boxes(source, *readings, beside=beside)


class _Found(NamedTuple):
    """`files` are all that have the format's extension."""

    format: _Format
    example: Path
    files: list[Path]

    def read(self, source: Source) -> Reading:
        chosen = [file for file in self.files if self.format.marks_objects or _shows(file, self.format)]
        return self.format.read(source, chosen)


def _find(source: Source, formats: list[_Format]) -> _Found | None:
    by_suffix = defaultdict[str, list[Path]](list)
    for file in source.other_files:
        by_suffix[file.suffix.lower()].append(file)
    for kind in formats:
        files = [file for suffix in kind.suffixes for file in by_suffix[suffix]]
        for file in files[:: len(files) // _LOOKED_AT + 1]:
            if _shows(file, kind):
                return _Found(kind, file, files)
    return None


def _shows(file: Path, kind: _Format) -> bool:
    return bool(re.search(kind.marker, start_of(file) + "\n"))


def _has_classes(source: Source, example: Path) -> bool:
    """Folders are none if one is `images`, if they hold that and the boxes, or if there is a data.yaml."""
    if not source.box_sheets and any(_says_more(sheet, source) for sheet in source.sheets[0]):
        return True
    if not source.has_class_folders or any(map(_says_images, source.folders.classes)):
        return False
    inner = [folder for folder in {file.parent for file in source.files} if source.folders.place_of(folder)]
    has_parts = any(_says_images(folder.name) for folder in inner) and source.folders.place_of(example)
    return not has_parts and not _find(source, [_YOLO_SETTINGS])


def _says_images(name: str) -> bool:
    return is_generic(name) and not split_named(name)


def _says_more(sheet: Sheet, source: Source) -> bool:
    """Than the images' splits and groups."""
    roles = Roles(sheet, replace(source.columns, label="none"))
    return len(sheet.titles) > 1 + len(roles.split) + len(roles.group)
