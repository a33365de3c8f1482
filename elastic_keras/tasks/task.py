"""The interface of a task. The recipes get their targets, losses and scores from it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

_CLEAR_GAIN = 0.02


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
    """Arrays have one row per example. `smoothing` is the share of a target that is spread evenly."""

    is_balanced = False
    """Whether rare labels count for as much as common ones."""

    def weights(self, labels: np.ndarray) -> np.ndarray:
        """How much each of these examples counts. The mean is 1."""
        return np.ones(len(labels), np.float32)

    @abstractmethod
    def labels(self, given: np.ndarray, name: str) -> np.ndarray:
        """The labels that a user gave for the data called `name`, in the form that the other methods take."""

    @abstractmethod
    def check_outputs(self, labels: np.ndarray, outputs: int) -> None:
        """Refuse a model whose number of outputs does not suit the labels."""

    @abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def are_logits(self, outputs: np.ndarray) -> bool:
        """Whether these outputs of a model are logits, and not probabilities."""

    @abstractmethod
    def logits(self, probabilities: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def encoded(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        """One float for each output: what a least-squares head is fitted to."""

    @abstractmethod
    def accuracy(self, logits: np.ndarray, labels: np.ndarray) -> float: ...

    @abstractmethod
    def interval(self, logits: np.ndarray, labels: np.ndarray) -> list[float]:
        """The ends of a 95% interval for the accuracy."""

    @abstractmethod
    def losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Of each example."""

    @abstractmethod
    def loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float: ...

    @abstractmethod
    def summed_loss_and_gradient(
        self, logits: np.ndarray, labels: np.ndarray
    ) -> tuple[float, np.ndarray]: ...

    @abstractmethod
    def score(self, logits: np.ndarray, labels: np.ndarray) -> Score: ...

    @abstractmethod
    def targets(self, labels: np.ndarray, outputs: int, smoothing: float) -> np.ndarray:
        """What `keras_objective` compares a model's outputs with."""

    @abstractmethod
    def keras_objective(self, smoothing: float, from_logits: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        """The Keras configurations of the loss, and of a metric named 'accuracy'."""
