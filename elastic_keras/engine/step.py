"""The training step: traced for one selection, or traced once and gated for any."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras import kernels
from elastic_keras.graph.gates import gated
from elastic_keras.graph.modes import dense, frozen_statistics, gradients
from elastic_keras.graph.trace import compiled
from elastic_keras.planning.profiles import Forms

Logs = dict[str, Any]


def forward(model: keras.Model, data: Any) -> tuple[Any, tf.Tensor]:
    """The predictions and the compiled loss for one batch, in training mode."""
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    predictions = model(x, training=True)
    return predictions, model.compute_loss(x, y, predictions, sample_weight)


def _backward(
    model: keras.Model,
    tensors: Sequence[keras.Variable],
    forms: Forms | None,
    data: Any,
    finish: Callable[[tf.Tensor], tf.Tensor],
) -> tuple[list[Any], Logs]:
    """The gradients of `finish(loss)`, and the metrics."""
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    predictions = None

    def objective() -> tf.Tensor:
        nonlocal predictions
        predictions, loss = forward(model, data)
        for metric in model.metrics:
            if metric.name == "loss":
                metric.update_state(loss, sample_weight=tf.shape(keras.tree.flatten(x)[0])[0])
        return model.optimizer.scale_loss(finish(loss))

    with frozen_statistics(model), kernels.faster(model, forms):
        found = gradients(objective, tensors)
    return found, model.compute_metrics(x, y, predictions, sample_weight=sample_weight)


def train_step(
    model: keras.Model, tensors: Sequence[keras.Variable], forms: Forms | None, l1_penalty: float, data: Any
) -> Logs:
    """Keras's own `train_step`, but for `tensors` alone."""

    def penalised(loss: tf.Tensor) -> tf.Tensor:
        if not l1_penalty:
            return loss
        return loss + l1_penalty * sum(tf.reduce_sum(tf.abs(t.value)) for t in tensors if len(t.shape) > 1)

    found, logs = _backward(model, tensors, forms, data, penalised)
    kernels.update(model.optimizer, found, tensors, forms)
    return logs


class GatedStep:
    """Trains any subset of the mask `among`, with one trace.

    The updates run outside the trace, because it would otherwise hold optimizer slots for all of `among`.
    That costs some time per tensor, so it pays only where selections change within a few steps.
    """

    def __init__(
        self,
        model: keras.Model,
        tensors: list[keras.Variable],
        among: np.ndarray,
        forms: Forms | None,
        specs: Any,
    ) -> None:
        self.among = among
        self._model = model
        self._tensors = tensors
        self._forms = forms
        self._positions = np.flatnonzero(among)
        wanted = tf.TensorSpec([len(tensors)], tf.bool)
        self._function = compiled(partial(GatedStep._gradients, self)).get_concrete_function(specs, wanted)

    def __call__(self, data: Any, mask: np.ndarray) -> tuple[Logs, np.ndarray]:
        """The metrics, and each tensor's mean square gradient, which is zero outside `mask`."""
        found, squares, logs = self._function(data, tf.constant(mask))
        chosen = [(g, self._tensors[i]) for g, i in zip(found, self._positions, strict=True) if mask[i]]
        kernels.update(self._model.optimizer, [g for g, _ in chosen], [t for _, t in chosen], self._forms)
        mean_squares = np.zeros(len(mask))
        mean_squares[self._positions] = squares.numpy()
        return logs, mean_squares

    def _gradients(self, data: Any, mask: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor, Logs]:
        forward_ops = 0

        def count_ops(loss: tf.Tensor) -> tf.Tensor:
            nonlocal forward_ops
            forward_ops = len(loss.graph.get_operations())
            return loss

        tensors = [self._tensors[i] for i in self._positions]
        found, logs = _backward(self._model, tensors, self._forms, data, count_ops)
        found = gated(dense(found, tensors), tf.gather(mask, self._positions), forward_ops)
        sums = tf.stack([2 * tf.nn.l2_loss(tf.cast(g, tf.float32)) for g in found])
        scale = self._model.optimizer.scale_loss(tf.constant(1.0))
        return found, sums / tf.square(scale) / [float(np.prod(t.shape)) for t in tensors], logs
