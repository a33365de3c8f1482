"""Look over a data set before training: what cannot be read, and what would mislead."""

import filecmp
import hashlib
import time
import zlib
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from elastic_keras.data.decode import ImageFile, UnreadableImageError, opened
from elastic_keras.data.examples import Dataset, Examples, Ledger
from elastic_keras.errors import some, warn

_SAMPLED_BYTES = 2**14
_TINY_CLASS = 5
_HEAVY_IMBALANCE = 10


def _mark(path: Path) -> str:
    """Stands for a file's content: its size, and a checksum of its two ends."""
    with opened(path), path.open("rb") as file:
        start = file.read(_SAMPLED_BYTES)
        size = file.seek(0, 2)
        file.seek(max(size - _SAMPLED_BYTES, 0))
        return f"{size}:{zlib.crc32(start + file.read())}"


def without_unreadable(data: Dataset) -> Dataset:
    """Reads each file's header. Damage further in shows when the image is decoded."""
    start = time.perf_counter()
    ledger = Ledger(total=sum(map(len, data.splits.values())) + len(data.train.ledger.skipped))
    ledger.skipped.update(data.train.ledger.skipped)
    for part in data.splits.values():
        for name, loader in zip(part.names, part.loaders, strict=True):
            if isinstance(loader, ImageFile):
                try:
                    ledger.marks[name] = _mark(loader.path)
                except UnreadableImageError as error:
                    ledger.skipped[name] = str(error)
    ledger.check()
    ledger.survey_seconds = time.perf_counter() - start

    def readable(part: Examples) -> Examples:
        part = replace(part, ledger=ledger)
        return part.subset(part.without_skipped(np.arange(len(part))))

    return data.map(readable)


def warn_of_classes(data: Dataset) -> None:
    names = np.array(data.class_names, dtype=object)
    counts = {split: np.bincount(part.labels, minlength=len(names)) for split, part in data.splits.items()}
    train = counts.pop("train")
    if absent := list(names[train == 0]):
        warn(f"{len(absent)} class(es) have no training images and cannot be learnt: {some(absent)}.")
    for split, count in counts.items():
        if absent := list(names[count == 0]):
            warn(f"{len(absent)} class(es) are missing from the {split} split: {some(absent)}.")
    if tiny := list(names[(train > 0) & (train < _TINY_CLASS)]):
        warn(f"{len(tiny)} class(es) are tiny, with fewer than {_TINY_CLASS} training images: {some(tiny)}.")
    most, fewest = train.argmax(), np.where(train, train, train.max()).argmin()
    if train[most] >= _HEAVY_IMBALANCE * train[fewest]:
        warn(
            f"The classes are heavily imbalanced: {names[most]} has {train[most]} training images and "
            f"{names[fewest]} has {train[fewest]}. Look at the report's accuracy per class."
        )
    spellings = Counter(name.casefold() for name in names)
    if alike := [name for name in names if spellings[name.casefold()] > 1]:
        warn(f"These classes differ only in letter case, and count as different: {some(alike, 4)}.")


def warn_of_duplicates(data: Dataset) -> None:
    copies: dict[str, list[tuple[str, str, int]]] = defaultdict(list)
    for split, part in data.splits.items():
        for name, label in zip(part.names, part.labels, strict=True):
            if name in part.ledger.marks:
                copies[part.ledger.marks[name]].append((name, split, label))
    for field, where, harm in (
        (1, "in more than one split", "which flatters the accuracy"),
        (2, "under more than one label", "so some of those labels are wrong"),
    ):
        pairs = [
            (first[0], other[0])
            for first, *others in copies.values()
            for other in others
            if other[field] != first[field] and filecmp.cmp(first[0], other[0], shallow=False)
        ]
        if pairs:
            warn(f"{len(pairs)} identical image(s) are {where}, {harm}; such as {' and '.join(pairs[0])}.")


def outline(data: Dataset) -> dict[str, dict[str, list]]:
    """For each split and class: the number of images, and a digest of their content and places."""
    found: dict[str, dict[str, list]] = {}
    for split, part in data.splits.items():
        members = defaultdict(list)
        for name, label in zip(part.names, part.labels, strict=True):
            members[data.class_names[label]].append(part.ledger.marks.get(name, name))
        found[split] = {
            name: [len(marks), hashlib.sha256(ascii(marks).encode()).hexdigest()[:12]]
            for name, marks in members.items()
        }
    return found
