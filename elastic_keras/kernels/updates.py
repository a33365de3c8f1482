"""One fused op per tensor for stock SGD and Adam, in place of Keras's chain of element-wise ops."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import keras
import tensorflow as tf

from elastic_keras.graph.modes import replaced
from elastic_keras.planning.profiles import Updates


def can_fuse(optimizer: Any) -> bool:
    """Subclasses may update differently, so only the exact stock types qualify."""
    if type(optimizer) is keras.optimizers.SGD:
        return optimizer.momentum != 0
    if type(optimizer) in (keras.optimizers.Adam, keras.optimizers.AdamW):
        return not optimizer.amsgrad
    return False


def priced_as(optimizer: keras.Optimizer, fused: bool) -> Updates:
    """The profiled updates that price this optimizer. Adam stands in for everything but SGD."""
    family = "sgd" if isinstance(optimizer, keras.optimizers.SGD) else "adam"
    rule = f"fused_{family}" if fused and can_fuse(optimizer) else family
    return (rule, "decay") if optimizer.weight_decay else (rule,)


def fused_updates(optimizer: keras.Optimizer | None) -> AbstractContextManager[None]:
    return replaced("update_step", [optimizer] if can_fuse(optimizer) else [], _fused)


def _fused(optimizer: Any, stock: Callable[..., None]) -> Callable[..., None]:
    def update_step(gradient: Any, variable: Any, learning_rate: Any) -> None:
        if not isinstance(gradient, tf.Tensor) or variable.dtype != tf.float32:
            return stock(gradient, variable, learning_rate)
        slot = optimizer._get_variable_index(variable)
        common = {"var": variable.handle, "lr": tf.cast(learning_rate, tf.float32), "grad": gradient}
        if isinstance(optimizer, keras.optimizers.SGD):
            tf.raw_ops.ResourceApplyKerasMomentum(
                accum=optimizer.momentums[slot].value.handle,
                momentum=float(optimizer.momentum),
                use_nesterov=optimizer.nesterov,
                **common,
            )
            return None
        step = tf.cast(optimizer.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            m=optimizer._momentums[slot].value.handle,
            v=optimizer._velocities[slot].value.handle,
            beta1_power=tf.pow(optimizer.beta_1, step),
            beta2_power=tf.pow(optimizer.beta_2, step),
            beta1=optimizer.beta_1,
            beta2=optimizer.beta_2,
            epsilon=optimizer.epsilon,
            **common,
        )
        return None

    return update_step


def hasten(optimizer: keras.Optimizer, factor_of: Callable[[Any], float]) -> None:
    """Make `kernels.update` give each variable its own multiple of the rate."""
    vars(optimizer)["_factor_of"] = factor_of


def hasten_vectors(optimizer: keras.Optimizer, factor: float) -> None:
    """Give biases and normalisations' tensors `factor` times the rate."""
    hasten(optimizer, lambda variable: factor if len(variable.shape) == 1 else 1)


def rate_factor(optimizer: keras.Optimizer | None, variable: Any) -> float:
    return getattr(optimizer, "_factor_of", lambda _: 1)(variable)


def own_rates(optimizer: keras.Optimizer) -> AbstractContextManager[None]:
    def hastened(_: Any, update_step: Callable[..., None]) -> Callable[..., None]:
        return lambda g, variable, rate: update_step(g, variable, rate * rate_factor(optimizer, variable))

    return replaced("update_step", [optimizer] if hasattr(optimizer, "_factor_of") else [], hastened)
