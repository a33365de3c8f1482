"""Save a pretrained network with a new last layer, in stock layers, for the peers to start from."""

import argparse
from pathlib import Path

import keras

from elastic_keras.backbones.build import build_classifier
from elastic_keras.backbones.records import find_record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("model")
    parser.add_argument("side", type=int)
    parser.add_argument("classes", type=int)
    given = parser.parse_args()
    keras.utils.set_random_seed(0)
    unfinished = given.file.with_stem("unfinished")
    build_classifier(find_record(given.model, None), None, given.side, given.classes).save(unfinished)
    unfinished.rename(given.file)


if __name__ == "__main__":
    main()
