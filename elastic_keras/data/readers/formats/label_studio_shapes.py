"""The regions of a Label Studio annotation. Their numbers are hundredths of the image."""

from collections.abc import Iterable
from typing import Any

from elastic_keras.common.geometry import Size
from elastic_keras.data.readers.boxes.shapes import Shape, number, size_of


def is_region(value: Any) -> bool:
    return isinstance(value, dict) and not value.keys().isdisjoint({"x", "points", "rle"})


def size_in(regions: Iterable[dict[str, Any]]) -> Size | None:
    sizes = (size_of(region.get("original_width"), region.get("original_height")) for region in regions)
    return next(filter(None, sizes), None)


def shapes_in(regions: list[dict[str, Any]]) -> list[Shape]:
    """In shares of the image. A region is repeated for each question about it, and one of those names it."""
    height, width = size_in(regions) or (1, 1)
    named: dict[Shape, str] = {}
    for region in regions:
        shape = _shape(region, width / height).scaled(height / width / 100, 1 / 100)
        names = next((value for key, value in region.items() if key.endswith("labels") and value), [""])
        named[shape] = named.get(shape) or str(names[0] if isinstance(names, list) else names)
    return [shape._replace(name=name) for shape, name in named.items()]


def _shape(region: dict[str, Any], aspect: float) -> Shape:
    """In hundredths of the image's height on both axes, since a turn needs one unit."""
    if "rle" in region:
        raise ValueError("masks that are painted with the brush are not read")
    if "points" in region:
        return Shape.around("", *(number(value) for point in region["points"] for value in point)).scaled(
            aspect, 1
        )
    x = aspect * number(region["x"])
    y = number(region["y"])
    degrees = number(region.get("rotation") or 0)
    if "radiusX" in region:
        return Shape.ellipse("", x, y, aspect * number(region["radiusX"]), number(region["radiusY"]), degrees)
    if "height" not in region:  # its width is only that of the dot on the screen
        return Shape.point("", x, y)
    return Shape.sized("", x, y, aspect * number(region["width"]), number(region["height"])).turned(
        degrees, x, y
    )
