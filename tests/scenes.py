"""Coloured shapes on a noisy ground, with their boxes; and a small model to find them with."""

import csv
from pathlib import Path

import keras
import numpy as np
from keras import layers
from PIL import Image

SHAPE = (64, 96, 3)
THINGS = {"bar": ((30, 60, 240), 24, 14), "dot": ((30, 230, 40), 14, 14), "tile": ((240, 40, 30), 18, 18)}


def scenes(count, seed, names=("bar", "tile"), shape=SHAPE):
    """The images, and for each its objects in pixels. Each lies somewhere in its own square of 32."""
    rng = np.random.default_rng(seed)
    images = rng.integers(80, 150, (count, *shape), np.uint8)
    objects = [[] for _ in images]
    for image, row, column in np.argwhere(rng.random((count, shape[0] // 32, shape[1] // 32)) < 0.5):
        name = str(rng.choice(names))
        colour, width, height = THINGS[name]
        left, top = 32 * np.array([column, row]) + rng.integers([32 - width, 32 - height])
        images[image, top : top + height, left : left + width] = colour
        objects[image].append((name, left, top, left + width, top + height))
    return images, objects


def write(folder, **splits):
    """Each split is what `scenes` gives."""
    Path(folder).mkdir(parents=True)
    rows = [["filename", "class", "xmin", "ymin", "xmax", "ymax", "split"]]
    for split, (images, objects) in splits.items():
        for number, (pixels, found) in enumerate(zip(images, objects, strict=True)):
            name = f"{split}-{number:03}.png"
            Image.fromarray(pixels).save(Path(folder, name))
            rows += [[name, *row, split] for row in found or [[""] * 5]]
    with Path(folder, "boxes.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return str(folder)


def backbone(shape=SHAPE):
    """It has blocks at the strides 4, 8 and 16. Its places do not overlap, so tiles change nothing."""
    keras.utils.set_random_seed(0)
    pixels = keras.Input(shape)
    x = layers.Rescaling(1 / 64, -1.8)(pixels)
    for filters, size in (8, 4), (16, 2), (16, 2):
        x = layers.Conv2D(filters, size, size, use_bias=False)(x)
        norm = layers.BatchNormalization()
        x = layers.ReLU()(norm(x))
        norm.set_weights([np.linspace(0.8, 1.5, filters), *np.full((3, filters), 0.5)])
    x = layers.GlobalAveragePooling2D()(layers.Conv2D(4, 2, 2, activation="relu")(x))
    return keras.Model(pixels, layers.Dense(2)(x), name="small")
