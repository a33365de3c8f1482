"""Accuracy and loss of a classifier's logits."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from elastic_keras import console
from elastic_keras.data.examples import Examples
from elastic_keras.data.pipeline import run_padded
from elastic_keras.graph.anatomy import Anatomy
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


class Evaluator:
    """Scores a model that returns logits, as often as asked, with one trace."""

    def __init__(self, anatomy: Anatomy, forms: Forms | None, xla: bool) -> None:
        self._anatomy = anatomy
        self._function = inference(anatomy.model, forms, xla)

    def __call__(self, examples: Examples, label: str) -> Score:
        logits, labels = [], []
        with console.progress(label, len(examples), "image") as bar:
            for indices, x in examples.batches(range(len(examples)), self._anatomy.batch_size):
                logits.append(run_padded(self._function, x, self._anatomy.inputs))
                labels.append(examples.labels[indices])
                bar.update(len(x))
        return Score.of(np.concatenate(logits), np.concatenate(labels))
