"""Stock Keras's `fit` on the whole of the model that our rounds train, with their loss and their windows."""

import argparse
import json
import math
import time
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np

from benchmarks.detection import cells
from elastic_keras.backbones.build import build_classifier
from elastic_keras.backbones.records import MOBILE_MODEL, find_record
from elastic_keras.common.geometry import Size
from elastic_keras.common.tiles import Tiles
from elastic_keras.data.examples import Examples
from elastic_keras.graph.places import place_maps
from elastic_keras.recipes.finding import light_head
from elastic_keras.recipes.finding.method import FINDING
from elastic_keras.recipes.finding.windows import Windows
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.detection.maps import Targets, finds_in

_SIZE = Size(256, 320)  # which `train` chooses for blood_cells
_BATCH = 4


def _pixels(examples: Examples) -> np.ndarray:
    return next(examples.batches(range(len(examples)), len(examples)))[1]


def _batches(windows: Windows, shape: tuple[int, ...]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(windows.seed)
    while True:
        rows = rng.permutation(len(windows))
        views = rng.integers(1, 10**6, len(rows))
        for some, pixels in windows.examples(rows, views).batches(range(len(rows)), _BATCH):
            labels = map(windows.label, rows[some], views[some])
            yield (
                pixels.astype(np.float32),
                np.stack([Targets.of(label, *shape).stacked() for label in labels]),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", type=Path, help="the JSON file to write")
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--rate", type=float, default=1e-3)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()

    keras.utils.set_random_seed(given.seed)
    start = time.perf_counter()
    data = cells(given.data, _SIZE)
    assert data.validation and data.test
    task = TASKS.of(data)
    classes = len(data.class_names)
    taps = FINDING.taps_for(data.train, _SIZE, task)
    pretrained = build_classifier(find_record(MOBILE_MODEL, None), None, _SIZE, 2)
    backbone = keras.Model(*place_maps(pretrained, taps.strides, taps.most_channels, taps.most_blocks))
    for layer in backbone.layers:
        layer.trainable = not isinstance(layer, keras.layers.BatchNormalization)  # as Keras's guide advises
    sample = _pixels(data.train.subset(np.arange(_BATCH))).astype(np.float32)
    model = light_head.with_light_head(backbone, sample, classes, given.seed)

    per_epoch = math.ceil(len(data.train) / _BATCH)
    warm_up = given.epochs * per_epoch // 10
    rates = keras.optimizers.schedules.CosineDecay(
        0.0, 9 * warm_up, warmup_target=given.rate, warmup_steps=warm_up
    )
    model.compile(keras.optimizers.Adam(rates), light_head.loss)
    data.train.expect_many_reads()
    windows = Windows(data.train, Tiles(_SIZE), [1, 0], given.seed)
    batches = _batches(windows, (*model.output_shape[1:3], classes))
    model.fit(batches, epochs=given.epochs, steps_per_epoch=per_epoch, verbose=2)
    measures = {"train_seconds": time.perf_counter() - start, "learning_rate": given.rate}

    held, tested = (
        finds_in(model.predict(_pixels(x), _BATCH, verbose=0)) for x in (data.validation, data.test)
    )
    scores = task.summary(tested, data.test.labels, task.thresholds(held, data.validation.labels))
    measures["validation_map50"] = task.main_score(held, data.validation.labels)
    model.save("model.keras")
    given.measures.write_text(
        json.dumps(measures | {f"test_{name}": value for name, value in scores.items()})
    )


if __name__ == "__main__":
    main()
