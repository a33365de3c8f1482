"""Classes and splits from the names of folders."""

from collections import defaultdict
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from elastic_keras.data.decode import is_image
from elastic_keras.data.readers.listing import Entry, split_by_place
from elastic_keras.data.readers.names import means_unlabelled, split_in, split_named, tidy, words
from elastic_keras.data.readers.walk import files_under, subfolders
from elastic_keras.data.video import has_video_suffix
from elastic_keras.errors import some, warn

_MOST_WRAPPERS = 8
_LABEL_WORDS = {"label", "labels", "labeled", "labelled", "tagged", "sorted"}


class Place(NamedTuple):
    """What a class folder says of its images. Its split may be empty."""

    label: str
    split: str


class ClassFolders:
    """The layout under `root`, as if the `masks` were not there."""

    def __init__(self, root: Path, masks: set[Path]) -> None:
        self._masks = masks
        self._with_photos = cache(self._find_folders_with_photos)
        self.top = self._unwrapped(root)

    def is_photo(self, path: Path) -> bool:
        """A video counts, since it stands for its frames."""
        return path not in self._masks and (has_video_suffix(path.name) or is_image(path))

    @cached_property
    def places(self) -> dict[Path, Place]:
        folders = self._inner(self.top)
        if splits := self._split_folders(folders):
            return self._classes_in(splits)
        nested = [self._split_folders(self._inner(self._unwrapped(folder))) for folder in folders]
        nested = list(filter(None, nested))
        if len(nested) == 1 and self._classes_in(nested[0]):  # the data lies in one folder, beside samples
            return self._classes_in(nested[0])

        # A folder that repeats its neighbours' names is no class. It is their test split, or a copy of them.
        names = {folder.name for folder in folders}
        places = {}
        held_out = {}
        for folder in folders:
            split = split_in(folder.name).split
            if len(names & self._names_in(folder)) < 2:
                places[folder] = Place(tidy(folder.name), "")
            elif split in ("validation", "test"):
                held_out[folder] = split
        return places | self._classes_in(held_out)

    @cached_property
    def classes(self) -> set[str]:
        """Those that can be trained."""
        return {place.label for place in self.places.values() if place.split in ("", "train")}

    def place_of(self, path: Path) -> Path | None:
        """The class folder that holds it."""
        return next((parent for parent in path.parents if parent in self.places), None)

    def read(self) -> tuple[list[Entry], list[str]]:
        """The entries, and notes for the user."""
        entries = []
        others = []
        below = {}
        for folder, path in files_under(list(self.places)):
            if self.is_photo(path):
                entries.append(Entry(path, *self.places[folder]))
                below[path] = path.parts[len(folder.parts) : -1]
            elif path not in self._masks:
                others.append(path.suffix or path.name)
        if shared := _subfolders_of_all(entries, below):
            warn(f"Each class has the subfolders {some(shared)}. All their images count as that class.")
        unsplit = [folder for folder, place in self.places.items() if not place.split]
        if odd := [str(folder) for folder in unsplit if split_named(folder.name) == "test"]:
            warn(f"{some(odd)} counts as a class. If it holds images without labels, move it elsewhere.")
        self._warn_of_outsiders()
        homes = {str(folder.parent) for folder, place in self.places.items() if place.split in ("", "train")}
        notes = [f"The classes are the folders in {some(sorted(homes))}."]
        if others:
            kinds = some(sorted(set(others)))
            notes.append(f"Passed over {len(others)} file(s) that are not images: {kinds}.")
        return split_by_place(entries, lambda entry: below[entry.path]), notes

    def _find_folders_with_photos(self, folder: Path) -> list[Path]:
        return [
            sub for sub in subfolders(folder) if any(self.is_photo(path) for _, path in files_under([sub]))
        ]

    def _inner(self, folder: Path) -> list[Path]:
        """Its subfolders that may be classes or splits. Beside a class 'label', 'no_label' is one too."""
        found = self._with_photos(folder)
        opposites = [sub for sub in found if _LABEL_WORDS.intersection(words(sub.name))]
        if any(not means_unlabelled(sub.name) and not self._with_photos(sub) for sub in opposites):
            return found
        return [sub for sub in found if not means_unlabelled(sub.name)]

    def _names_in(self, folder: Path) -> set[str]:
        return {sub.name for sub in self._inner(folder)}

    def _unwrapped(self, folder: Path, classes: frozenset[str] = frozenset()) -> Path:
        """Down through folders that only wrap one other, as an archive's do."""
        for _ in range(_MOST_WRAPPERS):
            inner = self._inner(folder)
            if len(inner) != 1 or tidy(inner[0].name) in classes or not self._inner(inner[0]):
                break
            [folder] = inner
        return folder

    def _split_folders(self, folders: list[Path]) -> dict[Path, str]:
        """A folder called train may be a class. It is a split if it holds classes, or has its like nearby."""
        named = {folder: found for folder in folders if (found := split_in(folder.name)).split}
        held_out = {name.rest for name in named.values() if name.split != "train"}

        def is_training(folder: Path) -> bool:
            split, rest = named[folder]
            if split != "train":
                return False
            has_its_like = any(words(other.name)[:-1] == rest.split() for other in folders if other != folder)
            return rest in held_out or ((not rest or has_its_like) and bool(self._inner(folder)))

        if stems := {named[folder].rest for folder in named if is_training(folder)}:
            return {folder: name.split for folder, name in named.items() if name.rest in {"", *stems}}
        # Names as unlike as train_cropped and test_raw are splits if they hold the same classes.
        splits = {folder: name.split for folder, name in named.items()}
        if (
            held_out
            and "train" in splits.values()
            and len(set.intersection(*map(self._names_in, splits))) > 1
        ):
            return splits
        return {}

    def _classes_in(self, splits: dict[Path, str]) -> dict[Path, Place]:
        places: dict[Path, Place] = {}
        for folder in sorted(splits, key=lambda folder: splits[folder] != "train"):
            known = frozenset(place.label for place in places.values())
            for sub in self._inner(self._unwrapped(folder, known)):
                places[sub] = Place(tidy(sub.name), splits[folder])
        return places

    def _warn_of_outsiders(self) -> None:
        above = {parent for folder in self.places for parent in folder.parents}
        above = {parent for parent in above if parent.is_relative_to(self.top)}
        loose = [path for parent in above for _, path in files_under([parent], 0) if self.is_photo(path)]
        strays = {sub for parent in above for sub in self._with_photos(parent)} - above - set(self.places)
        unlabelled = {folder for folder in strays if means_unlabelled(folder.name)}
        if unlabelled:
            warn(f"Left out {some(sorted(map(str, unlabelled)))}: that name is for images without a label.")
        if outside := sorted(map(str, [*loose, *strays - unlabelled])):
            warn(f"Ignored the images that lie outside the class folders: {some(outside)}.")


def _subfolders_of_all(entries: list[Entry], below: dict[Path, tuple[str, ...]]) -> list[str]:
    """Several that every class has may be the real classes."""
    inside = defaultdict[str, set[str]](set)
    for entry in entries:
        inside[entry.label].update(below[entry.path][:1])
    shared = set.intersection(*inside.values()) if len(inside) > 1 else set()
    return sorted(shared) if len(shared) > 1 and not any(map(split_named, shared)) else []
