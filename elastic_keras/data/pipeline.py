"""Batches on their way into TensorFlow: the paper's augmentation, and padding."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

_MAX_TURN = 0.2  # of a full circle, as in Keras's RandomRotation(0.2)


def flip_and_rotate(images: tf.Tensor, seed: tf.Tensor, turn: float = _MAX_TURN) -> tf.Tensor:
    """The paper's augmentation. It is kept out of the model, where it would get in the way of export."""
    count, height, width = images.shape[:3]
    draws = tf.random.stateless_uniform([2, count], seed, -1, 1)
    mirror = tf.where(draws[0] < 0, -1.0, 1.0)
    angle = draws[1] * 2 * math.pi * turn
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


def run_padded(function: Callable[[tf.Tensor], Any], x: np.ndarray, inputs: tf.TensorSpec) -> Any:
    """`function` of a batch that may be short. It is filled up to size, so that one trace serves all."""
    count = len(x)
    if count < inputs.shape[0]:
        x = x[np.arange(inputs.shape[0]) % count]
    outputs = function(tf.constant(x.astype(inputs.dtype.as_numpy_dtype, copy=False)))
    return tf.nest.map_structure(lambda y: y.numpy()[:count], outputs)
