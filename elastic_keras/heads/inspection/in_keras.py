"""The inspection head in stock layers. `Inspector.weights` has their weights, by these names."""

import keras
from keras import layers, ops

from elastic_keras.heads.inspection.lookout import PATCHES
from elastic_keras.tasks.anomaly.task import CLASS_LOGITS, MAP, SCORE


def inspecting(x: keras.KerasTensor, classes: int = 0, faults: int = 0) -> dict[str, keras.KerasTensor]:
    """With so many `classes`, of which so many are `faults` that it has learnt from, it classifies too."""
    smooth = layers.AveragePooling2D(3, 1, "same", name="smoothing")(x)
    white = layers.Conv2D(x.shape[-1], 1, name="whitening")(smooth)
    to_mean = ops.sum(ops.square(layers.Normalization((1, 2, 3), name="less-means")(white)), axis=-1)
    products = layers.Conv2D(PATCHES, 1, name="patches")(white)
    to_patch = ops.min(products, axis=-1) + ops.sum(ops.square(white), axis=-1)
    distances = ops.sqrt(ops.relu(ops.minimum(to_mean, to_patch)))
    heat = layers.Normalization((1, 2), name=MAP)(distances)

    outputs = {MAP: heat}
    scores = layers.Flatten(name="every-place")(heat)
    if classes:
        pools = [
            layers.GlobalAveragePooling2D(name="places-average")(x),
            layers.GlobalMaxPooling2D(name="places-max")(x),
        ]
        features = layers.Concatenate(name="pooled")(pools)
        outputs[CLASS_LOGITS] = layers.Dense(classes, name=CLASS_LOGITS)(features)
        scores = layers.Concatenate(name="every-score")(
            [scores, layers.Dense(faults, name="known-faults")(features)]
        )
    outputs[SCORE] = layers.Identity(name=SCORE)(ops.max(scores, axis=1, keepdims=True))
    return outputs
