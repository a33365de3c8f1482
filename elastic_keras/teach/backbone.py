"""The frozen network that turns photos into features, and the store that spares a second pass."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from elastic_keras import runtime
from elastic_keras.backbones.records import MOBILE_MODEL
from elastic_keras.common.geometry import Size
from elastic_keras.data.decode import UnreadableImageError
from elastic_keras.features.passes import Pass
from elastic_keras.heads.scaling import Widths, width_of
from elastic_keras.networks import store
from elastic_keras.recipes.leeway import first_side
from elastic_keras.recipes.options import Options
from elastic_keras.runs.pretrained import Pretrained
from elastic_keras.runs.results import Run
from elastic_keras.runs.settings import Settings
from elastic_keras.teach.notes import Notes
from elastic_keras.teach.photos import Framing, Photo, Sight

BATCH = 16
_KERAS_BATCH = 4  # a camera's frame is padded to it


@dataclass(frozen=True)
class Backbone:
    """`identity` changes with anything that its features depend on, besides the images."""

    running: Pass
    size: Size
    widths: Widths
    identity: str = ""

    @classmethod
    def named(cls, notes: Notes, framing: Framing) -> "Backbone":
        """The one that `train` starts with. Only converting it, which is done once, loads TensorFlow."""
        suited = None if notes.model else first_side(MOBILE_MODEL, framing.side, 1, Options())
        settings = Settings(model=notes.model or MOBILE_MODEL, input_size=notes.input_size or suited)
        pretrained = Pretrained.open(settings)
        extractor = pretrained.network(["a", "b"], Options()).extractor(BATCH, 0)
        identity = store.path_for(pretrained.record, None, pretrained.size).name
        return cls(extractor.through(), pretrained.size, extractor.widths, identity)

    @classmethod
    def of_run(cls, run: Run, widths: Widths) -> "Backbone":
        """All of its model but the head."""
        runtime.start_quietly()
        import keras
        import tensorflow as tf

        from elastic_keras.features.traced import TracedPass
        from elastic_keras.profiling.steps import inference
        from elastic_keras.runs.model import load_classifier

        model = load_classifier(run)
        features = inference(keras.Model(model.input, model.layers[-1].input), None, False)
        size = run.settings.size
        running = TracedPass(features, tf.TensorSpec([_KERAS_BATCH, *size, 3]))
        return cls(running, size, widths, f"{run.model_file} {run.model_file.stat().st_mtime_ns}")

    def of_picture(self, sight: Sight) -> np.ndarray:
        """One row."""
        return self.running(sight.at(self.size)[None])

    def of_photos(
        self, photos: list[Photo], framing: Framing, unreadable: dict[str, str]
    ) -> Iterator[tuple[Photo, np.ndarray]]:
        """With a row for each of a photo's images. `unreadable` gains the others, by their keys."""
        images: list[tuple[Photo, Path]] = []
        for photo in photos:
            try:
                images += [(photo, file) for file in photo.images()]
            except UnreadableImageError as error:
                unreadable[photo.key] = str(error)
        examples = framing.examples([file for _, file in images], self.size)
        rows: dict[Photo, list[np.ndarray]] = {}
        for indices, x in self.running.batches(examples, np.arange(len(examples))):
            for index, row in zip(indices, x, strict=True):
                rows.setdefault(images[index][0], []).append(row)
        for photo, file in images:
            if photo not in rows:
                unreadable[photo.key] = examples.ledger.skipped[str(file)]
        return ((photo, np.stack(found)) for photo, found in rows.items())


class FeatureStore:
    """Photos' features in half precision, in an SQLite file in `folder`. Losing it costs only time."""

    def __init__(self, folder: Path, backbone: Backbone, framing: Framing) -> None:
        made_with = ascii([backbone.identity, framing.crop, framing.ranges])
        self._file = folder / f"features-{hashlib.sha256(made_with.encode()).hexdigest()[:12]}.sqlite"
        self._width = width_of(backbone.widths)
        for other in set(folder.glob("features-*.sqlite")) - {self._file}:
            other.unlink()
        self._database = sqlite3.connect(self._file)
        try:
            self._database.execute("PRAGMA synchronous = NORMAL")
            self._database.execute("CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY, rows BLOB)")
        except sqlite3.DatabaseError:  # the next start makes it anew
            self._file.unlink(missing_ok=True)

    def get(self, photo: Photo) -> np.ndarray | None:
        with suppress(sqlite3.DatabaseError):
            for (rows,) in self._database.execute("SELECT rows FROM features WHERE key = ?", [photo.key]):
                return np.frombuffer(rows, "<f2").reshape(-1, self._width)
        return None

    def put(self, features: dict[Photo, np.ndarray]) -> None:
        records = [(photo.key, x.astype("<f2").tobytes()) for photo, x in features.items()]
        with suppress(sqlite3.DatabaseError), self._database:  # the disk may be full
            self._database.executemany("REPLACE INTO features VALUES (?, ?)", records)
