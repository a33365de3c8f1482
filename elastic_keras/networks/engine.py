"""Run a stored extractor in LiteRT, on all cores."""

from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

import numpy as np

from elastic_keras import interpreter
from elastic_keras.device.boards import usable_cores
from elastic_keras.networks.store import signature_name

_MOST_LIGHT_BYTES = 32 * 10**6
_MOST_INTERPRETERS = 4  # each has its own copy of the weights


def is_light(weight_bytes: int) -> bool:
    """A light model's layers are too small to share among threads, so each core takes images of its own."""
    return weight_bytes <= _MOST_LIGHT_BYTES


class Engine:
    """`content` is the extractor, which takes batches of exactly `batch_size`."""

    def __init__(self, content: bytes, batch_size: int) -> None:
        count = min(usable_cores(), _MOST_INTERPRETERS) if is_light(len(content)) else 1
        self._batch_size = batch_size
        self._threads = ThreadPoolExecutor(count)
        self._idle: SimpleQueue[list[Any]] = SimpleQueue()
        for _ in range(count):
            loaded = interpreter.load(content, usable_cores() // count)
            depths = range(len(loaded.get_signature_list()))
            self._idle.put([loaded.get_signature_runner(signature_name(depth)) for depth in depths])

    def features(self, images: np.ndarray, depths: int) -> np.ndarray:
        """Of the first so many depths, side by side, for any number of images."""
        size = self._batch_size
        batches = (images[start : start + size] for start in range(0, len(images), size))
        return np.concatenate(list(self._threads.map(lambda batch: self._run(batch, depths), batches)))

    def _run(self, images: np.ndarray, depths: int) -> np.ndarray:
        x = images[np.arange(self._batch_size) % len(images)].astype(np.float32)
        features = []
        stretches = self._idle.get()
        try:
            for stretch in stretches[:depths]:
                outputs = stretch(x=x)
                x = outputs["onward"]
                features.append(outputs["features"])
        finally:
            self._idle.put(stretches)
        return np.hstack(features)[: len(images)]
