"""FedAvg of the whole model in stock Keras. The boards take turns in one process, and send in no time."""

import argparse
import json
import time

import keras
import numpy as np

from benchmarks.stock import arrays, freeze_statistics, score
from elastic_keras.backbones.build import build_classifier
from elastic_keras.backbones.records import find_record
from elastic_keras.data import sources
from elastic_keras.tasks import TASKS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    for name in ("input_size", "boards", "rounds"):
        parser.add_argument(name, type=int)
    parser.add_argument("rate", type=float)
    given = parser.parse_args()

    data = sources.load(given.dataset, None, given.input_size)
    assert data.test is not None
    keras.utils.set_random_seed(0)
    model = build_classifier(find_record("resnet50", None), None, given.input_size, len(data.class_names))
    freeze_statistics(model)
    model.compile(keras.optimizers.SGD(given.rate), keras.losses.SparseCategoricalCrossentropy(True))
    x, y = arrays(data.train)
    shared = model.get_weights()
    rng = np.random.default_rng(0)
    owners = y * given.boards // len(data.class_names)
    start = time.process_time()
    for _ in range(given.rounds):
        mean = [np.zeros_like(weight) for weight in shared]
        for board in range(given.boards):
            model.set_weights(shared)
            rows = rng.permutation(np.flatnonzero(owners == board))
            for batch in np.resize(rows, (-(-len(rows) // 32), 32)):
                model.train_on_batch(x[batch].astype(np.float32), y[batch])
            for total, weight in zip(mean, model.get_weights(), strict=True):
                total += len(rows) / len(y) * weight
        shared = mean
    model.set_weights(shared)
    found = {
        "processor_seconds": time.process_time() - start,
        "bytes": 2 * given.rounds * given.boards * sum(weight.nbytes for weight in shared),
        "test_accuracy": 0.0,
    }
    if all(np.isfinite(weight).all() for weight in shared):  # a rate that is too high diverges
        found.update(score(model, data.test, TASKS[data.task], 32))
    print(json.dumps(found))


if __name__ == "__main__":
    main()
