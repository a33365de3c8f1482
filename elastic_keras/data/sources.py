"""From what the user typed to a split data set. Every command opens its data with `load`."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from elastic_keras.common.clock import Clock
from elastic_keras.common.crop import Crop
from elastic_keras.common.geometry import Size
from elastic_keras.data import survey
from elastic_keras.data.decode import ImageFile
from elastic_keras.data.deep import Ranges
from elastic_keras.data.examples import Dataset, Examples, Ledger
from elastic_keras.data.families import related
from elastic_keras.data.good_class import with_good_class
from elastic_keras.data.known import KnownImages
from elastic_keras.data.readers.columns import Columns
from elastic_keras.data.readers.entry import read
from elastic_keras.data.readers.listing import Listing
from elastic_keras.data.sizes import cropped
from elastic_keras.data.splits import TEST_SHARE, Quota, by_lot, drawn_for_test, hold_out, thin
from elastic_keras.data.spool import Spool
from elastic_keras.data.targets import as_task, check_labels
from elastic_keras.errors import ElasticError, warn
from elastic_keras.tasks import DEFAULT_TASK, TASKS

Choice = Callable[[Examples], np.ndarray]
Split = Literal["by content", "by position", "as given", "furthest"] | Choice
"""How data without a test split gets one: by the images' content, by their position in the list of files,
not at all, or by a function that marks the test images. With 'furthest', only the split that is furthest
from training is opened."""

# Runs with different seeds must be tested on the same images, and never train on each other's test images.
_SPLIT_SEED = 0


def load(
    name: str,
    data_dir: str | None,
    size: Size | int,
    max_per_class: int | None = None,
    columns: Columns | None = None,
    *,
    split: Split = "by content",
    known: KnownImages | None = None,
    ranges: Ranges | None = None,
    crop: Crop | None = None,
    needs_classes: bool = True,
    clock: Clock | None = None,
) -> Dataset:
    """The data set at `size` pixels, which show the `crop` of each image.

    No test image is related to one that the run with the `known` images has met. Given `ranges` for deep
    images are not measured again. Data for a model that has its classes already need not have enough for
    training. The `clock` is charged for reading all images but those that were known to be test images.
    """
    clock = clock or Clock()
    data = _opened(name, data_dir, size, columns or Columns())
    if crop and TASKS[data.task].has_boxes:
        raise ElasticError("A model that finds objects learns from whole images. Leave out --crop.")
    if crop:
        data = data.map(partial(cropped, crop=crop))
    if split == "furthest":
        return survey.surveyed(_furthest(data), ranges)
    if split == "by content":
        split = partial(_by_content, known=known)
    if callable(split) and name == "digits":  # nobody adds to those, or renames them
        split = "by position"
    by_content = callable(split) and not data.test

    def surveyed(data: Dataset, per_class: int | None) -> Dataset:
        """A quick run does not open the files that it leaves out."""
        thinned = data.map(partial(thin, per_class=per_class, seed=_SPLIT_SEED)) if per_class else data
        return survey.surveyed(thinned, ranges)

    if max_per_class is None:
        data = surveyed(data, None)
    elif by_content:
        data = surveyed(data, math.ceil(max_per_class / TEST_SHARE))
    if needs_classes:
        data = with_good_class(data, columns.normal if columns else None)
        check_classes(data, name)
    if callable(split) and not data.test:
        with clock.during("reading"):
            data = _split(data, split)
    elif split == "by position" and not data.test:
        train, test = hold_out(data.train, TEST_SHARE, _SPLIT_SEED)
        data = replace(data, train=train, test=test or None, has_made_test_split=True)
    if max_per_class:
        data = surveyed(data, max_per_class)
    tested = 0 if by_content else len(data.test or ()) / max(len(data.whole()), 1)
    clock.add({"reading": (1 - tested) * data.train.ledger.survey_seconds})
    if split != "as given":
        survey.warn_of_duplicates(data)
    return _without_met_test_images(data, known) if known and not by_content else data


def check_classes(data: Dataset, name: str) -> None:
    """Refuse data that no model could be trained on."""
    task = TASKS[data.task]
    if task.has_good_class:  # one class is enough, and the test may have faults that training lacks
        return
    labels = data.train.labels
    distinct = 1 + int((labels != labels[0]).any()) if labels.size else 0
    if distinct < 2:
        if task.is_one_class:
            problem = f"has training images of {distinct} class. Add a second class."
        else:
            problem = "has no training images that differ in their labels. Add some."
        raise ElasticError(" ".join([f"'{name}' {problem}", *data.train.ledger.notes]))
    check_labels(data)
    if task.has_classes:
        survey.warn_of_classes(data)


def _opened(name: str, data_dir: str | None, size: Size | int, columns: Columns) -> Dataset:
    found = read(name, data_dir, size, columns)
    if isinstance(found, Listing):
        return from_listing(found, size)
    ledger = Ledger(is_catalogue=True)
    return as_task(found.map(lambda part: replace(part, ledger=ledger)), columns.task or DEFAULT_TASK)


def from_listing(listing: Listing, size: Size | int) -> Dataset:
    label_of = {name: label for label, name in enumerate(listing.class_names)}
    groups = {str(entry.path): entry.group for entry in listing.entries if entry.group}
    never_tested = {str(entry.path) for entry in listing.entries if not entry.may_test}
    ledger = Ledger(notes=list(listing.notes), groups=groups, never_tested=never_tested)
    spool = Spool()

    def examples(split: str) -> Examples:
        entries = [entry for entry in listing.entries if entry.split == split]
        loaders = [ImageFile(entry.path, size, spool, ledger.ranges) for entry in entries]
        labels = np.array([label_of[entry.label] for entry in entries], np.int64)
        return Examples([str(entry.path) for entry in entries], loaders, labels, ledger)

    data = Dataset(
        listing.class_names, examples("train"), examples("validation") or None, examples("test") or None
    )
    return as_task(data, listing.task or DEFAULT_TASK, listing.title, listing.mentioned)


def _furthest(data: Dataset) -> Dataset:
    nothing = data.train.where([])
    if data.test:
        return replace(data, train=nothing, validation=None)
    return replace(data, train=nothing) if data.validation else data


def _by_content(examples: Examples, known: KnownImages | None) -> np.ndarray:
    nowhere = np.zeros(len(examples), bool)
    is_met = known.binding().has_met(examples, for_split=True) if known else nowhere
    if barred := examples.ledger.never_tested:  # the few others must then fill the whole quota
        free = ~is_met & [name not in barred for name in examples.names]
        return by_lot(examples, related(examples), free, Quota.for_test(np.bincount(examples.strata)))
    return drawn_for_test(examples, related(examples), ~is_met, nowhere)


def _split(data: Dataset, choose: Choice) -> Dataset:
    examples = data.train
    is_test = choose(examples)
    train = examples.where(~is_test)
    test = examples.where(is_test)
    if TASKS[data.task].is_one_class:
        survey.warn_of_untested(train, test, data.class_names)
    examples.ledger.notes.append(
        "The test images were set aside by their content, with near-duplicates kept together."
    )
    return replace(data, train=train, test=test, has_made_test_split=True).map(Examples.without_unreadable)


def _without_met_test_images(data: Dataset, known: KnownImages) -> Dataset:
    if not data.test:
        return data
    known.lend_groups(data.train)
    is_met = known.binding().has_met(data.test)
    if is_met.any():
        warn(
            f"Left {is_met.sum()} image(s) out of the test split, because an earlier run has used them, "
            "their near-copies or their group."
        )
    return replace(data, test=data.test.where(~is_met) or None)
