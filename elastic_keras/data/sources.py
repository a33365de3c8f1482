"""From what the user typed to a split data set."""

import math
import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from elastic_keras.common.clock import Clock
from elastic_keras.data import survey
from elastic_keras.data.decode import ImageFile, is_image
from elastic_keras.data.deep import Ranges
from elastic_keras.data.examples import Dataset, Examples, Ledger, Loader
from elastic_keras.data.readers import catalogue, packed
from elastic_keras.data.readers.columns import Columns
from elastic_keras.data.readers.folders import read_folder
from elastic_keras.data.readers.listing import Listing
from elastic_keras.data.readers.published import ARCHIVES
from elastic_keras.data.readers.sheet import read_sheet
from elastic_keras.data.readers.table import read_tables
from elastic_keras.data.splits import TEST_SHARE, hold_out, split_by_content, thin
from elastic_keras.data.spool import Spool
from elastic_keras.data.targets import as_task
from elastic_keras.errors import ElasticError, warn

# Runs with different seeds must be tested on the same images, and never train on each other's test images.
_SPLIT_SEED = 0
_WORKBOOKS = (".xlsx", ".xls", ".xlsm", ".ods", ".numbers")


@dataclass(frozen=True)
class Earlier:
    """What earlier work on the data binds a run to.

    Version 0.1.0 split `by_position` in the list of files. `trained_on` has the digests of what a parent run
    has learnt from. Given `ranges` for deep images are not measured again. Where a model `has_classes`
    already, the data need not have enough for training.
    """

    by_position: bool = False
    trained_on: frozenset[str] = frozenset()
    ranges: Ranges | None = None
    has_classes: bool = False


def load(
    name: str,
    data_dir: str | None,
    size: int,
    max_per_class: int | None = None,
    columns: Columns | None = None,
    earlier: Earlier | None = None,
    clock: Clock | None = None,
) -> Dataset:
    """The data set at `size` pixels. One without a test split gives up a part of its training images.

    The `clock` is charged for reading all images but those that were known to be test images.
    """
    earlier, data = earlier or Earlier(), _open(name, data_dir, size, columns or Columns())
    by_position = earlier.by_position or name == "digits"  # nobody adds to those, or renames them

    def surveyed(data: Dataset, per_class: int | None) -> Dataset:
        """A quick run does not open the files that it leaves out."""
        thinned = data.map(partial(thin, per_class=per_class, seed=_SPLIT_SEED)) if per_class else data
        return survey.surveyed(thinned, earlier.ranges)

    if max_per_class is None:
        data = surveyed(data, None)
    elif not (data.test or by_position):
        data = surveyed(data, math.ceil(max_per_class / TEST_SHARE))
    if not earlier.has_classes:
        check_classes(data, name)
    by_content, clock = not (data.test or by_position), clock or Clock()
    if by_content:
        with clock.during("reading"):
            data = _split_by_content(data, earlier.trained_on)
    elif not data.test:
        data = _split_by_position(data)
    if max_per_class:
        data = surveyed(data, max_per_class)
    tested = 0 if by_content else len(data.test or ()) / sum(map(len, data.splits.values()))
    clock.add({"reading": (1 - tested) * data.train.ledger.survey_seconds})
    survey.warn_of_duplicates(data)
    return _without_trained_test_images(data, earlier.trained_on)


def open_source(
    name: str, data_dir: str | None, size: int, ranges: Ranges | None = None, columns: Columns | None = None
) -> Dataset:
    """The splits as the source has them."""
    return survey.surveyed(_open(name, data_dir, size, columns or Columns()), ranges)


def open_to_score(
    name: str, data_dir: str | None, size: int, ranges: Ranges | None, columns: Columns
) -> tuple[str, Dataset]:
    """Words for the split that is furthest from training, and a data set that has it for its only one."""
    data = _open(name, data_dir, size, columns)
    split, part = [("train", data.train), *data.splits.items()][-1]
    words = "all of them, since the data has no test split" if split == "train" else f"the {split} split"
    return words, survey.surveyed(replace(data, train=part, validation=None, test=None), ranges)


def at_size(data: Dataset, side: int) -> Dataset:
    def resized(loader: Any) -> Loader:
        if isinstance(loader, ImageFile):
            return ImageFile(loader.path, side, loader.spool, loader.ranges)
        return partial(loader.func, *loader.args[:-1], side)  # the catalogue's take the size last

    data.train.ledger.reading_seconds = None
    return data.map(lambda part: replace(part, loaders=list(map(resized, part.loaders))))


def check_classes(data: Dataset, name: str) -> None:
    understood, labels = " ".join(data.train.ledger.notes), data.train.labels
    if (trained := len(np.unique(labels, axis=0)) if labels.size else 0) < 2:
        if data.task == "multiclass":
            problem = f"has training images of {trained} class. Add a second class."
        else:
            problem = "has no training images that differ in their labels. Add some."
        raise ElasticError(f"'{name}' {problem} {understood}".strip())
    if data.task != "regression":
        survey.warn_of_classes(data)


def _split_by_position(data: Dataset) -> Dataset:
    train, test = hold_out(data.train, TEST_SHARE, _SPLIT_SEED)
    return replace(data, train=train, test=test or None, has_made_test_split=True)


def _split_by_content(data: Dataset, trained_on: frozenset[str]) -> Dataset:
    ledger = data.train.ledger
    train, test = split_by_content(data.train, trained_on)
    if data.task == "multiclass":
        survey.warn_of_untested(train, test, data.class_names)
    ledger.notes.append(
        "The test images were set aside by their content, with near-duplicates kept together."
    )
    return replace(data, train=train, test=test, has_made_test_split=True).map(Examples.without_unreadable)


def _without_trained_test_images(data: Dataset, trained_on: frozenset[str]) -> Dataset:
    if not data.test or not (seen := np.array([d in trained_on for d in data.test.digests])).any():
        return data
    warn(f"Left {seen.sum()} image(s) out of the test split, because an earlier run has used them.")
    return replace(data, test=data.test.subset(np.flatnonzero(~seen)) or None)


def _open(name: str, folder: str | None, size: int, columns: Columns) -> Dataset:
    found = _find(name, folder, size, columns)
    if isinstance(found, Dataset):
        return as_task(found, columns.task or "multiclass")
    return from_listing(replace(found, task=found.task or columns.task), size)


def _find(name: str, folder: str | None, size: int, columns: Columns) -> Listing | Dataset:
    data_dir = Path(folder).expanduser() if folder else None
    if not name.strip():
        raise ElasticError(
            "The data set's name is empty. Give a folder or a file; the current folder is '.'."
        )
    if data_dir and not data_dir.is_dir():
        raise ElasticError(f"--data_dir {data_dir} is not a folder. Point it at the extracted data.")
    archive = ARCHIVES.get(name)
    if data_dir and archive and (root := archive.find(data_dir)):
        return archive.listing(root)
    if name == "digits":  # a folder of that name is reached as ./digits
        return catalogue.digits(size)
    for path in ([data_dir / name] if data_dir else []) + [Path(name).expanduser()]:
        if path.is_file():
            return _read_file(path, data_dir, columns)
        if path.is_dir() and not catalogue.is_stored_in(path):
            return _read_folder(path, columns)
    if not re.fullmatch(r"[A-Za-z]\w*(/[\w.-]+)?(:[\d.*]+)?", name):
        raise ElasticError(
            f"Unknown data set: there is no folder '{name}', and no such file. Check the path."
        )
    if data_dir and not catalogue.is_stored_in(data_dir) and (data_dir / "train").is_dir():
        return read_folder(data_dir, columns)
    return catalogue.load(name, data_dir, size)


def _read_file(file: Path, images: Path | None, columns: Columns) -> Listing:
    if packed.is_packed(file):
        return _read_folder(packed.unpacked(file), columns)
    if file.suffix.lower() in _WORKBOOKS:
        raise ElasticError(f"{file} is a workbook. Save its sheet as UTF-8 CSV, and give that file.")
    if is_image(file):
        raise ElasticError(f"{file} is a single image. Give the folder that holds the classes' folders.")
    sheet = read_sheet(file, [folder for folder in (images, file.parent) if folder], columns.path)
    return read_tables([sheet], columns)


def _read_folder(folder: Path, columns: Columns) -> Listing:
    for archive in ARCHIVES.values():
        if root := archive.find(folder):
            return archive.listing(root)
    return read_folder(folder, columns)


def from_listing(listing: Listing, size: int) -> Dataset:
    label_of = {name: label for label, name in enumerate(listing.class_names)}
    groups = {str(entry.path): entry.group for entry in listing.entries if entry.group}
    spool, ledger = Spool(), Ledger(notes=list(listing.notes), groups=groups)

    def examples(split: str) -> Examples:
        entries = [entry for entry in listing.entries if entry.split == split]
        loaders = [ImageFile(entry.path, size, spool, ledger.ranges) for entry in entries]
        labels = np.array([label_of[entry.label] for entry in entries], np.int64)
        return Examples([str(entry.path) for entry in entries], loaders, labels, ledger)

    data = Dataset(
        listing.class_names, examples("train"), examples("validation") or None, examples("test") or None
    )
    return as_task(data, listing.task or "multiclass", listing.title)
