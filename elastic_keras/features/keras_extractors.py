"""The extractors that run a Keras model in TensorFlow."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.features.extractor import Extractor
from elastic_keras.features.tapped import TappedPass
from elastic_keras.features.traced import KerasClassifier, Traced, TracedPass
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.graph.head import head_layer, install, not_a_classifier
from elastic_keras.graph.modes import replaced
from elastic_keras.graph.taps import Taps
from elastic_keras.graph.trace import compiled
from elastic_keras.heads.linear import Linear
from elastic_keras.heads.scaling import Widths
from elastic_keras.heads.tuning import Tuning


class KerasExtractor(Extractor):
    """`inputs` describes a batch. Its classifier shares the model's layers."""

    def __init__(self, names: list[str], widths: Widths, inputs: tf.TensorSpec, xla: bool, seed: int) -> None:
        super().__init__(names, widths, inputs.shape[0], seed)
        self._inputs = inputs
        self._xla = xla
        self._in_bfloat16 = False

    def through(self, depths: int | None = None) -> TracedPass:
        running = super().through(depths)
        assert isinstance(running, TracedPass)
        running.in_bfloat16 = self._in_bfloat16
        return running

    def _new_pass(self, depths: int) -> TracedPass:
        return TracedPass(self._traced(depths), self._inputs, seed=self.seed)

    def agrees_in_bfloat16(self, x: np.ndarray) -> bool:
        return self.through().agrees_in_bfloat16(x)

    def use_bfloat16(self) -> None:
        self._in_bfloat16 = True

    def classifier(self, head: Linear, tuning: Tuning) -> KerasClassifier:
        return KerasClassifier(self._model_with(head, tuning), self._inputs, None, self._xla)

    @abstractmethod
    def _traced(self, depths: int) -> Traced: ...

    @abstractmethod
    def _model_with(self, head: Linear, tuning: Tuning) -> keras.Model: ...


class TapExtractor(KerasExtractor):
    """The pooled outputs of many blocks. Its classifier is a new model."""

    def __init__(
        self, taps: Taps, inputs: tf.TensorSpec, xla: bool, fold: bool = True, seed: int = 0
    ) -> None:
        super().__init__(taps.names, taps.widths, inputs, xla, seed)
        self._taps = taps
        self._tapped = TappedPass(taps, xla, fold)

    def _traced(self, depths: int) -> Traced:
        return partial(self._tapped, depths=depths)

    def move_to_litert(self, depths: int) -> None:
        model = keras.Model(self._taps.input, self._taps.features(list(range(depths))))
        self.through(depths).move_to_litert(model)

    def _model_with(self, head: Linear, tuning: Tuning) -> keras.Model:
        return self._taps.classifier(list(tuning.used), head.kernel, head.bias)


class InPlaceExtractor(KerasExtractor):
    """One tap: what the model's own last layer is given. Its classifier is that model, of any kind."""

    def __init__(self, anatomy: Anatomy, inputs: tf.TensorSpec, xla: bool, seed: int = 0) -> None:
        self._model = anatomy.model
        self._layer = head_layer(anatomy)
        super().__init__(
            [f"the input of {self._layer.name}"], [[self._layer.kernel.shape[-2]]], inputs, xla, seed
        )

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

    def _traced(self, depths: int) -> Traced:
        return compiled(self._head_inputs, self._xla)

    def move_to_litert(self, depths: int) -> None:
        self.through(depths).move_to_litert(self._model, self._head_inputs)

    def _model_with(self, head: Linear, tuning: Tuning) -> keras.Model:
        install(head, self._layer)
        return self._model
