"""LiteRT's own time for one image of a .tflite file: no decoding, no copying, and nothing of ours."""

import argparse
import json
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

_WARM_UPS = 5
_SECONDS = 3


def seconds_per_image(model: Path, threads: int) -> float:
    interpreter = Interpreter(str(model), num_threads=threads)
    interpreter.allocate_tensors()
    [pixels] = interpreter.get_input_details()
    noise = np.random.default_rng(0).integers(0, 256, pixels["shape"])
    interpreter.set_tensor(pixels["index"], noise.astype(pixels["dtype"]))
    for _ in range(_WARM_UPS):
        interpreter.invoke()
    times: list[float] = []
    while sum(times) < _SECONDS:
        start = time.perf_counter()
        interpreter.invoke()
        times.append(time.perf_counter() - start)
    return statistics.median(times) / len(noise)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", type=Path, help="the JSON file to write")
    parser.add_argument("model", type=Path)
    parser.add_argument("--apart", action="store_true", help="give each core images of its own")
    given = parser.parse_args()

    cores = len(os.sched_getaffinity(0))
    copies = cores if given.apart else 1
    with ThreadPoolExecutor(copies) as pool:
        each = list(pool.map(seconds_per_image, [given.model] * copies, [cores // copies] * copies))
    measures = {
        "seconds_per_image": statistics.mean(each) / copies,
        "file_mb": given.model.stat().st_size / 1e6,
    }
    given.measures.write_text(json.dumps(measures))


if __name__ == "__main__":
    main()
