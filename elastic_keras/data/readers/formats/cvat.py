"""CVAT's tags, exported as 'CVAT for images' or as 'ImageNet' without images.

With its images, the ImageNet export is a folder for each class, and needs no reader of its own.
"""

import re
from pathlib import Path
from xml.etree import ElementTree

from elastic_keras.data.readers import table_files
from elastic_keras.data.readers.box_tables import refusal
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


def _read_xml(files: list[Path], source: Source) -> Listing:
    images = []
    offered = []
    for file in files:
        table_files.check_size(file)
        try:
            root = ElementTree.parse(file).getroot()
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise table_files.damaged(file, "CVAT export", error) from error
        if root.find("image/tag") is None and (root.findall("image/*") or root.findall("track")):
            raise refusal(file, "CVAT")
        locator = Locator(source.roots_for(file), searches=True)
        for image in root.iterfind("image"):
            subset = image.get("subset", "")
            split = split_in(subset).split
            name = image.get("name", "")
            path = locator.file([f"images/{subset}/{name}", f"images/{name}", name], f"in {file}", split)
            tags = [tag.get("label", "") for tag in image.iterfind("tag")]
            images.append(Tagged(path, tags or None, split))
        labels = root.iterfind("meta/*/labels/label")
        offered += [label.findtext("name", "") for label in labels if label.findtext("type") == "tag"]
    origin = some(list(map(str, files)))
    return mentioning(listing_of(images, source.columns, origin, "a CVAT export"), offered)


def _read_imagenet(synsets: Path, source: Source) -> Listing:
    """Beside the list of labels, each subset has a file with lines of a name and its labels' numbers."""
    labels = table_files.text_in(synsets).splitlines()
    locator = Locator(source.roots_for(synsets), searches=True)
    images = []
    for file in sorted(set(synsets.parent.glob("*.txt")) - {synsets}):
        split = split_in(file.stem).split
        for number, line in enumerate(table_files.text_in(file).splitlines(), 1):
            name, numbers = _name_and_numbers(line.strip())
            if not all(text.isdecimal() and int(text[:9]) < len(labels) for text in numbers):
                raise ElasticError(
                    f"Line {number} of {file} has a label that {synsets} lacks. Export it again."
                )
            if name:
                tags = [labels[int(text)] for text in numbers]
                images.append(Tagged(locator.file([name], f"in {file}", split), tags or None, split))
    return mentioning(listing_of(images, source.columns, str(synsets), "a CVAT export"), labels)


def _name_and_numbers(line: str) -> tuple[str, list[str]]:
    """A name with spaces is in quotes."""
    name, _, rest = line[1:].partition('"') if line.startswith('"') else line.partition(" ")
    return name, rest.split()
