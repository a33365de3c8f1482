"""Boards on this machine, each a process of its own with a part of one data set."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from elastic_keras.common import console
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.errors import ElasticError
from elastic_keras.federation.access import Address
from elastic_keras.tasks import TASKS


def part_of(data: Dataset, partition: str, number: int, boards: int) -> Dataset:
    """'iid' deals each class out evenly. 'by_class' gives a board whole classes, or ranges of a target.

    Every board gets its share of a good class.
    """
    splits = list(data.splits.values())
    strata = sum(splits[1:], splits[0]).strata
    kinds, ranks = np.unique(strata, return_inverse=True)
    if partition == "by_class" and len(kinds) < boards and data.normal is None:
        raise ElasticError(
            f"{len(kinds)} classes cannot go to {boards} boards. Use fewer, or --partition iid."
        )
    turns = np.argsort(np.lexsort((np.random.default_rng(0).random(len(strata)), strata)))
    owners = ranks * boards // len(kinds) if partition == "by_class" else turns % boards
    if data.normal is not None:
        owners = np.where(strata == data.class_names.index(data.normal), turns % boards, owners)
    ends = np.cumsum([len(split) for split in splits])
    mine = dict(zip(map(id, splits), np.split(owners == number, ends[:-1]), strict=True))
    data = data.map(lambda part: part.subset(np.flatnonzero(mine[id(part)])))
    task = TASKS[data.task]
    if not task.is_one_class:
        return data
    names = [data.class_names[label] for label in kinds[np.unique(ranks[owners == number])]]

    def numbered(part: Examples) -> Examples:
        return replace(part, labels=task.renumbered(part.labels, data.class_names, names))

    return replace(data.map(numbered), class_names=names)


def end_with_parent() -> None:
    """The parent holds this process's standard input open for as long as it lives."""

    def wait() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=wait, daemon=True).start()


@contextmanager
def boards_running(
    count: int,
    partition: str,
    flags: list[str],
    folder: Path,
    address: Address,
    profile: Callable[[], object],
) -> Iterator[Callable[[], None]]:
    """Yields a function that raises if a board has failed with an error, or if all have been killed."""
    profile()  # now, so that the boards do not time each other
    folder.mkdir(parents=True, exist_ok=True)
    console.say(f"Starting {count} boards. Their runs and their logs go to {folder}.")
    processes: dict[Path, subprocess.Popen[bytes]] = {}

    def watch() -> None:
        for log, process in processes.items():
            if (process.poll() or 0) > 0:
                last = log.read_text(errors="replace").strip().splitlines()[-1].removeprefix("error: ")
                raise ElasticError(f"The simulated board {log.stem} has failed: {last}")
        if all(process.returncode for process in processes.values()):
            raise ElasticError(
                "All the simulated boards were killed, perhaps for memory. Use fewer --boards."
            )

    with ExitStack() as stack:
        for number in range(count):
            name = f"board-{number + 1}"
            words = ["federate", "join", str(address), *flags, "--name", name, "--out", str(folder / name)]
            words += ["--part", partition, str(number), str(count)]
            log = folder / f"{name}.log"
            with log.open("w") as output:
                command = [sys.executable, "-m", "elastic_keras", *words]
                process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output)
            processes[log] = stack.enter_context(process)  # leaving it closes its input, and waits
        yield watch
        for process in processes.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(60)
