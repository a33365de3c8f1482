"""Tell a table of boxes from a table of classes."""

import re

from elastic_keras.data.readers.names import words
from elastic_keras.data.readers.sheet import Sheet
from elastic_keras.errors import ElasticError

_BOX_TITLES = [
    {"xmin", "ymin", "xmax", "ymax"},
    {"minx", "miny", "maxx", "maxy"},
    {"x1", "y1", "x2", "y2"},
    {"x0", "y0", "x1", "y1"},
    {"xtl", "ytl", "xbr", "ybr"},
    {"x", "y", "w", "h"},
    {"x", "y", "width", "height"},
    {"cx", "cy"},
    {"xcenter", "ycenter"},
    {"left", "top", "right", "bottom"},
    {"left", "top", "width", "height"},
]
_BOX_WORDS = {"bbox", "bboxes", "box", "boxes", "objects", "shape"}


def refusal(file: object, kind: str) -> ElasticError:
    return ElasticError(
        f"{file} holds bounding boxes or outlines ({kind}), not a class for each image, and training on "
        "boxes is not supported. Give each class a folder, or list the images' classes in a table."
    )


def check_table(sheet: Sheet, is_label_stated: bool) -> None:
    """Where each image has one box, the user may say that its class is the image's."""
    has_one_row_each = len({row.cells[sheet.path_column] for row in sheet.rows}) == len(sheet.rows)
    has_lists = any(map(_is_list_of_boxes, sheet.titles, sheet.rows[0].cells))
    if not (has_lists or _has_box_columns(sheet)) or (is_label_stated and has_one_row_each):
        return
    error = refusal(sheet.table, "a row for each box")
    if has_one_row_each:
        raise ElasticError(f"{error} If a column holds the whole image's class, name it with --label_column.")
    raise error


def _is_list_of_boxes(title: str, cell: str) -> bool:
    return bool(_BOX_WORDS.intersection(words(title))) and len(re.findall(r"[\d.]+", cell)) >= 4


def _has_box_columns(sheet: Sheet) -> bool:
    """By their titles. Without titles, four neighbouring columns of measurements are taken for a box."""
    if any(sheet.titles):
        titles = {re.sub(r"^(b?box|roi)|[\W_]", "", title.lower()) for title in sheet.titles}
        return any(map(titles.issuperset, _BOX_TITLES))
    run = 0
    for column in zip(*(row.cells for row in sheet.rows), strict=True):
        values = set(column) - {""}
        is_measure = bool(values - {"0", "1"}) and all(re.fullmatch(r"-?[\d.]+", value) for value in values)
        run = run + 1 if is_measure else 0
        if run == 4:
            return True
    return False
