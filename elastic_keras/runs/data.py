"""A run's data: read as earlier work binds it, described to the user, and recorded for later runs."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from elastic_keras.common import console
from elastic_keras.common.clock import Clock
from elastic_keras.data import sources
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.known import TAUGHT, TEST, TRAIN, KnownImages, by_digest, have_files
from elastic_keras.data.readers.columns import Columns
from elastic_keras.data.readers.entry import restore
from elastic_keras.errors import ElasticError, some, warn
from elastic_keras.migrations.splits import chosen_for_test
from elastic_keras.records.plan import Plan
from elastic_keras.runs.images import known_images, write_images
from elastic_keras.runs.results import SPLITS, Run
from elastic_keras.runs.settings import Settings
from elastic_keras.tasks import DEFAULT_TASK, TASKS

_CLASSES_SHOWN = 12


def columns_of(settings: Settings) -> Columns:
    roles = settings.path_column, settings.label_column, settings.split_column, settings.group_column
    return Columns(*roles, settings.task, settings.normal)


def load(settings: Settings, parent: Run | None, clock: Clock, plan: Plan | None = None) -> Dataset:
    """`parent` is the run that this one carries on from. The `plan` of an earlier release keeps its split."""
    plan = plan or Plan()
    columns = columns_of(settings)
    if plan.split_by_position:
        columns = replace(columns, task=DEFAULT_TASK)
    elif parent and parent.result.task != DEFAULT_TASK:
        columns = replace(columns, task=settings.task or parent.result.task)
    split, known = _how_to_split(parent, plan)
    if parent and known and settings.crop != parent.settings.crop:
        known = known.with_crop(settings.crop)
    data = sources.load(
        settings.dataset,
        settings.data_dir,
        settings.size,
        settings.max_per_class,
        columns,
        split=split,
        known=known,
        ranges={} if plan.split_by_position else None,
        crop=settings.crop,
        clock=clock,
    )
    if parent:
        _warn_if_changed(data, parent)
        _warn_if_rescaled(data, parent)
        _warn_if_forgotten(data, parent)

    classes = len(data.class_names)
    if settings.num_classes not in (None, classes):
        warn(f"--num_classes is {settings.num_classes}, but the data has {classes} classes. Using {classes}.")
    describe(data)
    with clock.during("reading"):
        _ = data.train.reading_seconds  # timed now, on the clock
    return data


def _how_to_split(parent: Run | None, plan: Plan) -> tuple[sources.Split, KnownImages | None]:
    if plan.split_by_position or (parent and parent.result.trained_on is None):
        return "by position", None
    if plan.split_without_bursts:
        met = parent.trained_on if parent else frozenset[str]()
        known = KnownImages.of_earlier(by_digest(met)) if met else None
        return partial(chosen_for_test, trained_on=met), known
    return "by content", known_images(parent) if parent else None


def load_again(run: Run) -> Dataset:
    """A finished run's images, in its own splits, at its own scale and with its own class numbers."""
    result = run.result
    if (run.folder / SPLITS).exists():
        known = known_images(run)
        restore(known.examples.names)
        is_there = have_files(known.examples)
        known = known.where(is_there & ((known.roles != TAUGHT) | known.fairly_taught(is_there)))
        if TRAIN not in known.roles:
            raise ElasticError(f"The training images that {run.folder / SPLITS} lists are gone.")
        test = known.having(TEST, TAUGHT) or None
        return Dataset(
            result.class_names, known.having(TRAIN), None, test, task=result.task, normal=result.normal
        )
    data = sources.load(
        result.source.dataset or "",
        result.source.data_dir,
        run.settings.size,
        run.settings.max_per_class,
        Columns(task=result.task),
        split="by position" if result.trained_on is None else "by content",
        ranges=result.pixel_ranges,
        crop=run.settings.crop,
        needs_classes=False,
    )
    return numbered_for(data, result.class_names)


def numbered_for(data: Dataset, names: list[str]) -> Dataset:
    """Images of other classes than these are left out."""
    task = TASKS[data.task]

    def numbered(part: Examples) -> Examples:
        labels = task.renumbered(part.labels, data.class_names, names)
        return replace(part, labels=labels).where(task.has_output(labels))

    return replace(data.map(numbered), class_names=names)


def _warn_if_forgotten(data: Dataset, parent: Run) -> None:
    lost = sorted(set(parent.result.class_names) - set(data.class_names))
    if lost and data.task == parent.result.task and TASKS[data.task].has_classes:
        warn(
            f"The new model will not know {some(lost)}, since the data has no photos of them. To keep them, "
            "add their photos, or use the command update."
        )


def _warn_if_changed(data: Dataset, parent: Run) -> None:
    """Version 0.1.0 kept no record of its images, but the same files give its test split again."""
    if parent.result.trained_on is None and len(data.test or ()) != parent.result.test.examples:
        warn(
            f"{parent.folder} is from a release that did not record its training images, and the data has "
            "changed. Some test images may have trained it, which flatters the accuracy. Give a test split "
            "of new images."
        )


def _warn_if_rescaled(data: Dataset, parent: Run) -> None:
    for kind, now in data.train.ledger.ranges.items():
        then = parent.result.pixel_ranges.get(kind, now)
        if not np.allclose(now, then, rtol=0, atol=(then[1] - then[0]) / 10):
            warn(
                f"Deep images now run from {now[0]:g} to {now[1]:g}, and in {parent.folder} from "
                f"{then[0]:g} to {then[1]:g}. The new model needs the new scale."
            )


def describe(data: Dataset) -> None:
    task = TASKS.of(data)
    ledger = data.train.ledger
    kind = task.outputs_in_words(data.class_names)
    lines = _class_table(data) if task.has_classes else []
    if not task.has_classes and len(data.train):
        extremes = np.stack([data.train.labels.min(axis=0), data.train.labels.max(axis=0)])
        lowest, highest = task.texts(extremes, data.class_names)
        kind += f", from {lowest} to {highest}"
    if ledger.skipped:
        lines.append(f"Left out {len(ledger.skipped)} unreadable file(s).")
    sizes = [f"{len(part)} {split.replace('train', 'training')}" for split, part in data.splits.items()]
    console.say(console.printable(f"Data: {kind}, with {' and '.join(sizes)} images."))
    for line in [*lines, *ledger.notes]:
        console.say(f"  {console.printable(line)}")


def _class_table(data: Dataset) -> list[str]:
    """The classes with the fewest training images."""
    names = data.class_names
    counts = np.array([data.counts(part) for part in data.splits.values()]).T
    shown = np.sort(np.argsort(counts[:, 0], kind="stable")[:_CLASSES_SHOWN])
    lines = console.table([["images", *data.splits], *([names[label], *counts[label]] for label in shown)])
    if len(names) > len(shown):
        lines.append(f"The other {len(names) - len(shown)} classes have as many training images, or more.")
    return lines


def record(
    data: Dataset, parent: Run | None, folder: Path, known: KnownImages | None = None
) -> dict[str, Any]:
    """Write images.npz and splits.csv, and return the result's fields about the data.

    By default the `known` images are those of the `data`, and those that the `parent` has met.
    """
    if known is None:
        known = KnownImages.of(data)
        if parent:
            known = known.with_earlier(known_images(parent).binding().met)
    write_images(known, data.task, data.class_names, folder)
    skipped = data.train.ledger.skipped
    return {
        "class_names": data.class_names,
        "skipped_files": sorted(skipped),
        "skipped_reasons": skipped,
        "trained_on": " ".join(sorted(set(known.met.digests))),
    }
