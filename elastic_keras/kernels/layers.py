"""Which layers have other forms, and swapping those in."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf
from keras import layers
from tensorflow.python.framework import ops

from elastic_keras.graph.modes import all_layers, replaced
from elastic_keras.kernels.conv import Conv, Depthwise
from elastic_keras.planning.profiles import Forms

# Subclasses may compute differently, so only these exact types qualify. Dense is already one matmul.
_KINDS = (layers.Conv2D, layers.DepthwiseConv2D)


def geometry(layer: keras.Layer, shape: tuple[Any, ...]) -> Conv | None:
    """For a call on an input of `shape`. None if it must stay stock."""
    kind = type(layer)
    if kind not in _KINDS or layer.dtype_policy.name != "float32" or layer.data_format != "channels_last":
        return None
    if len(shape) != 4 or None in shape[1:]:
        return None
    size = (shape[1], shape[2])
    channels = shape[3]
    window = layer.strides, layer.padding.upper(), layer.dilation_rate
    if kind is layers.Conv2D:
        return Conv(size, layer.kernel_size, channels, layer.filters, *window) if layer.groups == 1 else None
    if layer.depth_multiplier == 1:
        return Depthwise(size, layer.kernel_size, channels, channels, *window)
    return None


@contextmanager
def layer_forms(model: keras.Model, forms: Forms) -> Iterator[None]:
    graph = tf.compat.v1.get_default_graph()
    registered = []

    def chosen(layer: keras.Layer, stock: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
        @tf.autograph.experimental.do_not_convert
        def call(inputs: Any, *args: Any, **kwargs: Any) -> tf.Tensor:
            conv = geometry(layer, tuple(inputs.shape)) if isinstance(inputs, tf.Tensor) else None
            if conv is None or conv.signature not in forms:
                return stock(inputs, *args, **kwargs)
            y = conv.differentiable(forms[conv.signature], inputs, tf.convert_to_tensor(layer.kernel))
            if tf.is_symbolic_tensor(y) and y.graph is graph:
                registered.append(y.op.get_attr("_gradient_op_type").decode())
            return layer.activation(tf.nn.bias_add(y, layer.bias) if layer.use_bias else y)

        return call

    with replaced("call", [layer for layer in all_layers(model) if type(layer) in _KINDS], chosen):
        yield
    # TensorFlow files each custom gradient for good, and with it the whole trace. A tape has no use for that.
    for name in registered:
        ops._gradient_registry._registry.pop(name, None)
