"""What a pass over the data yields for each example, in memory or in memory-mapped files."""

import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from elastic_keras.common.files import scratch_folder
from elastic_keras.device.memory import Limit
from elastic_keras.errors import ElasticError, warn
from elastic_keras.session.checkpoints import Saved, checksum
from elastic_keras.session.session import Session

_MEMORY_SHARE = 0.15  # of what there is room for; the rest is for training
# Beyond this a mapped file serves as well: its pages stay in memory for as long as nothing else needs it.
_MOST_MEMORY = 2**28
_DISK_SHARE = 0.8
_FALLBACK_SHARE = 0.5  # of the room in memory, for an array that the disk turns out not to hold
_HALF_MAX = float(np.finfo(np.float16).max)


class NoRoomError(ElasticError):
    """Neither the disk nor the memory can hold an array."""


def _open(path: Path) -> IO[bytes]:
    path.touch()
    return path.open("r+b")


class Table:
    """One row per example. With a `path` it can outlive the process.

    Half precision holds activations well enough. Should one exceed its range, the whole table is stored
    divided by a power of two, which loses nothing.
    """

    def __init__(self, name: str, values: np.ndarray, path: Path | None) -> None:
        self.name = name
        self.values = values
        self.path = path
        self.filled = np.zeros(len(values), dtype=bool)
        self._scale = 1.0
        self._saved = np.zeros(len(values), dtype=bool)
        self._checksums = np.zeros(len(values), np.uint32)

    @property
    def mapped(self) -> bool:
        return isinstance(self.values, np.memmap)

    def write(self, indices: np.ndarray, values: np.ndarray) -> None:
        if self.values.dtype == np.float16:
            largest = float(np.abs(values).max()) / self._scale
            if _HALF_MAX < largest < math.inf:
                factor = 2.0 ** math.ceil(math.log2(4 * largest / _HALF_MAX))
                for index in np.flatnonzero(self.filled):
                    self.values[index] = self.values[index].astype(np.float32) / factor
                self._scale *= factor
                self._saved[:] = False
            if self._scale != 1:
                values = values / self._scale
        self.values[indices] = values
        self.filled[indices] = True
        self._saved[indices] = False

    def read(self, indices: np.ndarray) -> np.ndarray:
        values = self.values[indices]
        return values.astype(np.float32) * self._scale if values.dtype == np.float16 else values

    def state(self) -> Saved:
        """Write the rows that are new. The state returned tells `restore` what to expect in the file."""
        new = np.flatnonzero(self.filled & ~self._saved)
        if self.path and len(new):
            try:
                self._write_rows(self.path, new)
                self._checksums[new] = [checksum(self.values[i]) for i in new]
                self._saved[new] = True
            except OSError as error:
                warn(f"Could not keep {self.path}: {error.strerror}. A resumed run will compute it again.")
                with suppress(OSError):
                    self.path.unlink()
                self.path = None
                self._saved[:] = False
        return {"saved": self._saved, "checksums": self._checksums, "scale": self._scale}

    def _write_rows(self, path: Path, indices: np.ndarray) -> None:
        if isinstance(self.values, np.memmap):
            self.values.flush()
            return
        with _open(path) as file:
            for index in indices.tolist():
                file.seek(index * self.values[index].nbytes)
                file.write(self.values[index].data)
            file.flush()
            os.fsync(file.fileno())

    def restore(self, state: Saved) -> None:
        """If the file is not what `state` says, the table stays empty, to be computed again."""
        assert self.path is not None
        rows = np.flatnonzero(state["saved"]).tolist()
        with suppress(OSError), self.path.open("rb") as file:
            for index in [] if self.mapped else rows:
                file.seek(index * self.values[index].nbytes)
                file.readinto(self.values[index].data)
        if all(checksum(self.values[index]) == state["checksums"][index] for index in rows):
            self.filled = state["saved"].copy()
            self._saved = state["saved"].copy()
            self._checksums = state["checksums"].copy()
            self._scale = state["scale"]
        else:
            warn(f"The cached features in {self.path} are damaged or gone. Computing them again.")


class Storage:
    """Hands out arrays: in memory while its allowance lasts, and after that on disk.

    In a session with checkpoints, tables have files in `folder`, and are part of each checkpoint. All other
    files have no name, so they disappear with the process however it ends.
    """

    def __init__(self, folder: str | Path | None, limit: Limit, session: Session | None = None) -> None:
        self._folder = scratch_folder(folder)
        self._session = session if session and session.checkpoints else None
        self._held = 0
        self._limit = limit
        self.memory = min(int(_MEMORY_SHARE * limit.room()), _MOST_MEMORY)
        self.capacity = max(self.memory, int(_DISK_SHARE * shutil.disk_usage(self._folder).free))

    @property
    def unspent(self) -> int:
        """Of the allowance of memory."""
        return self.memory - self._held

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype, path: Path | None = None) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        if self._held + size <= self.memory or not size:
            self._held += size
            return np.zeros(shape, dtype)
        try:
            with _open(path) if path else tempfile.TemporaryFile(dir=self._folder) as file:
                file.truncate(size)
                if hasattr(os, "posix_fallocate"):  # a full disk under a mapping would kill the process
                    os.posix_fallocate(file.fileno(), 0, size)
                return np.memmap(file, dtype, "r+", shape=shape)
        except OSError as error:
            if path:
                with suppress(OSError):  # or the part that fitted would keep the disk full
                    path.unlink()
            if size <= _FALLBACK_SHARE * self._limit.room():
                self._held += size
                return np.zeros(shape, dtype)
            raise NoRoomError(
                f"Could not keep {size / 1e6:.0f} MB in {self._folder}: {error.strerror}. "
                "Free some space, or choose another cache_dir."
            ) from error

    def table(self, name: str, shape: tuple[int, ...], dtype: type | np.dtype) -> Table:
        """With the rows that the session's checkpoint has for `name`, if any."""
        path = self._folder / f"{name}.rows" if self._session else None
        table = Table(name, self.allocate(shape, np.dtype(dtype), path), path)
        if self._session:
            self._session.attach(name, table)
        return table

    def discard(self, table: Table) -> None:
        self._held -= 0 if table.mapped else table.values.nbytes
        if self._session:
            self._session.detach(table.name)
        table.values = np.empty(0)  # Windows cannot remove a file that is mapped
        if table.path:
            with suppress(OSError):  # it then goes with the run's other cached features
                table.path.unlink()


class Cache:
    """What crosses one cut. `views[v]` holds each example under view v.

    `layouts` has, for each cut of the model, the shape and the type of one view's table.
    """

    def __init__(self, storage: Storage, layouts: list[tuple[tuple[int, ...], np.dtype]]) -> None:
        self._storage = storage
        self._layouts = layouts
        self.cut: int | None = None
        self.name = ""
        self.views: list[Table] = []

    def open(self, cut: int, name: str) -> None:
        """If that is another cut than the present one, the views are dropped and the cache gets `name`."""
        if cut != self.cut:
            self.keep_views(0)
            self.cut = cut
            self.name = name

    def state(self) -> Saved:
        return {"cut": self.cut, "name": self.name, "views": len(self.views)}

    def restore(self, state: Saved) -> None:
        if state["views"]:
            self.open(state["cut"], state["name"])
            self.room_for(state["views"])

    def room_for(self, views: int) -> int:
        """Make that many views, or as many as fit, and return their number."""
        try:
            if views:
                self.view(views - 1)
        except NoRoomError as error:
            warn(f"{error} Carrying on with a cache of {len(self.views)} view(s).")
        return min(views, len(self.views))

    def bytes_per_example(self, cut: int) -> int:
        shape, dtype = self._layouts[cut]
        return math.prod(shape[1:]) * dtype.itemsize

    def view(self, number: int) -> Table:
        assert self.cut is not None
        while len(self.views) <= number:
            name = f"{self.name}-view-{len(self.views)}"
            self.views.append(self._storage.table(name, *self._layouts[self.cut]))
        return self.views[number]

    def keep_views(self, count: int) -> None:
        while len(self.views) > count:
            self._storage.discard(self.views.pop())

    def shuffled(
        self, indices: np.ndarray, size: int, seed: int, skip: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Endless (indices, values) batches, less the first `skip`. Examples take their views in turn."""

        def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            rng = np.random.default_rng(seed)
            turn = rng.integers(len(self.views), size=indices.max() + 1)
            while True:
                order = np.resize(rng.permutation(indices), math.ceil(len(indices) / size) * size)
                for batch in order.reshape(-1, size):
                    yield batch, turn[batch] % len(self.views)
                turn += 1

        for batch, views in islice(batches(), skip, None):
            rows = [self.views[view].read(i[None]) for i, view in zip(batch, views, strict=True)]
            yield batch, np.concatenate(rows)
