"""The inspection head in stock layers. `Inspector.weights` has their weights, by these names."""

import keras
from keras import layers, ops

from elastic_keras.heads.inspection.inspector import Gauge
from elastic_keras.tasks.anomaly.task import CLASS_LOGITS, MAP, SCORE


def inspecting(
    x: keras.KerasTensor, gauges: list[Gauge], classes: int = 0, faults: int = 0
) -> dict[str, keras.KerasTensor]:
    """With so many `classes`, of which so many are `faults` that it has learnt from, it classifies too."""
    heat = layers.Maximum(name="gauged" if classes else MAP)([_gauged(x, gauge) for gauge in gauges])
    outputs = {MAP: heat}
    scores = layers.Flatten(name="every-place")(heat)
    if classes:
        pools = [
            layers.GlobalAveragePooling2D(name="places-average")(x),
            layers.GlobalMaxPooling2D(name="places-max")(x),
        ]
        features = layers.Concatenate(name="pooled")(pools)
        outputs[CLASS_LOGITS] = layers.Dense(classes, name=CLASS_LOGITS)(features)
        known = layers.Dense(faults, name="known-faults")(features)
        scores = layers.Concatenate(name="every-score")([scores, known])
        outputs[MAP] = layers.Maximum(name=MAP)([heat, _placed(x, known)])
    outputs[SCORE] = layers.Identity(name=SCORE)(ops.max(scores, axis=1, keepdims=True))
    return outputs


def _placed(x: keras.KerasTensor, scores: keras.KerasTensor) -> keras.KerasTensor:
    """As `KnownFaults.heat`."""
    faults = scores.shape[-1]
    above = ops.relu(layers.Normalization(name="less-maxima")(x))
    shares = layers.Concatenate(name="shares")([x * (1 / (x.shape[1] * x.shape[2])), above])
    added = layers.Conv2D(faults, 1, use_bias=False, name="known-places")(shares)
    added = layers.AveragePooling2D(3, 1, "same", name="known-smoothing")(added)
    added = layers.Normalization((1, 2, 3), name="known-less-usual")(added)
    shortfall = added - ops.max(added, axis=(1, 2), keepdims=True)
    return ops.max(shortfall + layers.Reshape((1, 1, faults), name="known-peaks")(scores), axis=-1)


def _gauged(x: keras.KerasTensor, gauge: Gauge) -> keras.KerasTensor:
    name = gauge.name
    if gauge.style.smooths:
        x = layers.AveragePooling2D(3, 1, "same", name=f"{name}-smoothing")(x)
    white = layers.Conv2D(len(gauge.lookout.offset), 1, name=f"{name}-whitening")(x)
    products = layers.Conv2D(gauge.style.patches, 1, name=f"{name}-patches")(white)
    squares = ops.min(products, axis=-1) + ops.sum(ops.square(white), axis=-1)
    if gauge.style.by_place:
        rest = layers.Normalization((1, 2, 3), name=f"{name}-less-means")(white)
        squares = ops.minimum(squares, ops.sum(ops.square(rest), axis=-1))
    distances = ops.sqrt(ops.relu(squares))
    excess = layers.Normalization((1, 2), name=f"{name}-excess")(distances)
    blurring = layers.Conv2D(1, len(gauge.style.blur), padding="same", name=f"{name}-scores")
    return ops.squeeze(blurring(ops.expand_dims(excess, -1)), -1)
