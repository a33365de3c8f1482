"""Runs without an images.npz. They have the digests in `trained_on`, and most have a splits.csv."""

import csv
from pathlib import Path
from typing import NamedTuple

from elastic_keras.errors import ElasticError, brief

_SPLITS = ("train", "validation", "test")


class Listed(NamedTuple):
    """The `label` and the `group` are as their cells have them."""

    path: str
    label: str
    split: str
    group: str = ""


def listed_images(table: Path) -> list[Listed]:
    if not table.exists():
        return []
    try:
        with table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            return [Listed(*row[:4]) for row in csv.reader(file) if len(row) > 2 and row[2] in _SPLITS]
    except (csv.Error, OSError) as error:
        raise ElasticError(f"Could not read {table}: {brief(error)}. Restore it from a copy.") from error
