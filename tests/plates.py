"""Parts on a rig, which are wider than high and nearly alike; and a small model to inspect them with."""

from pathlib import Path

import keras
import numpy as np
from keras import layers
from PIL import Image

SHAPE = (64, 96, 3)
MARKS = {"burn": (20, 20, 20), "chip": (250, 250, 250), "stamp": (40, 90, 250)}


def plates(count, seed, mark=None):
    """A mark covers the place in the second row and the fifth column."""
    rng = np.random.default_rng(seed)
    rows, columns = np.mgrid[: SHAPE[0], : SHAPE[1]]
    pattern = np.stack([60 + 2 * rows, 40 + 2 * columns, 130 + 60 * np.sin(columns / 5)], axis=-1)
    images = pattern + rng.normal(0, 4, (count, *SHAPE))
    if mark:
        images[:, 18:30, 66:78] = MARKS[mark] + rng.normal(0, 4, (count, 12, 12, 3))
    return images.clip(0, 255).astype("uint8")


def write(folder, images):
    Path(folder).mkdir(parents=True)
    for number, pixels in enumerate(images):
        Image.fromarray(pixels).save(f"{folder}/{number:03}.png")
    return str(folder)


def backbone(shape=SHAPE, scale=1 / 128):
    """Two of its blocks have a stride of 16."""
    blocks = [
        layers.Conv2D(8, 4, 4, activation="relu"),
        layers.Conv2D(12, 4, 4),
        layers.Conv2D(12, 1, activation="relu"),
    ]
    ends = [layers.Conv2D(12, 2, 2, activation="relu"), layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input(shape), layers.Rescaling(scale, -1), *blocks, *ends])
