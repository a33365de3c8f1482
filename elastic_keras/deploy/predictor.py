"""`load`: a finished run or an export as a Python object. The commands call the same functions."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elastic_keras.common import console
from elastic_keras.common.units import check_positive, parse_share
from elastic_keras.data.examples import Dataset
from elastic_keras.data.readers.columns import Columns
from elastic_keras.deploy import given
from elastic_keras.deploy.models import Deployed, open_deployed
from elastic_keras.deploy.pictures import Pictures
from elastic_keras.deploy.predict import predict
from elastic_keras.errors import ElasticError, some
from elastic_keras.runs.results import MODEL, RESULT, Run

if TYPE_CHECKING:
    from elastic_keras.deploy.export import Exported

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
        """The side in pixels that images are resized to; or the longer one, if that is no square."""
        return max(self._model.size)

    @property
    def input_shape(self) -> tuple[int, int]:
        """The height and the width that images are resized to."""
        return self._model.size.height, self._model.size.width

    def predict(
        self, images: Any, *, top: int = 3, maps: PathLike | None = None, verbose: bool = False
    ) -> list[dict[str, Any]]:
        """The model's answers, as in `predict --format json`.

        Args:
            images: A path, an array or a Pillow image, or a list of them, or an array of many images.
                A folder stands for the images in and under it. Arrays are RGB or grey, in 0..255.
            top: How many of the likeliest classes to give for each image.
            maps: A folder, which gets a picture of each image with its heat map or its boxes. An answer's
                `map` is then the path of its picture.
            verbose: Whether to show the progress.

        Returns:
            A dict for each image, in the order given. For an image in memory, its `file` is None.

        Raises:
            ElasticError: If a file in `images` is unreadable. One inside a folder is skipped, with a warning.
        """
        check_positive("top", top, whole=True)
        if maps is not None and not given.is_path(maps):
            raise ElasticError(f"maps must be a folder's path; got a {type(maps).__name__}.")
        images = given.listed(images)
        if not images:
            return []
        with console.verbosity(verbose):
            if all(map(given.is_path, images)):
                return self._predict_files([os.fspath(path) for path in images], top, maps)
            examples = given.in_memory(self._model, images)
            photo_of = partial(given.own_pixels, self._model, images)
            pictures = None if maps is None else Pictures(maps, self._model, examples, photo_of)
            found = predict(self._model, examples, top, partial(given.own_size, images), pictures)
        return [prediction.as_fields() | {"file": None} for prediction in found]

    def _predict_files(self, paths: list[str], top: int, maps: PathLike | None) -> list[dict[str, Any]]:
        examples = self._model.unlabelled(paths)
        pictures = None if maps is None else Pictures(maps, self._model, examples)
        found = predict(self._model, examples, top, pictures=pictures)
        for path in paths:  # or the answers would no longer line up with the paths
            if reason := examples.ledger.skipped.get(str(Path(path).expanduser())):
                raise ElasticError(f"Could not read {path}: {reason}. Repair it, or leave it out.")
        examples.ledger.warn_of_skipped()
        return [prediction.as_fields() for prediction in found]

    def evaluate(self, data: Any, *, verbose: bool = False, **reading: str) -> dict[str, Any]:
        """The model's scores on labelled images, as in `evaluate --format json`. No page is written.

        Images that the model has met are left out, and so are their near-copies.

        Args:
            data: The path of a folder, a table or an archive; `(images, labels)` arrays; or a finite
                `tf.data.Dataset` of such pairs. Labels in arrays are the classes' names, or else they go by
                the order of `class_names`.
            verbose: Whether to show the progress.
            **reading: For a path: `data_dir`, `path_column`, `label_column`, `split_column`, `group_column`.
                For inspection, `normal` names the data's good class, if its name does not show that.
        """
        from elastic_keras.deploy.evaluate import evaluate

        data_dir, columns = _how_to_read(**reading)
        with console.verbosity(verbose):
            return evaluate(self._model, self._labelled(data), data_dir, columns).as_fields()

    def update(
        self,
        data: Any,
        out: PathLike | None = None,
        *,
        remove: Iterable[str] = (),
        rename: Mapping[str, str] | None = None,
        miss_rate: str | float | None = None,
        false_alarms: str | float | None = None,
        verbose: bool = True,
        **reading: str,
    ) -> "Predictor":
        """Learn from more images, as the command `update` does. This model and its folder stay as they are.

        Args:
            data: As for `evaluate`. It may have new classes. None only removes or renames classes.
            out: The new run's folder. By default it is a new one in runs/.
            remove: Classes to forget.
            rename: New names for classes, by their present ones. Classes that get the same name are merged.
            miss_rate: For an inspection model: the share of faults that may be missed, such as "5%".
            false_alarms: Or else the share of good parts that may raise an alarm.
            verbose: Whether to print what is done.
            **reading: As for `evaluate`.

        Returns:
            The new model.
        """
        from elastic_keras.runs.update import update_run

        parent = self._run("updated")
        data_dir, columns = _how_to_read(**reading)
        with console.verbosity(verbose):
            run = update_run(
                parent,
                None if data is None else self._labelled(data),
                None if out is None else os.fspath(out),
                data_dir=data_dir,
                columns=columns,
                remove=[remove] if isinstance(remove, str) else list(remove),
                rename=dict(rename or {}),
                miss_rate=None if miss_rate is None else parse_share(miss_rate, "miss_rate"),
                false_alarms=None if false_alarms is None else parse_share(false_alarms, "false_alarms"),
            )
        return load(run.folder)

    def export(self, path: PathLike, *, verbose: bool = False, **options: Any) -> "Exported":
        """Convert the model for deployment and check it, as the command `export` does.

        Args:
            path: A .tflite or .onnx file, or a SavedModel's folder.
            verbose: Whether to show the progress.
            **options: The command's other flags: `format`, `quantize`, `probabilities`, `unknown`, `images`.

        Returns:
            A record of the export's size, its latency, and how well it agrees with this model.
        """
        from elastic_keras.deploy.export import export

        with console.verbosity(verbose):
            return export(self._run("exported"), os.fspath(path), **options)

    def _labelled(self, data: Any) -> str | Dataset:
        return os.fspath(data) if given.is_path(data) else given.labelled(self._model, data)

    def _run(self, deed: str) -> Run:
        is_run = (self.path / RESULT).exists() or self.path.name in (RESULT, MODEL)
        if not is_run:
            raise ElasticError(
                f"{self.path} is an export, which cannot be {deed}. Load the run that made it."
            )
        return Run.open(self.path)


def _how_to_read(
    data_dir: PathLike | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
    normal: str | None = None,
) -> tuple[str | None, Columns]:
    titles = [path_column, label_column, split_column, group_column]
    path, label, split, group = (None if title is None else str(title) for title in titles)
    columns = Columns(path, label, split, group, normal=None if normal is None else str(normal))
    return None if data_dir is None else os.fspath(data_dir), columns
