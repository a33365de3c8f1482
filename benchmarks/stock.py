"""What a user would write in stock Keras: load a pretrained model, train it, test it and save it.

It imports nothing of elastic_keras. DATA has `train` and `test` folders, with a folder for each class.
"""

import argparse
import json
import math
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

BATCH_SIZE = 32
Images = tuple[np.ndarray, np.ndarray]


def read(folder: Path, side: int) -> Images:
    classes = sorted(path.name for path in folder.iterdir())
    files = sorted(folder.glob("*/*"))
    pixels = [Image.open(f).convert("RGB").resize((side, side), Image.Resampling.BILINEAR) for f in files]
    return np.stack([np.array(x) for x in pixels]), np.array([classes.index(f.parent.name) for f in files])


def fine_tune(model: keras.Model, train: Images, rate: float, epochs: int) -> None:
    """All of the model, with random mirroring. Batch normalisation keeps its statistics."""
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False
            layer.gamma.trainable = True
            layer.beta.trainable = True
    batches = _shuffled(train).map(lambda x, y: (tf.image.random_flip_left_right(tf.cast(x, "float32")), y))
    _fit(model, batches.prefetch(1), rate, epochs)


def features(model: keras.Model, images: Images) -> Images:
    pixels, labels = images
    backbone = keras.Model(model.input, model.layers[-1].input)
    return backbone.predict(pixels, BATCH_SIZE, verbose=0), labels


def train_last_layer(model: keras.Model, train: Images, rate: float, epochs: int) -> keras.Model:
    """On `features`, which are computed only once. Returns the layer as a model of its own."""
    head = keras.Sequential([keras.Input(train[0].shape[1:]), keras.layers.Dropout(0.2), model.layers[-1]])
    _fit(head, _shuffled(train), rate, epochs)
    return head


def score(model: keras.Model, test: Images) -> dict[str, float]:
    inputs, labels = test
    logits = model.predict(inputs, BATCH_SIZE, verbose=0)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(labels, logits)
    accuracy = np.mean(logits.argmax(axis=1) == labels)
    return {"test_accuracy": float(accuracy), "test_loss": float(loss), "test_examples": len(labels)}


def _shuffled(train: Images) -> tf.data.Dataset:
    return tf.data.Dataset.from_tensor_slices(train).shuffle(len(train[1])).batch(BATCH_SIZE)


def _fit(model: keras.Model, batches: tf.data.Dataset, rate: float, epochs: int) -> None:
    schedule = keras.optimizers.schedules.CosineDecay(rate, epochs * len(batches))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(schedule), loss)
    history = model.fit(batches, epochs=epochs, shuffle=False, verbose=0).history
    if not math.isfinite(history["loss"][-1]):
        raise SystemExit(f"Training diverged at the rate {rate:g}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", type=Path, help="the JSON file to write")
    parser.add_argument("model", type=Path, help="a .keras file that ends in a new Dense layer")
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--rate", type=float, required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--frozen", action="store_true", help="train only the last layer")
    given = parser.parse_args()

    keras.utils.set_random_seed(0)
    model = keras.saving.load_model(given.model)
    side = model.input_shape[1]
    start = time.perf_counter()
    train = read(given.data / "train", side)
    if given.frozen:
        train_last_layer(model, features(model, train), given.rate, given.epochs)
    else:
        fine_tune(model, train, given.rate, given.epochs)
    measures = {"train_seconds": time.perf_counter() - start, "train_examples": len(train[1])}
    measures.update(score(model, read(given.data / "test", side)), input_size=side, learning_rate=given.rate)
    model.save("model.keras")
    given.measures.write_text(json.dumps(measures))


if __name__ == "__main__":
    main()
