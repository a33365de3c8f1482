"""The benchmark's input: image files, and the timed stages that turn them into arrays."""

import io
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from elastic_keras.data import sources
from elastic_keras.data.decode import ImageFile, decode
from elastic_keras.data.examples import Examples
from elastic_keras.data.splits import balanced_order
from elastic_keras.errors import ElasticError
from elastic_keras.records.bench import Stages

IMAGES_AT_SCALE_1 = {"train": 1280, "serve": 256, "score": 128}
_RENDERED_SIDE = 256


@contextmanager
def timed(stages: Stages, name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    stages[name] = time.perf_counter() - start


@dataclass(frozen=True)
class Part:
    files: list[Path]
    labels: np.ndarray

    def copied_to(self, folder: Path) -> "Part":
        """Synced, so that the time is the disk's and not the page cache's."""
        folder.mkdir(parents=True)
        copies = [folder / str(number) for number in range(len(self.files))]
        for original, copy in zip(self.files, copies, strict=True):
            with copy.open("wb") as file:
                file.write(original.read_bytes())
                file.flush()
                os.fsync(file.fileno())
        return Part(copies, self.labels)

    def pixels(self, side: int, threads: int) -> tuple[np.ndarray, Stages]:
        stages: Stages = {}
        with timed(stages, "loading"):
            contents = [io.BytesIO(file.read_bytes()) for file in self.files]
        with timed(stages, "preprocessing"), ThreadPoolExecutor(threads) as pool:
            pixels = np.stack(list(pool.map(partial(decode, size=side), contents)))
        return pixels, stages


def prepare(dataset: str, data_dir: str | None, scale: float, folder: Path) -> tuple[int, dict[str, Part]]:
    """The number of classes, and the images to train on, to serve and to score. A small set is repeated."""
    # By position and unscaled, so that stored scores stay comparable.
    data = sources.load(dataset, data_dir, _RENDERED_SIDE, split="by position", ranges={})
    if not data.test or len(data.test) < 2:
        raise ElasticError(f"'{dataset}' has too few images to serve and score on. Use a larger data set.")
    held = balanced_order(data.test.labels, 0)
    pools = {
        "train": data.train.subset(balanced_order(data.train.labels, 0)),
        "serve": data.test.subset(held[: len(held) // 2]),
        "score": data.test.subset(held[len(held) // 2 :]),
    }
    parts = {}
    for name, examples in pools.items():
        count = max(round(scale * IMAGES_AT_SCALE_1[name]), 2)
        files, labels = zip(*_readable_files(examples, count, folder / name), strict=True)
        turns = np.arange(count) % len(files)
        parts[name] = Part([files[i] for i in turns], np.array(labels)[turns])
    return len(data.class_names), parts


def _readable_files(examples: Examples, count: int, folder: Path) -> Iterator[tuple[Path, int]]:
    """Images that are not files, such as the digits, are written out as PNGs of a usual size."""
    folder.mkdir(parents=True)
    for [index], [pixels] in examples.batches(range(min(count, len(examples))), 1):
        if isinstance(loader := examples.loaders[index], ImageFile):
            yield loader.path, examples.labels[index]
        else:
            Image.fromarray(pixels).save(path := folder / f"{index}.png", compress_level=1)
            yield path, examples.labels[index]
