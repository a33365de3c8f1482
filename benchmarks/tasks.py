"""The benchmarks' data, laid out as folders of links so that every contestant reads the same files."""

import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from elastic_keras.data import sources
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.splits import thin


@dataclass(frozen=True)
class Task:
    """The counts are per class, and None means all. Batch size and epochs are the baselines'."""

    name: str
    folder: str
    side: int
    train: int | None
    test: int | None
    tuning_train: int
    tuning_validation: int
    batch_size: int
    epochs: int


EUROSAT = Task("eurosat", "eurosat", 64, None, None, 50, 50, batch_size=32, epochs=6)
PET = Task("pet", "oxford_iiit_pet", 224, 4, 6, 4, 4, batch_size=4, epochs=3)
SIGNS = Task("sign_digits", "sign_digits", 64, None, None, 50, 50, batch_size=32, epochs=6)
COFFEE = Task("coffee_leaf", "coffee_leaf", 96, None, None, 100, 100, batch_size=32, epochs=6)
SOLAR = Task("solar_cells", "solar_cells", 96, None, None, 220, 200, batch_size=32, epochs=6)
RACED = (EUROSAT, SIGNS, COFFEE, SOLAR)


@dataclass(frozen=True)
class Folders:
    data_dir: Path
    work: Path

    def whole(self, task: Task) -> Dataset:
        return sources.load(str(self.data_dir / task.folder), None, task.side)

    def final(self, task: Task) -> Path:
        return self.thinned(task, task.train, task.test)

    def thinned(self, task: Task, train: int | None, test: int | None) -> Path:
        data = self.whole(task)
        assert data.test is not None
        parts = {"train": _thin(data.train, train), "test": _thin(data.test, test)}
        return self.link(f"{task.name}-{train or 'all'}-{test or 'all'}", data.class_names, parts)

    def tuning(self, task: Task) -> Path:
        """Its test split is made of other training images, so tuning never sees a test image."""
        data = self.whole(task)
        train = _thin(data.train, task.tuning_train)
        others = data.train.subset(np.flatnonzero(~np.isin(data.train.names, train.names)))
        parts = {"train": train, "test": _thin(others, task.tuning_validation)}
        return self.link(f"{task.name}-tuning", data.class_names, parts)

    def repeated(self, task: Task, times: int) -> Path:
        """Each training image that many times, for timing only."""
        data = self.whole(task)
        assert data.test is not None
        parts = {
            "train": data.train.subset(np.tile(range(len(data.train)), times)),
            "test": _thin(data.test, 1),
        }
        return self.link(f"{task.name}-times-{times}", data.class_names, parts)

    def with_copies(self, task: Task) -> Path:
        """Each training image has three altered copies, such as augmenting tools write."""
        data, rng = self.whole(task), np.random.default_rng(0)
        assert data.test is not None
        folder = self.link(f"{task.name}-copies", data.class_names, {"train": data.train, "test": data.test})
        for link in sorted(path for path in folder.glob("train/*/*") if path.is_symlink()):
            image = Image.open(link).convert("RGB")
            left, top = (int(rng.uniform(0, 0.15) * side) for side in image.size)
            copies = (
                ImageOps.mirror(image),
                ImageEnhance.Brightness(image).enhance(rng.uniform(0.8, 1.2)),
                image.crop((left, top, left + int(0.85 * image.width), top + int(0.85 * image.height))),
            )
            for number, copy in enumerate(copies):
                copy.save(link.with_name(f"copy-{number}-{link.stem}.jpg"), quality=85)
        return folder

    def with_rare(self, task: Task, rare: list[str], count: int) -> Path:
        data = self.whole(task)
        assert data.test is not None
        is_rare = np.isin(np.array(data.class_names)[data.train.labels], rare)
        few, others = (data.train.subset(np.flatnonzero(mask)) for mask in (is_rare, ~is_rare))
        parts = {"train": _thin(few, count) + others, "test": data.test}
        return self.link(f"{task.name}-rare", data.class_names, parts)

    def patches(self, task: Task, count: int) -> Path:
        """That many images of 32 pixels, cut from the training images at random places, with no splits."""
        data, folder = self.whole(task), self.work / "data" / f"{task.name}-patches-{count}"
        rng, each = np.random.default_rng(0), 40
        for [index], [pixels] in data.train.batches(rng.permutation(len(data.train))[: count // each], 1):
            (place := folder / data.class_names[data.train.labels[index]]).mkdir(parents=True, exist_ok=True)
            for number, (top, left) in enumerate(rng.integers(0, task.side - 32, (each, 2))):
                Image.fromarray(pixels[top : top + 32, left : left + 32]).save(
                    place / f"{index}-{number}.jpg"
                )
        return folder

    def link(self, name: str, classes: list[str], parts: dict[str, Examples]) -> Path:
        folder, seen = self.work / "data" / name, Counter[Path]()
        for split, examples in parts.items():
            for file, label in zip(map(Path, examples.names), examples.labels, strict=True):
                link = folder / split / classes[label] / f"{'again-' * seen[file]}{file.name}"
                link.parent.mkdir(parents=True, exist_ok=True)
                if seen[file]:  # a second link to a file would not be read
                    shutil.copyfile(file, link)
                elif not link.is_symlink():
                    link.symlink_to(file.resolve(strict=True))
                seen[file] += 1
        return folder


def _thin(examples: Examples, per_class: int | None) -> Examples:
    return thin(examples, per_class, seed=0) if per_class else examples
