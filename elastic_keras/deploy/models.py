"""A run's model or an export, ready to take images. A LiteRT file opens without TensorFlow."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from elastic_keras import interpreter, runtime
from elastic_keras.common import console
from elastic_keras.data.decode import ImageFile
from elastic_keras.data.examples import Examples, Ledger
from elastic_keras.data.readers.walk import images_under
from elastic_keras.deploy.about import UNKNOWN, About
from elastic_keras.errors import ElasticError, brief
from elastic_keras.runs.kept import read_familiar
from elastic_keras.runs.results import FinishedRun
from elastic_keras.tasks.choice import TASKS
from elastic_keras.tasks.task import Task

_BATCH_SIZE = 8
_LITERT_MARK = b"TFL3"


class Outputs(NamedTuple):
    """For the readable examples, which have these `indices`. From 1 on, an `unknown` score marks an input."""

    indices: np.ndarray
    logits: np.ndarray
    unknown: np.ndarray | None


@dataclass(frozen=True)
class Deployed:
    """`serve` takes up to `batch_size` images as float32, and gives its outputs by name."""

    about: About
    side: int
    serve: Callable[[np.ndarray], dict[str, Any]]
    batch_size: int

    @property
    def task(self) -> Task:
        return TASKS[self.about.task]

    def __call__(self, examples: Examples, label: str) -> Outputs:
        found, logits, unknown = (
            [np.empty(0, int)],
            [np.empty((0, len(self.about.class_names)), np.float32)],
            [],
        )
        with (
            console.verbosity(len(examples) > 10 * _BATCH_SIZE),
            console.progress(label, len(examples), "image") as bar,
        ):
            for indices, x in examples.batches(range(len(examples)), self.batch_size):
                outputs = {name: np.array(y) for name, y in self.serve(x.astype(np.float32)).items()}
                unknown += [outputs.pop(UNKNOWN)] if UNKNOWN in outputs else []
                found.append(indices)
                logits += outputs.values()
                bar.update(len(x))
        return Outputs(
            np.concatenate(found), np.concatenate(logits), np.concatenate(unknown) if unknown else None
        )

    def unlabelled(self, paths: Sequence[str]) -> Examples:
        """A folder stands for the images in and under it. Any share of them may be unreadable."""
        given = [Path(path).expanduser() for path in paths]
        files = [file for path in given for file in (images_under(path) if path.is_dir() else [path])]
        if not files:
            raise ElasticError(f"Found no images in {', '.join(paths)}.")
        loaders = [ImageFile(file, self.side, None, self.about.pixel_ranges) for file in files]
        return Examples(list(map(str, files)), loaders, np.zeros(len(files), int), Ledger(total=sys.maxsize))


def open_deployed(name: str) -> Deployed:
    """A run's folder, a LiteRT file or a SavedModel's folder."""
    path = Path(name).expanduser()
    if (path / "saved_model.pb").is_file():
        return from_saved_model(path)
    if path.suffix.lower() == ".tflite" or (path.is_file() and _is_litert(path)):
        if not path.is_file():
            raise ElasticError(f"There is no file {path}. Check the path.")
        return from_litert(path.read_bytes(), path)
    run = FinishedRun.open(name)
    runtime.start_quietly()
    from elastic_keras.runs.model import load_classifier

    return from_keras(load_classifier(run), run)


def _is_litert(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8)[4:] == _LITERT_MARK


def from_keras(model: Any, run: FinishedRun) -> Deployed:
    import keras
    import tensorflow as tf

    from elastic_keras.data.pipeline import run_padded
    from elastic_keras.profiling.steps import inference

    side, familiar, head = model.input_shape[1], read_familiar(run.folder), model.layers[-1]
    if familiar and len(familiar.mean) != head.input.shape[-1]:
        raise ElasticError(f"The files in {run.folder} are not from one run. Put the run's own back.")
    function = inference(
        keras.Model(model.input, [model.output, head.input]) if familiar else model, None, False
    )

    def serve(x: np.ndarray) -> dict[str, Any]:
        found = run_padded(function, x, tf.TensorSpec([1 if len(x) == 1 else _BATCH_SIZE, side, side, 3]))
        return (
            {"logits": found[0], UNKNOWN: familiar.score(found[1], found[0])}
            if familiar
            else {"logits": found}
        )

    return Deployed(About.of(run.result), side, serve, _BATCH_SIZE)


def from_litert(content: bytes, source: Path | About) -> Deployed:
    """`source` is the export's path, or what its files would say."""
    try:
        serve = interpreter.signature(content)
        side = int(serve.get_input_details()["pixels"]["shape"][1])
        widths = {name: int(details["shape"][-1]) for name, details in serve.get_output_details().items()}
    except ElasticError:
        raise
    except (LookupError, RuntimeError, ValueError) as error:
        raise _not_an_export(source, error) from error
    return Deployed(
        source if isinstance(source, About) else About.read(source, widths),
        side,
        lambda x: serve(pixels=x),
        1,
    )


def from_saved_model(folder: Path, about: About | None = None) -> Deployed:
    runtime.start_quietly()
    import tensorflow as tf

    try:
        loaded = tf.saved_model.load(str(folder))
        serve = loaded.signatures["serve"]
        side = int(serve.structured_input_signature[1]["pixels"].shape[1])
    except Exception as error:  # a damaged folder can fail anywhere in TensorFlow
        raise _not_an_export(folder, error) from error
    widths = {name: output.shape[-1] for name, output in serve.structured_outputs.items()}
    about = about or About.read(folder, widths)
    return Deployed(about, side, lambda x: loaded.signatures["serve"](pixels=tf.constant(x)), _BATCH_SIZE)


def _not_an_export(path: object, error: Exception) -> ElasticError:
    return ElasticError(
        f"{path} is damaged, or export did not write it: {brief(error)}\nExport the run again."
    )
