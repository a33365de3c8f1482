"""What is to be exported: all that a format needs to know."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.data.examples import Examples
from elastic_keras.deploy.about import PROBABILITIES, UNKNOWN, About
from elastic_keras.deploy.lessons import Lessons
from elastic_keras.graph.modes import all_layers
from elastic_keras.heads.unknown import Novelty
from elastic_keras.kernels import litert
from elastic_keras.kernels.litert import Forward
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.forms import ModelOutput
from elastic_keras.tasks.task import Task


@dataclass(frozen=True, eq=False)
class Conversion:
    """With an `activation` the export gives probabilities, and with `novelty` a score for unknown images.

    To calibrate on, there are training `images` in a balanced order, and the `kept_features` that the head
    was solved from. An inspection model in integers has its `lessons`. `scratch` is a folder for work in
    progress.
    """

    model: keras.Model
    about: About
    quantize: str | None
    activation: str | None
    novelty: Novelty | None
    images: Examples
    kept_features: Callable[[], np.ndarray]
    lessons: Lessons | None
    scratch: Path

    @property
    def task(self) -> Task:
        return TASKS.of(self.about)

    @property
    def output_name(self) -> str:
        return PROBABILITIES if self.activation else self.task.output_name

    @property
    def outputs(self) -> dict[str, ModelOutput]:
        """The export's, in order."""
        given = set(self.model.output) if self.task.method else {self.output_name}
        if self.novelty:
            given.add(UNKNOWN)
        possible = self.about.outputs(bool(self.activation))
        return {name: output for name, output in possible.items() if name in given}

    def inputs(self, batch_size: int | None) -> tf.TensorSpec:
        return tf.TensorSpec([batch_size, *self.model.input_shape[1:]], name="pixels")

    def forward(self) -> Forward:
        """From pixels to the export's outputs, by name."""
        if self.task.method:
            return partial(self.model, training=False)
        both = keras.Model(self.model.input, [self.model.output, self.model.layers[-1].input])
        activate = keras.activations.get(self.activation)

        def outputs(pixels: tf.Tensor) -> dict[str, Any]:
            logits, features = both(pixels, training=False)
            found = {self.output_name: activate(logits)}
            if self.novelty:
                found[UNKNOWN] = self.novelty.score(features, logits, keras.ops)
            return found

        return outputs

    def in_litert(self, forward: Forward, **settings: Any) -> bytes:
        """For one image at a time. `settings` are attributes of the converter."""
        saved = self.scratch / "saved"
        litert.write_saved_model(self.model, forward, self.inputs(1), saved)
        return litert.convert(saved, **settings)


def in_float32(model: keras.Model) -> keras.Model:
    """Other runtimes have no ops for a mixed policy. Its weights are float32 anyway."""
    for layer in all_layers(model):
        if layer.dtype_policy.name.startswith("mixed_"):
            layer.dtype_policy = "float32"
    return model
