"""LiteRT's standard metadata, which MediaPipe and Android's libraries read: normalisation and labels.

The libraries that write it do not install beside TensorFlow on our boards. The tables here are those of
MediaPipe's metadata_schema.fbs.
"""

import io
import zipfile
from typing import Any

import flatbuffers
import numpy as np

from elastic_keras.deploy.about import as_lines
from elastic_keras.deploy.tflite.graph import Graph
from elastic_keras.tasks.forms import ModelOutput

# The place of each field that we write. A union takes two: its type, and then its table.
_PLACES = {
    "ModelMetadata": {"name": 0, "subgraph_metadata": 3, "min_parser_version": 7},
    "SubGraphMetadata": {"input_tensor_metadata": 2, "output_tensor_metadata": 3},
    "TensorMetadata": {
        "name": 0,
        "description": 1,
        "content": 3,
        "process_units": 4,
        "stats": 5,
        "associated_files": 6,
    },
    "Content": {"type": 0, "properties": 1},
    "FeatureProperties": {},
    "ImageProperties": {"color_space": 0},
    "ProcessUnit": {"type": 0, "options": 1},
    "NormalizationOptions": {"mean": 0, "std": 1},
    "Stats": {"max": 0, "min": 1},
    "AssociatedFile": {"name": 0, "type": 2},
}
_FEATURE_PROPERTIES = 1
_IMAGE_PROPERTIES = 2
_RGB = 1
_NORMALIZATION_OPTIONS = 1
_TENSOR_AXIS_LABELS = 2


def described(graph: Graph, name: str, outputs: dict[str, ModelOutput]) -> bytes:
    """The file's content, with these outputs in this order."""
    graph.outputs = {each: graph.outputs[each] for each in outputs}
    subgraph = _Table(
        "SubGraphMetadata",
        input_tensor_metadata=[_pixels()],
        output_tensor_metadata=[_scores(*each) for each in outputs.items()],
    )
    root = _Table("ModelMetadata", name=name, subgraph_metadata=[subgraph], min_parser_version="1.0.0")
    builder = flatbuffers.Builder()
    builder.Finish(_packed(root, builder), b"M001")
    graph.set_metadata("TFLITE_METADATA", bytes(builder.Output()))

    file = io.BytesIO(graph.content())
    with zipfile.ZipFile(file, "a") as archive:  # the standard puts the labels behind the model, unpacked
        for each, output in outputs.items():
            if output.labels:
                archive.writestr(zipfile.ZipInfo(_labels_file(each)), as_lines(output.labels))
    return file.getvalue()


class _Table:
    def __init__(self, kind: str, /, **fields: Any) -> None:
        self.fields = {_PLACES[kind][name]: value for name, value in fields.items()}


def _pixels() -> _Table:
    unchanged = _Table("NormalizationOptions", mean=0.0, std=1.0)  # the model does its own
    return _Table(
        "TensorMetadata",
        name="pixels",
        description="RGB in 0..255",
        content=_Table(
            "Content", type=_IMAGE_PROPERTIES, properties=_Table("ImageProperties", color_space=_RGB)
        ),
        process_units=[_Table("ProcessUnit", type=_NORMALIZATION_OPTIONS, options=unchanged)],
        stats=_Table("Stats", max=255.0, min=0.0),
    )


def _labels_file(output: str) -> str:
    return f"{output}.txt"


def _scores(name: str, output: ModelOutput) -> _Table:
    labels = _Table("AssociatedFile", name=_labels_file(name), type=_TENSOR_AXIS_LABELS)
    return _Table(
        "TensorMetadata",
        name=name,
        description=output.meaning,
        content=_Table("Content", type=_FEATURE_PROPERTIES, properties=_Table("FeatureProperties")),
        associated_files=[labels] if output.labels else [],
    )


def _packed(value: _Table | list[_Table] | str | float, builder: flatbuffers.Builder) -> int:
    """The value's offset. In these tables a float is a vector of one, and a whole number is a byte."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, list):
        tables = [_packed(table, builder) for table in value]
        builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            builder.PrependUOffsetTRelative(table)
        return builder.EndVector()
    if not isinstance(value, _Table):
        return builder.CreateNumpyVector(np.array([value], np.float32))
    offsets = {place: _packed(x, builder) for place, x in value.fields.items() if not isinstance(x, int)}
    builder.StartObject(max(value.fields, default=-1) + 1)
    for place, field in value.fields.items():
        if place in offsets:
            builder.PrependUOffsetTRelativeSlot(place, offsets[place], 0)
        else:
            builder.PrependUint8Slot(place, field, 0)
    return builder.EndObject()
