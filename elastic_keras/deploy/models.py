"""A run's model or an export, ready to take images. A LiteRT or ONNX file opens without TensorFlow."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from elastic_keras import runtime
from elastic_keras.common import console
from elastic_keras.common.geometry import Size
from elastic_keras.common.tiles import Tiles
from elastic_keras.data.decode import ImageFile
from elastic_keras.data.examples import Examples, Ledger
from elastic_keras.data.readers.walk import images_under
from elastic_keras.deploy import formats
from elastic_keras.deploy.about import PROBABILITIES, UNKNOWN, About
from elastic_keras.errors import ElasticError, brief
from elastic_keras.runs.head_file import read_novelty
from elastic_keras.runs.results import Run
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.heat import Heat
from elastic_keras.tasks.task import Task

if TYPE_CHECKING:
    from elastic_keras.deploy.contributions import Contributions

_BATCH_SIZE = 8
_FEATURES = "features"


class Outputs(NamedTuple):
    """For the readable examples, which have these `indices`. From 1 on, an `unknown` score marks an input.

    Each has one of the `maps` if those were asked for, and the model gives them.
    """

    indices: np.ndarray
    logits: np.ndarray
    unknown: np.ndarray | None
    maps: Sequence[Heat] = ()


@dataclass(frozen=True)
class Deployed:
    """`serve` takes up to `batch_size` images as float32, and gives its outputs by name.

    A run's model can be opened up, to see the `contributions` of an image's places to a pooled head.
    """

    about: About
    size: Size
    serve: Callable[[np.ndarray], dict[str, Any]]
    batch_size: int
    contributions: "Callable[[], Contributions] | None" = None

    @property
    def task(self) -> Task:
        return TASKS.of(self.about)

    def __call__(self, examples: Examples, label: str, with_maps: bool = False) -> Outputs:
        found = [np.empty(0, int)]
        logits = []
        unknown = []
        maps: list[Heat] = []
        with (
            console.verbosity(len(examples) > 10 * _BATCH_SIZE),
            console.progress(label, len(examples), "image") as bar,
        ):
            for indices, x in examples.batches(range(len(examples)), self.batch_size):
                found.append(indices)
                outputs = self._served(x)
                if with_maps:
                    maps += self.task.maps_in(outputs)
                batch_logits, batch_unknown = self._read(outputs)
                logits.append(batch_logits)
                if batch_unknown is not None:
                    unknown.append(batch_unknown)
                bar.update(len(x))
        scores = np.concatenate(unknown) if unknown else None
        nothing = np.empty((0, len(self.about.class_names)), np.float32)
        return Outputs(np.concatenate(found), np.concatenate(logits or [nothing]), scores, maps)

    def on_batch(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The logits and any unknown scores, for up to `batch_size` images of the model's size."""
        return self._read(self._served(x))

    def _served(self, x: np.ndarray) -> dict[str, np.ndarray]:
        return {name: np.array(y) for name, y in self.serve(x.astype(np.float32, copy=False)).items()}

    def _read(self, outputs: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray | None]:
        unknown = outputs.pop(UNKNOWN, None)
        if PROBABILITIES in outputs:
            return self.task.logits(outputs[PROBABILITIES]), unknown
        return self.task.from_outputs(outputs), unknown

    def over_tiles(self) -> "Deployed":
        """A model of tiles then takes whole images, and gives the maps of those."""
        if not self.about.tiles:
            return self
        tiles = Tiles(self.size, *self.about.tiles)

        def serve(x: np.ndarray) -> dict[str, Any]:
            parts = [self.serve(batch) for batch in tiles.batches(x, self.batch_size)]
            return {name: tiles.joined(np.concatenate([part[name] for part in parts])) for name in parts[0]}

        return replace(self, size=tiles.image, serve=serve, batch_size=1)

    def unlabelled(self, paths: Sequence[str]) -> Examples:
        """A folder stands for the images in and under it. Any share of them may be unreadable."""
        given = [Path(path).expanduser() for path in paths]
        files = [file for path in given for file in (images_under(path) if path.is_dir() else [path])]
        if not files:
            raise ElasticError(f"Found no images in {', '.join(paths)}.")
        loaders = [
            ImageFile(file, self.size, None, self.about.pixel_ranges, self.about.crop) for file in files
        ]
        return Examples(list(map(str, files)), loaders, np.zeros(len(files), int), Ledger(total=sys.maxsize))


def open_deployed(name: str | Path) -> Deployed:
    """A run's folder, or an export in any format."""
    path = Path(name).expanduser()
    kind = formats.by_content(path)
    if not kind and not path.is_dir():
        kind = formats.by_suffix(path)
    if kind:
        return from_export(path, kind)
    run = Run.open(name)
    if TASKS[run.result.task].method:
        from elastic_keras.runs.places import stored_model  # it loads much that an export does without

        if model := stored_model(run, _BATCH_SIZE):
            return Deployed(
                About.of(run), run.settings.size, model.outputs, 1 if run.settings.tiles else _BATCH_SIZE
            )
    runtime.start_quietly()
    from elastic_keras.runs.model import load_classifier

    return from_keras(load_classifier(run), run)


def from_export(path: Path, kind: str, about: About | None = None) -> Deployed:
    """`kind` names its format. Without `about`, the files beside it are read."""
    if not path.exists():
        raise ElasticError(f"There is no file {path}. Check the path.")
    try:
        loaded = formats.FORMATS[kind].code.load(path)
    except (ElasticError, MemoryError, PermissionError):
        raise
    except Exception as error:  # a damaged export can fail anywhere in its runtime
        raise ElasticError(
            f"{path} is damaged, or export did not write it: {brief(error)}\nExport the run again."
        ) from error
    about = about or About.read(path, loaded.widths)
    batch_size = formats.FORMATS[kind].batch_size or _BATCH_SIZE
    return Deployed(about, loaded.size, loaded.serve, batch_size).over_tiles()


def from_keras(model: Any, run: Run) -> Deployed:
    import keras
    import tensorflow as tf

    from elastic_keras.data.pipeline import run_padded
    from elastic_keras.deploy.contributions import Contributions
    from elastic_keras.profiling.steps import inference

    size = Size(*model.input_shape[1:3])
    outputs = dict(model.output) if isinstance(model.output, dict) else {"logits": model.output}
    novelty = read_novelty(run.folder)
    if novelty:
        outputs[_FEATURES] = model.layers[-1].input
        if len(novelty.mean) != outputs[_FEATURES].shape[-1]:
            raise ElasticError(f"The files in {run.folder} are not from one run. Put the run's own back.")
    function = inference(keras.Model(model.input, outputs), None, False)

    def serve(x: np.ndarray) -> dict[str, Any]:
        batch_size = 1 if len(x) == 1 else _BATCH_SIZE
        found = run_padded(function, x, tf.TensorSpec([batch_size, *size, 3]))
        if novelty:
            found[UNKNOWN] = novelty.score(found.pop(_FEATURES), found["logits"])
        return found

    def contributions() -> Contributions:
        return Contributions(model, novelty.mean if novelty else None)

    return Deployed(About.of(run), size, serve, _BATCH_SIZE, contributions).over_tiles()
