"""How often LiteRT exports of a run, run by ai-edge-litert, give the class that stock Keras gives."""

import argparse

import numpy as np

from elastic_keras import runtime
from elastic_keras.data.splits import balanced_order
from elastic_keras.device.boards import usable_cores
from elastic_keras.runs.data import load_again
from elastic_keras.runs.results import FinishedRun


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("exports", nargs="+")
    parser.add_argument("--images", type=int, default=500)
    given = parser.parse_args()
    runtime.start_quietly()
    import keras
    from ai_edge_litert.interpreter import Interpreter

    run = FinishedRun.open(given.run)
    test = load_again(run).test
    assert test is not None
    indices, pixels = next(test.batches(balanced_order(test.labels, 2)[: given.images], given.images))
    expected = keras.models.load_model(run.model_file).predict(pixels, batch_size=4, verbose=0).argmax(axis=1)
    print(f"Keras: accuracy {np.mean(expected == test.labels[indices]):.1%} on {len(indices)} test images")
    for path in given.exports:
        runner = Interpreter(path, num_threads=usable_cores()).get_signature_runner()
        found = np.array(
            [y.argmax() for x in pixels for y in runner(pixels=x[None].astype("float32")).values()]
        )
        agreement, accuracy = np.mean(found == expected), np.mean(found == test.labels[indices])
        print(f"{path}: agreement {agreement:.1%}, accuracy {accuracy:.1%}")


if __name__ == "__main__":
    main()
