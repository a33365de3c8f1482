"""Our own commands, run one after another in a child process, so that stopping them is a signal."""

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

import elastic_keras
from elastic_keras.common.files import scratch_folder
from elastic_keras.errors import ElasticError

_GRACE_SECONDS = 30.0  # for a checkpoint
_BAR = re.compile(r":\s+\d+%\|.*")


class Step(NamedTuple):
    """`words` follow `elastic-keras`. A `budget` is in seconds."""

    title: str
    words: list[str]
    budget: float | None = None


class Activity(Struct, kw_only=True):
    """`line` is the last thing that the command said, and `seconds` are since its step began."""

    state: Literal["running", "stopping", "stopped", "failed", "done"]
    title: str
    line: str
    seconds: float
    budget: float | None


class Child:
    """It starts at once. Each of the `steps` is asked for when the one before has succeeded."""

    def __init__(self, steps: Iterator[Step], on_news: Callable[[], None]) -> None:
        self._on_news = on_news
        self._state: Literal["running", "stopping", "stopped", "failed", "done"] = "running"
        self._step = Step("Starting", [])
        self._line = ""
        self._started = time.monotonic()
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, args=[steps], name="child", daemon=True)
        self._thread.start()

    @property
    def is_busy(self) -> bool:
        return self._state in ("running", "stopping")

    @property
    def activity(self) -> Activity:
        step = self._step
        seconds = time.monotonic() - self._started
        return Activity(
            state=self._state, title=step.title, line=self._line, seconds=seconds, budget=step.budget
        )

    def stop(self) -> None:
        with self._lock:
            if self._state != "running":
                return
            self._state = "stopping"
            if self._process:
                self._process.terminate()
                deadline = threading.Timer(_GRACE_SECONDS, self._process.kill)
                deadline.daemon = True
                deadline.start()
        self._on_news()

    def wait(self) -> None:
        self._thread.join()

    def _run(self, steps: Iterator[Step]) -> None:
        try:
            succeeded = all(map(self._take, steps))
        except (ElasticError, OSError) as error:
            self._line = str(error)
            succeeded = False
        with self._lock:
            self._state = "done" if succeeded else "stopped" if self._state == "stopping" else "failed"
        self._on_news()

    def _take(self, step: Step) -> bool:
        with self._lock:
            if self._state != "running":
                return False
            self._step = step
            self._line = ""
            self._started = time.monotonic()
            process = self._process = _start(step.words)
        self._on_news()
        assert process.stderr
        with process:
            for line in filter(None, map(str.strip, process.stderr)):
                if line.startswith("error: "):
                    self._line = (line.removeprefix("error: ") + "\n" + process.stderr.read()).strip()
                elif not line.startswith("warning: "):  # the run's result has those
                    self._line = _BAR.sub("", line)
                    self._on_news()
        return process.returncode == 0


def _start(words: list[str]) -> "subprocess.Popen[str]":
    """Python imports from its working folder first, so that must not be the user's."""
    paths = [str(Path(elastic_keras.__file__).parents[1]), os.environ.get("PYTHONPATH")]
    return subprocess.Popen(
        [sys.executable, "-m", elastic_keras.__name__, *words],
        cwd=scratch_folder(),
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths)), "PYTHONIOENCODING": "utf-8"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    )
