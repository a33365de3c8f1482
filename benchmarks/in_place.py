"""Call `finetune` on a model file, and test the model. It uses only what every release documents."""

import argparse
import json
import time
from pathlib import Path

import keras

import elastic_keras as ek
from benchmarks import stock


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", type=Path, help="the JSON file to write")
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--budget", type=float)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()

    model = keras.saving.load_model(given.model)
    side = model.input_shape[1]
    finetune = ek.finetune  # the package's imports are start-up, and not a part of the call
    start = time.perf_counter()
    done = finetune(model, str(given.data / "train"), budget=given.budget, seed=given.seed)
    measures = {
        "phases": {"call": time.perf_counter() - start},
        "input_size": side,
        "budget": given.budget or 0,
        "train_seconds": done.train_seconds,
        "profile_seconds": done.profile_seconds,
        "backbone_tensors_trained": done.backbone_tensors_trained,
        **stock.score(model, stock.read(given.data / "test", side)),
    }
    given.measures.write_text(json.dumps(measures))


if __name__ == "__main__":
    main()
