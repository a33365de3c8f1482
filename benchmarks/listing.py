"""The time and the memory of listing, hashing, grouping and splitting a folder of images."""

import argparse
import json
import time

from elastic_keras.data import sources
from elastic_keras.device.boards import peak_rss_mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    dataset, start, before = parser.parse_args().dataset, time.perf_counter(), peak_rss_mb()
    sizes = {split: len(part) for split, part in sources.load(dataset, None, 32).splits.items()}
    print(json.dumps({"seconds": time.perf_counter() - start, "memory_mb": peak_rss_mb() - before, **sizes}))


if __name__ == "__main__":
    main()
