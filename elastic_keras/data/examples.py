"""Labelled examples that can be read in any order, and are decoded only when asked for."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from elastic_keras.boards import usable_cores
from elastic_keras.data.decode import UnreadableImageError
from elastic_keras.errors import ElasticError

MAX_SKIPPED_SHARE = 0.1
Loader = Callable[[], np.ndarray]


@dataclass
class Skipped:
    """The unreadable files of a data set, shared by its splits."""

    total: int = 0
    reasons: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, reason: str) -> None:
        self.reasons[name] = reason
        if len(self.reasons) > MAX_SKIPPED_SHARE * self.total:
            raise ElasticError(
                f"More than {MAX_SKIPPED_SHARE:.0%} of the {self.total} images are unreadable, "
                f"such as {name} ({reason}). Repair or remove them."
            )


@dataclass(frozen=True, eq=False)
class Examples:
    names: Sequence[str]
    loaders: Sequence[Loader]
    labels: np.ndarray
    skipped: Skipped = field(default_factory=Skipped)

    @classmethod
    def from_arrays(cls, inputs: Any, labels: np.ndarray) -> "Examples":
        positions = range(len(labels))
        return cls(
            [f"example {i}" for i in positions], [partial(inputs.__getitem__, i) for i in positions], labels
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __add__(self, other: "Examples") -> "Examples":
        labels = np.concatenate([self.labels, other.labels])
        return Examples([*self.names, *other.names], [*self.loaders, *other.loaders], labels, self.skipped)

    def subset(self, indices: np.ndarray) -> "Examples":
        names, loaders = [self.names[i] for i in indices], [self.loaders[i] for i in indices]
        return Examples(names, loaders, self.labels[indices], self.skipped)

    @property
    def readable(self) -> int:
        """How many have not been found unreadable so far."""
        return sum(name not in self.skipped.reasons for name in self.names)

    def batches(self, order: Iterable[int], size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """(indices, inputs) in the given order, decoded ahead in parallel. Unreadable ones are left out."""
        examples = self._read(order, ahead=2 * size)
        while batch := list(islice(examples, size)):
            yield np.array([index for index, _ in batch]), np.stack([x for _, x in batch])

    def _read(self, order: Iterable[int], ahead: int) -> Iterator[tuple[int, np.ndarray]]:
        indices = iter(order)
        pending: deque[tuple[int, Future[np.ndarray]]] = deque()
        with ThreadPoolExecutor(min(usable_cores(), 8)) as pool:
            while True:
                pending.extend(
                    (i, pool.submit(self.loaders[i])) for i in islice(indices, ahead - len(pending))
                )
                if not pending:
                    return
                index, future = pending.popleft()
                try:
                    yield index, future.result()
                except UnreadableImageError as error:
                    self.skipped.add(self.names[index], str(error))
                    if not self.readable:
                        raise ElasticError(
                            f"A whole split is unreadable, {self.names[index]} included."
                        ) from None

    def seconds_to_read_one(self) -> float:
        """Timed on a sample of these very files."""
        sample = np.linspace(0, len(self) - 1, min(len(self), 12)).astype(int)
        start = time.perf_counter()
        for _ in self.batches(sample, 4):
            pass
        return (time.perf_counter() - start) / len(sample)


@dataclass(frozen=True)
class Dataset:
    class_names: list[str]
    train: Examples
    validation: Examples | None
    test: Examples | None
