"""Photos of plain colours, and what the table says of them."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

from elastic_keras.data import sources

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}


def paint(path, colour, seed=None):
    """Coarse blotches make each photo unlike the others."""
    rng = np.random.default_rng(list(str(path.name).encode()) if seed is None else seed)
    blotches = rng.normal(COLOURS[colour], 25, (6, 6, 3)).clip(0, 255).astype(np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(blotches).resize((48, 48), Image.Resampling.BICUBIC).save(path)
    return path


def sorted_photos(folder, count, colours=("red", "blue")):
    for colour in colours:
        for number in range(count):
            paint(folder / colour / f"{colour}{number:02}.png", colour)
    return folder


def loose_photos(folder, count, colours=("red", "blue")):
    """Their names do not start with their classes, or `train` would take those for labels."""
    for number in range(count):
        paint(folder / f"IMG_{number:04}.png", colours[number % len(colours)])
    return folder


def saved_rows(folder):
    with Path(folder, "teach-labels.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["path"]: row for row in csv.DictReader(file)}


def saved_labels(folder):
    return {path: row["label"] for path, row in saved_rows(folder).items() if row["label"]}


def contents_of(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*.png")}


def boxes_read_by_train(dataset, columns=None):
    """By each photo's name: its boxes' classes and edges. A crowd's class is None."""
    data = sources.load(str(dataset), None, 32, columns=columns, split="as given", needs_classes=False)
    whole = data.whole()
    return {
        Path(name).name: sorted(
            (
                (data.class_names[int(n)] if n >= 0 else None, *edges)
                for n, *edges in label.astype(float).round(6).tolist()
                if n != -1
            ),
            key=str,
        )
        for name, label in zip(whole.names, whole.labels, strict=True)
    }
