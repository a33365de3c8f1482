"""Find a model's feature maps at given strides. Their layers' names record them in a finished model."""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf
from keras import layers

from elastic_keras.errors import ElasticError
from elastic_keras.graph.taps import Taps

LEARNT = "places-learnt"
"""The name of a map that rounds have trained. A model that has one gives it ahead of the others."""

_DEEPEST_STRIDE = 32


def place_maps(
    model: keras.Model, strides: Sequence[int], most_channels: int, most_blocks: int | None = None
) -> tuple[keras.KerasTensor, list[keras.KerasTensor]]:
    """An input, and a map for each stride. They share the model's layers."""
    names = [f"places-{stride}" for stride in strides]
    present = {layer.name for layer in model.layers}
    if set(names) <= present:
        return model.input, [model.get_layer(name).output for name in [LEARNT, *names] if name in present]

    taps = Taps(model, tf.TensorSpec(model.input_shape[1:]))
    outputs = [output for output in taps.block_outputs if _grid_of(output)]
    if not outputs:
        raise ElasticError(
            f"This task needs a model's feature maps, and {model.name} shows none. Use a convolutional "
            "Functional model, or one of the named models."
        )
    maps = []
    for stride, name in zip(strides, names, strict=True):
        rows, columns = (math.ceil(side / stride) for side in model.input_shape[1:3])
        chosen = _chosen(outputs, rows, stride, most_channels)
        parts = [_as_map(output) for output in chosen[-(most_blocks or len(chosen)) :]]
        x = parts[0] if len(parts) == 1 else layers.Concatenate(name=f"{name}-blocks")(parts)
        if x.shape[1:3] != (rows, columns):
            x = layers.Resizing(rows, columns, name=f"{name}-grid")(x)
        maps.append(layers.Identity(name=name, dtype="float32")(x))
    return taps.input, maps


def flat_taps(pixels: keras.KerasTensor, maps: list[keras.KerasTensor]) -> Taps:
    """With one tap, which is the maps in a row. So any extractor can run it."""
    flat = [layers.Flatten(dtype="float32")(x) for x in maps]
    row = flat[0] if len(flat) == 1 else layers.Concatenate(dtype="float32")(flat)
    model = keras.Model(pixels, layers.Dense(1, kernel_initializer="zeros")(row))
    return Taps(model, tf.TensorSpec(pixels.shape[1:]), only_recorded=True)


def _grid_of(output: keras.KerasTensor) -> tuple[int, int] | None:
    """A transformer's tokens are a square, behind one for the class."""
    if len(output.shape) == 4:
        return output.shape[1:3]
    side = math.isqrt(output.shape[1] - 1) if len(output.shape) == 3 else 0
    return (side, side) if side and side**2 == output.shape[1] - 1 else None


def _chosen(
    outputs: list[keras.KerasTensor], rows: int, stride: int, most_channels: int
) -> list[keras.KerasTensor]:
    grids = [_grid_of(output) or (1, 1) for output in outputs]
    nearest = min(grids, key=lambda grid: abs(math.log(grid[0] / rows)))
    alike = [output for output, grid in zip(outputs, grids, strict=True) if grid == nearest]
    if len(alike) == len(outputs):  # no block shrinks its input, so depth stands in for stride
        alike = alike[: math.ceil(len(alike) * math.log(stride) / math.log(_DEEPEST_STRIDE))]
    chosen: list[keras.KerasTensor] = []
    for output in reversed(alike):
        if sum(each.shape[-1] for each in [output, *chosen]) <= most_channels:
            chosen.insert(0, output)
    return chosen or [min(reversed(alike), key=lambda output: output.shape[-1])]


def _as_map(output: keras.KerasTensor) -> keras.KerasTensor:
    if len(output.shape) == 4:
        return output
    patches = layers.Cropping1D((1, 0))(output)
    return layers.Reshape((*(_grid_of(output) or ()), output.shape[-1]))(patches)
