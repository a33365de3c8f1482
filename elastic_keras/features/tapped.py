"""The forward pass of the one-pass head: each depth's pooled taps, with batch normalisation folded away."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from elastic_keras.graph.replay import Call
from elastic_keras.graph.taps import Taps
from elastic_keras.graph.trace import compiled
from elastic_keras.kernels.layers import geometry

_TINY_MAP = 9  # pixels. On such a map most of a filter's reads are of padding, which the 'taps' form skips.


class TappedPass:
    """Runs the model's weights as they are now. Each depth has its own trace, so a pass can end at any."""

    def __init__(self, taps: Taps, xla: bool, fold: bool = True) -> None:
        self.taps, self._xla, self._fold = taps, xla, fold
        self._stretches: list[Any] = []

    def __call__(self, x: tf.Tensor, depths: int) -> tf.Tensor:
        """The pooled taps of the first `depths` depths, side by side."""
        del self._stretches[depths:]
        pooled = []
        for depth in range(depths):
            if depth == len(self._stretches):
                # Traced outright, or TensorFlow takes the depths for one function and warns of retracing.
                self._stretches.append(self._stretch(depth).get_concrete_function(tf.type_spec_from_value(x)))
            x, found = self._stretches[depth](x)
            pooled.append(found)
        return tf.concat(pooled, axis=1)

    def _stretch(self, depth: int) -> Any:
        (start, calls), taps = self.taps.stretch(depth), self.taps.depths[depth]
        calls = _folded(calls) if self._fold else calls

        def forward(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            values = {id(start): x}
            for call in calls:
                args, kwargs = keras.tree.map_structure(lambda v: values.get(id(v), v), call.arguments)
                outputs = keras.tree.flatten(call.operation(*args, **kwargs))
                values.update(zip(map(id, call.outputs), filter(tf.is_tensor, outputs), strict=True))
            pooled = [part for tap in taps for part in _pooled(tf.cast(values[id(tap)], tf.float32))]
            return values[id(taps[-1])], tf.concat(pooled, axis=1)

        return compiled(forward, self._xla)


def _pooled(x: tf.Tensor) -> list[tf.Tensor]:
    axes = list(range(1, len(x.shape) - 1))
    if len(axes) == 2:  # the pooling op is several times as fast as the reduction
        return [tf.reduce_mean(x, axes), tf.nn.max_pool2d(x, x.shape[1:3], 1, "VALID")[:, 0, 0]]
    return [tf.reduce_mean(x, axes), tf.reduce_max(x, axes)] if axes else [x]


def _folded(calls: list[Call]) -> list[Call]:
    """The same function in fewer ops. Plain ops also trace several times as fast as Keras's layers do."""
    uses = Counter(id(tensor) for call in calls for tensor in call.inputs)
    plain: list[Call] = []
    made_at: dict[int, int] = {}
    for call in calls:
        layer, source = call.operation, call.inputs[0]
        at = made_at.get(id(source)) if uses[id(source)] == 1 else None
        if at is not None and (convolve := _with_normalisation(plain[at], layer)):
            plain[at] = plain[at]._replace(
                operation=convolve, outputs=call.outputs, arguments=((*plain[at].inputs,), {})
            )
            continue
        if type(layer) is layers.ReLU and (layer.max_value, layer.negative_slope, layer.threshold) == (
            None,
            0,
            0,
        ):
            call = call._replace(operation=tf.nn.relu, arguments=((source,), {})) if _plain(call) else call
        elif type(layer) is layers.Add and len(call.inputs) == 2 and source.shape == call.inputs[1].shape:
            call = call._replace(operation=tf.add, arguments=((*call.inputs,), {})) if _plain(call) else call
        made_at[id(call.outputs[0])] = len(plain)
        plain.append(call)
    return plain


def _plain(call: Call) -> bool:
    return all(
        x.dtype == "float32" and getattr(x, "_keras_mask", None) is None for x in call.inputs + call.outputs
    )


def _with_normalisation(call: Call, norm: Any) -> Callable[[tf.Tensor], tf.Tensor] | None:
    """One convolution with a bias that does the work of `call` and then of `norm`, if there is one."""
    layer = call.operation
    conv = geometry(layer, call.inputs[0].shape) if type(norm) is layers.BatchNormalization else None
    if not (conv and norm.axis in (-1, 3) and layer.activation is keras.activations.linear and _plain(call)):
        return None
    gain = (norm.gamma.numpy() if norm.scale else 1) / np.sqrt(norm.moving_variance.numpy() + norm.epsilon)
    bias = ((layer.bias.numpy() if layer.use_bias else 0) - norm.moving_mean.numpy()) * gain
    bias = tf.constant(bias + (norm.beta.numpy() if norm.center else 0), tf.float32)
    kernel = tf.convert_to_tensor(layer.kernel) * (gain if type(layer) is layers.Conv2D else gain[:, None])
    tiny = conv.size[0] * conv.size[1] <= _TINY_MAP and conv.offers("taps")
    product = partial(conv.forward, "taps" if tiny else "stock", kernel=kernel)
    return lambda x: tf.nn.bias_add(product(x), bias)
