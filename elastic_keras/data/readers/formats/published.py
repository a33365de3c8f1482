"""The extracted archives of the paper's three data sets, each with lists in a format of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from elastic_keras.data.readers.listing import Entry, Listing
from elastic_keras.data.readers.source import Source
from elastic_keras.data.readers.walk import subfolders
from elastic_keras.errors import ElasticError, brief


def _rows(path: Path) -> list[list[str]]:
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    return [line.split() for line in lines if line.strip() and not line.startswith("#")]


def _pet(root: Path) -> Listing:
    rows = {"train": _rows(root / "annotations/trainval.txt"), "test": _rows(root / "annotations/test.txt")}
    names = {int(row[1]): row[0].rpartition("_")[0] for split in rows.values() for row in split}
    entries = [
        Entry(root / "images" / f"{row[0]}.jpg", names[int(row[1])], split)
        for split, lines in rows.items()
        for row in lines
    ]
    return Listing([names[label] for label in sorted(names)], entries, [])


def _cub(root: Path) -> Listing:
    def table(name: str) -> dict[int, str]:
        return {int(row[0]): " ".join(row[1:]) for row in _rows(root / f"{name}.txt")}

    files = table("images")
    labels = table("image_class_labels")
    is_train = table("train_test_split")
    names = table("classes")
    entries = [
        Entry(root / "images" / file, names[int(labels[key])], "train" if int(is_train[key]) else "test")
        for key, file in files.items()
    ]
    return Listing([names[label] for label in sorted(names)], entries, [])


def _dogs(root: Path) -> Listing:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    lists = root if (root / "train_list.mat").exists() else root / "lists"
    entries = []
    for split in ("train", "test"):
        try:
            with (lists / f"{split}_list.mat").open("rb") as table:
                files = [Path(str(cell[0])) for cell in loadmat(table)["file_list"].ravel()]
        except MatReadError as error:
            raise ValueError(f"{split}_list.mat: {error}") from error
        entries += [Entry(root / "Images" / file, file.parts[0], split) for file in files]
    return Listing(sorted({entry.label for entry in entries}), entries, [])


@dataclass(frozen=True)
class Archive:
    """A layout is recognised by its marker files, whatever the data set or its folder is called."""

    markers: tuple[str, ...]
    contents: str
    read: Callable[[Path], Listing]

    def find(self, folder: Path) -> Path | None:
        """The folder itself, or the one inside it that the archive unpacked to."""
        roots = (root for root in [folder, *subfolders(folder)] for m in self.markers if (root / m).is_file())
        return next(roots, None)

    def listing(self, root: Path) -> Listing:
        try:
            return self.read(root)
        except (IndexError, KeyError, OSError, ValueError) as error:
            raise ElasticError(
                f"The lists in {root} are damaged or incomplete ({type(error).__name__}: {brief(error)}). "
                f"Extract the archive again; it holds {self.contents}."
            ) from error


def read(source: Source) -> Listing | None:
    for archive in ARCHIVES.values():
        if source.is_folder and (root := archive.find(source.path)):
            return archive.listing(root)
    return None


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
