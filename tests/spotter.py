"""A stand-in for an inspection model, to which white is a fault, and photos for it."""

from pathlib import Path

from PIL import Image

from elastic_keras.common.geometry import Size
from elastic_keras.deploy.about import About
from elastic_keras.deploy.models import Deployed

GREY = 100
SIZE = Size(32, 64)


def serve(x):
    """A plain grey place scores -2, and a white one 13.5."""
    heat = (x.reshape(len(x), 8, 4, 16, 4, 3).mean(axis=(2, 4, 5)) - GREY) / 10 - 2
    return {"score": heat.max(axis=(1, 2))[:, None], "map": heat}


def spotter(crop=None):
    return Deployed(About(["good"], "anomaly", [1.5], crop=crop, normal="good"), SIZE, serve, 4)


def part(spot=None, shade=255):
    """It is 200 wide and 100 high. The spot has a left, a top, a right and a bottom."""
    image = Image.new("RGB", (200, 100), (GREY,) * 3)
    if spot:
        image.paste((shade,) * 3, spot)
    return image


def save(image, path, on_its_side=False):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    if on_its_side:
        exif[0x0112] = 6
        image = image.rotate(90, expand=True)
    image.save(path, exif=exif)
