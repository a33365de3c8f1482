"""Run contestants, each in a process of its own, and tune the baselines. Nothing finished runs twice."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.commands import busy_neighbour
from benchmarks.tasks import Folders, Task
from elastic_keras.device import memory
from elastic_keras.planning import profiles
from elastic_keras.runs.results import read_result

Row = dict[str, Any]
_FIRST_RATES = {"full": (5e-4, 2), "last_stage": (4e-3, 2), "paper": (1e-2, 3)}  # each with its grid's factor
_MOST_RATES = 5
_TUNED_RATES = {  # what `Arena.search` found for ResNet50; on EuroSAT and Pet, for ResNet18 too
    "eurosat": {"full": 1e-3, "last_stage": 4e-3, "paper": 1e-2},
    "sign_digits": {"full": 5e-4, "last_stage": 4e-3},
    "coffee_leaf": {"full": 1e-3, "last_stage": 2e-3},
    "solar_cells": {"full": 2.5e-4, "last_stage": 4e-3},
    "pet": {"full": 2.5e-4, "last_stage": 1e-3, "paper": 1e-2},
}
SHORT_EPOCHS = 3
_KEPT = (
    *("train_seconds", "test_accuracy", "test_loss", "test_examples", "peak_rss_mb", "phases", "rounds"),
    *("train_examples", "backbone_tensors_trained", "yardstick_estimated", "stop_reason", "chosen"),
    *("estimated_accuracy", "rungs", "depths", "test_balanced_accuracy"),
    *("test_mean_average_precision", "test_mean_absolute_error", "test_calibration_error", "candidates"),
)


@dataclass(frozen=True)
class Arena:
    folders: Folders
    tune: bool = False

    def once(self, name: str, measure: Callable[[], Row]) -> Row:
        file = self.folders.work / "runs" / f"{name}.json"
        if not file.exists():
            print(f"== {name}", flush=True)
            row = measure()
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(row))
        return json.loads(file.read_text())

    def stock(self, name: str, scheme: str, onednn: bool, **flags: Any) -> Row:
        def measure() -> Row:
            with tempfile.TemporaryDirectory() as scratch:
                out = Path(scratch) / "result.json"
                words = ["benchmarks.stock", scheme, *_words(out=out, **flags)]
                watched = _watch(words, {"TF_ENABLE_ONEDNN_OPTS": str(int(onednn))})
                return {**json.loads(out.read_text()), **watched}

        return self.once(name, measure)

    def ours(self, name: str, **flags: Any) -> Row:
        """Beside the command's flags: a `variant`, and `busy_after`, in seconds of training."""
        variant, busy_after = flags.pop("variant", None), flags.pop("busy_after", None)

        def measure() -> Row:
            with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:

                def on_line(line: str) -> None:
                    if busy_after is not None and line.startswith("Plan:"):
                        stack.enter_context(busy_neighbour(busy_after))

                out = Path(scratch) / "run"
                words = _words(**{"out": out, "profile_dir": self.folders.work / "profiles", **flags})
                program = ["benchmarks.variants", variant] if variant else ["elastic_keras", "train"]
                watched = _watch([*program, *words], {}, on_line)
                result = read_result(out)
                model = {key: result["settings"][key] for key in ("model", "input_size")}
                return {**{key: result[key] for key in _KEPT}, **model, **watched}

        return self.once(name, measure)

    def profile(self, model: str, side: int, **flags: Any) -> Row:
        """Made in a process of its own, so that no run's peak memory includes it."""
        if side == 224 and flags == {"batch_size": 4}:  # which is the default there
            flags = {}

        def measure() -> Row:
            with tempfile.TemporaryDirectory() as scratch:
                words = _words(model=model, input_size=side, profile_dir=scratch, **flags)
                watched = _watch(["elastic_keras", "profile", *words], {})
                profile = profiles.load(next(Path(scratch).glob("*/*.json")))
                shutil.copytree(scratch, self.folders.work / "profiles", dirs_exist_ok=True)
            return {
                "profile_seconds": profile.profile_seconds,
                "stock_step_seconds": profile.yardstick(),
                "pieces": profile.pieces,
                "litert": profile.litert and vars(profile.litert),
                "bfloat16": profile.bfloat16 and vars(profile.bfloat16),
                **watched,
            }

        return self.once("-".join(map(str, ["profile", model, side, *flags.values()])), measure)

    def onednn(self, task: Task, model: str) -> bool:
        """Whether stock Keras's full step is faster with oneDNN, at this size of image."""
        classes = len(self.folders.whole(task).class_names)
        flags = shape(task, model, self.folders.thinned(task, max(4 * task.batch_size // classes, 1), 1), 1)
        off, on = (
            self.stock(f"tuning-{task.side}px-{model}-onednn-{setting}", "full", setting, **flags)
            for setting in (False, True)
        )
        return bool(on["step_seconds"] < off["step_seconds"])

    def rate(self, task: Task, model: str, scheme: str) -> float:
        return self.search(task, model, scheme) if self.tune else _TUNED_RATES[task.name][scheme]

    def search(self, task: Task, model: str, scheme: str) -> float:
        """The rate that scores best on held-out training images after a short run.

        The search starts with three rates, and goes on for as long as the best is at its edge.
        """
        flags = shape(task, model, self.folders.tuning(task), SHORT_EPOCHS)
        start, factor = _FIRST_RATES[scheme]

        def trial(step: int) -> tuple[float, float]:
            rate = start * factor**step
            name = f"tuning-{task.name}-{model}-{scheme}-{rate:.2e}"
            if scheme == "paper":
                self.profile(model, task.side, batch_size=task.batch_size)
                row = self.ours(name, recipe="paper", learning_rate=rate, **flags)
            else:
                row = self.stock(name, scheme, self.onednn(task, model), learning_rate=rate, **flags)
            return row["test_accuracy"], -row.get("test_loss", 0)

        scores = {step: trial(step) for step in (0, 1, -1)}
        while (best := max(scores, key=scores.__getitem__)) in (min(scores), max(scores)):
            if len(scores) == _MOST_RATES:
                break
            further = best + (1 if best > 0 else -1)
            scores[further] = trial(further)
        return start * factor**best


def shape(task: Task, model: str, folder: Path, epochs: int) -> dict[str, Any]:
    """The flags that a baseline takes from its task."""
    return {
        "dataset": folder,
        "model": model,
        "input_size": task.side,
        "batch_size": task.batch_size,
        "num_epochs": epochs,
    }


def _watch(words: list[str], env: dict[str, str], on_line: Callable[[str], None] = lambda _: None) -> Row:
    """Run a module, and sample the memory that it holds outside files."""
    command, start = [sys.executable, "-m", *words], time.perf_counter()
    with psutil.Popen(command, env={**os.environ, **env}, stderr=subprocess.PIPE, text=True) as process:

        def relay() -> None:
            for line in process.stderr:
                print(line, end="", file=sys.stderr, flush=True)
                on_line(line)

        (reader := threading.Thread(target=relay)).start()
        peak = 0
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, memory.used(process))
            time.sleep(0.02)
        reader.join()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {"peak_own_mb": round(peak / 2**20, 1), "command_seconds": time.perf_counter() - start}


def _words(**flags: Any) -> list[str]:
    return [word for name, value in flags.items() for word in (f"--{name}", str(value))]
