"""A model as a source of features, and the classifier that a head on those features makes of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from elastic_keras.features.passes import Forward, Pass
from elastic_keras.features.tapped import TappedPass
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.graph.head import head_layer, install, not_a_classifier
from elastic_keras.graph.modes import replaced
from elastic_keras.graph.taps import Taps
from elastic_keras.graph.trace import compiled
from elastic_keras.heads.linear import Linear
from elastic_keras.heads.scaling import Widths
from elastic_keras.heads.tuning import Tuning


class Extractor(ABC):
    """It has the weights that the model has when a pass first runs. `inputs` describes a batch.

    Each depth has one of the `names`, and the `widths` of its vectors.
    """

    names: list[str]
    widths: Widths

    def __init__(self, inputs: tf.TensorSpec, seed: int) -> None:
        self.inputs = inputs
        self.in_bfloat16 = False
        self._seed = seed
        self._passes: dict[int, Pass] = {}

    def through(self, depths: int | None = None) -> Pass:
        """The pass that gives the features of so many depths, side by side. By default that is all."""
        depths = depths or len(self.widths)
        if depths not in self._passes:
            self._passes[depths] = Pass(self._forward(depths), self.inputs, seed=self._seed)
        self._passes[depths].in_bfloat16 = self.in_bfloat16
        return self._passes[depths]

    @abstractmethod
    def _forward(self, depths: int) -> Forward: ...

    @abstractmethod
    def move_to_litert(self, depths: int) -> None: ...

    @abstractmethod
    def classifier(self, head: Linear, tuning: Tuning) -> keras.Model:
        """It shares the model's layers."""


class TapExtractor(Extractor):
    """The pooled outputs of many blocks. Its classifier is a new model."""

    def __init__(
        self, taps: Taps, inputs: tf.TensorSpec, xla: bool, fold: bool = True, seed: int = 0
    ) -> None:
        super().__init__(inputs, seed)
        self.taps = taps
        self.names = taps.names
        self.widths = taps.widths
        self._tapped = TappedPass(taps, xla, fold)

    def _forward(self, depths: int) -> Forward:
        return partial(self._tapped, depths=depths)

    def move_to_litert(self, depths: int) -> None:
        model = keras.Model(self.taps.input, self.taps.features(list(range(depths))))
        self.through(depths).move_to_litert(model)

    def classifier(self, head: Linear, tuning: Tuning) -> keras.Model:
        return self.taps.classifier(list(tuning.used), head.kernel, head.bias)


class InPlaceExtractor(Extractor):
    """One tap: what the model's own last layer is given. Its classifier is that model, of any kind."""

    def __init__(self, anatomy: Anatomy, inputs: tf.TensorSpec, xla: bool, seed: int = 0) -> None:
        super().__init__(inputs, seed)
        self._model = anatomy.model
        self._layer = head_layer(anatomy)
        self._xla = xla
        self.names = [f"the input of {self._layer.name}"]
        self.widths = [[self._layer.kernel.shape[-2]]]

    def _head_inputs(self, x: tf.Tensor) -> tf.Tensor:
        heard = []

        def listen(_: keras.Layer, call: Callable[..., Any]) -> Callable[..., Any]:
            def listening(inputs: tf.Tensor, *args: Any, **kwargs: Any) -> Any:
                heard.append(inputs)
                return call(inputs, *args, **kwargs)

            return listening

        with replaced("call", [self._layer], listen):
            outputs = keras.tree.flatten(self._model(x, training=False))
        width, classes = self._layer.kernel.shape[-2:]
        one_score_per_class = len(outputs) == 1 and outputs[0].shape[1:] == [classes]
        if not one_score_per_class or heard[0].shape[1:].num_elements() != width:
            raise not_a_classifier()
        return tf.cast(tf.reshape(heard[0], [-1, width]), tf.float32)

    def _forward(self, depths: int) -> Forward:
        return compiled(self._head_inputs, self._xla)

    def move_to_litert(self, depths: int) -> None:
        self.through(depths).move_to_litert(self._model, self._head_inputs)

    def classifier(self, head: Linear, tuning: Tuning) -> keras.Model:
        install(head, self._layer)
        return self._model
