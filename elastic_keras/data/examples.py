"""Labelled examples that can be read in any order, and are decoded only when asked for."""

import hashlib
import shutil
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import islice
from operator import add
from typing import Any, NamedTuple

import numpy as np

from elastic_keras.common.files import chosen_scratch, scratch_folder
from elastic_keras.common.geometry import Size
from elastic_keras.data.decode import ImageFile, UnreadableImageError
from elastic_keras.data.deep import Ranges
from elastic_keras.device.boards import usable_cores
from elastic_keras.errors import ElasticError, warn
from elastic_keras.tasks import DEFAULT_TASK, TASKS
from elastic_keras.tasks.detection import boxes

MAX_SKIPPED_SHARE = 0.1
_MOST_RANGES = 5
_LEAST_IN_A_RANGE = 20
_MOST_KEPT_BYTES = 250 * 10**6
_MOST_KEPT_SHARE = 0.1  # of the disk's free space
Loader = Callable[[], np.ndarray]


def strata_of(labels: np.ndarray) -> np.ndarray:
    """What splits and orders keep in proportion: the class, the rarest label, or the range of values."""
    if labels.ndim == 1:
        return labels
    if not labels.size:
        return np.zeros(len(labels), np.int64)
    if boxes.are_boxes(labels):
        return strata_of(boxes.tally(labels, boxes.class_count(labels)))
    if labels.dtype.kind == "f":
        ranges = min(len(labels) // _LEAST_IN_A_RANGE, _MOST_RANGES)
        return np.searchsorted(
            np.unique(np.quantile(labels[:, 0], np.linspace(0, 1, ranges + 1)[1:-1])), labels[:, 0]
        )
    counts = np.count_nonzero(labels > 0, axis=0)
    rarest_first = np.argsort(counts, kind="stable")
    ticks = (labels[:, rarest_first] > 0) & (counts[rarest_first] >= _LEAST_IN_A_RANGE // 2)
    return np.where(ticks.any(axis=1), 1 + rarest_first[ticks.argmax(axis=1)], 0)


class ReadingSeconds(NamedTuple):
    """Per example. A large photo is decoded only the first time."""

    first: float
    again: float


class Look(NamedTuple):
    """What finds an image's near-duplicates: a small grey picture, numbers for its tints and its texture,
    and the mean colour of each quarter."""

    thumbnail: np.ndarray
    traits: np.ndarray
    colours: np.ndarray


@dataclass
class Ledger:
    """What reading a data set has shown, shared by its splits. All dictionaries but `ranges` are by name.

    A file's digest stands for its content. So does its mark, in the form that checkpoints have stored.
    `groups` are those that the user stated. An image that has been compared with the others has one of the
    `families`, which it shares with its near-duplicates.
    """

    total: int = 0
    survey_seconds: float = 0.0
    skipped: dict[str, str] = field(default_factory=dict)
    marks: dict[str, str] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    pixel_digests: dict[str, str] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    families: dict[str, str] = field(default_factory=dict)
    never_tested: set[str] = field(default_factory=set)
    looks: dict[str, Look] = field(default_factory=dict)
    deep_kinds: dict[str, str] = field(default_factory=dict)
    ranges: Ranges = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    reading_seconds: ReadingSeconds | None = None
    is_catalogue: bool = False
    is_strict: bool = True
    forgiven: int = 0

    @contextmanager
    def lenient(self) -> Iterator[None]:
        """Once a model is trained, no number of unreadable files is worth losing it for."""
        was_strict = self.is_strict
        known = len(self.skipped)
        self.is_strict = False
        try:
            yield
        finally:
            self.is_strict = was_strict
            self.forgiven += len(self.skipped) - known

    def adopt(self, other: "Ledger") -> None:
        """What another ledger knows of the identity of images, wherever this one knows nothing."""
        self.digests = other.digests | self.digests
        self.pixel_digests = other.pixel_digests | self.pixel_digests
        self.groups = other.groups | self.groups
        self.families = other.families | self.families
        self.looks = other.looks | self.looks

    def check(self) -> None:
        if self.is_strict and len(self.skipped) - self.forgiven > MAX_SKIPPED_SHARE * self.total:
            raise ElasticError(
                f"More than {MAX_SKIPPED_SHARE:.0%} of the files are unreadable: {len(self.skipped)} of "
                f"{self.total}, such as {self._instances()}. Repair or remove them."
            )

    def warn_of_skipped(self) -> None:
        if self.skipped:
            warn(f"Skipped {len(self.skipped)} unreadable file(s), such as {self._instances()}.")

    def _instances(self) -> str:
        """One file for each of the commonest reasons."""
        named = {reason: name for name, reason in reversed(self.skipped.items())}
        return "; ".join(f"{named[why]} ({why})" for why, _ in Counter(self.skipped.values()).most_common(4))


@dataclass(frozen=True, eq=False)
class Examples:
    """`labels` are class numbers, rows of 1, 0 and -1 (unknown), rows of floats, or boxes."""

    names: Sequence[str]
    loaders: Sequence[Loader]
    labels: np.ndarray
    ledger: Ledger = field(default_factory=Ledger)

    @classmethod
    def from_arrays(cls, inputs: Any, labels: np.ndarray, name: str = "example") -> "Examples":
        positions = range(len(labels))
        return cls(
            [f"{name} {i}" for i in positions], [partial(inputs.__getitem__, i) for i in positions], labels
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __add__(self, other: "Examples") -> "Examples":
        labels = np.concatenate(boxes.equally_long([self.labels, other.labels]))
        return Examples([*self.names, *other.names], [*self.loaders, *other.loaders], labels, self.ledger)

    def subset(self, indices: np.ndarray) -> "Examples":
        names = [self.names[i] for i in indices]
        loaders = [self.loaders[i] for i in indices]
        return Examples(names, loaders, self.labels[indices], self.ledger)

    def where(self, chosen: np.ndarray | Sequence[bool]) -> "Examples":
        return self.subset(np.flatnonzero(chosen))

    @cached_property
    def strata(self) -> np.ndarray:
        return strata_of(self.labels)

    @property
    def digests(self) -> list[str]:
        """Of a file's bytes, of an array's numbers, or of the name of an image in the catalogue."""
        return [self.ledger.digests.get(name) or self._other_digest(i) for i, name in enumerate(self.names)]

    def _other_digest(self, index: int) -> str:
        name = self.names[index]
        if self.ledger.is_catalogue or isinstance(self.loaders[index], ImageFile):
            return hashlib.sha256(ascii(name).encode()).hexdigest()[:12]
        if name not in self.ledger.pixel_digests:
            numbers = np.ascontiguousarray(self.loaders[index](), np.float32)
            self.ledger.pixel_digests[name] = hashlib.sha256(numbers.data).hexdigest()[:12]
        return self.ledger.pixel_digests[name]

    def without_unreadable(self) -> "Examples":
        return self.subset(self.without_skipped(np.arange(len(self))))

    @property
    def readable(self) -> int:
        """How many have not been found unreadable so far."""
        return sum(name not in self.ledger.skipped for name in self.names)

    def is_skipped(self, index: int) -> bool:
        return self.names[index] in self.ledger.skipped

    def without_skipped(self, indices: np.ndarray) -> np.ndarray:
        return np.array([index for index in indices if not self.is_skipped(index)], dtype=int)

    def expect_many_reads(self) -> None:
        """From now on, as many of the files as there is room for are decoded only once."""
        free = shutil.disk_usage(scratch_folder(chosen_scratch())).free
        room = min(_MOST_KEPT_BYTES, _MOST_KEPT_SHARE * free)
        for loader in self.loaders:
            if isinstance(loader, ImageFile):
                room -= 3 * Size.of(loader.size).pixels
                loader.is_read_often = room >= 0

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
                    if self.ledger.is_strict and not any(n not in self.ledger.skipped for n in self.names):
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
    has_made_test_split: bool = False
    task: str = DEFAULT_TASK
    normal: str | None = None
    """The name of the good class, for a task that has one."""

    def counts(self, part: Examples) -> np.ndarray:
        """How many of these examples each class or label has. All have a regression's target."""
        return TASKS[self.task].counts(part.labels, len(self.class_names))

    @property
    def splits(self) -> dict[str, Examples]:
        """Those that hold examples."""
        named = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: part for name, part in named.items() if part}

    def map(self, change: Callable[[Examples], Examples]) -> "Dataset":
        def changed(part: Examples | None) -> Examples | None:
            return (change(part) or None) if part else None

        return replace(
            self, train=change(self.train), validation=changed(self.validation), test=changed(self.test)
        )

    def whole(self) -> Examples:
        """The examples of all the splits, in the order of `splits`."""
        return reduce(add, filter(None, [self.validation, self.test]), self.train)
