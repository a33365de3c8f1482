"""A run's data: read as earlier work binds it, described to the user, and recorded for later runs."""

import csv
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from elastic_keras.common import console
from elastic_keras.common.files import write_table
from elastic_keras.data import sources, survey
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.readers.columns import Columns
from elastic_keras.data.readers.listing import Entry, Listing
from elastic_keras.data.readers.names import as_cell, labels_in
from elastic_keras.data.sources import Earlier
from elastic_keras.data.targets import renumbered, texts_of
from elastic_keras.errors import ElasticError, some, warn
from elastic_keras.runs.results import SPLITS, FinishedRun
from elastic_keras.runs.settings import Settings
from elastic_keras.session.session import Session

_CLASSES_SHOWN = 12


def columns_of(settings: Settings) -> Columns:
    roles = settings.path_column, settings.label_column, settings.split_column, settings.group_column
    return Columns(*roles, settings.task)


def load(settings: Settings, parent: FinishedRun | None, session: Session) -> Dataset:
    """`parent` is the run that this one carries on from."""
    columns = columns_of(settings)
    if session.choices.follow_first_release:
        columns = replace(columns, task="multiclass")
    elif parent and parent.result["task"] != "multiclass":
        columns = replace(columns, task=settings.task or parent.result["task"])

    def read(earlier: Earlier) -> Dataset:
        flags = settings.dataset, settings.data_dir, settings.side, settings.max_per_class
        return sources.load(*flags, columns, earlier, session.clock)

    if session.choices.follow_first_release:
        data = read(Earlier(by_position=True, ranges={}))
    elif parent and parent.result["trained_on"] is None:
        data = read(Earlier(by_position=True))
        _warn_if_changed(data, parent)
    else:
        data = read(Earlier(trained_on=parent.trained_on if parent else frozenset()))

    if parent:
        warn_if_resaved(data, parent)
        _warn_if_rescaled(data, parent)
        _warn_if_forgotten(data, parent)

    classes = len(data.class_names)
    if settings.num_classes not in (None, classes):
        warn(f"--num_classes is {settings.num_classes}, but the data has {classes} classes. Using {classes}.")
    describe(data)
    with session.clock.during("reading"):
        _ = data.train.reading_seconds  # timed now, on the clock
    return data


def load_again(run: FinishedRun) -> Dataset:
    """A finished run's images, in its own splits, at its own scale and with its own class numbers."""
    result, settings = run.result, run.result["settings"]
    if (run.folder / SPLITS).exists():
        if not len((data := listed_again(run, ("train", "test"))).train):
            raise ElasticError(f"The training images that {run.folder / SPLITS} lists are gone.")
        return data
    earlier = Earlier(result["trained_on"] is None, ranges=result["pixel_ranges"], has_classes=True)
    source, columns = result["source"], Columns(task=result["task"])
    flags = source["dataset"], source["data_dir"], settings["input_size"], settings.get("max_per_class")
    return numbered_for(sources.load(*flags, columns, earlier), result["class_names"])


def listed_again(run: FinishedRun, splits: tuple[str, ...]) -> Dataset:
    """Those images of these splits that are still where the run's table says."""
    rows = [row for row in _rows(run) if row[2] in splits and Path(row[0]).is_file()]
    labels = labels_in(row[1] for row in rows)
    entries = [Entry(Path(path), labels[label], split) for path, label, split, *_ in rows if labels[label]]
    listing = Listing(sorted({entry.label for entry in entries}), entries, [], run.result["task"])
    data = sources.from_listing(listing, run.result["settings"]["input_size"])
    data.train.ledger.is_strict = False
    return numbered_for(survey.surveyed(data, run.result["pixel_ranges"]), run.result["class_names"])


def numbered_for(data: Dataset, names: list[str]) -> Dataset:
    """Images of other classes than these are left out."""

    def numbered(part: Examples) -> Examples:
        part = replace(part, labels=renumbered(part.labels, data.task, data.class_names, names))
        return part.subset(np.flatnonzero(part.labels >= 0)) if data.task == "multiclass" else part

    return replace(data.map(numbered), class_names=names)


def _rows(run: FinishedRun) -> list[list[str]]:
    table = run.folder / SPLITS
    lines = table.read_text("utf-8-sig", "replace").splitlines(keepends=True) if table.exists() else []
    return [row for row in csv.reader(lines) if len(row) > 2]


def _warn_if_forgotten(data: Dataset, parent: FinishedRun) -> None:
    lost = sorted(set(parent.result["class_names"]) - set(data.class_names))
    if lost and data.task == parent.result["task"] != "regression":
        warn(
            f"The new model will not know {some(lost)}, since the data has no photos of them. To keep them, "
            "add their photos, or use the command update."
        )


def _warn_if_changed(data: Dataset, parent: FinishedRun) -> None:
    """Version 0.1.0 kept no record of its images, but the same files give its test split again."""
    if len(data.test or ()) != parent.result["test_examples"]:
        warn(
            f"{parent.folder} is from a release that did not record its training images, and the data has "
            "changed. Some test images may have trained it, which flatters the accuracy. Give a test split "
            "of new images."
        )


def warn_if_resaved(data: Dataset, parent: FinishedRun) -> None:
    """A photo that was edited has another digest, but often the same name."""
    if not data.test:
        return
    trained = {(Path(row[0]).stem, row[1]) for row in _rows(parent) if row[2] == "train"}
    labels = map(as_cell, texts_of(data.test.labels, data.task, data.class_names))
    pairs = zip(data.test.names, labels, strict=True)
    if again := [name for name, label in pairs if (Path(name).stem, label) in trained]:
        warn(
            f"{len(again)} test image(s) have the name and the class of one that trained {parent.folder}: "
            f"{some(again)}. If they are the same photos, saved again, that flatters the accuracy."
        )


def _warn_if_rescaled(data: Dataset, parent: FinishedRun) -> None:
    for kind, now in data.train.ledger.ranges.items():
        then = parent.result["pixel_ranges"].get(kind, now)
        if not np.allclose(now, then, rtol=0, atol=(then[1] - then[0]) / 10):
            warn(
                f"Deep images now run from {now[0]:g} to {now[1]:g}, and in {parent.folder} from "
                f"{then[0]:g} to {then[1]:g}. The new model needs the new scale."
            )


def describe(data: Dataset) -> None:
    names, ledger = data.class_names, data.train.ledger
    sizes = [f"{len(part)} {split.replace('train', 'training')}" for split, part in data.splits.items()]
    counts = np.array([data.counts(part) for part in data.splits.values()]).T
    shown = np.sort(np.argsort(counts[:, 0], kind="stable")[:_CLASSES_SHOWN])
    lines = console.table([["", *data.splits], *([names[label], *counts[label]] for label in shown)])
    if len(names) > len(shown):
        lines.append(f"The other {len(names) - len(shown)} classes have as many training images, or more.")
    kind = (
        f"{len(names)} classes"
        if data.task == "multiclass"
        else f"{len(names)} labels, any number to an image"
    )
    if data.task == "regression":
        values = data.train.labels
        kind, lines = f"a number, {names[0]}, from {values.min():g} to {values.max():g}", []
    if ledger.skipped:
        lines.append(f"Left out {len(ledger.skipped)} unreadable file(s).")
    console.say(console.printable(f"Data: {kind}, with {' and '.join(sizes)} images."))
    for line in [*lines, *ledger.notes]:
        console.say(f"  {console.printable(line)}")


def record(data: Dataset, parent: FinishedRun | None, folder: Path) -> dict[str, Any]:
    """Write splits.csv, if the images are files, and return the result's fields about the data."""
    ledger = data.train.ledger
    if ledger.digests:
        has_groups = bool(ledger.groups)
        rows: list[list[object]] = [["path", "label", "split", *["group"] * has_groups]]
        for split, part in data.map(lambda part: part.without_unreadable()).splits.items():
            for name, label in zip(
                part.names, texts_of(part.labels, data.task, data.class_names), strict=True
            ):
                group = [as_cell(ledger.groups.get(name, ""))] * has_groups
                rows.append([Path(name).absolute(), as_cell(label), split, *group])
        write_table(folder / SPLITS, rows)
    learnt = {*data.train.digests, *(data.validation.digests if data.validation else ())}
    learnt |= parent.trained_on if parent else set()
    return {
        "class_names": data.class_names,
        "skipped_files": sorted(ledger.skipped),
        "skipped_reasons": ledger.skipped,
        "trained_on": " ".join(sorted(learnt)),
    }
