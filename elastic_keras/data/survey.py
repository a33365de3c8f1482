"""Look over a data set before training: what cannot be read, and what would mislead."""

import hashlib
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from elastic_keras.data import deep
from elastic_keras.data.decode import ImageFile, UnreadableImageError, opened
from elastic_keras.data.examples import Dataset, Examples, Ledger
from elastic_keras.data.families import SMALLEST_SPLITTABLE, find_families
from elastic_keras.data.likeness import SURE
from elastic_keras.errors import some, warn
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.detection.boxes import are_boxes

_MARKED_BYTES = 2**14
_CHUNK_BYTES = 2**20
_DEEP_SAMPLE = 200
_HARMLESS_SHARE = 0.005
TINY_CLASS = 5
_HEAVY_IMBALANCE = 10


def _identify(name: str, path: Path, ledger: Ledger) -> None:
    with opened(path) as image, path.open("rb") as file:
        if kind := deep.kind_of(image):
            ledger.deep_kinds[name] = kind
        digest = hashlib.sha256(start := file.read(_MARKED_BYTES))
        for chunk in iter(partial(file.read, _CHUNK_BYTES), b""):
            digest.update(chunk)
        file.seek(max((size := file.tell()) - _MARKED_BYTES, 0))
        ledger.marks[name] = f"{size}:{zlib.crc32(start + file.read())}"
        ledger.digests[name] = digest.hexdigest()[:12]


def digest_of(path: Path) -> str | None:
    """None if there is no such image."""
    ledger = Ledger()
    with suppress(UnreadableImageError):
        _identify(str(path), path, ledger)
    return ledger.digests.get(str(path))


def is_unchanged(path: Path, digest: str) -> bool:
    """Whether this file is there, and is the image that had this digest."""
    return digest_of(path) == digest


def surveyed(data: Dataset, ranges: deep.Ranges | None) -> Dataset:
    """Without the files whose headers cannot be read. Damage further in shows when an image is decoded.

    The range of deep images is measured, unless `ranges` gives it.
    """
    start = time.perf_counter()
    ledger = data.train.ledger
    ledger.total = max(ledger.total, sum(map(len, data.splits.values())))
    for part in data.splits.values():
        for name, loader in zip(part.names, part.loaders, strict=True):
            if isinstance(loader, ImageFile) and name not in ledger.marks:
                try:
                    _identify(name, loader.path, ledger)
                except UnreadableImageError as error:
                    ledger.skipped[name] = str(error)
    ledger.check()
    ledger.ranges.update(ranges or {})
    for kind in sorted(set(ledger.deep_kinds.values()) - set(ledger.ranges)) if ranges is None else []:
        _measure_range(kind, data)
    ledger.survey_seconds += time.perf_counter() - start
    return data.map(lambda part: replace(part, ledger=ledger).without_unreadable())


def _measure_range(kind: str, data: Dataset) -> None:
    """On a sample of the training images, if any are of this kind."""
    ledger = data.train.ledger
    splits = ([n for n in part.names if ledger.deep_kinds.get(n) == kind] for part in data.splits.values())
    found: list[tuple[float, float]] = []
    for name in sorted(next(filter(None, splits), []), key=ledger.digests.__getitem__)[:_DEEP_SAMPLE]:
        with suppress(UnreadableImageError), opened(Path(name)) as image:  # it is reported when it is used
            found += filter(None, [deep.extremes(image)])
    if found:
        black, white = ledger.ranges[kind] = deep.range_of(found)
        ledger.notes.append(f"In deep {kind} images, {black:g} is black and {white:g} is white.")


def warn_of_classes(data: Dataset) -> None:
    is_one_class = TASKS[data.task].is_one_class
    names = np.array(data.class_names, dtype=object)
    counts = {split: data.counts(part) for split, part in data.splits.items()}
    train = counts.pop("train")
    if absent := list(names[train == 0]):
        warn(f"{len(absent)} class(es) have no training images and cannot be learnt: {some(absent)}.")
    for split, count in counts.items():
        if np.count_nonzero(count) == 1 and is_one_class:
            warn(
                f"All the {split} images are of class {names[count.argmax()]}. "
                "If that is a placeholder, remove them."
            )
        elif absent := list(names[count == 0]):
            warn(f"{len(absent)} class(es) are missing from the {split} split: {some(absent)}.")
    if tiny := list(names[(train > 0) & (train < TINY_CLASS)]):
        warn(f"{len(tiny)} class(es) are tiny, with fewer than {TINY_CLASS} training images: {some(tiny)}.")
    most = train.argmax()
    fewest = np.where(train, train, train.max()).argmin()
    if train[most] >= _HEAVY_IMBALANCE * train[fewest] and is_one_class:
        warn(
            f"The classes are heavily imbalanced: {names[most]} has {train[most]} training images and "
            f"{names[fewest]} has {train[fewest]}. Judge the model by its balanced accuracy."
        )
    numeric = all(name.replace(".", "", 1).lstrip("-").isdigit() for name in names)
    if numeric and is_one_class and (len(tiny) > len(names) / 2 or "." in "".join(names)):
        warn("Each different number counts as a class. To learn the number itself, add --task regression.")
    spellings = Counter(name.casefold() for name in names)
    if alike := [name for name in names if spellings[name.casefold()] > 1]:
        warn(f"These classes differ only in letter case, and count as different: {some(alike, 4)}.")


def warn_of_untested(train: Examples, test: Examples, class_names: list[str]) -> None:
    trained, tested = (np.bincount(part.labels, minlength=len(class_names)) for part in (train, test))
    if names := [class_names[c] for c in np.flatnonzero((trained >= SMALLEST_SPLITTABLE) & (tested == 0))]:
        warn(
            f"No test images could be set aside for {some(names)}: they belong to too few groups, or the "
            "earlier run was trained on them. Add images from other occasions."
        )


def _texts(data: Dataset, part: Examples) -> list[str]:
    return TASKS[data.task].texts(part.labels, data.class_names)


def warn_of_duplicates(data: Dataset) -> None:
    copies: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
    splits_of_groups = defaultdict(set)
    for split, part in data.splits.items():
        for name, digest, label in zip(part.names, part.digests, _texts(data, part), strict=True):
            copies[digest].append((name, split, label))
            splits_of_groups[part.ledger.groups.get(name)].add(split)
    differing = "under more than one label", "so some of those labels are wrong"
    if TASKS[data.task].has_boxes:
        differing = "given different boxes", "so check that no object lacks its box in either"
    for field, where, harm in ((1, "in more than one split", "which flatters the accuracy"), (2, *differing)):
        pairs = [(a[0], b[0]) for a, *others in copies.values() for b in others if a[field] != b[field]]
        if pairs:
            warn(f"{len(pairs)} identical image(s) are {where}, {harm}; such as {' and '.join(pairs[0])}.")
    if shared := sorted(group for group, splits in splits_of_groups.items() if group and len(splits) > 1):
        warn(
            f"{len(shared)} group(s) are in more than one split, which flatters the accuracy: {some(shared)}."
        )


def warn_of_near_duplicates(data: Dataset) -> None:
    """Between the training images and the splits that the user made."""
    stated = {split: part for split, part in data.splits.items() if split != "train"}
    if data.has_made_test_split:
        stated.pop("test", None)
    if not stated:
        return
    ledger = data.train.ledger
    everything = data.whole()
    with ledger.lenient():
        find_families(everything, SURE)
    keys = [(ledger.families[name], label.tobytes()) for name, label in _labelled(data.train)]
    trained = dict(zip(keys, data.train.names, strict=True))
    identical = set(data.train.digests)  # those have had their warning
    for split, part in stated.items():
        others = part.where([digest not in identical for digest in part.digests])
        pairs = [
            f"{trained[key]} and {name}"
            for name, label in _labelled(others)
            if (key := (ledger.families[name], label.tobytes())) in trained
        ]
        if len(pairs) > _HARMLESS_SHARE * len(part):
            warn(
                f"{len(pairs)} of the {len(part)} {split} images nearly duplicate a training image, which "
                f"flatters the accuracy; such as {pairs[0]}."
            )


def _labelled(examples: Examples) -> Iterator[tuple[str, np.ndarray]]:
    """Even near-copies differ in their boxes, so those do not count."""
    labels = np.zeros(len(examples)) if are_boxes(examples.labels) else examples.labels.astype(float)
    return zip(examples.names, labels, strict=True)


def outline(data: Dataset) -> dict[str, dict[str, list]]:
    """For each split and class: the number of images, and a digest of their content and places."""
    found: dict[str, dict[str, list]] = {}
    for split, part in data.splits.items():
        members = defaultdict(list)
        for name, label in zip(part.names, _texts(data, part), strict=True):
            members[label].append(part.ledger.marks.get(name, name))
        found[split] = {
            name: [len(marks), hashlib.sha256(ascii(marks).encode()).hexdigest()[:12]]
            for name, marks in members.items()
        }
    return found
