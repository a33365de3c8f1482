"""Run a finished model over labelled or unlabelled examples."""

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.data.examples import Examples
from elastic_keras.features.passes import Pass
from elastic_keras.planning.profiles import Forms
from elastic_keras.profiling.steps import inference


class Classifier:
    """Runs a model that returns logits, as often as asked, with one trace. `inputs` describes a batch."""

    def __init__(self, model: keras.Model, inputs: tf.TensorSpec, forms: Forms | None, xla: bool) -> None:
        self._pass = Pass(inference(model, forms, xla), inputs)

    def __call__(self, examples: Examples, label: str) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the readable examples, and their logits."""
        return self._pass.read(examples, np.arange(len(examples)), label)
