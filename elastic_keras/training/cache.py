"""What crosses a cut, for each example and view, in memory or in memory-mapped temporary files."""

import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from elastic_keras.boards import available_memory
from elastic_keras.errors import ElasticError
from elastic_keras.files import scratch_folder

_MEMORY_SHARE = 0.25  # of what is available; the rest is for training
_DISK_SHARE = 0.8
_HALF_MAX = float(np.finfo(np.float16).max)


class Storage:
    """Hands out arrays: in memory while its allowance lasts, and after that on disk.

    The files have no name, so they disappear with the process however it ends.
    """

    def __init__(self, folder: str | Path | None) -> None:
        self._folder = scratch_folder(folder)
        self.memory = int(_MEMORY_SHARE * available_memory())
        self.capacity = max(self.memory, int(_DISK_SHARE * shutil.disk_usage(self._folder).free))

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype, held: int = 0) -> np.ndarray:
        """`held` is the bytes that the caller already has from this storage."""
        size = math.prod(shape) * dtype.itemsize
        if held + size <= self.memory or not size:
            return np.zeros(shape, dtype)
        try:
            with tempfile.TemporaryFile(dir=self._folder) as file:
                if hasattr(os, "posix_fallocate"):  # a full disk under a mapping would kill the process
                    os.posix_fallocate(file.fileno(), 0, size)
                return np.memmap(file, dtype, "w+", shape=shape)
        except OSError as error:
            raise ElasticError(
                f"Could not keep {size / 1e6:.0f} MB in {self._folder}: {error.strerror}. "
                "Free some space, or choose another cache_dir."
            ) from error


class Cache:
    """`views[v][i]` is example i under view v.

    Half precision holds activations well enough. Should one exceed its range, the whole view is stored
    divided by a power of two, which loses nothing.
    """

    def __init__(self, storage: Storage, shape: tuple[int, ...], dtype: type | np.dtype = np.float16) -> None:
        self._storage, self._shape, self._dtype = storage, shape, np.dtype(dtype)
        self.views: list[np.ndarray] = []
        self._scales: list[float] = []

    def add_view(self, examples: int) -> None:
        held = sum(view.nbytes for view in self.views)
        self.views.append(self._storage.allocate((examples, *self._shape), self._dtype, held))
        self._scales.append(1.0)

    def drop_view(self) -> None:
        del self.views[-1], self._scales[-1]

    def write(self, indices: np.ndarray, values: np.ndarray) -> None:
        """Into the newest view."""
        if self._dtype == np.float16:
            largest = float(np.abs(values).max()) / self._scales[-1]
            if _HALF_MAX < largest < math.inf:
                factor = 2.0 ** math.ceil(math.log2(4 * largest / _HALF_MAX))
                for row in self.views[-1]:
                    row[...] = row.astype(np.float32) / factor
                self._scales[-1] *= factor
            if self._scales[-1] != 1:
                values = values / self._scales[-1]
        self.views[-1][indices] = values

    def read(self, view: int, indices: np.ndarray) -> np.ndarray:
        values = self.views[view][indices]
        return values.astype(np.float32) * self._scales[view] if self._dtype == np.float16 else values

    def shuffled(self, indices: np.ndarray, size: int, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Endless (indices, values) batches. Each example goes through its views in turn, epoch by epoch."""
        rng = np.random.default_rng(seed)
        turn = rng.integers(len(self.views), size=indices.max() + 1)
        while True:
            order = np.resize(rng.permutation(indices), math.ceil(len(indices) / size) * size)
            for batch in order.reshape(-1, size):
                yield batch, np.concatenate([self.read(turn[i] % len(self.views), i[None]) for i in batch])
            turn += 1
