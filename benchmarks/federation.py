"""Many boards against one machine and against FedAvg; boards of unlike speed; and a thousand boards' sums."""

import signal
import subprocess
import sys
import tempfile
import time
import tracemalloc
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.arena import Arena, Row
from benchmarks.commands import printed_by
from benchmarks.contest import fast
from benchmarks.tasks import EUROSAT, SIGNS, SOLAR, Task
from elastic_keras.federation import messages, shared_head
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.messages import Message
from elastic_keras.heads.scaling import Scaling
from elastic_keras.runs.results import read_result

_BOARDS, _FEDAVG_ROUNDS, _TUNING_ROUNDS, _FEDAVG_RATES = 5, 6, 2, (3e-3, 1e-2, 3e-2, 0.1, 0.3)
_BUDGET, _SLICE = 900, 0.05  # seconds: of the run with rounds, and for which the slow board runs or rests


def _simulate(arena: Arena, task: Task, *flags: Any, slow: str | None = None) -> Row:
    """The board called `slow` is stopped for half of the time."""
    with tempfile.TemporaryDirectory() as out:
        words = ["--dataset", arena.folders.final(task), "--input_size", task.side, "--out", out, *flags]
        words += ["--profile_dir", arena.folders.work / "profiles"]
        command = [sys.executable, "-m", "elastic_keras", "federate", "simulate", *map(str, words)]
        with psutil.Popen(command) as server:
            board = None
            while slow and server.poll() is None:
                with suppress(psutil.Error):
                    board = board or next((p for p in server.children() if slow in p.cmdline()), None)
                for order in (signal.SIGSTOP, signal.SIGCONT):
                    with suppress(psutil.Error):
                        if board:
                            board.send_signal(order)
                    time.sleep(_SLICE)
        if server.returncode:
            raise subprocess.CalledProcessError(server.returncode, command)
        result = read_result(Path(out))
    boards = result["federation"]["boards"]
    return {
        **{
            key: result[key]
            for key in ("test_accuracy", "estimated_accuracy", "train_seconds", "rungs", "federation")
        },
        "test_calibration_error": result["test_calibration_error"],
        "processor_seconds": sum(board["processor_seconds"] for board in boards),
        "bytes": sum(board["bytes_sent"] + board["bytes_received"] for board in boards),
    }


def shared_heads(arena: Arena) -> Row:
    flags = "--boards", _BOARDS, "--partition", "by_class"
    return {
        task.name: {
            "boards": arena.once(f"federated-{task.name}", partial(_simulate, arena, task, *flags)),
            "one_machine": fast(arena, task, "resnet50", 0)["test_accuracy"],
        }
        for task in (SIGNS, EUROSAT)
    }


def fedavg(arena: Arena) -> Row:
    """Its rate is the best on held-out training images after a short run."""

    def run(task: Task, folder: Path, rounds: int, rate: float) -> Row:
        measure = partial(printed_by, "benchmarks.fedavg", folder, task.side, _BOARDS, rounds, rate)
        return arena.once(f"fedavg-{task.name}-{rounds}-{rate}", measure)

    found = {}
    for task in (SIGNS, EUROSAT):
        held_out = arena.folders.tuning(task)
        tried = {rate: run(task, held_out, _TUNING_ROUNDS, rate)["test_accuracy"] for rate in _FEDAVG_RATES}
        rate = max(tried, key=tried.__getitem__)
        final = run(task, arena.folders.final(task), _FEDAVG_ROUNDS, rate)
        found[task.name] = {"learning_rate": rate, **final, "tuning": tried}
    return found


def unlike_boards(arena: Arena) -> Row:
    arena.profile("resnet50", SOLAR.side)
    flags = arena, SOLAR, "--boards", 3
    more = "--budget", _BUDGET, "--augment", "mirror"  # as the baselines do
    rounds = arena.once("federated-rounds", partial(_simulate, *flags, *more, slow="board-3"))
    ends = [[part["seconds"] for part in row["boards"].values()] for row in rounds["federation"]["rounds"]]
    return {
        "spreads": [max(seconds) / min(seconds) - 1 for seconds in ends],
        "rounds": rounds,
        "head_alone": arena.once("federated-head-alone", partial(_simulate, *flags)),
    }


def thousand_boards(arena: Arena) -> Row:
    """One made-up board's sums, with ResNet50's number of features, read and added again and again."""
    rng, widths, count = np.random.default_rng(0), [[28288]], 200
    agreement = Agreement(
        "multiclass", list("0123456789"), 10**6, np.full(10, 10**5), np.array([0.0, 1.0]), {}
    )
    x, rows = (
        rng.random((count, 28288), np.float32),
        {"fitted": np.arange(160), "held": np.arange(160, count)},
    )
    scaling, file = Scaling.of(x, np.arange(count), widths), arena.folders.work / "sums"
    local = shared_head.Local(x, np.arange(count) % 10, rows, widths, agreement)
    size = messages.write(file, local.sums(Message({"scaling": np.stack([scaling.mean, scaling.factor])})))

    def measure(boards: int) -> Row:
        tracemalloc.start()
        adder, start = shared_head.Adder(scaling, agreement, is_trial=False), time.perf_counter()
        for _ in range(boards):
            adder.add(Message.read(file), count)
        peak, resident = tracemalloc.get_traced_memory()[1], psutil.Process().memory_info().rss
        tracemalloc.stop()
        return {"peak_mb": peak / 1e6, "resident_mb": resident / 1e6, "seconds": time.perf_counter() - start}

    return {
        "bytes_per_board": size,
        **{str(n): arena.once(f"adding-{n}", partial(measure, n)) for n in (10, 1000)},
    }


PARTS = {f.__name__: f for f in (shared_heads, fedavg, unlike_boards, thousand_boards)}
