"""The ways in which labels can be stored. A new one is a module here and a line in `FORMATS`.

A format's `read` takes a Source. It returns None if its marker is not there, and raises an ElasticError if
the marker is there and the rest cannot be used. The first to give a Listing counts.
"""

from collections.abc import Callable

from elastic_keras.data.readers.formats import (
    boxes,
    cvat,
    edge_impulse,
    file_names,
    folders,
    frigate,
    label_studio,
    parquet,
    predictions,
    published,
    tables,
    taught,
    teachable_machine,
)
from elastic_keras.data.readers.listing import Listing
from elastic_keras.data.readers.source import Source

FORMATS: list[Callable[[Source], Listing | None]] = [
    taught.read,
    published.read,
    edge_impulse.read,
    cvat.read,
    teachable_machine.read,
    frigate.read,
    parquet.read,
    label_studio.read,
    predictions.read,
    boxes.read,
    # These have no marker, so they come last.
    tables.read,
    file_names.read,
    folders.read,
]
