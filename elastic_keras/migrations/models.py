"""model.keras of version 0.1.0, whose one-pass head had no record of its taps."""

import re

import keras
from keras import layers

from elastic_keras.graph.pooling import RECORD, pooling_layers

_JOIN = re.compile(r"taps_*")
_POOL = re.compile(r"(average|max)-\d+_*")


def with_recorded_taps(model: keras.Model, widths: list[list[int]] | None = None) -> keras.Model:
    """A freshly loaded model, with the same layers and outputs, in today's form. Most need no change.

    `widths`, from the run's head.npz, tell which taps form a depth. Without them, all are in one.
    """
    if len(model.layers) < 3 or not isinstance(model.layers[-1], layers.Dense):
        return model
    *_, join, head = model.layers
    if not (isinstance(join, layers.Concatenate) and _JOIN.fullmatch(join.name)):
        return model
    if any(RECORD.fullmatch(layer.name) for layer in model.layers):
        return model

    pools = {id(layer.output): layer for layer in model.layers if _POOL.fullmatch(layer.name)}
    depth_of = [depth for depth, sizes in enumerate(widths or []) for _ in sizes]
    if len(depth_of) != len(join.input):
        depth_of = [0] * len(join.input)
    depths: dict[int, list[keras.KerasTensor]] = {}
    for vector, depth in zip(join.input, depth_of, strict=True):
        pool = pools.get(id(vector))
        if pool is None:
            depths.setdefault(depth, []).append(vector)
        elif pool.name.startswith("average"):  # its maximum follows, and is of the same tap
            depths.setdefault(depth, []).append(pool.input)

    vectors = [
        layer(tap)
        for depth, taps in depths.items()
        for number, tap in enumerate(taps)
        for layer in pooling_layers(tap, depth, number)
    ]
    new_head = layers.Dense.from_config(head.get_config())
    logits = new_head(layers.Concatenate(name=join.name, dtype="float32")(vectors))
    new_head.set_weights(head.get_weights())
    return keras.Model(model.input, logits, name=model.name)
