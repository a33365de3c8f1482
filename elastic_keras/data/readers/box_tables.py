"""Tell a table of boxes from a table of classes, and say which of its columns are the boxes."""

import re
from collections.abc import Callable
from itertools import groupby, product, takewhile
from typing import NamedTuple

from elastic_keras.data.readers.boxes.shapes import Shape
from elastic_keras.data.readers.columns import Columns
from elastic_keras.data.readers.names import words
from elastic_keras.data.readers.sheet import Sheet
from elastic_keras.errors import ElasticError, warn


class Meaning(NamedTuple):
    """`shape` takes a class's name and a row's numbers."""

    words: str
    shape: Callable[..., Shape]


class Layout(NamedTuple):
    """The columns of a box's numbers, or one that has them all; and what they may mean, likeliest first."""

    columns: tuple[int, ...]
    meanings: tuple[Meaning, ...]


_CORNERS = Meaning("left, top, right and bottom", Shape.cornered)
_SIZED = Meaning("left, top, width and height", Shape.sized)
_CENTRED = Meaning("centre, width and height", Shape.centred)
_OUTLINE = Meaning("the corners of outlines", Shape.around)
_POINT = Meaning("x and y", Shape.point)

_STARTS = ["xmin ymin", "minx miny", "x0 y0", "x1 y1", "xtl ytl", "left top"]
_ENDS = ["xmax ymax", "maxx maxy", "x1 y1", "x2 y2", "xbr ybr", "right bottom"]
_CENTRES = ["cx cy", "xc yc", "xcenter ycenter", "xcentre ycentre", "centerx centery", "centrex centrey"]
_SIZES = ["w h", "width height"]
_TITLES = [
    *((f"{start} {end}", (_CORNERS,)) for start, end in zip(_STARTS, _ENDS, strict=True)),
    *((f"{start} {size}", (_SIZED,)) for start, size in product(_STARTS, _SIZES)),
    *((f"{centre} {size}", (_CENTRED,)) for centre, size in product(_CENTRES, _SIZES)),
    *((f"x y {size}", (_SIZED, _CENTRED)) for size in _SIZES),
    *((centre, (_POINT,)) for centre in [*_CENTRES, "x y"]),
]
_IMAGE_SIZES = ["imagewidth imageheight", "imgwidth imgheight", "imgw imgh", "width height", "w h"]
_PREFIX = re.compile(r"^(b?box|roi)")
_BOX_WORDS = {"bbox", "bboxes", "box", "boxes", "objects", "shape"}
_LOOKED_AT = 100  # rows


def refusal(file: object) -> ElasticError:
    return ElasticError(
        f"{file} holds bounding boxes or outlines, not a label for each whole image. They suit only the task "
        "detection. For another, give each class a folder, or list the images' labels in a table."
    )


def warn_of_unused(file: object) -> None:
    warn(f"The images have classes, so boxes such as those in {file} are not used. See --task detection.")


def holds_boxes(sheet: Sheet, wanted: Columns) -> bool:
    """Where each image has one row, the user may say that its class is the image's.

    An x and a y may be anything. They are points if an image has several, or if the user asks for boxes.
    """
    layout = layout_of(sheet)
    if not layout or wanted.form == "boxes":
        return bool(layout)
    images = len({row.cells[sheet.path_column] for row in sheet.rows})
    if layout.meanings == (_POINT,):
        places = {tuple(row.cells[c] for c in (sheet.path_column, *layout.columns)) for row in sheet.rows}
        return len(places) > images and not wanted.form
    return not (wanted.label and wanted.label.lower() != "none" and images == len(sheet.rows))


def layout_of(sheet: Sheet) -> Layout | None:
    if not any(sheet.titles):
        return _untitled_layout(sheet)
    plain = list(map(_plain, sheet.titles))
    columns = {title: column for column, title in enumerate(plain)}
    columns |= {_PREFIX.sub("", title): column for column, title in enumerate(plain) if _PREFIX.match(title)}
    corners = takewhile(columns.__contains__, (f"{axis}{n}" for n in range(1, len(plain)) for axis in "xy"))
    if len(outline := list(corners)) >= 6:
        return Layout(tuple(map(columns.__getitem__, outline)), (_OUTLINE,))
    for titles, meanings in _TITLES:
        if all(title in columns for title in titles.split()):
            return Layout(tuple(columns[title] for title in titles.split()), meanings)
    for column, title in enumerate(sheet.titles):
        cells = (row.cells[column] for row in sheet.rows[:_LOOKED_AT])
        if _BOX_WORDS.intersection(words(title)) and any(len(re.findall(r"[\d.]+", c)) >= 4 for c in cells):
            return Layout((column,), (_SIZED, _CORNERS))
    return None


def _plain(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


def _untitled_layout(sheet: Sheet) -> Layout | None:
    """Four neighbouring columns of measurements. Of five, the end with fewer values is the class."""
    values = [set(column) - {""} for column in zip(*(row.cells for row in sheet.rows), strict=True)]

    def is_measure(column: int) -> bool:
        are_numbers = all(re.fullmatch(r"-?[\d.,]+", value) for value in values[column])
        return column != sheet.path_column and are_numbers and bool(values[column] - {"0", "1"})

    runs = [list(run) for are_measures, run in groupby(range(len(values)), is_measure) if are_measures]
    run = max(runs, key=len, default=[])
    if len(run) == 5:
        run.remove(min(run[0], run[-1], key=lambda column: len(values[column])))
    if len(run) < 4:
        return None
    return Layout(tuple(run), (_CORNERS, _SIZED, _CENTRED) if len(run) == 4 else ())


def size_columns(sheet: Sheet, layout: Layout) -> tuple[int, ...]:
    """Those of the image's width and height, if it has any. Beside corners, they may be the box's own."""
    free = {_plain(title): c for c, title in enumerate(sheet.titles) if c not in layout.columns}
    titles = next((pair.split() for pair in _IMAGE_SIZES if set(pair.split()) <= set(free)), [])
    columns = tuple(free[title] for title in titles)
    sizes = {tuple(row.cells[c] for c in (sheet.path_column, *columns)) for row in sheet.rows}
    return columns if len(sizes) == len({size[0] for size in sizes}) else ()
