"""What each place of an image adds to a classifier's outputs. Its head is linear, so this is exact."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import keras
import numpy as np
from keras import layers
from scipy import ndimage

from elastic_keras.common.geometry import Size
from elastic_keras.errors import ElasticError
from elastic_keras.graph.pooling import POOLS
from elastic_keras.graph.replay import Call, make_names_unique, makers, replay
from elastic_keras.profiling.steps import inference
from elastic_keras.tasks.heat import Heat

_GRID = Size(48, 48)
_BLUR = 1.7  # cells of the grid, or the maxima of fine taps would be mere dots


class _Tap(NamedTuple):
    """The source of some of the head's features. Without a `pooling`, it has no places."""

    tensor: keras.KerasTensor
    pooling: str | None


class Contributions:
    """`usual` has the mean features of the training images, if those are known.

    A place gets only what sets this image apart from them. The rest of an output is spread evenly.
    """

    def __init__(self, model: keras.Model, usual: np.ndarray | None) -> None:
        pixels = keras.Input(model.input_shape[1:], name="pixels")
        calls: list[Call] = []
        replay(calls, model, pixels)
        make_names_unique(calls, {pixels.name})
        head = calls[-1]
        self._taps = list(_taps(head.inputs[0], makers(calls)))
        if not isinstance(head.operation, layers.Dense) or not any(tap.pooling for tap in self._taps):
            raise ElasticError(
                "This model's last layer sees no places of an image, so it has no map. Train a convolutional "
                "model or a named one with the fast recipe, or leave out the maps."
            )
        self._kernel, self._bias = head.operation.get_weights()
        self._usual = np.zeros(len(self._kernel), np.float32) if usual is None else usual
        tensors = {str(id(tap.tensor)): tap.tensor for tap in self._taps}
        self._tapped = inference(keras.Model(pixels, tensors), None, False)

    def __call__(self, pixels: np.ndarray, weights: np.ndarray) -> Heat:
        """For one image of the model's size. The places add up to the outputs' sum under these `weights`."""
        tapped = self._tapped(pixels[None].astype(np.float32))
        edges = np.cumsum([tap.tensor.shape[-1] for tap in self._taps])[:-1]
        factors = self._kernel @ weights
        total = float(self._bias @ weights + self._usual @ factors)
        pattern = np.zeros(_GRID)
        parts = zip(self._taps, np.split(factors, edges), np.split(self._usual, edges), strict=True)
        for tap, tap_factors, usual in parts:
            [x] = tapped[str(id(tap.tensor))].numpy()
            added = (_shares(x, tap.pooling) * (x - usual)) @ tap_factors
            total += float(added.sum())
            if tap.pooling:
                places = _as_grid(added)
                pattern += Heat((places - places.mean()) * places.size).at(_GRID)
        pattern = ndimage.gaussian_filter(pattern, _BLUR, mode="constant")
        return Heat((pattern - pattern.mean() + total) / _GRID.pixels)


def _taps(features: keras.KerasTensor, made_by: dict[int, Call]) -> Iterator[_Tap]:
    """In the order of the features."""
    call = made_by[id(features)]
    if isinstance(call.operation, layers.Concatenate | layers.Dropout | layers.Identity):
        for part in call.inputs:
            yield from _taps(part, made_by)
        return
    x = call.inputs[0]
    pools = POOLS[len(x.shape)] if _has_places(x) else {}
    pooling = next((name for name, pool in pools.items() if isinstance(call.operation, pool)), None)
    yield _Tap(x if pooling else features, pooling)


def _has_places(x: keras.KerasTensor) -> bool:
    """A transformer's tokens are a square, perhaps behind one for the class."""
    return len(x.shape) == 4 or (len(x.shape) == 3 and x.shape[1] - math.isqrt(x.shape[1]) ** 2 <= 1)


def _as_grid(places: np.ndarray) -> np.ndarray:
    if places.ndim == 2:
        return places
    side = math.isqrt(len(places))
    return places[-side * side :].reshape(side, side)


def _shares(x: np.ndarray, pooling: str | None) -> np.ndarray | float:
    """Of each place, in each feature. Places that tie for a maximum share it."""
    if pooling != "max":
        return x.shape[-1] / x.size
    places = tuple(range(x.ndim - 1))
    is_highest = x == x.max(axis=places)
    return is_highest / is_highest.sum(axis=places, dtype=np.float32)
