"""DINOv2-S, from the checkpoint `facebook/dinov2-small`. With its layer scales folded away, it is a ViT."""

import math
from collections.abc import Iterator, Mapping

import keras
import numpy as np
from keras import layers

from elastic_keras.backbones import vit

_PATCH = 14
_AS_IN_VIT = {
    "norm1": "layernorm_before",
    "norm2": "layernorm_after",
    "mlp.fc1": "intermediate.dense",
    "mlp.fc2": "output.dense",
}
_SCALED_BY = {"attention.output.dense": "layer_scale1", "mlp.fc2": "layer_scale2"}


def features(x: keras.KerasTensor, model: str) -> keras.KerasTensor:
    """Normalised RGB in, the class token out. The image is resized to the nearest whole number of patches."""
    if (side := _PATCH * round(x.shape[1] / _PATCH)) != x.shape[1]:
        x = layers.Resizing(side, side, name="whole-patches")(x)
    return vit.transformer(x, _PATCH, width=384, heads=6, epsilon=1e-6)


def convert(
    backbone: keras.Model, checkpoint: Mapping[str, np.ndarray]
) -> Iterator[tuple[keras.Layer, list[np.ndarray]]]:
    renamed = {}
    for key, array in checkpoint.items():
        for part, scale in _SCALED_BY.items():
            if part in key:
                array = (array.T * checkpoint[f"{key.partition(part)[0]}{scale}.lambda1"]).T
        for theirs, ours in _AS_IN_VIT.items():
            key = key.replace(f".{theirs}.", f".{ours}.")
        renamed[f"vit.{key}"] = array
    return vit.convert(backbone, renamed, _regrid)


def _regrid(table: np.ndarray, side: int) -> np.ndarray:
    """Bicubic as in PyTorch, which unlike Pillow does not smooth a grid that it shrinks."""
    old = math.isqrt(len(table))
    centres = (np.arange(side)[:, None] + 0.5) * old / side - 0.5
    sources = np.floor(centres).astype(int) + np.arange(-1, 3)
    far = np.abs(centres - sources)
    a = -0.75
    shares = np.where(far <= 1, ((a + 2) * far - (a + 3)) * far**2 + 1, a * (((far - 5) * far + 8) * far - 4))
    mixing = (shares[..., None] * np.eye(old)[sources.clip(0, old - 1)]).sum(axis=1)
    grid = np.einsum("ai,bj,ijw->abw", mixing, mixing, table.reshape(old, old, -1), optimize=True)
    return grid.reshape(side * side, -1).astype(np.float32)
