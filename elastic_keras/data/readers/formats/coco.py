"""COCO: a JSON file of images, annotations and categories, for all the data or for each split."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec

from elastic_keras.data.readers import table_files
from elastic_keras.data.readers.boxes.listing import split_of_file
from elastic_keras.data.readers.boxes.photos import Locators
from elastic_keras.data.readers.boxes.shapes import Marked, Reading, Shape, number, size_of
from elastic_keras.data.readers.names import truth
from elastic_keras.data.readers.source import Source
from elastic_keras.errors import some

MARKER = r'"(bbox|iscrowd|supercategory)"\s*:|"images"\s*:\s*\[\s*{[^}]*"file_name"'
_KIND = "COCO file"
_Id = int | float | str


class _Image(msgspec.Struct):
    id: _Id
    file_name: str
    width: Any = None
    height: Any = None


class _Annotation(msgspec.Struct):
    image_id: _Id
    category_id: _Id | None = None
    bbox: list[float | str] | None = None
    segmentation: msgspec.Raw = msgspec.Raw(b"null")
    keypoints: list[float] | None = None
    iscrowd: Any = 0

    @property
    def is_crowd(self) -> bool:
        return bool(truth(str(self.iscrowd)))


class _Category(msgspec.Struct):
    id: _Id
    name: str | int


class _Document(msgspec.Struct):
    images: list[_Image] = []
    annotations: list[_Annotation] = []
    categories: list[_Category] = []


def read_boxes(source: Source, files: list[Path]) -> Reading:
    """A list at the top of a file is a model's saved answers."""
    files = [file for file in files if not table_files.start_of(file).lstrip().startswith("[")] or files
    locators = Locators(source)
    images = []
    for file in files:
        document = table_files.json_in(file, _Document, _KIND)
        try:
            shapes = _shapes(document)
        except (TypeError, ValueError) as error:
            raise table_files.damaged(file, _KIND, error) from error
        split = split_of_file(file, source)
        for image in document.images:
            path = locators.file(image.file_name, file, split)
            its_shapes = (
                shapes.get(_key(image.id), []) if shapes else None
            )  # or a test's answers are withheld
            images.append(Marked(path, file, its_shapes, size_of(image.width, image.height), split))
    return Reading(images, f"the COCO file(s) {some(list(map(str, files)))}")


def _key(given: _Id) -> str:
    """Scripts write one id as 1, 1.0 and "1"."""
    return str(given).removesuffix(".0")


def _shapes(document: _Document) -> dict[str, list[Shape]]:
    """By their image's id. CVAT marks every mask as a crowd, so the mark counts only where it is rare."""
    names = {_key(category.id): str(category.name) for category in document.categories}
    ids = {_key(image.id) for image in document.images}
    if len(ids) < len(document.images):
        raise ValueError("two images have the same id")
    has_crowds = 2 * sum(row.is_crowd for row in document.annotations) <= len(document.annotations)
    shapes = defaultdict(list)
    for row in document.annotations:
        category = "" if row.category_id is None else _key(row.category_id)
        if category and names and category not in names:
            raise ValueError(f"it lacks the category {category}")
        for shape in _shapes_of(row, names.get(category, category)):
            shapes[_key(row.image_id)].append(
                shape._replace(kind="crowd") if row.is_crowd and has_crowds else shape
            )
    return shapes


def _shapes_of(row: _Annotation, name: str) -> list[Shape]:
    """Its box, or else that of its outlines, or else its points. A caption has none."""
    box = [Shape.sized(name, *map(number, row.bbox))] if row.bbox else []
    if box and box[0][1:3] != box[0][3:5]:
        return box
    outlines = msgspec.json.decode(row.segmentation)
    if isinstance(outlines, list) and any(outlines):
        return [Shape.around(name, *(number(value) for outline in outlines for value in outline))]
    joints = row.keypoints or []
    marked = zip(joints[0::3], joints[1::3], joints[2::3], strict=True)
    return [Shape.point(name, x, y) for x, y, is_marked in marked if is_marked] or box
