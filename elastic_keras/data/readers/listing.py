"""What every reader of image files gives: each file with its class and its split."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from elastic_keras.errors import some, warn


class Entry(NamedTuple):
    """An empty `label` or `group` means that the file has none."""

    path: Path
    label: str
    split: str = "train"
    group: str = ""


@dataclass(frozen=True)
class Listing:
    """Every entry has a label. `notes` are sentences that tell the user how the data was understood."""

    class_names: list[str]
    entries: list[Entry]
    notes: list[str]

    @classmethod
    def of(cls, entries: list[Entry], notes: list[str]) -> "Listing":
        """Sorted and without repeats, so that the order of a table's rows changes nothing."""
        names = _classes(entries)
        labelled = {e._replace(label=names[e.split, e.label]) for e in entries if names[e.split, e.label]}
        if bare := {entry.path for entry in entries} - {entry.path for entry in labelled}:
            warn(f"Left out {len(bare)} image(s) without a label: {some(sorted(map(str, bare)))}.")
        return cls(sorted({entry.label for entry in labelled}), sorted(labelled), notes)


def _classes(entries: list[Entry]) -> dict[tuple[str, str], str]:
    """The class that each label of each split stands for."""
    labels, spellings = defaultdict[str, set[str]](set), defaultdict[str, list[str]](list)
    for entry in entries:
        labels[entry.split].add(entry.label)
    for label in sorted(labels["train"], key=lambda label: (len(label), label)):
        spellings[" ".join(label.casefold().split())].append(label)

    def meant(split: str, label: str) -> str:
        """Repeated spaces never make another class. Letter case does if training has both spellings."""
        known = spellings.get(" ".join(label.casefold().split()), [])
        alike = [name for name in known if name.split() == label.split()]
        is_placeholder = len(labels[split]) == 1  # such as test/unknown/, or -1
        return (alike or known or ["" if is_placeholder else label])[0]

    return {(split, label): meant(split, label) for split, found in labels.items() for label in found}
