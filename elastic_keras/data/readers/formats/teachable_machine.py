"""A Teachable Machine project: a zip file of `manifest.json` and of images named `<class>-!-<number>.jpg`."""

import msgspec

from elastic_keras.data.decode import is_image
from elastic_keras.data.readers.listing import Listing
from elastic_keras.data.readers.source import Source
from elastic_keras.data.readers.table_files import json_in
from elastic_keras.data.readers.tagged import Tagged, listing_of
from elastic_keras.errors import ElasticError

_MARK = "-!-"


class _Manifest(msgspec.Struct):
    type: str = "image"


def read(source: Source) -> Listing | None:
    samples = [file for file in source.files if _MARK in file.name]
    if not samples or not (manifests := source.markers("manifest.json")):
        return None
    kind = json_in(manifests[0], _Manifest, "Teachable Machine manifest").type
    if kind == "audio":
        raise ElasticError(f"{source.path} is a Teachable Machine project of sounds. Give one of images.")
    top = manifests[0].parent
    images = []
    for file in samples:
        if file.is_relative_to(top) and is_image(file):
            label = file.relative_to(top).as_posix().rpartition(_MARK)[0]  # a class's name may hold a slash
            images.append(Tagged(file, [label]))
    return listing_of(images, source.columns, str(top), "a Teachable Machine project")
