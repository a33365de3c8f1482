"""Create ML: a JSON list of images, whose boxes are given by their centres."""

from pathlib import Path

import msgspec

from elastic_keras.data.readers.boxes.listing import split_of_file
from elastic_keras.data.readers.boxes.photos import Locators
from elastic_keras.data.readers.boxes.shapes import Marked, Reading, Shape
from elastic_keras.data.readers.source import Source
from elastic_keras.data.readers.table_files import json_in
from elastic_keras.errors import some

MARKER = r'"coordinates"\s*:\s*{'


class _Box(msgspec.Struct):
    x: float
    y: float
    width: float
    height: float


class _Object(msgspec.Struct):
    label: str
    coordinates: _Box


class _Image(msgspec.Struct):
    """Both spellings of each field are in use."""

    image: str = ""
    imagefilename: str = ""
    annotations: list[_Object] = []
    annotation: list[_Object] = []


def read_boxes(source: Source, files: list[Path]) -> Reading:
    locators = Locators(source)
    images = []
    for file in files:
        split = split_of_file(file, source)
        for image in json_in(file, list[_Image], "Create ML file"):
            objects = image.annotations or image.annotation
            shapes = [Shape.centred(one.label, *msgspec.structs.astuple(one.coordinates)) for one in objects]
            path = locators.file(image.image or image.imagefilename, file, split)
            images.append(Marked(path, file, shapes, split=split))
    return Reading(images, f"the Create ML file(s) {some(list(map(str, files)))}")
