"""head.npz: what a run keeps of its training images, for `update` and for telling unknown inputs."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from elastic_keras.common.packing import Tree, as_tree, from_tree
from elastic_keras.heads.head import Head
from elastic_keras.heads.scaling import Widths
from elastic_keras.heads.statistics import Statistics
from elastic_keras.heads.unknown import Novelty
from elastic_keras.migrations import head_files
from elastic_keras.runs import archives
from elastic_keras.runs.results import HEAD, Run
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.task import Task

FORMAT_VERSION = 2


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
        archives.write(folder / HEAD, FORMAT_VERSION, as_tree(self))

    @classmethod
    def read(cls, run: Run) -> "HeadFile":
        with _opened(run.folder) as (about, arrays):
            if about["format_version"] == 1:
                return cls(*head_files.from_version_1(about, arrays, TASKS[run.result.task]))
            return from_tree(archives.with_arrays(about, arrays), cls)


def read_novelty(folder: Path) -> Novelty | None:
    """None for a run that has no such record. It reads nothing else."""
    if not (folder / HEAD).exists():
        return None
    with _opened(folder) as (about, arrays):
        if about["format_version"] == 1:
            return head_files.novelty_of_version_1(about, arrays)
        novelty = archives.with_arrays(about, arrays, "statistics/novelty/")["statistics"]["novelty"]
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


def _opened(folder: Path) -> AbstractContextManager[tuple[Tree, Any]]:
    without_it = "the model works without it, but can then neither be updated nor tell unknown images"
    return archives.opened(folder / HEAD, FORMAT_VERSION, without_it)
