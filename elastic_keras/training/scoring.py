"""Accuracy and loss of a classifier's logits."""

from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
from scipy.special import log_softmax

from elastic_keras import console
from elastic_keras.data.examples import Examples
from elastic_keras.data.pipeline import run_padded
from elastic_keras.profiles import Forms
from elastic_keras.profiling.steps import inference

_TEMPERATURES = np.geomspace(0.2, 5, 21)
_CLEAR_GAIN = 0.02


@dataclass(frozen=True)
class Score:
    """`calibrated_loss` is the loss at the best temperature, so that mere confidence does not count."""

    accuracy: float
    loss: float
    calibrated_loss: float

    @classmethod
    def of(cls, logits: np.ndarray, labels: np.ndarray) -> "Score":
        def loss(temperature: float) -> float:
            return float(-log_softmax(logits / temperature, axis=1)[np.arange(len(labels)), labels].mean())

        return cls(float((logits.argmax(axis=1) == labels).mean()), loss(1.0), min(map(loss, _TEMPERATURES)))

    def beats(self, other: "Score") -> bool:
        """Never with a lower accuracy. A small gain may be luck, so the loss must agree with it."""
        gain = self.accuracy - other.accuracy
        return gain >= _CLEAR_GAIN or (gain >= 0 and self.calibrated_loss < other.calibrated_loss)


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
        return np.concatenate(found), np.concatenate(logits)
