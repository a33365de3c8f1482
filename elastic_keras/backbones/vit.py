"""ViT-B/16 in stock Keras layers, with the layout of the checkpoint `google/vit-base-patch16-224`."""

import math
from collections.abc import Callable, Iterator, Mapping

import keras
import numpy as np
from keras import layers, ops
from PIL import Image

from elastic_keras.errors import ElasticError

PATCH = 16
_EPSILON = 1e-12


def features(x: keras.KerasTensor, model: str) -> keras.KerasTensor:
    """Normalised RGB in, the class token out."""
    if x.shape[1] % PATCH:
        raise ElasticError(f"{model} needs an --input_size that is a multiple of {PATCH}; got {x.shape[1]}.")
    return transformer(x, PATCH, width=768, heads=12)


def transformer(
    x: keras.KerasTensor, patch: int, width: int, heads: int, epsilon: float = _EPSILON, depth: int = 12
) -> keras.KerasTensor:
    x = layers.Conv2D(width, patch, patch, name="patches")(x)
    x = layers.Reshape((x.shape[1] * x.shape[2], width), name="tokens")(x)
    # No stock layer holds a class token. A zero token whose position embedding includes it is the same thing.
    x = layers.ZeroPadding1D((1, 0), name="class_token")(x)
    positions = ops.cumsum(ops.ones_like(x[:, :, 0], dtype="int32"), axis=1) - 1
    x = layers.Add(name="embed")([x, layers.Embedding(x.shape[1], width, name="positions")(positions)])
    for index in range(depth):
        name = f"layer.{index}"
        y = layers.LayerNormalization(epsilon=epsilon, name=f"{name}.layernorm_before")(x)
        y = layers.MultiHeadAttention(heads, width // heads, name=f"{name}.attention")(y, y)
        x = layers.Add(name=f"{name}.attended")([x, y])
        y = layers.LayerNormalization(epsilon=epsilon, name=f"{name}.layernorm_after")(x)
        y = layers.Dense(4 * width, activation="gelu", name=f"{name}.intermediate.dense")(y)
        x = layers.Add(name=f"{name}.out")([x, layers.Dense(width, name=f"{name}.output.dense")(y)])
    x = layers.Flatten(name="pool")(layers.Cropping1D((0, x.shape[1] - 1), name="first_token")(x))
    return layers.LayerNormalization(epsilon=epsilon, name="layernorm")(x)


def convert(
    backbone: keras.Model,
    checkpoint: Mapping[str, np.ndarray],
    regrid: Callable[[np.ndarray, int], np.ndarray] | None = None,
) -> Iterator[tuple[keras.Layer, list[np.ndarray]]]:
    def pair(key: str) -> list[np.ndarray]:
        return [checkpoint[f"vit.{key}.weight"].T, checkpoint[f"vit.{key}.bias"]]

    for layer in backbone.layers:
        key = f"encoder.{layer.name}" if layer.name.startswith("layer.") else layer.name
        if isinstance(layer, layers.Conv2D):
            kernel, bias = pair("embeddings.patch_embeddings.projection")
            yield layer, [kernel.transpose(1, 0, 2, 3), bias]
        elif isinstance(layer, layers.Embedding):
            table = checkpoint["vit.embeddings.position_embeddings"][0]
            first = table[:1] + checkpoint["vit.embeddings.cls_token"][0]
            grid = (regrid or _regrid)(table[1:], math.isqrt(layer.input_dim - 1))
            yield layer, [np.concatenate([first, grid])]
        elif isinstance(layer, layers.MultiHeadAttention):
            parts = ("attention.query", "attention.key", "attention.value", "output.dense")
            flat = [array for part in parts for array in pair(f"{key}.{part}")]
            yield layer, [array.reshape(w.shape) for array, w in zip(flat, layer.weights, strict=True)]
        elif isinstance(layer, layers.Dense | layers.LayerNormalization):
            yield layer, pair(key)


def _regrid(table: np.ndarray, side: int) -> np.ndarray:
    """Position embeddings for a side x side grid of patches, interpolated from the checkpoint's grid."""
    old = math.isqrt(len(table))
    if old == side:
        return table
    planes = (Image.fromarray(plane.reshape(old, old)) for plane in np.ascontiguousarray(table.T))
    return np.stack(
        [np.asarray(p.resize((side, side), Image.Resampling.BICUBIC)).ravel() for p in planes], axis=1
    )
