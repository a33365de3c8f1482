"""A finished model, whatever engine runs it."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from elastic_keras.data.examples import Examples
from elastic_keras.features.passes import Pass
from elastic_keras.tasks.heat import Heat

if TYPE_CHECKING:
    import keras


class Classifier(ABC):
    """`running` is a pass that gives its outputs."""

    def __init__(self, running: Pass) -> None:
        self._pass = running

    def __call__(self, examples: Examples, label: str) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the readable examples, and their outputs."""
        return self._pass.read(examples, np.arange(len(examples)), label)

    def with_maps(self, examples: Examples, label: str) -> tuple[np.ndarray, np.ndarray, list[Heat]]:
        """Also their heat maps, if the model gives those."""
        return *self(examples, label), []

    @property
    @abstractmethod
    def model(self) -> "keras.Model":
        """Asking for it may load TensorFlow."""

    @abstractmethod
    def save(self, path: Path) -> None:
        """As a .keras file."""
