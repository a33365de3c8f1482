"""From what the user typed to a split data set."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from elastic_keras.data import catalogue, layouts, survey
from elastic_keras.data.decode import ImageFile, resize
from elastic_keras.data.examples import Dataset, Examples, Ledger
from elastic_keras.data.splits import TEST_SHARE, hold_out, thin
from elastic_keras.data.spool import Spool
from elastic_keras.data.table import read_table
from elastic_keras.errors import ElasticError

# Runs with different seeds must be tested on the same images, and never train on each other's test images.
_SPLIT_SEED = 0


def load(name: str, data_dir: str | None, size: int, max_per_class: int | None = None) -> Dataset:
    """The data set at `size` pixels. One without a test split gives up a part of its training images."""
    data = open_source(name, data_dir, size, surveyed=not max_per_class)
    if not data.test:
        train, test = hold_out(data.train, TEST_SHARE, _SPLIT_SEED)
        data = replace(data, train=train, test=test or None)
    if max_per_class:  # a quick run does not open the files that it leaves out
        data = survey.without_unreadable(data.map(partial(thin, per_class=max_per_class, seed=_SPLIT_SEED)))
    survey.warn_of_duplicates(data)
    return data


def open_source(name: str, data_dir: str | None, size: int, surveyed: bool = True) -> Dataset:
    """The splits as the source has them."""
    data = _open(name, Path(data_dir).expanduser() if data_dir else None, size)
    if surveyed:
        data = survey.without_unreadable(data)
    if (trained := len(np.unique(data.train.labels))) < 2:
        raise ElasticError(f"'{name}' has training images of {trained} class. Add a second class.")
    survey.warn_of_classes(data)
    return data


def _open(name: str, data_dir: Path | None, size: int) -> Dataset:
    if data_dir and not data_dir.is_dir():
        raise ElasticError(f"--data_dir {data_dir} is not a folder. Point it at the extracted data.")
    archive = layouts.ARCHIVES.get(name)
    if data_dir and archive and (root := archive.find(data_dir)):
        return _from_listing(archive.listing(root), size)
    if name == "digits":  # a folder of that name is reached as ./digits
        return _digits(size)
    for path in ([data_dir / name] if data_dir else []) + [Path(name).expanduser()]:
        if path.is_file():
            return _from_listing(read_table(path, data_dir), size)
        if path.is_dir() and not _is_catalogue(path):
            return _from_listing(_listing(path), size)
    if not re.fullmatch(r"[A-Za-z]\w*(/[\w.-]+)?(:[\d.*]+)?", name):
        raise ElasticError(
            f"Unknown data set: there is no folder '{name}', and no such file. Check the path."
        )
    if data_dir and not _is_catalogue(data_dir) and (data_dir / "train").is_dir():
        return _from_listing(layouts.class_folders(data_dir), size)
    return catalogue.load(name, data_dir, size)


def _is_catalogue(folder: Path) -> bool:
    return any(next(folder.glob("*/" * depth + "dataset_info.json"), None) for depth in range(3))


def _listing(folder: Path) -> layouts.Listing:
    for archive in layouts.ARCHIVES.values():
        if root := archive.find(folder):
            return archive.listing(root)
    return layouts.class_folders(folder)


def _from_listing(listing: layouts.Listing, size: int) -> Dataset:
    label_of = {name: label for label, name in enumerate(listing.class_names)}
    spool, ledger = Spool(), Ledger(skipped=dict(listing.skipped))
    splits = {
        split: Examples(
            [str(path) for path, _ in files],
            [ImageFile(path, size, spool) for path, _ in files],
            np.array([label_of[name] for _, name in files], dtype=np.int64),
            ledger,
        )
        for split, files in listing.splits.items()
    }
    return Dataset(listing.class_names, splits["train"], splits.get("validation"), splits.get("test"))


def _digits(size: int) -> Dataset:
    try:
        from sklearn.datasets import load_digits
    except ImportError as error:
        raise ElasticError(
            "The digits come with scikit-learn. Install the extra 'demo', or run: pip install scikit-learn"
        ) from error
    digits = load_digits()
    images = [Image.fromarray(np.round(image * 255 / 16).astype(np.uint8)) for image in digits.images]
    loaders = [partial(resize, image, size) for image in images]
    examples = Examples([f"digits/{i}" for i in range(len(images))], loaders, digits.target)
    return Dataset([str(digit) for digit in digits.target_names], examples, None, None)
