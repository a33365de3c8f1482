"""Run a finished model over labelled or unlabelled examples."""

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.common import console
from elastic_keras.data.examples import Examples
from elastic_keras.data.pipeline import run_padded
from elastic_keras.planning.profiles import Forms
from elastic_keras.profiling.steps import inference


class Classifier:
    """Runs a model that returns logits, as often as asked, with one trace. `inputs` describes a batch."""

    def __init__(self, model: keras.Model, inputs: tf.TensorSpec, forms: Forms | None, xla: bool) -> None:
        self._inputs = inputs
        self._function = inference(model, forms, xla)

    def __call__(self, examples: Examples, label: str) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the readable examples, and their logits."""
        found, logits = [], []
        with console.progress(label, len(examples), "image") as bar:
            for indices, x in examples.batches(range(len(examples)), self._inputs.shape[0]):
                logits.append(run_padded(self._function, x, self._inputs))
                found.append(indices)
                bar.update(len(x))
        return (np.concatenate(found), np.concatenate(logits)) if found else (np.empty(0, int), np.empty(0))
