"""The tutorial's stand-alone program prepares an image as `predict` does."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from elastic_keras.data.decode import ImageFile

TUTORIAL = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text("utf-8")
NOISE = np.random.default_rng(0).integers(0, 256, (90, 70, 4), np.uint8)
RANGES = {"integer": [7000, 9000], "float": [0, 1]}


def turned_jpeg(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(NOISE[..., :3]).save(path, "JPEG", exif=exif)


WRITERS = {
    "transparent": lambda path: Image.fromarray(NOISE).save(path, "PNG"),
    "palette": lambda path: Image.fromarray(NOISE[..., :3]).quantize(8).save(path, "PNG", transparency=0),
    "16 bits": lambda path: Image.fromarray(6900 + 9 * NOISE[..., 0].astype(np.uint16)).save(path, "PNG"),
    "float": lambda path: Image.fromarray(NOISE[..., 0] / np.float32(255)).save(path, "TIFF"),
    "turned": turned_jpeg,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_the_same_pixels(kind):
    program = {"np": np, "Image": Image, "ImageOps": ImageOps}
    exec(re.search(r"^def prepared.*?\n\n", TUTORIAL, re.DOTALL | re.MULTILINE)[0], program)
    WRITERS[kind](path := Path("image"))
    assert np.array_equal(program["prepared"](path, 16, RANGES), ImageFile(path, 16, None, RANGES)())
