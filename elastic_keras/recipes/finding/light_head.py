"""The head that rounds train: a small feature pyramid (arXiv 1612.03144), and its loss."""

from itertools import count

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from elastic_keras.graph.places import LEARNT
from elastic_keras.heads.finding.finder import WINDOW, Finder
from elastic_keras.tasks.detection.maps import SHAPE

_WIDTH = 48
_FIRST_LOGIT = -3.0
_FIRST_SHAPE = 0, 0, 1.8, 1.8  # about five places wide and high
_SHAPES_WEIGHT = 2.0
_LAST = "light-map"


def with_light_head(backbone: keras.Model, images: np.ndarray, classes: int, seed: int) -> keras.Model:
    """The `backbone` gives the levels, and the new model the map. Some `images` show the levels' scales."""
    seeds = count(seed)

    def convolution(size: int, activation: str | None, name: str) -> keras.Layer:
        start = keras.initializers.GlorotUniform(next(seeds))
        return layers.Conv2D(
            _WIDTH, size, padding="same", activation=activation, kernel_initializer=start, name=name
        )

    samples = backbone(images, training=False)
    hidden = None
    for number, level in reversed(list(enumerate(backbone.outputs))):
        name = f"light-{number}"
        x = _standardising(np.asarray(samples[number]), f"{name}-scale")(level)
        x = convolution(1, None, f"{name}-side")(x)
        if hidden is not None:
            above = layers.Resizing(*x.shape[1:3], name=f"{name}-enlarge")(hidden)
            x = layers.Add(name=f"{name}-add")([x, above])
        hidden = convolution(3, "relu", f"{name}-mix" if number else LEARNT)(x)
    last = layers.Conv2D(classes + SHAPE, WINDOW, padding="same", kernel_initializer="zeros", name=_LAST)
    model = keras.Model(backbone.input, last(hidden), name=f"{backbone.name}_finder")
    last.bias.assign(np.r_[np.full(classes, _FIRST_LOGIT), _FIRST_SHAPE])
    return model


def last_layer(model: keras.Model) -> Finder:
    """With its present weights. It takes the learnt map."""
    kernel, bias = model.get_layer(_LAST).get_weights()
    return Finder([kernel], bias)


def _standardising(sample: np.ndarray, name: str) -> keras.Layer:
    spreads = sample.std(axis=(0, 1, 2))
    factors = 1 / (spreads + 0.1 * (spreads.mean() or 1))
    return layers.Rescaling(factors.tolist(), (-factors * sample.mean(axis=(0, 1, 2))).tolist(), name=name)


def loss(targets: tf.Tensor, maps: tf.Tensor) -> tf.Tensor:
    """Of a batch, from its `Targets.stacked`: CenterNet's focal loss, and the shapes' absolute errors."""
    bumps, shapes, weights = tf.split(targets, [-1, SHAPE, 1], axis=-1)
    logits, found = tf.split(maps, [-1, SHAPE], axis=-1)
    probabilities = tf.sigmoid(logits)
    is_centre = tf.cast(bumps >= 1, tf.float32)
    is_known = tf.cast(bumps >= 0, tf.float32)
    misses = is_centre * (1 - probabilities) ** 2 * tf.nn.softplus(-logits)
    false_finds = is_known * tf.square((1 - bumps) ** 2 * probabilities) * tf.nn.softplus(logits)
    centres = tf.reduce_sum(misses + false_finds) / tf.maximum(tf.reduce_sum(is_centre), 1)
    errors = tf.reduce_sum(weights * tf.abs(found - shapes)) / tf.maximum(tf.reduce_sum(weights), 1)
    return centres + _SHAPES_WEIGHT * errors
