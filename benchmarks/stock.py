"""The contestants in stock Keras. They share our model and image reader, and no training code."""

import argparse
import json
import math
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.backbones.build import build_classifier
from elastic_keras.backbones.records import find_record
from elastic_keras.data import sources
from elastic_keras.data.examples import Examples
from elastic_keras.data.readers.columns import Columns
from elastic_keras.device.boards import peak_rss_mb
from elastic_keras.tasks.choice import TASKS
from elastic_keras.tasks.task import Task


def freeze_statistics(model: keras.Model) -> None:
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            freeze_statistics(layer)
        elif isinstance(layer, keras.layers.BatchNormalization) and layer.trainable:
            layer.trainable = False
            layer.gamma.trainable = layer.beta.trainable = True


def arrays(examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    indices, pixels = next(examples.batches(range(len(examples)), len(examples)))
    return pixels, examples.labels[indices]


def fine_tune(
    model: keras.Model,
    train: Examples,
    epochs: int,
    rate: float,
    batch_size: int = 32,
    callbacks: tuple[keras.callbacks.Callback, ...] = (),
    sgd: bool = False,
) -> None:
    """Adam or SGD, with a cosine decay and random mirroring; batch normalisation keeps its statistics."""
    x, y = arrays(train)
    batches = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(len(y)).batch(batch_size)
    batches = batches.map(lambda x, y: (tf.image.random_flip_left_right(tf.cast(x, tf.float32)), y))
    freeze_statistics(model)
    schedule = keras.optimizers.schedules.CosineDecay(rate, epochs * math.ceil(len(y) / batch_size))
    optimizer = keras.optimizers.SGD(schedule, 0.9) if sgd else keras.optimizers.Adam(schedule)
    losses = {
        "i": keras.losses.SparseCategoricalCrossentropy(True),
        "u": keras.losses.BinaryCrossentropy(True),
    }
    model.compile(optimizer, losses.get(y.dtype.kind, "mean_squared_error"))
    model.fit(batches.prefetch(1), epochs=epochs, shuffle=False, verbose=2, callbacks=list(callbacks))


def features(model: keras.Model, train: Examples, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
    """One forward pass, with the images streaming from disk."""
    backbone = keras.Model(model.input, model.get_layer("head").input)
    found = [
        (backbone.predict_on_batch(x.astype(np.float32)), train.labels[indices])
        for indices, x in train.batches(range(len(train)), batch_size)
    ]
    return np.concatenate([x for x, _ in found]), np.concatenate([y for _, y in found])


def probe(model: keras.Model, train: Examples, batch_size: int) -> None:
    """Logistic regression on the features, with its penalty chosen by cross-validation."""
    from sklearn.linear_model import LogisticRegressionCV

    fitted = LogisticRegressionCV(Cs=np.logspace(-1, 3, 5), cv=3, scoring="neg_log_loss", max_iter=300)
    fitted.fit(*features(model, train, batch_size))
    signs = [-0.5, 0.5] if len(fitted.classes_) == 2 else 1  # two classes get one score: their difference
    model.get_layer("head").set_weights([fitted.coef_.T * signs, fitted.intercept_ * signs])


def score(model: keras.Model, test: Examples, task: Task, batch_size: int) -> dict[str, float]:
    hidden, labels = features(model, test, batch_size)
    logits = np.array(model.get_layer("head")(hidden))
    found = {**task.summary(logits, labels), "loss": task.loss(logits, labels), "examples": len(labels)}
    return {f"test_{name}": value for name, value in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scheme", choices=["full", "full_bfloat16", "last_stage", "probe", "forward", "idle"])
    for name in ("dataset", "model", "out"):
        parser.add_argument(f"--{name}", required=True)
    for name, default in (("input_size", 224), ("batch_size", 32), ("num_epochs", 6), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--learning_rate", type=float, default=5e-4)
    parser.add_argument("--optimizer", choices=["adam", "sgd"], default="adam")
    parser.add_argument("--task", choices=list(TASKS))
    given = parser.parse_args()

    if given.scheme == "idle":
        Path(given.out).write_text(json.dumps({"peak_rss_mb": peak_rss_mb()}))
        return
    data = sources.load(given.dataset, None, given.input_size, columns=Columns(task=given.task))
    assert data.test is not None
    keras.utils.set_random_seed(given.seed)
    model = build_classifier(find_record(given.model, None), None, given.input_size, len(data.class_names))
    ends: list[float] = []
    stopwatch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: ends.append(time.perf_counter())
    )
    start = time.perf_counter()
    if given.scheme == "forward":
        features(model, data.train, given.batch_size)
    elif given.scheme == "probe":
        probe(model, data.train, given.batch_size)
    else:
        for layer in model.layers:
            layer.trainable = given.scheme != "last_stage" or layer.name.startswith(("layer4.", "head"))
        mixed = given.scheme == "full_bfloat16"
        tf.config.optimizer.set_experimental_options({"auto_mixed_precision_onednn_bfloat16": mixed})
        fine_tune(
            model,
            data.train,
            given.num_epochs,
            given.learning_rate,
            given.batch_size,
            (stopwatch,),
            given.optimizer == "sgd",
        )
    result: dict[str, Any] = {"train_seconds": time.perf_counter() - start, "peak_rss_mb": peak_rss_mb()}
    if ends[1:]:
        result["step_seconds"] = float(np.median(np.diff(ends)))
    Path(given.out).write_text(
        json.dumps({**result, **score(model, data.test, TASKS[data.task], given.batch_size)})
    )


if __name__ == "__main__":
    main()
