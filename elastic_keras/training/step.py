"""The training step for one selection, and the optimizer state of a tensor that joins it."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from elastic_keras import kernels
from elastic_keras.graph.modes import apply_gradients, frozen_statistics, gradients
from elastic_keras.profiles import Forms


def forward(model: keras.Model, data: Any) -> tuple[Any, tf.Tensor]:
    """The predictions and the compiled loss for one batch, in training mode."""
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    predictions = model(x, training=True)
    return predictions, model._compute_loss(x, y, predictions, sample_weight, training=True)


def train_step(
    model: keras.Model, tensors: Sequence[keras.Variable], forms: Forms | None, l1_penalty: float, data: Any
) -> dict[str, Any]:
    """Keras's own `train_step`, but for `tensors` alone."""
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    predictions = None

    def objective() -> tf.Tensor:
        nonlocal predictions
        predictions, loss = forward(model, data)
        model._loss_tracker.update_state(loss, sample_weight=tf.shape(keras.tree.flatten(x)[0])[0])
        if l1_penalty:
            loss += l1_penalty * sum(tf.reduce_sum(tf.abs(t.value)) for t in tensors if len(t.shape) > 1)
        return model.optimizer.scale_loss(loss)

    with frozen_statistics(model), kernels.faster(model, model.optimizer, forms):
        apply_gradients(model.optimizer, gradients(objective, tensors), tensors)
    return model.compute_metrics(x, y, predictions, sample_weight=sample_weight)


def admit(optimizer: keras.Optimizer, tensor: keras.Variable, mean_square_gradient: float) -> None:
    """Prepare the optimizer's state for a tensor that joins, or rejoins, in the middle of training.

    Momentum from its last spell is stale. And Adam's step count is global, so it would not correct for the
    newcomer's empty second moment, and would take steps several times too large.
    """
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    slot = optimizer._get_variable_index(tensor)
    if isinstance(optimizer, keras.optimizers.Adam):
        momentum, velocity = optimizer._momentums[slot], optimizer._velocities[slot]
        settled = (1 - optimizer.beta_2 ** int(optimizer.iterations)) * mean_square_gradient
        velocity.assign(tf.maximum(velocity.value, settled))
    elif isinstance(optimizer, keras.optimizers.SGD) and optimizer.momentum:
        momentum = optimizer.momentums[slot]
    else:
        return
    momentum.assign(tf.zeros_like(momentum.value))
