"""The data sets, and folders made from them. Every contestant reads the same files."""

import shutil
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random

from PIL import Image

Classes = dict[str, list[Path]]
PET = "oxford_iiit_pet"


@dataclass(frozen=True)
class DataSet:
    """ResNet50 gets images of `side` pixels. `rate` was its best in stock Keras on held-out images."""

    name: str
    side: int
    rate: float


EUROSAT = DataSet("eurosat", 64, 1e-3)
SIGNS = DataSet("sign_digits", 64, 5e-4)
COFFEE = DataSet("coffee_leaf", 96, 1e-3)
SOLAR = DataSet("solar_cells", 96, 2.5e-4)
SETS = (EUROSAT, SIGNS, COFFEE, SOLAR)


@dataclass(frozen=True)
class Folders:
    """Each method returns a folder with `train` and `test`. `most` limits the images of a class in all."""

    data_dir: Path
    work: Path
    most: int | None = None

    def whole(self, name: str) -> Path:
        return self.thinned(name, self.most, self.most) if self.most else self.data_dir / name

    def thinned(self, name: str, train: int, test: int) -> Path:
        """At most so many images of each class."""

        def fill(folder: Path) -> None:
            self._copy(self._classes(name, "train"), train, folder / "train")
            self._copy(self._classes(name, "test"), test, folder / "test")

        return self._made(f"{name}-{train}-{test}", fill)

    def held_out(self, name: str, train: int, validation: int) -> Path:
        """Both splits are training images: the first and the last of each class, by their names."""

        def fill(folder: Path) -> None:
            classes = self._classes(name, "train")
            first = {label: files[: len(files) // 2] for label, files in classes.items()}
            last = {label: files[len(files) // 2 :] for label, files in classes.items()}
            self._copy(first, train, folder / "train")
            self._copy(last, validation, folder / "test")

        return self._made(f"{name}-held-out-{train}-{validation}", fill)

    def turned(self, name: str, per_class: int) -> Path:
        """More images than the set has, for timing: all of them, and then their quarter turns.

        A sixth of the originals go to the test split.
        """
        per_class = per_class * self.most // 100 if self.most else per_class

        def fill(folder: Path) -> None:
            tested = self._classes(name, "test")
            for label, trained in self._classes(name, "train").items():
                files = trained + tested[label]
                edge = len(files) // 6
                _write_turned(files[edge:], per_class, folder / "train" / label)
                _write_turned(files[:edge], max(per_class // 5, 1), folder / "test" / label)

        return self._made(f"{name}-turned-{per_class}", fill)

    def _classes(self, name: str, split: str) -> Classes:
        root = self.data_dir / name
        if name != PET:
            return {folder.name: sorted(folder.iterdir()) for folder in sorted((root / split).iterdir())}
        listed = root / "annotations" / ("trainval.txt" if split == "train" else "test.txt")
        classes: Classes = defaultdict(list)
        for line in sorted(listed.read_text().splitlines()):
            stem = line.split()[0]
            classes[stem.rpartition("_")[0]].append(root / "images" / f"{stem}.jpg")
        return classes

    def _copy(self, classes: Classes, count: int, folder: Path) -> None:
        for label, files in classes.items():
            (folder / label).mkdir(parents=True)
            for file in Random(0).sample(files, min(len(files), count, self.most or count)):
                shutil.copyfile(file, folder / label / file.name)

    def _made(self, name: str, fill: Callable[[Path], None]) -> Path:
        folder = self.work / name
        if not folder.exists():
            unfinished = self.work / "unfinished"
            shutil.rmtree(unfinished, ignore_errors=True)
            fill(unfinished)
            unfinished.rename(folder)
        return folder


def _write_turned(files: list[Path], count: int, folder: Path) -> None:
    folder.mkdir(parents=True)
    for number in range(count):
        turns, index = divmod(number, len(files))
        Image.open(files[index]).rotate(90 * turns).save(folder / f"{number}.jpg", quality=95)
