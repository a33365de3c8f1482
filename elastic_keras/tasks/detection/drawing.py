"""Boxes and points, drawn on their image."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from elastic_keras.tasks.detection.matching import Outcome
from elastic_keras.tasks.forms import Found

# Okabe and Ito's, which colour-blind people can tell apart. scores.html names those of a mistake.
_CLASS_COLOURS = ("#56B4E9", "#E69F00", "#009E73", "#F0E442", "#CC79A7", "#D55E00", "#0072B2")
_RIGHT = "#FFFFFF"
_MISSED = "#0072B2"
_FALSE = "#D55E00"
_MOST_CAPTIONS = 50  # more would hide the objects


def with_objects(image: Image.Image, objects: Sequence[Found], names: list[str]) -> Image.Image:
    """Each in its class's colour, with its name and its probability. Their boxes are in shares."""
    image = image.convert("RGB")
    pen = ImageDraw.Draw(image)
    width = max(max(image.size) // 320, 1)
    font = ImageFont.load_default(7 + 4 * width)
    for found in reversed(objects):
        colour = _CLASS_COLOURS[names.index(found.name) % len(_CLASS_COLOURS)]
        left, top = _outline(pen, image.size, found.box, colour, width)
        if len(objects) <= _MOST_CAPTIONS:
            caption = f"{found.name} {found.probability:.0%}"
            _, _, across, down = pen.textbbox((0, 0), caption, font)
            x = max(min(left, image.width - across), 0)
            y = max(top - down - 1, 0)
            pen.rectangle((x, y, x + across, y + down), colour)
            pen.text((x, y), caption, "black", font)
    return image


def with_mistakes(image: Image.Image, found: np.ndarray, label: np.ndarray) -> Image.Image:
    """The right finds, the false ones and the missed objects. Neither array has padding."""
    outcome = Outcome.of(found, label)
    image = image.convert("RGB")
    pen = ImageDraw.Draw(image)
    for rows, colour, width in (
        (found[outcome.is_right], _RIGHT, 1),
        (found[outcome.is_false], _FALSE, 2),
        (label[outcome.is_missed], _MISSED, 2),
    ):
        for row in rows:
            _outline(pen, image.size, row[1:].tolist(), colour, width)
    return image


def _outline(
    pen: ImageDraw.ImageDraw, size: tuple[int, int], shares: Sequence[float], colour: str, width: int
) -> tuple[float, float]:
    """A box that is too small to see becomes a ring. This gives the top left corner of what it drew."""
    edges = np.clip(shares, 0, 1).reshape(2, 2) * np.subtract(size, 1)
    start, end = np.sort(edges, axis=0)
    radius = 2 + 2 * width
    if (end - start).max() < radius:
        pen.circle(((start + end) / 2).tolist(), radius, outline=colour, width=width)
        start = start - radius
    else:
        pen.rectangle([*start.tolist(), *end.tolist()], outline=colour, width=width)
    return float(start[0]), float(start[1])
