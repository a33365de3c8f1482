"""A run's data: read as earlier work binds it, described to the user, and recorded for later runs."""

import csv
import io
from pathlib import Path
from typing import Any

import numpy as np

from elastic_keras.common import console
from elastic_keras.common.files import write_text
from elastic_keras.data import sources
from elastic_keras.data.examples import Dataset
from elastic_keras.data.readers.columns import Columns
from elastic_keras.data.readers.names import as_cell
from elastic_keras.data.sources import Earlier
from elastic_keras.errors import some, warn
from elastic_keras.runs.results import SPLITS, FinishedRun
from elastic_keras.runs.settings import Settings
from elastic_keras.session.session import Session

_CLASSES_SHOWN = 12


def load(settings: Settings, parent: FinishedRun | None, session: Session) -> Dataset:
    """`parent` is the run that this one carries on from."""
    columns = Columns(
        settings.path_column, settings.label_column, settings.split_column, settings.group_column
    )

    def read(earlier: Earlier) -> Dataset:
        flags = settings.dataset, settings.data_dir, settings.side, settings.max_per_class
        return sources.load(*flags, columns, earlier, session.clock)

    if session.choices.follow_first_release:
        data = read(Earlier(by_position=True, ranges={}))
    elif parent and parent.result["trained_on"] is None:
        data = read(Earlier(by_position=True))
        _warn_if_changed(data, parent)
    else:
        data = read(Earlier(trained_on=_trained_on(parent)))

    if parent:
        _warn_if_resaved(data, parent)
        _warn_if_rescaled(data, parent)

    classes = len(data.class_names)
    if settings.num_classes not in (None, classes):
        warn(f"--num_classes is {settings.num_classes}, but the data has {classes} classes. Using {classes}.")
    _describe(data)
    with session.clock.during("reading"):
        _ = data.train.reading_seconds  # timed now, on the clock
    return data


def load_again(run: FinishedRun, max_per_class: int | None = None) -> Dataset:
    """A finished run's images, in its own splits and at its own scale."""
    result, table = run.result, run.folder / SPLITS
    name, folder = (
        (str(table), None) if table.exists() else map(result["source"].get, ("dataset", "data_dir"))
    )
    earlier = Earlier(by_position=result["trained_on"] is None, ranges=result["pixel_ranges"])
    return sources.load(name, folder, result["settings"]["input_size"], max_per_class, earlier=earlier)


def _trained_on(run: FinishedRun | None) -> frozenset[str]:
    return frozenset((run.result["trained_on"] or "").split() if run else ())


def _warn_if_changed(data: Dataset, parent: FinishedRun) -> None:
    """Version 0.1.0 kept no record of its images, but the same files give its test split again."""
    if len(data.test or ()) != parent.result["test_examples"]:
        warn(
            f"{parent.folder} is from a release that did not record its training images, and the data has "
            "changed. Some test images may have trained it, which flatters the accuracy. Give a test split "
            "of new images."
        )


def _warn_if_resaved(data: Dataset, parent: FinishedRun) -> None:
    """A photo that was edited has another digest, but often the same name."""
    if not data.test or not (table := parent.folder / SPLITS).exists():
        return
    rows = csv.reader(table.read_text("utf-8-sig", "replace").splitlines(keepends=True))
    trained = {(Path(row[0]).stem, row[1]) for row in rows if row[2:3] == ["train"]}
    labels = (as_cell(data.class_names[label]) for label in data.test.labels)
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


def _describe(data: Dataset) -> None:
    names, ledger = data.class_names, data.train.ledger
    sizes = [f"{len(part)} {split.replace('train', 'training')}" for split, part in data.splits.items()]
    counts = np.array([np.bincount(part.labels, minlength=len(names)) for part in data.splits.values()]).T
    shown = np.sort(np.argsort(counts[:, 0], kind="stable")[:_CLASSES_SHOWN])
    lines = console.table([["", *data.splits], *([names[label], *counts[label]] for label in shown)])
    if len(names) > len(shown):
        lines.append(f"The other {len(names) - len(shown)} classes have as many training images, or more.")
    if ledger.skipped:
        lines.append(f"Left out {len(ledger.skipped)} unreadable file(s).")
    console.say(f"Data: {len(names)} classes, with {' and '.join(sizes)} images.")
    for line in [*lines, *ledger.notes]:
        console.say(f"  {console.printable(line)}")


def record(data: Dataset, parent: FinishedRun | None, folder: Path) -> dict[str, Any]:
    """Write splits.csv, if the images are files, and return the result's fields about the data."""
    ledger = data.train.ledger
    if ledger.digests:
        text, has_groups = io.StringIO(), bool(ledger.groups)
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(["path", "label", "split", *["group"] * has_groups])
        for split, part in data.map(lambda part: part.without_unreadable()).splits.items():
            for name, label in zip(part.names, part.labels, strict=True):
                group = [as_cell(ledger.groups.get(name, ""))] * has_groups
                writer.writerow([Path(name).absolute(), as_cell(data.class_names[label]), split, *group])
        write_text(folder / SPLITS, text.getvalue(), "utf-8-sig")  # without the mark, Excel garbles it
    learnt = _trained_on(parent).union(data.train.digests, data.validation.digests if data.validation else ())
    return {
        "class_names": data.class_names,
        "skipped_files": sorted(ledger.skipped),
        "skipped_reasons": ledger.skipped,
        "trained_on": " ".join(sorted(learnt)),
    }
