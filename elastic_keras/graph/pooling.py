"""How a tap becomes features. The names of the pooling layers record which taps a model's head takes.

Because the record is in stock layers, a bare model.keras has it too.
"""

import re

import keras
from keras import layers

from elastic_keras.graph.replay import Call, makers

# By the rank of a tap. The average says how much of a feature there is, and the maximum catches a small spot.
POOLS = {
    3: {"average": layers.GlobalAveragePooling1D, "max": layers.GlobalMaxPooling1D},
    4: {"average": layers.GlobalAveragePooling2D, "max": layers.GlobalMaxPooling2D},
    5: {"average": layers.GlobalAveragePooling3D, "max": layers.GlobalMaxPooling3D},
}
RECORD = re.compile(r"depth(?P<depth>\d+)-tap(?P<tap>\d+)-(average|max|flat)_*")


def pooling_layers(tap: keras.KerasTensor, depth: int, number: int) -> list[keras.Layer]:
    """Each makes one vector of the tap with that `number` in that `depth`. Both count from zero."""
    name = f"depth{depth + 1}-tap{number + 1}"
    if len(tap.shape) not in POOLS:
        return [layers.Identity(name=f"{name}-flat", dtype="float32")]
    pools = POOLS[len(tap.shape)]
    return [pool("channels_last", name=f"{name}-{kind}", dtype="float32") for kind, pool in pools.items()]


def recorded_taps(calls: list[Call]) -> list[list[keras.KerasTensor]]:
    """By depth, the taps that the head takes. An ordinary head has one: its input, ahead of any dropout."""
    made_by = makers(calls)
    features = calls[-1].inputs[0]
    while id(features) in made_by and isinstance(made_by[id(features)].operation, layers.Dropout):
        features = made_by[id(features)].inputs[0]

    join = made_by.get(id(features))
    vectors = join.inputs if join and isinstance(join.operation, layers.Concatenate) else [features]
    depths: dict[str, dict[str, keras.KerasTensor]] = {}
    for vector in vectors:
        pool = made_by.get(id(vector))
        if pool is None or not (name := RECORD.fullmatch(pool.operation.name)):
            return [[features]]
        depths.setdefault(name["depth"], {})[name["tap"]] = pool.inputs[0]
    return [list(taps.values()) for taps in depths.values()]
