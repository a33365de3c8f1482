"""Folders of noisy 8-pixel images whose class is a faint colour, so that a tiny model makes some mistakes."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

COLOURS = {"blue": (0, 0, 1), "green": (0, 1, 0), "pink": (1, 0, 1), "red": (1, 0, 0)}


def write_colours(folder, names, count, seed=0, strength=14):
    for name in names:
        rng = np.random.default_rng([seed, *COLOURS[name]])
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = rng.normal(110, 25, (8, 8, 3)) + rng.normal(0, 4, 3) + strength * np.array(COLOURS[name])
            Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(
                Path(folder, name, f"{seed}-{number}.png")
            )
    return folder


def next_frame(source, target, gain=1.04):
    """The same scene, a little brighter."""
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    Image.open(source).point(lambda value: value * gain).save(target)
    return target


def rows_of(run, *splits):
    """Of the run's splits.csv."""
    with Path(run, "splits.csv").open(encoding="utf-8-sig") as file:
        return [row for row in csv.DictReader(file) if not splits or row["split"] in splits]


def write_rows(path, rows):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return str(path)
