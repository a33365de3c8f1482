"""Edge Impulse's export. A file `info.labels` lies at the top, in `training/` and `testing/`, or in all.

Boxes are in that file, or in a `bounding_boxes.labels` beside the images.
"""

from pathlib import Path

import msgspec

from elastic_keras.data.decode import has_image_suffix
from elastic_keras.data.readers.boxes.listing import listing_of_boxes
from elastic_keras.data.readers.boxes.photos import Locators
from elastic_keras.data.readers.boxes.shapes import Marked, Reading, Shape
from elastic_keras.data.readers.listing import Listing
from elastic_keras.data.readers.locate import Locator
from elastic_keras.data.readers.names import split_named
from elastic_keras.data.readers.source import Source
from elastic_keras.data.readers.table_files import json_in
from elastic_keras.data.readers.tagged import Tagged, listing_of
from elastic_keras.errors import some

_KIND = "Edge Impulse file of labels"


class _Label(msgspec.Struct):
    """It has no `label` if its type is 'unlabeled', or 'multi-label' for the periods of a recording."""

    label: str | int | float | None = None


class _Box(msgspec.Struct):
    label: str | int
    x: float
    y: float
    width: float = 0
    height: float = 0

    def shape(self) -> Shape:
        return Shape.sized(str(self.label), self.x, self.y, self.width, self.height)


class _Sample(msgspec.Struct, rename="camel"):
    path: str
    category: str = ""
    label: _Label | None = None
    bounding_boxes: list[_Box] | None = None

    @property
    def tags(self) -> list[str] | None:
        if self.label and self.label.label is not None:
            return [str(self.label.label)]
        return None


class _Info(msgspec.Struct):
    files: list[_Sample]


class _Boxes(msgspec.Struct, rename="camel"):
    bounding_boxes: dict[str, list[_Box]]


def read(source: Source) -> Listing | None:
    if not (files := source.markers("info.labels")):
        return None
    samples = {}
    for file in files:
        locator = Locator(source.roots_for(file), searches=True)
        for sample in json_in(file, _Info, _KIND).files:
            if has_image_suffix(sample.path):
                split = split_named(sample.category)
                samples[locator.file([sample.path], f"in {file}", split)] = sample, split, file
    origin = some(list(map(str, files)))
    if any(sample.bounding_boxes for sample, _, _ in samples.values()):
        marked = [
            Marked(path, file, _shapes(sample.bounding_boxes), split=split)
            for path, (sample, split, file) in samples.items()
        ]
        return listing_of_boxes(source, Reading(marked, f"the Edge Impulse export {origin}"))
    if source.columns.form == "boxes":
        return None
    images = [Tagged(path, sample.tags, split) for path, (sample, split, _) in samples.items()]
    return listing_of(images, source.columns, origin, "an Edge Impulse export")


def read_boxes(source: Source, files: list[Path]) -> Reading:
    locators = Locators(source)
    images = [
        Marked(locators.file(name, file, ""), file, _shapes(boxes))
        for file in files
        for name, boxes in json_in(file, _Boxes, _KIND).bounding_boxes.items()
    ]
    return Reading(images, f"the Edge Impulse export {some(list(map(str, files)))}")


def _shapes(boxes: list[_Box] | None) -> list[Shape] | None:
    return None if boxes is None else [box.shape() for box in boxes]
