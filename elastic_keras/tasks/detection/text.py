"""A label in one cell of a table: `{"cat":[[0.1,0.2,0.5,0.6]],"ant":[[0.3,0.4]]}` has a box and a point."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Annotated

import msgspec
import numpy as np

from elastic_keras.errors import ElasticError
from elastic_keras.tasks.detection import boxes
from elastic_keras.tasks.names import MOST_LABELS

NO_OBJECTS = "{}"
_CROWD_MARK = " (crowd)"
_START = re.compile(r'\{\s*(\}|"(?:[^"\\]|\\.)*"\s*:\s*\[\s*\[)')
_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
_Label = dict[str, list[list[_Share]]]


class Box(msgspec.Struct, frozen=True, omit_defaults=True, rename={"name": "class"}):
    """One row of a label, with its class by name."""

    name: str
    box: tuple[_Share, _Share, _Share, _Share]
    is_crowd: bool = False


def looks_like_text(cell: str) -> bool:
    return bool(_START.match(cell))


def as_text(label: np.ndarray, names: list[str]) -> str:
    found = defaultdict[str, list[list[float]]](list)
    rows = boxes.in_order(boxes.unpadded(label))
    for number, (stored, *edges) in zip(boxes.classes_in(rows), rows.tolist(), strict=True):
        key = names[number] if stored >= 0 else names[number] + _CROWD_MARK
        found[key].append(edges[:2] if edges[:2] == edges[2:] else edges)
    return msgspec.json.encode(found, order="sorted").decode()


def from_texts(texts: Iterable[str], mentioned: Iterable[str] = ()) -> tuple[list[str], np.ndarray]:
    """The names of the classes, and the labels."""
    parsed = list(map(_parsed, texts))
    names = sorted({*(key.removesuffix(_CROWD_MARK) for label in parsed for key in label), *mentioned})
    if len(names) > MOST_LABELS:
        raise ElasticError(f"The boxes have {len(names)} different classes. Keep at most {MOST_LABELS}.")
    numbers = {name: number for number, name in enumerate(names)}
    numbers |= {name + _CROWD_MARK: boxes.crowd_of(number) for name, number in numbers.items()}

    def rows(label: _Label) -> np.ndarray:
        return np.array([[numbers[key], *edges[:2], *edges[-2:]] for key in label for edges in label[key]])

    return names, boxes.labels_of([rows(label) for label in parsed])


def boxes_in(text: str) -> list[Box]:
    return [
        Box(
            key.removesuffix(_CROWD_MARK),
            (edges[0], edges[1], edges[-2], edges[-1]),
            key.endswith(_CROWD_MARK),
        )
        for key, listed in _parsed(text).items()
        for edges in listed
    ]


def text_of(found: Sequence[Box]) -> str:
    """It is the same for any order of the boxes."""
    boxes.check_room([len(found)])
    numbers = {name: number for number, name in enumerate({each.name for each in found})}
    if any(name.endswith(_CROWD_MARK) for name in numbers):
        raise ElasticError(f"The name of a class with boxes cannot end in '{_CROWD_MARK}'. Choose another.")
    if not all(_is_box(each.box) for each in found):
        raise ElasticError("A box's edges must be its left, top, right and bottom, in that order.")
    rows = [
        [boxes.crowd_of(numbers[each.name]) if each.is_crowd else numbers[each.name], *each.box]
        for each in found
    ]
    return as_text(np.reshape(rows, (-1, 5)), list(numbers))


def _parsed(text: str) -> _Label:
    try:
        label = msgspec.json.decode(text, type=_Label)
    except msgspec.MsgspecError:
        label = None
    if label is None or not all(_is_box(edges) for listed in label.values() for edges in listed):
        raise ElasticError(
            f"Detection needs boxes or points, and the label '{text:.60}' is neither. Give labels in the "
            "format of Pascal VOC, YOLO or COCO, a table with a row for each box, or a tool's export."
        )
    return label


def _is_box(edges: Sequence[float]) -> bool:
    return len(edges) in (2, 4) and edges[0] <= edges[-2] and edges[1] <= edges[-1]
