"""`load`: a finished run or an export as a Python object. The commands call the same functions."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elastic_keras.common import console
from elastic_keras.common.units import check_positive
from elastic_keras.data.examples import Dataset
from elastic_keras.data.readers.columns import Columns
from elastic_keras.deploy import given
from elastic_keras.deploy.models import Deployed, open_deployed
from elastic_keras.deploy.predict import predict
from elastic_keras.errors import ElasticError, some
from elastic_keras.runs.results import Run

PathLike = str | os.PathLike[str]


def load(path: PathLike) -> "Predictor":
    """Open a run's folder, or a file or folder that `export` wrote.

    A LiteRT or ONNX file opens without TensorFlow, where its own runtime is installed.
    """
    if not given.is_path(path):
        raise ElasticError(f"path must be a run's folder or an export; got a {type(path).__name__}.")
    place = Path(path).expanduser()
    return Predictor(place.absolute(), open_deployed(os.fspath(place)))


class Predictor:
    """A model that answers for images, with the preprocessing that it was trained with. `load` makes one."""

    def __init__(self, path: Path, model: Deployed) -> None:
        self.path = path
        self._model = model

    def __repr__(self) -> str:
        return f"<{self.task} model of {some(self.class_names, 6)}, from {self.path}>"

    @property
    def class_names(self) -> list[str]:
        """Those of the classes, labels or targets, in the order of the model's outputs."""
        return list(self._model.about.class_names)

    @property
    def task(self) -> str:
        return self._model.about.task

    @property
    def input_size(self) -> int:
        """The side in pixels that images are resized to."""
        return self._model.side

    def predict(self, images: Any, *, top: int = 3, verbose: bool = False) -> list[dict[str, Any]]:
        """The model's answers, as in `predict --format json`.

        Args:
            images: A path, an array or a Pillow image, or a list of them, or an array of many images. A folder
                stands for the images in and under it. Arrays are RGB or grey, in 0..255, and of any size.
            top: How many of the likeliest classes to give for each image.
            verbose: Whether to show the progress.

        Returns:
            A dict for each image, in the order given. For an image in memory, its `file` is None.

        Raises:
            ElasticError: If a file in `images` is unreadable. One inside a folder is skipped, with a warning.
        """
        check_positive("top", top, whole=True)
        images = given.listed(images)
        if not images:
            return []
        with console.verbosity(verbose):
            if all(map(given.is_path, images)):
                return self._predict_files([os.fspath(path) for path in images], top)
            found = predict(self._model, given.in_memory(self._model, images), top)
        return [prediction.as_fields() | {"file": None} for prediction in found]

    def _predict_files(self, paths: list[str], top: int) -> list[dict[str, Any]]:
        examples = self._model.unlabelled(paths)
        found = predict(self._model, examples, top)
        for path in paths:  # or the answers would no longer line up with the paths
            if reason := examples.ledger.skipped.get(str(Path(path).expanduser())):
                raise ElasticError(f"Could not read {path}: {reason}. Repair it, or leave it out.")
        examples.ledger.warn_of_skipped()
        return [prediction.as_fields() for prediction in found]
