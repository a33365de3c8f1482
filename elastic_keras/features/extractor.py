"""A model as a source of features, whatever engine runs it."""

from abc import ABC, abstractmethod

import numpy as np

from elastic_keras.features.classifier import Classifier
from elastic_keras.features.passes import Pass
from elastic_keras.heads.linear import Linear
from elastic_keras.heads.scaling import Widths
from elastic_keras.heads.tuning import Tuning


class Extractor(ABC):
    """It has the weights that the model has when a pass first runs.

    Each depth has one of the `names`, and the `widths` of its vectors.
    """

    def __init__(self, names: list[str], widths: Widths, batch_size: int, seed: int) -> None:
        self.names = names
        self.widths = widths
        self.batch_size = batch_size
        self.seed = seed
        self._passes: dict[int, Pass] = {}

    def through(self, depths: int | None = None) -> Pass:
        """The pass that gives the features of so many depths, side by side. By default that is all."""
        depths = depths or len(self.widths)
        if depths not in self._passes:
            self._passes[depths] = self._new_pass(depths)
        return self._passes[depths]

    def keep_first(self, depths: int) -> None:
        self.names = self.names[:depths]
        self.widths = self.widths[:depths]

    @abstractmethod
    def _new_pass(self, depths: int) -> Pass: ...

    @abstractmethod
    def classifier(self, head: Linear, tuning: Tuning) -> Classifier: ...

    # What only some engines can do

    def agrees_in_bfloat16(self, x: np.ndarray) -> bool:
        """Whether it can run in that precision, and this batch's features then stay nearly the same."""
        return False

    def use_bfloat16(self) -> None:
        """From now on, if it can."""
        return

    def move_to_litert(self, depths: int) -> None:
        """The pass through so many depths, if it is not there already and can be converted."""
        return

    def rest(self) -> None:
        """Give back the memory that only running needs."""
        return
