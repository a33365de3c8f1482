"""A classifier's last layer: finding it, and reading and setting its weights."""

import keras
import numpy as np

from elastic_keras.errors import ElasticError
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.heads.logistic import Linear


def head_layer(anatomy: Anatomy) -> keras.Layer:
    """The one layer that maps features to class scores: a Dense, or a 1x1 convolution."""
    owners = list({id(o): o for o, head in zip(anatomy.owners, anatomy.head, strict=True) if head}.values())
    if len(owners) == 1 and isinstance(layer := owners[0], keras.layers.Dense | keras.layers.Conv2D):
        plain = layer.activation in (keras.activations.linear, keras.activations.softmax)
        if plain and layer.kernel.shape[-1] > 1 and np.prod(layer.kernel.shape[:-2]) == 1:
            return layer
    raise not_a_classifier()


def not_a_classifier() -> ElasticError:
    return ElasticError(
        "The model must have one input and one output. For finetune, it must also end in a trainable Dense "
        "layer with one output per class (logits or softmax). For any other model, use ElasticModel."
    )


def install(head: Linear, layer: keras.Layer) -> None:
    layer.kernel.assign(head.kernel.reshape(layer.kernel.shape))
    if layer.use_bias:
        layer.bias.assign(head.bias)


def installed(layer: keras.Layer) -> Linear:
    kernel = np.reshape(layer.kernel, layer.kernel.shape[-2:])
    return Linear(kernel, np.array(layer.bias) if layer.use_bias else 0 * kernel[0])
