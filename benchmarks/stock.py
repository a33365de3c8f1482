"""Full fine-tuning with stock Keras `fit`. It shares our model and image reader, and no training code."""

import math
import time
from typing import Any

import keras
import numpy as np

from elastic_keras.data.examples import Examples


def freeze_statistics(model: keras.Model) -> None:
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            freeze_statistics(layer)
        elif isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False
            layer.gamma.trainable = layer.beta.trainable = True


def arrays(examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    indices, pixels = next(examples.batches(range(len(examples)), len(examples)))
    return pixels, examples.labels[indices]


def fine_tune(
    model: keras.Model, train: Examples, validation: Examples, epochs: int, rate: float
) -> list[dict[str, float]]:
    """Adam with a cosine decay, at batch size 32. The history's seconds leave validation out."""
    start = time.perf_counter()
    x, y = arrays(train)
    freeze_statistics(model)
    schedule = keras.optimizers.schedules.CosineDecay(rate, epochs * math.ceil(len(y) / 32))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(schedule), loss, metrics=["accuracy"])
    history: list[dict[str, float]] = []

    def validate(epoch: int, logs: Any) -> None:
        nonlocal start
        paused = time.perf_counter()
        accuracy = float(np.mean(model.predict(held_x, verbose=0).argmax(axis=1) == held_y))
        history.append({"seconds": paused - start, "validation_accuracy": accuracy})
        start += time.perf_counter() - paused

    held_x, held_y = arrays(validation)
    model.fit(x, y, 32, epochs, verbose=2, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=validate)])
    return history
