"""Run the commands as a user would, each in a process of its own."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from elastic_keras.runs.results import read_result


def command(*words: Any, cores: int | None = None) -> None:
    pin = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:cores])
    subprocess.run([sys.executable, "-m", "elastic_keras", *map(str, words)], check=True, preexec_fn=pin)


def printed(*words: Any) -> dict[str, Any]:
    """What a command prints with `--format json`."""
    return printed_by("elastic_keras", *words, "--format", "json")


def printed_by(module: str, *words: object) -> dict[str, Any]:
    command = [sys.executable, "-m", module, *map(str, words)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def train(out: Path, *flags: Any) -> dict[str, Any]:
    command("train", "--out", out, *flags)
    return read_result(out)


@contextmanager
def busy_neighbour(after: float = 0) -> Iterator[None]:
    """One spinning process for each core, from `after` seconds on."""
    spinners: list[subprocess.Popen[bytes]] = []

    def start() -> None:
        spinners.extend(
            subprocess.Popen([sys.executable, "-c", "while 1: pass"]) for _ in os.sched_getaffinity(0)
        )

    timer = threading.Timer(after, start)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
