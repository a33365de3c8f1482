"""Files of boxes and outlines. They say where objects are, so they are never read as an image's class."""

import re
from collections import defaultdict
from pathlib import Path

from elastic_keras.data.readers.box_tables import refusal
from elastic_keras.data.readers.names import is_generic, split_named
from elastic_keras.data.readers.source import Source
from elastic_keras.data.readers.table_files import start_of
from elastic_keras.errors import warn

_LOOKED_AT = 10  # of each extension
_MARKERS = [
    ("Pascal VOC", ".xml", r"<bndbox\b"),
    ("COCO", ".json", r'"(bbox|iscrowd|supercategory)"\s*:|"images"\s*:\s*\[\s*{[^}]*"file_name"'),
    ("LabelMe", ".json", r'"shapes"\s*:\s*\['),
    ("Create ML", ".json", r'"coordinates"\s*:\s*{'),
    ("Edge Impulse", ".labels", r'"bounding-box-labels"'),
    ("YOLO", ".txt", r"\A\s*\d+([ \t]+-?[01](\.\d+)?(e-\d+)?){4,}\s"),
]


def read_file(source: Source) -> None:
    if not source.is_folder and (found := _find(source)):
        raise refusal(*found)


def read_folder(source: Source) -> None:
    """Class folders may have boxes too. Folders that hold an `images` folder are parts, and no classes."""
    if not (found := _find(source)):
        return
    inner = [folder for folder in {file.parent for file in source.files} if source.folders.place_of(folder)]
    has_parts = any(is_generic(folder.name) and not split_named(folder.name) for folder in inner)
    if not source.has_class_folders or (has_parts and source.folders.place_of(found[0])):
        raise refusal(*found)
    warn(f"The folders name the classes. Files of boxes, such as {found[0]}, are not used.")


def _find(source: Source) -> tuple[Path, str] | None:
    by_suffix = defaultdict[str, list[Path]](list)
    for file in source.other_files:
        by_suffix[file.suffix.lower()].append(file)
    for kind, suffix, marker in _MARKERS:
        files = by_suffix[suffix]
        for file in files[:: len(files) // _LOOKED_AT + 1]:
            if re.search(marker, start_of(file) + "\n"):
                return file, kind
    return None
