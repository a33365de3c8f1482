"""CVAT's tags and shapes, exported as 'CVAT for images'; and its tags as 'ImageNet' without images.

With its images, the ImageNet export is a folder for each class, and needs no reader of its own.
"""

import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from elastic_keras.data.readers import table_files
from elastic_keras.data.readers.box_tables import warn_of_unused
from elastic_keras.data.readers.boxes.listing import listing_of_boxes
from elastic_keras.data.readers.boxes.shapes import Marked, Reading, Shape, number, size_of
from elastic_keras.data.readers.listing import Listing
from elastic_keras.data.readers.locate import Locator
from elastic_keras.data.readers.names import split_in
from elastic_keras.data.readers.source import Source
from elastic_keras.data.readers.tagged import Tagged, listing_of, mentioning
from elastic_keras.errors import ElasticError, some

_MOST_LOOKED_AT = 20


def read(source: Source) -> Listing | None:
    if files := list(filter(_is_export, source.markers(".xml")[:_MOST_LOOKED_AT])):
        return _read_xml(files, source)
    if (files := source.markers("synsets.txt")) and not source.has_class_folders:
        return _read_imagenet(files[0], source)
    return None


def _is_export(file: Path) -> bool:
    """Pascal VOC's files start with <annotation>. A file that is cut short may have no element at all."""
    start = table_files.start_of(file)
    if file.name == "annotations.xml":
        return "<annotations>" in start or not re.search(r"<\w[^>]*>", start)
    return "<annotations>" in start and "<version>" in start


class _Image(NamedTuple):
    element: ElementTree.Element
    file: Path
    path: Path
    split: str


def _read_xml(files: list[Path], source: Source) -> Listing | None:
    """Where there are tags and shapes, the tags count, unless the user asks for boxes."""
    images = []
    offered = []
    for file in files:
        root = _root_of(file)
        locator = Locator(source.roots_for(file), searches=True)
        for image in root.iterfind("image"):
            subset = image.get("subset", "")
            split = split_in(subset).split
            name = image.get("name", "")
            path = locator.file([f"images/{subset}/{name}", f"images/{name}", name], f"in {file}", split)
            images.append(_Image(image, file, path, split))
        labels = root.iterfind("meta/*/labels/label")
        offered += [label.findtext("name", "") for label in labels if label.findtext("type") == "tag"]
    origin = some(list(map(str, files)))
    kinds = {child.tag for image in images for child in image.element}
    is_wanted = source.columns.form == "boxes"
    if kinds - {"tag"} and (is_wanted or "tag" not in kinds):
        return listing_of_boxes(source, Reading(list(map(_marked, images)), f"the CVAT export {origin}"))
    if is_wanted:
        return None
    if kinds - {"tag"}:
        warn_of_unused(origin)
    tagged = [
        Tagged(path, [tag.get("label", "") for tag in element.iterfind("tag")] or None, split)
        for element, _, path, split in images
    ]
    return mentioning(listing_of(tagged, source.columns, origin, "a CVAT export"), offered)


def _root_of(file: Path) -> ElementTree.Element:
    table_files.check_size(file)
    try:
        root = ElementTree.parse(file).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise table_files.damaged(file, "CVAT export", error) from error
    if root.find("track") is not None and root.find("image/tag") is None:
        raise ElasticError(f"{file} holds the tracks of a video. Export it as 'CVAT for images' instead.")
    return root


def _marked(image: _Image) -> Marked:
    try:
        shapes = [shape for child in image.element if child.tag != "tag" for shape in _shapes(child)]
    except ValueError as error:
        raise table_files.damaged(image.file, "CVAT export", error) from error
    size = size_of(image.element.get("width"), image.element.get("height"))
    return Marked(image.path, image.file, shapes, size, image.split)


def _shapes(element: ElementTree.Element) -> list[Shape]:
    def numbers(*keys: str) -> list[float]:
        return [number(element.get(key)) for key in keys]

    name = element.get("label", "")
    degrees = number(element.get("rotation", 0))
    if element.tag == "box":
        left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
        return [Shape(name, left, top, right, bottom).turned(degrees, (left + right) / 2, (top + bottom) / 2)]
    if element.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        return [Shape.ellipse(name, x, y, across, down, degrees)]
    if element.tag == "mask":
        return [Shape.sized(name, *numbers("left", "top", "width", "height"))]
    listed = " ".join(part.get("points", "") for part in element.iter() if part.get("outside") != "1")
    outline = list(map(number, re.findall(r"[^,;\s]+", listed)))
    if not outline:
        raise ValueError(f"its shapes of the kind {element.tag} are not read")
    if element.tag == "points":
        return [Shape.point(name, x, y) for x, y in zip(outline[0::2], outline[1::2], strict=True)]
    return [Shape.around(name, *outline)]


def _read_imagenet(synsets: Path, source: Source) -> Listing:
    """Beside the list of labels, each subset has a file with lines of a name and its labels' numbers."""
    labels = table_files.text_in(synsets).splitlines()
    locator = Locator(source.roots_for(synsets), searches=True)
    images = []
    for file in sorted(set(synsets.parent.glob("*.txt")) - {synsets}):
        split = split_in(file.stem).split
        for place, line in enumerate(table_files.text_in(file).splitlines(), 1):
            name, numbers = _name_and_numbers(line.strip())
            if not all(text.isdecimal() and int(text[:9]) < len(labels) for text in numbers):
                raise ElasticError(
                    f"Line {place} of {file} has a label that {synsets} lacks. Export it again."
                )
            if name:
                tags = [labels[int(text)] for text in numbers]
                images.append(Tagged(locator.file([name], f"in {file}", split), tags or None, split))
    return mentioning(listing_of(images, source.columns, str(synsets), "a CVAT export"), labels)


def _name_and_numbers(line: str) -> tuple[str, list[str]]:
    """A name with spaces is in quotes."""
    name, _, rest = line[1:].partition('"') if line.startswith('"') else line.partition(" ")
    return name, rest.split()
