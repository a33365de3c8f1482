"""head.npz: what a run keeps of its training images, for `update` and for telling unknown inputs."""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from elastic_keras.common.files import NewerFormatError, parse_document, replacing
from elastic_keras.common.packing import Tree, as_tree, from_tree, put_back, without_arrays
from elastic_keras.errors import ElasticError, brief
from elastic_keras.heads.head import Head
from elastic_keras.heads.scaling import Widths
from elastic_keras.heads.statistics import Statistics
from elastic_keras.heads.unknown import Novelty
from elastic_keras.migrations import head_files
from elastic_keras.runs.results import HEAD, Run
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.task import Task

FORMAT_VERSION = 2
_MOST_UNPACKED_BYTES = 2**31  # ours are not compressed, and so may have any size
_DAMAGE = OSError, EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile


@dataclass(frozen=True, eq=False)
class HeadFile:
    """For each output, `counts` has its training images and `cross_validated` its score."""

    statistics: Statistics
    counts: list[int]
    cross_validated: list[float | None]

    @classmethod
    def of(cls, head: Head | None, task: Task, counts: np.ndarray | None = None) -> "HeadFile | None":
        """`counts` are needed where some images have no row. None for a model that has no solved head."""
        if head is None or head.statistics is None:
            return None
        if counts is None:
            counts = task.counts(head.statistics.labels, len(head.linear.bias))
        return cls(
            head.statistics, counts.tolist(), task.by_output(head.held_out.logits, head.held_out.labels)
        )

    def write(self, folder: Path) -> None:
        arrays: dict[str, Any] = {}
        about = {"format_version": FORMAT_VERSION, **without_arrays(as_tree(self), arrays)}
        with replacing(folder / HEAD) as partial, partial.open("wb") as file:
            np.savez(file, about=np.frombuffer(json.dumps(about).encode(), np.uint8), **arrays)

    @classmethod
    def read(cls, run: Run) -> "HeadFile":
        with _opened(run.folder) as (about, arrays):
            if about["format_version"] == 1:
                return cls(*head_files.from_version_1(about, arrays, TASKS[run.result.task]))
            return from_tree(_with_arrays(about, arrays, ""), cls)


def read_novelty(folder: Path) -> Novelty | None:
    """None for a run that has no such record. It reads nothing else."""
    if not (folder / HEAD).exists():
        return None
    with _opened(folder) as (about, arrays):
        if about["format_version"] == 1:
            return head_files.novelty_of_version_1(about, arrays)
        novelty = _with_arrays(about, arrays, "statistics/novelty/")["statistics"]["novelty"]
        return from_tree(novelty, Novelty) if novelty else None


def read_widths(folder: Path) -> Widths | None:
    """Of the head's depths. None for a run that has no such record."""
    if not (folder / HEAD).exists():
        return None
    with _opened(folder) as (about, _):
        return (
            head_files.widths_of_version_1(about)
            if about["format_version"] == 1
            else about["statistics"]["widths"]
        )


def _with_arrays(about: Tree, arrays: Any, prefix: str) -> Tree:
    for name in arrays:
        if name.startswith(prefix) and name != "about":
            put_back(about, name, arrays[name])
    return about


@contextmanager
def _opened(folder: Path) -> Iterator[tuple[Tree, Any]]:
    """Yields the fields that are not arrays, and the arrays by name, each of which is read when asked for."""
    path = folder / HEAD
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            unpacked = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            if unpacked > max(_MOST_UNPACKED_BYTES, path.stat().st_size):
                raise ValueError("it unpacks to more than 2 GB")
            text = arrays["about"].tobytes()
            yield parse_document(io.BytesIO(text), len(text), FORMAT_VERSION, f"file {path}"), arrays
    except NewerFormatError:
        raise
    except _DAMAGE as error:
        raise ElasticError(
            f"{path} is damaged: {brief(error)}. Restore it from a copy. Or remove it: the model works "
            "without it, but can then neither be updated nor tell unknown images."
        ) from error
