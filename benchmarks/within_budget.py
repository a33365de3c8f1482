"""Train each named model elastically on real images, in turns with a stock Keras full step."""

import argparse
import itertools
from functools import partial

import keras
import numpy as np

from benchmarks.stock import freeze_statistics
from elastic_keras import ElasticModel
from elastic_keras.backbones.build import build_classifier
from elastic_keras.backbones.records import find_record
from elastic_keras.data import sources
from elastic_keras.data.examples import Dataset
from elastic_keras.data.splits import endless_shuffle
from elastic_keras.profiling.timing import interleaved
from elastic_keras.recipes.options import PAPER_BATCH_SIZE, Options
from elastic_keras.recipes.paper import make_optimizer

_WEIGHTS = {
    **dict.fromkeys(("resnet18", "resnet50", "vit", "dinov2_small"), "hub"),
    **dict.fromkeys(("vgg16", "mobilenetv2"), "none"),
}


def measure(name: str, data: Dataset, given: argparse.Namespace) -> str:
    record = find_record(name, _WEIGHTS[name])
    model, stock = (
        build_classifier(record, _WEIGHTS[name], given.input_size, len(data.class_names)) for _ in range(2)
    )
    freeze_statistics(stock)
    elastics = [ElasticModel(model, rho, profile_dir=given.profile_dir) for rho in given.rho]
    stream = data.train.batches(endless_shuffle(np.arange(len(data.train)), 0), PAPER_BATCH_SIZE)
    batches = [
        (x.astype("float32"), data.train.labels[i]) for i, x in itertools.islice(stream, given.steps + 1)
    ]

    def step(trainer: keras.Model, turns: "itertools.cycle[tuple[np.ndarray, np.ndarray]]") -> None:
        trainer.train_on_batch(*next(turns))

    for trainer in (*elastics, stock):
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        trainer.compile(make_optimizer(Options(), record.sgd_rate, 10**6), loss)
    works = [partial(step, trainer, itertools.cycle(batches)) for trainer in (*elastics, stock)]
    *ours, theirs = np.array(interleaved(works, given.steps))
    shares = [
        f"{np.median(times / theirs):.3f} at rho {rho} ({len(elastic.selections[-1]['tensors'])} tensors)"
        for rho, elastic, times in zip(given.rho, elastics, ours, strict=True)
    ]
    return f"{name}: stock takes {np.median(theirs):.3f} s, and ours " + "; ".join(shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--models", nargs="+", choices=list(_WEIGHTS), default=list(_WEIGHTS))
    parser.add_argument("--input_size", type=int, default=96)
    parser.add_argument("--rho", type=float, nargs="+", default=[0.4, 0.7])
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--profile_dir")
    given = parser.parse_args()
    data = sources.load(given.dataset, None, given.input_size)
    for name in given.models:
        print(measure(name, data, given), flush=True)


if __name__ == "__main__":
    main()
