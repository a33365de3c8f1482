"""Pascal VOC: an XML file for each image. An object that is marked as difficult is still an object."""

import re
from pathlib import Path
from xml.etree import ElementTree

from elastic_keras.data.readers import table_files
from elastic_keras.data.readers.boxes.photos import Photos, split_lists
from elastic_keras.data.readers.boxes.shapes import Marked, Reading, Shape, number, size_of
from elastic_keras.data.readers.source import Source

_EDGES = "xmin", "ymin", "xmax", "ymax"


def read_boxes(source: Source, files: list[Path]) -> Reading:
    photos = Photos.of(source)
    images = []
    for file in photos.twins_first(files):
        text = table_files.text_in(file).lstrip()
        if re.search(r"<annotation[\s/>]", text) or photos.twins(file.stem, file.parent):
            images += _marked(file, text, photos)
    words = f"the Pascal VOC files in {source.path}"
    return Reading(images, words, photos.paths, photos.splits_in(split_lists(source.other_files)))


def _marked(file: Path, text: str, photos: Photos) -> list[Marked]:
    try:
        root = ElementTree.fromstring(text)
        shapes = list(map(_shape, root.iterfind("object")))
    except (ElementTree.ParseError, ValueError) as error:
        raise table_files.damaged(file, "Pascal VOC file", error) from error
    size = size_of(root.findtext("size/width"), root.findtext("size/height"))
    paths = photos.labelled_by(file, root.findtext("filename", "").strip()) or [file.with_suffix(".jpg")]
    return [Marked(path, file, shapes, size) for path in paths]


def _shape(element: ElementTree.Element) -> Shape:
    """An object's parts have boxes of their own, which do not count."""
    name = element.findtext("name", "")
    if (box := element.find("bndbox")) is not None:
        if lacking := [edge for edge in _EDGES if not box.findtext(edge)]:
            raise ValueError(f"a box has no {lacking[0]}")
        return Shape.cornered(name, *(number(box.findtext(edge)) for edge in _EDGES))
    for tag in ("polygon", "point"):
        parts = element.iterfind(f"{tag}//*")
        outline = [number(part.text) for part in parts if re.fullmatch(r"[xy]\d*", part.tag)]
        if outline:
            return Shape.point(name, *outline) if len(outline) == 2 else Shape.around(name, *outline)
    raise ValueError("an object has no bndbox")
