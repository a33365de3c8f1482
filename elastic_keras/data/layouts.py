"""How labelled images lie on disk: class folders, and the extracted archives of the paper's data sets."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from elastic_keras.data.decode import SUFFIXES, is_image
from elastic_keras.errors import ElasticError, brief, some, warn

SPLIT_NAMES = {
    "train": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
}
_SYSTEM_NAMES = {
    "$recycle.bin",
    "@eadir",
    "__macosx",
    "__pycache__",
    "desktop.ini",
    "lost+found",
    "system volume information",
    "thumbs.db",
}

Files = list[tuple[Path, str]]
"""Each file with the name of its class."""


@dataclass(frozen=True)
class Listing:
    class_names: list[str]
    splits: dict[str, Files]
    skipped: dict[str, str] = field(default_factory=dict)


def class_name(text: str) -> str:
    """macOS spells accented letters in two code points, and other systems in one."""
    return unicodedata.normalize("NFC", text)


def _visible(folder: Path) -> list[Path]:
    return sorted(
        p for p in folder.iterdir() if not p.name.startswith(".") and p.name.lower() not in _SYSTEM_NAMES
    )


def _folders(folder: Path) -> list[Path]:
    return [path for path in _visible(folder) if path.is_dir()]


def images_under(folder: Path) -> list[Path]:
    found = []
    for path in _visible(folder):
        if not path.is_dir():
            found += [path] if is_image(path) else []
        elif not folder.resolve().is_relative_to(path.resolve()):  # not a link back up the tree
            found += images_under(path)
    return found


def class_folders(root: Path) -> Listing:
    """`<class>/`, or `{train,validation,test}/<class>/`."""
    split_folders = [path for path in _folders(root) if path.name.lower() in SPLIT_NAMES]
    if not any(path.name.lower() == "train" and _folders(path) for path in split_folders):
        split_folders = []
    splits: dict[str, Files] = {}
    for folder in split_folders or [root]:
        files = [(file, class_name(label.name)) for label in _folders(folder) for file in images_under(label)]
        splits.setdefault(SPLIT_NAMES[folder.name.lower()] if split_folders else "train", []).extend(files)
    if len({label for _, label in splits["train"]}) < 2 and (table := next(root.glob("*.csv"), None)):
        raise ElasticError(f"{root} has no class folders. If {table.name} lists the labels, give that file.")
    if not splits["train"]:
        raise ElasticError(f"Found no images in {root}. Lay them out as <class>/ or {{train,test}}/<class>/.")

    loose = [p for folder in {root, *split_folders} for p in _visible(folder) if p.suffix.lower() in SUFFIXES]
    strays = [p for p in _folders(root) if split_folders and p not in split_folders]
    if ignored := sorted(str(path) for path in [*filter(Path.is_file, loose), *strays]):
        warn(f"Ignored what lies outside the class folders: {some(ignored)}.")
    return Listing(sorted({label for files in splits.values() for _, label in files}), splits)


def _rows(path: Path) -> list[list[str]]:
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    return [line.split() for line in lines if line.strip() and not line.startswith("#")]


def _pet(root: Path) -> Listing:
    rows = {"train": _rows(root / "annotations/trainval.txt"), "test": _rows(root / "annotations/test.txt")}
    names = {int(row[1]): row[0].rpartition("_")[0] for split in rows.values() for row in split}
    splits = {
        split: [(root / "images" / f"{row[0]}.jpg", names[int(row[1])]) for row in lines]
        for split, lines in rows.items()
    }
    return Listing([names[label] for label in sorted(names)], splits)


def _cub(root: Path) -> Listing:
    files, labels, is_train, names = (
        {int(row[0]): " ".join(row[1:]) for row in _rows(root / f"{table}.txt")}
        for table in ("images", "image_class_labels", "train_test_split", "classes")
    )
    splits: dict[str, Files] = {"train": [], "test": []}
    for key, file in files.items():
        splits["train" if int(is_train[key]) else "test"].append(
            (root / "images" / file, names[int(labels[key])])
        )
    return Listing([names[label] for label in sorted(names)], splits)


def _dogs(root: Path) -> Listing:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    lists = root if (root / "train_list.mat").exists() else root / "lists"
    splits = {}
    for split in ("train", "test"):
        try:
            with (lists / f"{split}_list.mat").open("rb") as table:
                files = [Path(str(cell[0])) for cell in loadmat(table)["file_list"].ravel()]
        except MatReadError as error:
            raise ValueError(f"{split}_list.mat: {error}") from error
        splits[split] = [(root / "Images" / file, file.parts[0]) for file in files]
    return Listing(sorted({label for files in splits.values() for _, label in files}), splits)


@dataclass(frozen=True)
class Archive:
    """A layout is recognised by its marker files, whatever the data set or its folder is called."""

    markers: tuple[str, ...]
    contents: str
    read: Callable[[Path], Listing]

    def find(self, folder: Path) -> Path | None:
        """The folder itself, or the one inside it that the archive unpacked to."""
        roots = (root for root in [folder, *_folders(folder)] for m in self.markers if (root / m).is_file())
        return next(roots, None)

    def listing(self, root: Path) -> Listing:
        try:
            return self.read(root)
        except (IndexError, KeyError, OSError, ValueError) as error:
            raise ElasticError(
                f"The lists in {root} are damaged or incomplete ({type(error).__name__}: {brief(error)}). "
                f"Extract the archive again; it holds {self.contents}."
            ) from error


ARCHIVES = {
    "caltech_birds2011": Archive(
        ("image_class_labels.txt",),
        "images/, images.txt, image_class_labels.txt, train_test_split.txt and classes.txt",
        _cub,
    ),
    "oxford_iiit_pet": Archive(
        ("annotations/trainval.txt",), "images/, annotations/trainval.txt and annotations/test.txt", _pet
    ),
    "stanford_dogs": Archive(
        ("train_list.mat", "lists/train_list.mat"), "Images/, train_list.mat and test_list.mat", _dogs
    ),
}
