"""Classes and splits from the names of folders."""

from collections import defaultdict
from pathlib import Path

from elastic_keras.data.decode import is_image
from elastic_keras.data.readers.listing import Entry, split_by_place
from elastic_keras.data.readers.names import split_in, split_named, tidy, words
from elastic_keras.data.readers.walk import files_under, image_folders
from elastic_keras.errors import some, warn

_MOST_WRAPPERS = 8

Places = dict[Path, tuple[str, str]]
"""Each class folder with its label and its split, which may be empty."""


def unwrapped(folder: Path, classes: frozenset[str] = frozenset()) -> Path:
    """Down through folders that only wrap one other, as an archive's do."""
    for _ in range(_MOST_WRAPPERS):
        inner = image_folders(folder)
        if len(inner) != 1 or tidy(inner[0].name) in classes or not image_folders(inner[0]):
            break
        [folder] = inner
    return folder


def find_classes(top: Path) -> Places:
    folders = image_folders(top)
    if splits := _split_folders(folders):
        return _inside(splits)
    inner = [splits for folder in folders if (splits := _split_folders(image_folders(unwrapped(folder))))]
    if len(inner) == 1 and _inside(inner[0]):  # the data set lies in one folder, beside a few samples
        return _inside(inner[0])

    # A folder that repeats its neighbours' names is no class. It is their test split, or a copy of them.
    names = {folder.name for folder in folders}
    echoes = [f for f in folders if len(names.intersection(sub.name for sub in image_folders(f))) > 1]
    held_out = {
        f: split for f in echoes if (split := split_in(f.name)[0]) in ("validation", "test") and split
    }
    return {folder: (tidy(folder.name), "") for folder in folders if folder not in echoes} | _inside(held_out)


def _split_folders(folders: list[Path]) -> dict[Path, str]:
    """A folder called train may be a class. It is a split if it holds classes, or has its like beside it."""
    names = {folder: split_in(folder.name) for folder in folders}
    held_out = {rest for split, rest in names.values() if split not in ("train", None)}

    def is_training(folder: Path, rest: str) -> bool:
        has_its_like = any(words(other.name)[:-1] == rest.split() for other in folders if other != folder)
        return rest in held_out or ((not rest or has_its_like) and bool(image_folders(folder)))

    stems = {rest for f, (split, rest) in names.items() if split == "train" and is_training(f, rest)}
    if stems:
        return {f: split for f, (split, rest) in names.items() if split and rest in {"", *stems}}
    # Names as unlike as train_cropped and test_raw are splits if they hold the same classes.
    named = {folder: split for folder, (split, _) in names.items() if split}
    classes = [{sub.name for sub in image_folders(folder)} for folder in named]
    return named if held_out and "train" in named.values() and len(set.intersection(*classes)) > 1 else {}


def _inside(splits: dict[Path, str]) -> Places:
    places: Places = {}
    for folder, split in sorted(splits.items(), key=lambda pair: pair[1] != "train"):
        classes = frozenset(label for label, _ in places.values())
        places.update({sub: (tidy(sub.name), split) for sub in image_folders(unwrapped(folder, classes))})
    return places


def read_classes(top: Path, places: Places) -> tuple[list[Entry], list[str]]:
    """The entries, and notes for the user."""
    entries, others, below = [], [], {}
    for folder, path in files_under(list(places)):
        if is_image(path):
            entries.append(Entry(path, *places[folder]))
            below[path] = path.parts[len(folder.parts) : -1]
        else:
            others.append(path.suffix or path.name)
    if shared := _subfolders_of_all(entries, below):
        warn(f"Each class has the subfolders {some(shared)}. All their images count as that class.")
    if odd := [str(f) for f, (label, split) in places.items() if not split and split_named(label) == "test"]:
        warn(f"{some(odd)} counts as a class. If it holds images without labels, move it elsewhere.")
    if outside := _outside(top, places):
        warn(f"Ignored the images that lie outside the class folders: {some(outside)}.")
    homes = {str(folder.parent) for folder, (_, split) in places.items() if split in ("", "train")}
    notes = [f"The classes are the folders in {some(sorted(homes))}."]
    if others:
        notes.append(f"Passed over {len(others)} file(s) that are not images: {some(sorted(set(others)))}.")
    return split_by_place(entries, lambda entry: below[entry.path]), notes


def _subfolders_of_all(entries: list[Entry], below: dict[Path, tuple[str, ...]]) -> list[str]:
    """Several that every class has may be the real classes, or hold masks."""
    inside = defaultdict[str, set[str]](set)
    for entry in entries:
        inside[entry.label].update(below[entry.path][:1])
    shared = set.intersection(*inside.values()) if len(inside) > 1 else set()
    return sorted(shared) if len(shared) > 1 and not any(map(split_named, shared)) else []


def _outside(top: Path, places: Places) -> list[str]:
    above = {parent for folder in places for parent in folder.parents if parent.is_relative_to(top)}
    loose = [path for parent in above for _, path in files_under([parent], 0) if is_image(path)]
    strays = {sub for parent in above for sub in image_folders(parent)} - above - set(places)
    return sorted(map(str, [*loose, *strays]))
