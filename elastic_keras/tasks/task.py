"""The interface of a task. The recipes get their targets, losses and scores from it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from elastic_keras.errors import ElasticError
from elastic_keras.tasks.calibration import Bounds

_CLEAR_GAIN = 0.02
_TEMPERATURES = np.geomspace(0.2, 5, 21)

Thresholds = list[float] | None
"""For each label, the probability from which on it counts as present."""


@dataclass(frozen=True)
class Score:
    """`calibrated_loss` is the loss at the best temperature, so that mere confidence does not count."""

    accuracy: float
    loss: float
    calibrated_loss: float

    def beats(self, other: "Score") -> bool:
        """Never with a lower accuracy. A small gain may be luck, so the loss must agree with it."""
        gain = self.accuracy - other.accuracy
        return gain >= _CLEAR_GAIN or (gain >= 0 and self.calibrated_loss < other.calibrated_loss)


class Task(ABC):
    """Arrays have one row per example. `smoothing` is the share of a target that is spread evenly.

    A model's raw outputs are called logits, and its main score is called accuracy, whatever the task.
    """

    name: ClassVar[str]
    score_name: ClassVar[str]
    is_balanced = False
    """Whether rare labels count for as much as common ones."""

    @property
    def units(self) -> tuple[Any, Any]:
        """The factor and the offset that make a finished model's outputs of those in training."""
        return 1.0, 0.0

    def weights(self, labels: np.ndarray) -> np.ndarray:
        """How much each of these examples counts. The mean is 1."""
        return np.ones(len(labels), np.float32)

    @abstractmethod
    def labels(self, given: np.ndarray, name: str) -> np.ndarray:
        """The labels that a user gave for the data called `name`, in the form that the other methods take."""

    def check_outputs(self, labels: np.ndarray, outputs: int) -> None:
        """Refuse a model whose number of outputs does not suit the labels."""
        if labels.shape[1] != outputs:
            raise ElasticError(
                f"The labels have {labels.shape[1]} column(s), but the model has {outputs} output(s). "
                "Give it one output for each."
            )

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def are_logits(self, outputs: np.ndarray) -> bool:
        """Whether these outputs of a model are logits, and not probabilities."""
        return True

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities

    @abstractmethod
    def encoded(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        """One float for each output: what a least-squares head is fitted to."""

    @abstractmethod
    def answers(self, logits: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        """In the form of labels."""

    @abstractmethod
    def main_score(self, logits: np.ndarray, labels: np.ndarray) -> float:
        """The score that training goes by. It is 1 at best."""

    def shown(self, accuracy: float) -> str:
        return f"{accuracy:.1%}" if self.score_name == "accuracy" else f"{self.score_name} {accuracy:.3f}"

    def interval(self, logits: np.ndarray, labels: np.ndarray) -> list[float] | None:
        """The ends of a 95% interval for the accuracy."""
        return None

    @abstractmethod
    def losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Of each example."""

    @abstractmethod
    def loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float: ...

    @abstractmethod
    def summed_loss_and_gradient(
        self, logits: np.ndarray, labels: np.ndarray
    ) -> tuple[float, np.ndarray]: ...

    def score(self, logits: np.ndarray, labels: np.ndarray) -> Score:
        calibrated = min(self.loss(logits / temperature, labels) for temperature in _TEMPERATURES)
        return Score(self.main_score(logits, labels), self.loss(logits, labels), calibrated)

    def calibration(self, scores: np.ndarray, labels: np.ndarray, bounds: Bounds) -> tuple[Any, Any]:
        """The factor, within `bounds`, and the offset that make logits of held-out examples' scores."""
        return 1.0, 0.0

    def thresholds(self, logits: np.ndarray, labels: np.ndarray) -> Thresholds:
        """Chosen on held-out examples, if the task has any."""
        return None

    @abstractmethod
    def summary(
        self, logits: np.ndarray, labels: np.ndarray, thresholds: Thresholds = None
    ) -> dict[str, Any]:
        """The task's usual metrics, by their names in `scores.METRICS`."""

    @abstractmethod
    def details(
        self, logits: np.ndarray, labels: np.ndarray, names: Sequence[str], thresholds: Thresholds = None
    ) -> dict[str, Any]:
        """The result's fields that a report's tables and plots are made from."""

    @abstractmethod
    def by_output(self, logits: np.ndarray, labels: np.ndarray) -> list[float | None]:
        """Each class's recall, each label's average precision, or each target's mean absolute error."""

    def targets(self, labels: np.ndarray, outputs: int, smoothing: float) -> np.ndarray:
        """What `keras_objective` compares a model's outputs with."""
        return self.encoded(labels, outputs)

    @abstractmethod
    def keras_objective(
        self, smoothing: float, from_logits: bool
    ) -> tuple[dict[str, Any], dict[str, Any] | None]:
        """The Keras configurations of the loss, and of a metric named 'accuracy' if one batch can show it."""
