"""Rewrite a forward pass into fewer and faster ops, where normalisations' statistics will not change.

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

from elastic_keras.graph.replay import Call, is_masked, replay, symbolic
from elastic_keras.kernels.conv import Conv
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
    conv = _foldable(call, norm)
    if conv is None:
        return None
    kernel, bias = map(tf.constant, _folded_weights(call.operation, norm))
    is_tiny = conv.size[0] * conv.size[1] <= _TINY_MAP and conv.offers("taps")
    form = "taps" if is_tiny else "stock"
    return lambda x: tf.nn.bias_add(conv.forward(form, x, kernel=kernel), bias)


def _foldable(call: Call, norm: Any) -> Conv | None:
    if type(norm) is not layers.BatchNormalization or norm.axis not in (-1, 3):
        return None
    conv = geometry(call.operation, call.inputs[0].shape)
    is_plain = conv and call.operation.activation is keras.activations.linear and _is_float32(call)
    return conv if is_plain else None


def _gain(norm: keras.Layer) -> np.ndarray:
    scale = norm.gamma.numpy() if norm.scale else 1
    return scale / np.sqrt(norm.moving_variance.numpy() + norm.epsilon)


def _folded_weights(layer: keras.Layer, norm: keras.Layer) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and the bias."""
    gain = _gain(norm)
    offset = norm.beta.numpy() if norm.center else 0
    own_bias = layer.bias.numpy() if layer.use_bias else 0
    kernel = np.array(layer.kernel) * (gain if type(layer) is layers.Conv2D else gain[:, None])
    return kernel, ((own_bias - norm.moving_mean.numpy()) * gain + offset).astype(np.float32)


def folded_copy(model: keras.Model) -> tuple[keras.Model, dict[str, float]]:
    """The same function in stock layers with weights of their own, and without those normalisations.

    Also, by its name, the usual factor by which each convolution's kernel has grown.
    """
    pixels = keras.Input(model.input_shape[1:], name="pixels")
    calls: list[Call] = []
    outputs = replay(calls, model, pixels)
    uses = Counter(id(tensor) for call in calls for tensor in call.inputs)
    follower = {id(call.inputs[0]): call for call in calls if uses[id(call.inputs[0])] == 1}
    values = {id(pixels): pixels}
    gains = {}
    for call in calls:
        if id(call.outputs[0]) in values:  # a normalisation that has been folded
            continue
        layer = call.operation
        config = layer.get_config()
        is_layer = isinstance(layer, keras.Layer)
        weights = layer.get_weights() if is_layer else []
        made = call.outputs
        after = follower.get(id(call.outputs[0]))
        if after and _foldable(call, after.operation):
            config["use_bias"] = True
            weights = list(_folded_weights(layer, after.operation))
            made = after.outputs
            gains[layer.name] = float(np.median(np.abs(_gain(after.operation))))
        copy = type(layer).from_config(config) if is_layer else layer
        args, kwargs = keras.tree.map_structure(lambda x: values.get(id(x), x), call.arguments)
        values.update(zip(map(id, made), symbolic(copy(*args, **kwargs)), strict=True))
        if weights:
            copy.set_weights(weights)
    return keras.Model(
        pixels, keras.tree.map_structure(lambda x: values[id(x)], outputs), name=model.name
    ), gains
