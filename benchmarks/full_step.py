"""Our step on all of ResNet50's tensors, in turns with stock Keras's. Both use Adam."""

import argparse
import json
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from benchmarks.stock import freeze_statistics
from elastic_keras.backbones.build import build_classifier
from elastic_keras.backbones.records import find_record
from elastic_keras.engine.elastic_model import with_policy
from elastic_keras.engine.policies import Policy
from elastic_keras.graph.anatomy import dissect
from elastic_keras.kernels import bfloat16
from elastic_keras.profiling.profiler import Profiler, default_xla, forms_of
from elastic_keras.profiling.timing import interleaved, noise
from elastic_keras.recipes.options import PAPER_BATCH_SIZE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input_size", type=int, default=224)
    parser.add_argument("--batch_size", type=int, default=4)
    parser.add_argument("--profile_dir")
    given = parser.parse_args()
    model, stock = (build_classifier(find_record("resnet50", None), None, given.input_size, 10) for _ in "ab")
    x, y = 128 + noise([given.batch_size, *model.input_shape[1:]], 60), tf.range(given.batch_size) % 10
    anatomy = dissect(model, tf.TensorSpec(x.shape))
    profile = Profiler(given.profile_dir, xla=default_xla(anatomy.model)).obtain(anatomy, PAPER_BATCH_SIZE)
    freeze_statistics(stock)
    trainers = (
        with_policy(model, Policy(anatomy.tensors, np.ones_like(anatomy.head), forms_of(profile))),
        stock,
    )
    for trainer in trainers:
        trainer.compile(keras.optimizers.Adam(1e-9), keras.losses.SparseCategoricalCrossentropy(True))
    ours, theirs = (partial(trainer.train_on_batch, x, y) for trainer in trainers)
    works: dict[str, Callable[[], Any]] = {"stock": theirs, "ours": ours}
    if profile.bfloat16:
        works["ours_bfloat16"] = bfloat16.turned(True)(ours)
        works["stock_bfloat16"] = bfloat16.turned(True)(theirs)
    times = dict(zip(works, np.array(interleaved(list(works.values()), rounds=12)), strict=True))
    rows = {
        name: {"seconds": np.median(t), "ratio": np.median(times["stock"] / t)} for name, t in times.items()
    }
    print(json.dumps(rows))


if __name__ == "__main__":
    main()
