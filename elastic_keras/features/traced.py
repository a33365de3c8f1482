"""A pass and a classifier that TensorFlow runs, each with one trace."""

import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.common import console
from elastic_keras.common.files import partial_prefix, replacing
from elastic_keras.data.pipeline import run_padded
from elastic_keras.device import memory
from elastic_keras.features.classifier import Classifier
from elastic_keras.features.passes import Pass
from elastic_keras.kernels import bfloat16, litert
from elastic_keras.planning.profiles import Forms
from elastic_keras.profiling.steps import inference

Traced = Callable[[tf.Tensor], tf.Tensor]


class TracedPass(Pass):
    """`inputs` describes a batch."""

    def __init__(
        self, traced: Traced, inputs: tf.TensorSpec, in_bfloat16: bool = False, seed: int = 0
    ) -> None:
        super().__init__(self._in_its_precision, inputs.shape[0], seed)
        self.in_bfloat16 = in_bfloat16
        self._traced = traced
        self._inputs = inputs

    def _in_its_precision(self, x: np.ndarray) -> np.ndarray:
        with bfloat16.turned(self.in_bfloat16):
            return run_padded(self._traced, x, self._inputs)

    def agrees_in_bfloat16(self, x: np.ndarray) -> bool:
        """With a batch of one there is no variation to check it against."""
        return len(x) > 1 and bfloat16.agrees(partial(run_padded, self._traced, x, self._inputs))

    def move_to_litert(self, model: keras.Model, forward: Traced | None = None) -> None:
        """`forward`, or else `model`, must compute the same. If LiteRT cannot run it, nothing changes."""
        console.say("Converting to LiteRT for this long pass.")
        plain = forward or partial(model, training=False)
        converted = litert.accelerated(model, lambda x: {"y": plain(x)}, self._inputs)
        memory.release()
        if converted:
            self._traced = lambda x: converted(x)["y"]


class KerasClassifier(Classifier):
    """`inputs` describes a batch."""

    def __init__(
        self, model: keras.Model, inputs: tf.TensorSpec, forms: Forms | None = None, xla: bool = False
    ) -> None:
        super().__init__(TracedPass(inference(model, forms, xla), inputs))
        self._model = model

    @property
    def model(self) -> keras.Model:
        return self._model

    def save(self, path: Path) -> None:
        save_model(self._model, path)


def save_model(model: keras.Model, path: Path) -> None:
    """Keras would put the whole archive together in memory, and set the run's peak with it."""
    with (
        replacing(path) as unfinished,
        tempfile.TemporaryDirectory(prefix=partial_prefix(), dir=path.parent) as unzipped,
    ):
        keras.saving.save_model(model, unzipped, zipped=False)
        with zipfile.ZipFile(unfinished, "w", strict_timestamps=False) as archive:
            for file in filter(Path.is_file, sorted(Path(unzipped).rglob("*"))):
                archive.write(file, file.relative_to(unzipped))
