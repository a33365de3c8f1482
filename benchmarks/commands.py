"""Run a program as a user would, and time it from outside. Nothing here imports TensorFlow."""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import psutil
from huggingface_hub.constants import HF_HOME
from msgspec.structs import replace

from benchmarks.rows import CHECKOUT, Measures

_SECONDS_BETWEEN_SAMPLES = 0.1
_MB = 2**20


@dataclass(frozen=True)
class Runner:
    """`cache` stands for the user's cache folder, less the weights. `code` is the folder of the package."""

    cache: Path
    code: Path = CHECKOUT

    def on_new_machine(self) -> "Runner":
        shutil.rmtree(self.cache, ignore_errors=True)
        return self

    def train(self, data: Path, *flags: object, out: Path | None = None) -> Measures:
        """`elastic-keras train`. The run's folder is kept only if `out` is given."""
        with tempfile.TemporaryDirectory() as scratch:
            run = out or Path(scratch, "run")
            outside = self.module("elastic_keras", "train", "--dataset", data, *flags, "--out", run)
            return _with(_measures_of(run), outside)

    def train_in_turns(self, baton: Path, seconds: float, data: Path, *flags: object) -> Measures:
        """See `in_turns.py`. Nothing is measured from outside, where the others' turns would count."""
        with tempfile.TemporaryDirectory() as scratch:
            run = Path(scratch, "run")
            self.module(
                "benchmarks.in_turns", baton, seconds, "train", "--dataset", data, *flags, "--out", run
            )
            return _measures_of(run)

    def update(self, parent: Path, data: Path) -> Measures:
        with tempfile.TemporaryDirectory() as scratch:
            run = Path(scratch, "run")
            outside = self.module("elastic_keras", "update", parent, "--dataset", data, "--out", run)
            return _with(_measures_of(run), outside)

    def script(self, name: str, *words: object) -> Measures:
        """One of our own modules, which writes its measures to the file that is its first argument."""
        return self.script_in(Path(sys.executable), name, *words)

    def script_in(self, python: Path, name: str, *words: object) -> Measures:
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "measures.json")
            outside = self.module(f"benchmarks.{name}", file, *words, python=python)
            return _with(msgspec.json.decode(file.read_bytes(), type=Measures), outside)

    def module(self, *words: object, python: Path = Path(sys.executable)) -> Measures:
        """In an empty folder, where it finds no profiles."""
        self.cache.mkdir(parents=True, exist_ok=True)
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join([str(self.code), str(CHECKOUT)]),
            "XDG_CACHE_HOME": str(self.cache),
            "HF_HOME": HF_HOME,
        }
        with tempfile.TemporaryDirectory() as folder:
            return _timed([str(python), "-m", *map(str, words)], folder, environment)


def _measures_of(run: Path) -> Measures:
    """From the documented fields of result.json, which are the same in every release."""
    fields = json.loads((run / "result.json").read_text("utf-8"))
    fields["history"] = [row for row in fields["history"] if "test_accuracy" in row and "test_loss" in row]
    fields["validation_map50"] = fields.get("validation_scores", {}).get("map50")
    fields["learning_rate"] = fields["chosen"].get("learning_rate")
    fields.update({name: fields["settings"][name] for name in ("model", "input_size", "budget")})
    return msgspec.convert({name: value for name, value in fields.items() if value is not None}, Measures)


def _with(own: Measures, outside: Measures) -> Measures:
    return replace(
        own, command_seconds=outside.command_seconds, peak_mb=outside.peak_mb, other_cores=outside.other_cores
    )


def _timed(command: list[str], folder: str, environment: dict[str, str]) -> Measures:
    others_before = _seconds_of_other_programs()
    start = time.perf_counter()
    process = psutil.Popen(command, cwd=folder, env=environment)
    samples = [0]
    ended = threading.Event()

    def sample() -> None:
        while not ended.wait(_SECONDS_BETWEEN_SAMPLES):
            with suppress(psutil.Error):
                samples.append(sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]))

    threading.Thread(target=sample, daemon=True).start()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    ended.set()
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    # The kernel knows the true peak of one process. The samples add up processes that run at the same time.
    peak = max(usage.ru_maxrss * 1024, *samples)
    others = (_seconds_of_other_programs() - others_before) / seconds
    return Measures(command_seconds=seconds, peak_mb=round(peak / _MB, 1), other_cores=round(others, 2))


def _seconds_of_other_programs() -> float:
    everyone = psutil.cpu_times()
    ours = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return everyone.user + everyone.nice + everyone.system - sum(u.ru_utime + u.ru_stime for u in ours)
