"""Rewrite the calls of a forward pass into fewer and faster ops, for weights that will not change.

Plain ops also trace several times as fast as Keras's layers do.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from elastic_keras.graph.replay import Call, is_masked
from elastic_keras.kernels.layers import geometry

_TINY_MAP = 9  # pixels. On such a map most of a filter's reads are of padding, which the 'taps' form skips.


def folded(calls: list[Call]) -> list[Call]:
    """The same function, with each batch normalisation inside the convolution that it follows."""
    uses = Counter(id(tensor) for call in calls for tensor in call.inputs)
    result: list[Call] = []
    made_at: dict[int, int] = {}
    for call in calls:
        source = id(call.inputs[0])
        at = made_at.get(source) if uses[source] == 1 else None
        if at is not None and (convolve := _with_normalisation(result[at], call.operation)):
            result[at] = _as_op(result[at], convolve)._replace(outputs=call.outputs)
            continue
        made_at[id(call.outputs[0])] = len(result)
        op = _plain_op(call)
        result.append(_as_op(call, op) if op else call)
    return result


def _as_op(call: Call, op: Callable[..., tf.Tensor]) -> Call:
    return call._replace(operation=op, arguments=(tuple(call.inputs), {}))


def _plain_op(call: Call) -> Callable[..., tf.Tensor] | None:
    """TensorFlow's own op for this call, if it has one."""
    layer = call.operation
    kind = type(layer)
    if not _is_float32(call):
        return None
    if kind is layers.ReLU and layer.max_value is None and layer.negative_slope == layer.threshold == 0:
        return tf.nn.relu
    if kind is layers.Add and len(call.inputs) == 2 and call.inputs[0].shape == call.inputs[1].shape:
        return tf.add
    if kind in (layers.GlobalAveragePooling2D, layers.GlobalMaxPooling2D):
        if layer.data_format != "channels_last":
            return None
        if kind is layers.GlobalAveragePooling2D:
            return partial(tf.reduce_mean, axis=(1, 2), keepdims=layer.keepdims)
        return None if layer.keepdims else _maximum
    return None


def _maximum(x: tf.Tensor) -> tf.Tensor:
    """The pooling op is several times as fast as the reduction."""
    return tf.nn.max_pool2d(x, x.shape[1:3], 1, "VALID")[:, 0, 0]


def _is_float32(call: Call) -> bool:
    return all(x.dtype == "float32" and not is_masked(x) for x in call.inputs + call.outputs)


def _with_normalisation(call: Call, norm: Any) -> Callable[[tf.Tensor], tf.Tensor] | None:
    """One convolution with a bias that does the work of `call` and then of `norm`, if there is one."""
    if type(norm) is not layers.BatchNormalization or norm.axis not in (-1, 3):
        return None
    layer = call.operation
    conv = geometry(layer, call.inputs[0].shape)
    if not (conv and layer.activation is keras.activations.linear and _is_float32(call)):
        return None
    scale = norm.gamma.numpy() if norm.scale else 1
    offset = norm.beta.numpy() if norm.center else 0
    own_bias = layer.bias.numpy() if layer.use_bias else 0
    gain = scale / np.sqrt(norm.moving_variance.numpy() + norm.epsilon)
    bias = tf.constant((own_bias - norm.moving_mean.numpy()) * gain + offset, tf.float32)
    kernel = tf.convert_to_tensor(layer.kernel) * (gain if type(layer) is layers.Conv2D else gain[:, None])
    is_tiny = conv.size[0] * conv.size[1] <= _TINY_MAP and conv.offers("taps")
    form = "taps" if is_tiny else "stock"
    return lambda x: tf.nn.bias_add(conv.forward(form, x, kernel=kernel), bias)
