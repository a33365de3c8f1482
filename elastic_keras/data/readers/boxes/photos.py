"""Find the photos that files of boxes are about."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from elastic_keras.data.decode import has_image_suffix
from elastic_keras.data.readers.boxes.listing import furthest
from elastic_keras.data.readers.locate import Locator, parts_of
from elastic_keras.data.readers.masks import masks_among
from elastic_keras.data.readers.names import is_generic, split_named, tidy, words
from elastic_keras.data.readers.source import Source
from elastic_keras.data.readers.table_files import text_in
from elastic_keras.data.readers.walk import files_under
from elastic_keras.errors import ElasticError

_LABEL_FOLDER = re.compile(r"(labels?|annotations?|annots?|anno?s?|xmls?|txts?|jsons?|boxes)+")
_BESIDE_DEPTH = 2


def _holds_labels(name: str) -> bool:
    return bool(_LABEL_FOLDER.fullmatch("".join(words(name))))


def _above(folder: Path) -> list[Path]:
    """The folder around one such as Annotations, since the images then lie beside it."""
    return [folder.parent] if _holds_labels(folder.name) else []


class Locators:
    """For files that list their images by name."""

    def __init__(self, source: Source) -> None:
        def locator(folder: Path) -> Locator:
            roots = [*source.roots_for(folder / "labels"), *_above(folder), source.home]
            return Locator(list(dict.fromkeys(roots)), searches=True)

        self._locator = cache(locator)

    def file(self, name: str, origin: Path, split: str) -> Path:
        return self._locator(origin.parent).file([name, *parts_of(name)[-1:]], f"in {origin}", split)


class Photos:
    """For formats that have a file for each image, which is named after it."""

    def __init__(self, files: Iterable[Path]) -> None:
        images = {file for file in files if has_image_suffix(file.name)}
        self.paths = sorted(images - masks_among(images))
        self._named = defaultdict[str, list[Path]](list)
        self._placed = defaultdict[tuple[tuple[str, ...], str], list[Path]](list)
        self._place = cache(_place_of)
        for path in self.paths:
            for name in map(_folded, (path.name, path.stem)):
                self._named[name].append(path)
                self._placed[self._place(path.parent), name].append(path)

    @classmethod
    def of(cls, source: Source) -> "Photos":
        if source.images:
            return cls(path for _, path in files_under([source.images]))
        if any(has_image_suffix(file.name) for file in source.files):
            return cls(source.files)
        return cls(path for _, path in files_under(_above(source.home), _BESIDE_DEPTH))

    def twins(self, name: str, folder: Path) -> list[Path]:
        """Those of this name, with or without its extension, that lie in this folder or in its like."""
        return self._placed.get((self._place(folder), _folded(name)), [])

    def called(self, name: str, folder: Path) -> list[Path]:
        """Of several with this name, those whose folders have most in common with this one."""
        found = self.twins(name, folder) or self._named.get(_folded(name), [])
        shared = [len(set(path.parent.parts) & set(folder.parts)) for path in found]
        most = max(shared, default=0)
        return [path for path, count in zip(found, shared, strict=True) if count == most]

    def labelled_by(self, file: Path, stated: str = "") -> list[Path]:
        """By the file's own name, since the name `stated` in it is often out of date."""
        name = "".join(parts_of(stated)[-1:])
        found = self.called(file.stem, file.parent) or self.called(name, file.parent)
        found = [path for path in found if path.name == name] or found
        if len({path.parent for path in found}) > 1:
            raise ElasticError(
                f"{file} could be about {found[0]} or {found[1]}. Put it beside its image, or point "
                "--data_dir at the right folder."
            )
        return found

    def twins_first(self, files: Iterable[Path]) -> list[Path]:
        """Files that lie elsewhere, such as a model's saved answers, must not replace the labels."""
        return sorted(files, key=lambda file: not self.twins(file.stem, file.parent))

    def splits_in(self, lists: Sequence[tuple[Path, str]]) -> dict[Path, str]:
        """From files that name an image on each line, each with its split."""
        splits: dict[Path, str] = {}
        for file, split in lists:
            for parts in filter(None, map(parts_of, map(str.strip, text_in(file).splitlines()))):
                for path in self.called(parts[-1], file.parent.joinpath(*parts[:-1])):
                    splits[path] = furthest(splits.get(path, ""), split)
        return splits


def split_lists(files: Iterable[Path]) -> list[tuple[Path, str]]:
    """Such as train.txt. Of Pascal VOC's several sets of them, the one in Main is for boxes."""
    lists = [file for file in files if file.suffix.lower() == ".txt" and split_named(file.stem)]
    main = [file for file in lists if file.parent.name.lower() == "main"]
    return [(file, split_named(file.stem)) for file in main or lists]


def _folded(name: str) -> str:
    return tidy(name).casefold()


def _place_of(folder: Path) -> tuple[str, ...]:
    """The same for images/train and labels/train."""
    return tuple(
        name for name in folder.parts if split_named(name) or not (is_generic(name) or _holds_labels(name))
    )
