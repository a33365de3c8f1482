"""Edge Impulse's export. A file `info.labels` lies at the top, in `training/` and `testing/`, or in all."""

import msgspec

from elastic_keras.data.decode import has_image_suffix
from elastic_keras.data.readers.box_tables import refusal
from elastic_keras.data.readers.listing import Listing
from elastic_keras.data.readers.locate import Locator
from elastic_keras.data.readers.names import split_named
from elastic_keras.data.readers.source import Source
from elastic_keras.data.readers.table_files import json_in
from elastic_keras.data.readers.tagged import Tagged, listing_of
from elastic_keras.errors import some


class _Label(msgspec.Struct):
    """It has no `label` if its type is 'unlabeled', or 'multi-label' for the periods of a recording."""

    label: str | int | float | None = None


class _Sample(msgspec.Struct, rename="camel"):
    path: str
    category: str = ""
    label: _Label | None = None
    bounding_boxes: list | None = None

    @property
    def tags(self) -> list[str] | None:
        if self.label and self.label.label is not None:
            return [str(self.label.label)]
        return None


class _Info(msgspec.Struct):
    files: list[_Sample]


def read(source: Source) -> Listing | None:
    if not (files := source.markers("info.labels")):
        return None
    images = {}
    for file in files:
        samples = json_in(file, _Info, "Edge Impulse file of labels").files
        if any(sample.bounding_boxes for sample in samples):
            raise refusal(file, "Edge Impulse")
        locator = Locator(source.roots_for(file), searches=True)
        for sample in samples:
            if has_image_suffix(sample.path):
                split = split_named(sample.category)
                path = locator.file([sample.path], f"in {file}", split)
                images[path] = Tagged(path, sample.tags, split)
    origin = some(list(map(str, files)))
    return listing_of(list(images.values()), source.columns, origin, "an Edge Impulse export")
