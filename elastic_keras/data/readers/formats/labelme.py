"""LabelMe: a JSON file for each image, with rectangles, outlines, circles and points."""

import math
from pathlib import Path
from typing import Annotated

import msgspec

from elastic_keras.data.readers.boxes.photos import Photos, split_lists
from elastic_keras.data.readers.boxes.shapes import Marked, Reading, Shape, size_of
from elastic_keras.data.readers.source import Source
from elastic_keras.data.readers.table_files import json_in

MARKER = r'"shapes"\s*:\s*\['


class _Shape(msgspec.Struct):
    label: str
    points: Annotated[list[tuple[float, float]], msgspec.Meta(min_length=1)]
    shape_type: str | None = None

    def shape(self) -> Shape:
        first = self.points[0]
        if len(self.points) == 1:
            return Shape.point(self.label, *first)
        if self.shape_type == "circle":  # its centre, and a place on its rim
            width = 2 * math.dist(first, self.points[1])
            return Shape.centred(self.label, *first, width, width)
        return Shape.around(self.label, *(value for point in self.points for value in point))


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str = ""
    image_width: float | None = None
    image_height: float | None = None


def read_boxes(source: Source, files: list[Path]) -> Reading:
    photos = Photos.of(source)
    images = []
    for file in photos.twins_first(files):
        document = json_in(file, _Document, "LabelMe file")
        shapes = [drawn.shape() for drawn in document.shapes]
        size = size_of(document.image_width, document.image_height)
        paths = photos.labelled_by(file, document.image_path) or [file.with_suffix(".jpg")]
        images += [Marked(path, file, shapes, size) for path in paths]
    words = f"the LabelMe files in {source.path}"
    return Reading(images, words, photos.paths, photos.splits_in(split_lists(source.other_files)))
