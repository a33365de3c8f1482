"""What every reader of image files gives: each file with its class and its split."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from elastic_keras.data.readers.names import split_named
from elastic_keras.errors import some, warn

Form = Literal["name", "list", "number", "boxes"]
"""How a label is written: as one name, as a list of names, as a number, or as the text of boxes."""


class Entry(NamedTuple):
    """Its `label`, `split` and `group` are empty where nothing states them."""

    path: Path
    label: str
    split: str = ""
    group: str = ""
    may_test: bool = True
    """False for an image that would bias a test split that we make."""


@dataclass(frozen=True)
class Listing:
    """Every entry has a label. `notes` are sentences that tell the user how the data was understood.

    `class_names` are the distinct texts that labels have, and `form` says how those are to be read. `title`
    is that of their column. `mentioned` are the labels that a table has a column for, ticked or not.
    """

    class_names: list[str]
    entries: list[Entry]
    notes: list[str]
    task: str | None = None
    title: str = ""
    mentioned: tuple[str, ...] = ()
    form: Form = "name"

    @classmethod
    def of(cls, entries: list[Entry], notes: list[str], form: Form | None = None) -> "Listing":
        """Sorted and without repeats, so that the order of a table's rows changes nothing."""
        form = form or "name"
        entries = [entry if entry.split else entry._replace(split="train") for entry in entries]
        if form == "name":
            classes = _classes(entries)
            entries = [entry._replace(label=classes[entry.split, entry.label]) for entry in entries]
        labelled = {entry for entry in entries if entry.label}
        if bare := {entry.path for entry in entries} - {entry.path for entry in labelled}:
            warn(f"Left out {len(bare)} image(s) without a label: {some(sorted(map(str, bare)))}.")
        return cls(sorted({entry.label for entry in labelled}), sorted(labelled), notes, form=form)


def without_lone_split(entries: list[Entry]) -> list[Entry]:
    """A file of test images that is given by itself is the whole data set."""
    if any(entry.label and entry.split in ("train", "") for entry in entries):
        return entries
    return [entry._replace(split="") for entry in entries]


def split_by_place(entries: list[Entry], folders: Callable[[Entry], tuple[str, ...]]) -> list[Entry]:
    """If no entry has a split, and nearly all have one among their `folders`, they get that one."""
    named = cache(lambda names: next(filter(None, map(split_named, names)), ""))
    placed = [entry._replace(split=named(folders(entry))) for entry in entries]
    splits = Counter(entry.split for entry in placed)
    if any(entry.split for entry in entries) or not splits["train"] or 2 * splits[""] > len(entries):
        return entries
    if strays := [str(entry.path) for entry in placed if entry.label and not entry.split]:
        warn(f"{len(strays)} image(s) lie in no split's folder, and are trained on: {some(strays)}.")
    return placed


def _classes(entries: list[Entry]) -> dict[tuple[str, str], str]:
    """The class that each label of each split stands for."""
    labels = defaultdict[str, set[str]](set)
    spellings = defaultdict[str, list[str]](list)
    for entry in entries:
        labels[entry.split].add(entry.label)
    for label in sorted(labels["train"], key=lambda label: (len(label), label)):
        spellings[" ".join(label.casefold().split())].append(label)

    def meant(split: str, label: str) -> str:
        """Repeated spaces never make another class. Letter case does if training has both spellings."""
        known = spellings.get(" ".join(label.casefold().split()), [])
        alike = [name for name in known if name.split() == label.split()]
        is_fault = len(labels["train"]) == 1 and label.casefold() not in ("unknown", "-1")
        if not known and label and len(labels[split]) == 1 and not is_fault:  # such as test/unknown/, or -1
            warn(f"All the {split} images have the label '{label}', which training lacks. It counts as none.")
            return ""
        return (alike or known or [label])[0]

    return {(split, label): meant(split, label) for split, found in labels.items() for label in found}
