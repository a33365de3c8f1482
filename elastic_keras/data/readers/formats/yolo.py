"""YOLO: a text file for each image, whose lines have a class's number and shares of the image.

The classes' names are in data.yaml, which also says where each split lies, or in a file such as classes.txt.
"""

import os
import re
from pathlib import Path

import msgspec
import yaml

from elastic_keras.data.readers import table_files
from elastic_keras.data.readers.boxes.listing import furthest
from elastic_keras.data.readers.boxes.photos import Photos, split_lists
from elastic_keras.data.readers.boxes.shapes import Marked, Reading, Shape, number
from elastic_keras.data.readers.locate import parts_of
from elastic_keras.data.readers.source import Source
from elastic_keras.data.readers.walk import files_under
from elastic_keras.errors import ElasticError

LINE = r"\A\s*\d+(\.0+)?([ \t]+-?[01]([.,]\d+)?([eE]-\d+)?){4,}\s"
SETTINGS = r"(?m)^names\s*:"
_NAME_LISTS = ("classes.txt", ".names", "_darknet.labels", "labels.txt", "labelmap.txt")


class _Settings(msgspec.Struct):
    """With a `kpt_shape`, the joints of a pose follow each box."""

    names: list[str] | dict[str, str] = []
    path: str = ""
    train: str | list[str] = ""
    val: str | list[str] = ""
    valid: str | list[str] = ""
    test: str | list[str] = ""
    kpt_shape: list[str] = []


def read_boxes(source: Source, _: list[Path]) -> Reading:
    file = _settings_file(source)
    settings = _settings_in(file) if file else _Settings()
    places = _places(settings, file, source.images) if file else {}
    if not source.is_folder or not all(place.is_relative_to(source.home) for place in places):
        folders = [twin for place in places for twin in _with_labels(place) if twin.is_dir()]
        if source.images or not folders:
            folders += filter(None, [source.images, source.home])
        files = [path for _, path in files_under(folders)]
        photos = Photos(files)
    else:
        files = source.other_files
        photos = Photos.of(source)

    names, names_file = _names(settings, file, source)
    images = []
    for labels in photos.twins_first(path for path in files if path.suffix.lower() == ".txt"):
        paths = photos.labelled_by(labels)
        if paths or re.search(LINE, table_files.start_of(labels) + "\n"):
            shapes = _shapes(labels, names, names_file, has_poses=bool(settings.kpt_shape))
            images += [Marked(path, labels, shapes) for path in paths or [labels.with_suffix(".jpg")]]

    lists = [(place, split) for place, split in places.items() if place.is_file()]
    splits = photos.splits_in(lists if places else split_lists(files))
    for path in photos.paths:
        stated = next((places[folder] for folder in path.parents if folder in places), "")
        splits[path] = furthest(splits.get(path, ""), stated)
    naming = f"with the classes of {names_file}" if names_file else "whose classes have only numbers"
    return Reading(images, f"the YOLO files in {source.home}, {naming}", photos.paths, splits)


def _settings_file(source: Source) -> Path | None:
    files = [file for file in source.other_files if file.suffix.lower() in (".yaml", ".yml")]
    return next((file for file in files if re.search(SETTINGS, table_files.start_of(file))), None)


def _settings_in(file: Path) -> _Settings:
    """Every value is read as text, so that a class can be called 'no'."""
    try:
        return msgspec.convert(yaml.load(table_files.text_in(file), yaml.BaseLoader), _Settings)
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError) as error:
        raise table_files.damaged(file, "YOLO data.yaml", error) from error


def _places(settings: _Settings, file: Path, images: Path | None) -> dict[Path, str]:
    """Each folder or list of images that is there, with its split. Many validate on their training images."""
    home = file.parent
    bases = [*filter(None, [images]), home, home / settings.path, home / ".." / settings.path]
    stated = {
        "train": [settings.train],
        "validation": [settings.val, settings.valid],
        "test": [settings.test],
    }
    places: dict[Path, str] = {}
    for split, entries in stated.items():
        for entry in (text for one in entries for text in ([one] if isinstance(one, str) else one)):
            if place := _found(entry, bases if settings.path else bases[:-2]):
                places.setdefault(place, split)
    return places if "train" in places.values() else {}


def _found(entry: str, bases: list[Path]) -> Path | None:
    """Roboflow starts its paths with a needless '..', and others with the folders of another machine."""
    parts = [part for part in parts_of(entry) if part not in ("..", "/")]
    tails = [base.joinpath(*parts[start:]) for start in range(len(parts)) for base in bases]
    as_written = [base / entry for base in bases if entry]
    tried = [*as_written, *tails] if os.path.isabs(entry) else [*tails[: len(bases)], *as_written, *tails]
    return next((Path(os.path.normpath(path)) for path in tried if os.path.exists(path)), None)


def _with_labels(place: Path) -> list[Path]:
    """The folders to look through for a split's images and labels."""
    if place.is_file():
        return [place.parent]
    names = place.parts
    last = max((index for index, name in enumerate(names) if name == "images"), default=None)
    return [place] if last is None else [place, Path(*names[:last], "labels", *names[last + 1 :])]


def _names(settings: _Settings, file: Path | None, source: Source) -> tuple[dict[str, str], Path | None]:
    """By their numbers; and the file that has them."""
    names = settings.names
    if not names:
        lists = (
            path for end in _NAME_LISTS for path in source.other_files if path.name.lower().endswith(end)
        )
        file = next(lists, None)
        names = table_files.text_in(file).strip().splitlines() if file else []
    return names if isinstance(names, dict) else {str(n): name for n, name in enumerate(names)}, file


def _shapes(file: Path, names: dict[str, str], names_file: Path | None, *, has_poses: bool) -> list[Shape]:
    shapes = []
    for line, text in enumerate(table_files.text_in(file).splitlines(), 1):
        if not text.strip():
            continue
        try:
            label, *values = map(number, text.split())
            if label % 1 or len(values) in (0, 1, 3):
                raise ValueError
        except ValueError:
            raise ElasticError(
                f"Line {line} of {file} is not a class's number and a box's centre, width and height. "
                "Correct it."
            ) from None
        key = str(int(label))
        if names and key not in names:
            raise ElasticError(
                f"Line {line} of {file} has the class {key}, which {names_file} lacks. Add it."
            )
        shapes.append(_shape(names.get(key, key), values, has_poses))
    return shapes


def _shape(name: str, values: list[float], has_poses: bool) -> Shape:
    """Two numbers are a point, and more than two pairs an outline. A box may have a confidence after it."""
    if len(values) == 2:
        return Shape.point(name, *values)
    if len(values) > 5 and len(values) % 2 == 0 and not has_poses:
        return Shape.around(name, *values)
    return Shape.centred(name, *values[:4])
