"""What changing the trained set at every step costs, in time and in memory."""

import argparse
import json
import statistics
import time
from itertools import pairwise

import numpy as np
import psutil

from elastic_keras import runtime

_WARM_UP = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input_size", type=int, default=224)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--profile_dir")
    given = parser.parse_args()
    runtime.start_quietly()
    import keras

    from elastic_keras import ElasticModel
    from elastic_keras.backbones.build import build_classifier
    from elastic_keras.backbones.records import find_record

    rng, side = np.random.default_rng(0), given.input_size
    model = build_classifier(find_record("resnet50", "hub"), None, side, 10)
    trainers = [ElasticModel(model, 0.5, interval_steps=n, profile_dir=given.profile_dir) for n in (1, 10**6)]
    steps = _WARM_UP + given.steps
    times: list[list[float]] = [[], []]
    memory = []
    for trainer in trainers:
        trainer.compile(keras.optimizers.SGD(1e-4, 0.9), keras.losses.SparseCategoricalCrossentropy(True))
    for step in range(steps):
        x, y = rng.uniform(0, 255, (4, side, side, 3)).astype("float32"), rng.integers(10, size=4)
        for trainer, seconds in zip(trainers[: 1 + (step % 5 == 0)], times, strict=False):
            start = time.perf_counter()
            trainer.train_on_batch(x, y)
            seconds.append(time.perf_counter() - start)
        memory.append(psutil.Process().memory_info().rss / 2**20)

    sets = [selection["positions"] for selection in trainers[0].selections[_WARM_UP - 1 :]]
    changing, constant = statistics.mean(times[0][_WARM_UP:]), statistics.mean(times[1][_WARM_UP // 5 :])
    found = {
        "changes": sum(old != new for old, new in pairwise(sets)),
        "constant_step_seconds": constant,
        "extra_per_step_in_steps": changing / constant - 1,
        "memory_mb_by_quarter": [round(max(part)) for part in np.array_split(memory[_WARM_UP:], 4)],
    }
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
