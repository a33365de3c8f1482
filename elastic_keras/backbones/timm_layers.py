"""Convolutions as timm defines them, and their weights. Layers are named after a checkpoint's keys."""

from collections.abc import Callable, Iterator, Mapping

import keras
import numpy as np
from keras import layers

Checkpoint = Mapping[str, np.ndarray]
Converted = Iterator[tuple[keras.Layer, list[np.ndarray]]]
Growth = Callable[[str, np.ndarray, np.ndarray], np.ndarray | float]
"""A factor, from a layer's name, its kernel, and its normalisation's gain for each channel."""

_EPSILON = 1e-5
_NORM_KEYS = ("weight", "bias", "running_mean", "running_var")


def convolution(
    x: keras.KerasTensor, filters: int | None, size: int, stride: int, name: str
) -> keras.KerasTensor:
    """Without a bias. Without `filters`, it is depthwise."""
    if stride > 1 and size > 1:  # at stride 2, Keras's "same" is off by a pixel
        x = layers.ZeroPadding2D(size // 2, name=f"{name}-pad")(x)
    padding = "valid" if stride > 1 else "same"
    if filters is None:
        return layers.DepthwiseConv2D(size, stride, padding, use_bias=False, name=name)(x)
    return layers.Conv2D(filters, size, stride, padding, use_bias=False, name=name)(x)


def normalisation(x: keras.KerasTensor, name: str) -> keras.KerasTensor:
    return layers.BatchNormalization(epsilon=_EPSILON, name=name)(x)


def converted(backbone: keras.Model, checkpoint: Checkpoint, growth: Growth) -> Converted:
    """Each layer with its arrays.

    A kernel that a normalisation follows is multiplied by its `growth`, and the statistics are changed to
    match. The function stays as it was, but with statistics frozen, a larger kernel is less easily upset.
    """
    norms = {id(x.input): x for x in backbone.layers if isinstance(x, layers.BatchNormalization)}
    for layer in backbone.layers:
        if not isinstance(layer, layers.Conv2D | layers.DepthwiseConv2D | layers.Dense):
            continue
        kernel = checkpoint[f"{layer.name}.weight"].transpose(2, 3, 1, 0)
        if norm := norms.get(id(layer.output)):
            gamma, beta, mean, variance = (checkpoint[f"{norm.name}.{key}"] for key in _NORM_KEYS)
            variance = variance.astype(np.float64)
            factor = growth(layer.name, kernel, np.abs(gamma) / np.sqrt(variance + _EPSILON))
            kernel = kernel * factor
            yield norm, [gamma, beta, mean * factor, variance + (variance + _EPSILON) * (factor**2 - 1)]
        if isinstance(layer, layers.DepthwiseConv2D):
            kernel = kernel.swapaxes(2, 3)
        elif isinstance(layer, layers.Dense):
            kernel = kernel[0, 0]
        yield layer, [kernel, checkpoint[f"{layer.name}.bias"]] if layer.use_bias else [kernel]
