"""Batches on their way into TensorFlow: the paper's augmentation, and padding."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

_MAX_TURN = 0.2  # of a full circle, as in Keras's RandomRotation(0.2)


def flip_and_rotate(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """The paper's augmentation. It is kept out of the model, where it would get in the way of export."""
    height, width = images.shape[1:3]
    draws = _draws(images, seed)
    mirror = tf.where(draws[0] < 0, -1.0, 1.0)
    angle = draws[1] * 2 * math.pi * _MAX_TURN
    a = mirror * tf.cos(angle)
    b = -tf.sin(angle)
    c = mirror * tf.sin(angle)
    d = tf.cos(angle)
    x = (width - 1) / 2
    y = (height - 1) / 2
    zero = tf.zeros_like(angle)
    turned = tf.raw_ops.ImageProjectiveTransformV3(
        images=images,
        transforms=tf.stack([a, b, x - a * x - b * y, c, d, y - c * x - d * y, zero, zero], axis=1),
        output_shape=[height, width],
        fill_value=0.0,
        interpolation="BILINEAR",
        fill_mode="REFLECT",
    )
    return tf.ensure_shape(turned, images.shape)


def flip(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Mirrors the same ones as `flip_and_rotate`. Gathering takes half as long as `tf.where`."""
    count = images.shape[0]
    both = tf.concat([images, tf.reverse(images, [2])], axis=0)
    is_mirrored = _draws(images, seed)[0] < 0
    return tf.gather(both, tf.range(count) + count * tf.cast(is_mirrored, tf.int32))


def _draws(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Between -1 and 1: a row for mirroring, and one for turning."""
    return tf.random.stateless_uniform([2, images.shape[0]], seed, -1, 1)


def run_padded(function: Callable[[tf.Tensor], Any], x: np.ndarray, inputs: tf.TensorSpec) -> Any:
    """`function` of a batch that may be short. It is filled up to size, so that one trace serves all."""
    count = len(x)
    if count < inputs.shape[0]:
        x = x[np.arange(inputs.shape[0]) % count]
    outputs = function(tf.constant(x.astype(inputs.dtype.as_numpy_dtype, copy=False)))
    return tf.nest.map_structure(lambda y: y.numpy()[:count], outputs)
