"""A classifier's last layer: finding it, and reading and setting its weights."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy.special import expit, softmax

from elastic_keras.errors import ElasticError
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.graph.modes import replaced
from elastic_keras.heads.linear import Linear


def head_layer(anatomy: Anatomy) -> keras.Layer:
    """The one layer that maps features to class scores: a Dense, or a 1x1 convolution."""
    owners = list({id(o): o for o, head in zip(anatomy.owners, anatomy.head, strict=True) if head}.values())
    if len(owners) == 1 and isinstance(layer := owners[0], keras.layers.Dense | keras.layers.Conv2D):
        plain = layer.activation in (
            keras.activations.linear,
            keras.activations.softmax,
            keras.activations.sigmoid,
        )
        if plain and np.prod(layer.kernel.shape[:-2]) == 1:
            return layer
    raise not_a_classifier()


def final_activation(anatomy: Anatomy) -> str | None:
    """What the model makes of its head's outputs: 'linear', 'sigmoid', 'softmax', or else None."""
    layer = head_layer(anatomy)
    inputs = anatomy.inputs
    given = np.linspace(-3, 2, layer.kernel.shape[-1], dtype=np.float32)

    def fixed(_: keras.Layer, call: Callable[..., Any]) -> Callable[..., Any]:
        return lambda x, **_: layer.activation(tf.zeros_like(call(x)) + given)

    with replaced("call", [layer], fixed):
        outputs = keras.tree.flatten(
            anatomy.model(tf.zeros([1, *inputs.shape[1:]], inputs.dtype), training=False)
        )
    found = np.ravel(outputs[0])
    known = {"linear": given, "sigmoid": expit(given), "softmax": softmax(given)}
    return next((k for k, y in known.items() if found.shape == y.shape and np.allclose(found, y, 0.02)), None)


def not_a_classifier() -> ElasticError:
    return ElasticError(
        "For finetune, a model must end in a trainable Dense layer with no activation, a softmax or a "
        "sigmoid. It must have one input and one output, as for adapt. For any other model, use ElasticModel."
    )


def install(head: Linear, layer: keras.Layer) -> None:
    layer.kernel.assign(head.kernel.reshape(layer.kernel.shape))
    if layer.use_bias:
        layer.bias.assign(head.bias)


def installed(layer: keras.Layer) -> Linear:
    kernel = np.reshape(layer.kernel, layer.kernel.shape[-2:])
    return Linear(kernel, np.array(layer.bias) if layer.use_bias else 0 * kernel[0])
