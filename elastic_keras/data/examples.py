"""Labelled examples that can be read in any order, and are decoded only when asked for."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from elastic_keras.data.decode import UnreadableImageError
from elastic_keras.device.boards import usable_cores
from elastic_keras.errors import ElasticError, warn

MAX_SKIPPED_SHARE = 0.1
Loader = Callable[[], np.ndarray]


class ReadingSeconds(NamedTuple):
    """Per example. A large photo is decoded only the first time."""

    first: float
    again: float


@dataclass
class Ledger:
    """What reading a data set has shown, shared by its splits. The dictionaries are by name."""

    total: int = 0
    survey_seconds: float = 0.0
    skipped: dict[str, str] = field(default_factory=dict)
    marks: dict[str, str] = field(default_factory=dict)
    reading_seconds: ReadingSeconds | None = None

    def check(self) -> None:
        if len(self.skipped) > MAX_SKIPPED_SHARE * self.total:
            raise ElasticError(
                f"More than {MAX_SKIPPED_SHARE:.0%} of the images are unreadable: {len(self.skipped)} of "
                f"{self.total}, such as {self._instances()}. Repair or remove them."
            )

    def warn_of_skipped(self) -> None:
        if self.skipped:
            warn(f"Skipped {len(self.skipped)} unreadable image(s), such as {self._instances()}.")

    def _instances(self) -> str:
        """One file for each of the commonest reasons."""
        named = {reason: name for name, reason in reversed(self.skipped.items())}
        return "; ".join(f"{named[why]} ({why})" for why, _ in Counter(self.skipped.values()).most_common(4))


@dataclass(frozen=True, eq=False)
class Examples:
    names: Sequence[str]
    loaders: Sequence[Loader]
    labels: np.ndarray
    ledger: Ledger = field(default_factory=Ledger)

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
        return Examples([*self.names, *other.names], [*self.loaders, *other.loaders], labels, self.ledger)

    def subset(self, indices: np.ndarray) -> "Examples":
        names, loaders = [self.names[i] for i in indices], [self.loaders[i] for i in indices]
        return Examples(names, loaders, self.labels[indices], self.ledger)

    @property
    def readable(self) -> int:
        """How many have not been found unreadable so far."""
        return sum(name not in self.ledger.skipped for name in self.names)

    def is_skipped(self, index: int) -> bool:
        return self.names[index] in self.ledger.skipped

    def without_skipped(self, indices: np.ndarray) -> np.ndarray:
        return np.array([index for index in indices if not self.is_skipped(index)], dtype=int)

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
                    self.ledger.skipped[self.names[index]] = str(error)
                    self.ledger.check()
                    if not self.readable:
                        raise ElasticError(
                            f"No image of a split or list is readable; {self.names[index]} is not ({error})."
                        ) from None

    @property
    def reading_seconds(self) -> ReadingSeconds:
        """Timed once for the data set, on a sample of these very files."""
        sample = np.linspace(0, len(self) - 1, min(len(self), 12)).astype(int)

        def timed() -> float:
            start = time.perf_counter()
            for _ in self.batches(sample, 4):
                pass
            return (time.perf_counter() - start) / len(sample)

        self.ledger.reading_seconds = self.ledger.reading_seconds or ReadingSeconds(timed(), timed())
        return self.ledger.reading_seconds


@dataclass(frozen=True)
class Dataset:
    class_names: list[str]
    train: Examples
    validation: Examples | None
    test: Examples | None

    @property
    def splits(self) -> dict[str, Examples]:
        """Those that hold examples."""
        named = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: part for name, part in named.items() if part}

    def map(self, change: Callable[[Examples], Examples]) -> "Dataset":
        validation, test = (change(part) or None if part else None for part in (self.validation, self.test))
        return Dataset(self.class_names, change(self.train), validation, test)
