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
from elastic_keras.federation import wire
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.board_head import LocalFeatures
from elastic_keras.federation.messages import AskSums, Sums
from elastic_keras.federation.photos import Parts
from elastic_keras.federation.totals import BoardTotals
from elastic_keras.heads.equations import Projection
from elastic_keras.heads.scaling import Scaling
from elastic_keras.runs.results import Run

_BOARDS = 5
_FEDAVG_ROUNDS = 6
_TUNING_ROUNDS = 2
_FEDAVG_RATES = (3e-3, 1e-2, 3e-2, 0.1, 0.3)
_BUDGET = 900  # seconds, of the run with rounds
_SLICE = 0.05  # seconds for which the slow board runs or rests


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
        result = Run.open(Path(out)).result.as_fields()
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
    widths = [[28288]]
    count = 200
    agreement = Agreement(
        task_name="multiclass",
        classes=list("0123456789"),
        examples=10**6,
        counts=np.full(10, 10**5),
        units=np.stack([np.zeros(10), np.ones(10)]),
    )
    x = np.random.default_rng(0).random((count, 28288), np.float32)
    local = LocalFeatures(
        x, np.arange(count) % 10, Parts(np.arange(160), np.arange(160, count)), widths, agreement
    )
    moments = local.moments().moments
    projection = Projection.of(Scaling.of_moments(moments, widths))
    file = arena.folders.work / "sums"
    size = wire.write(file, local.sums(AskSums(moments, [1.0])))

    def measure(boards: int) -> Row:
        tracemalloc.start()
        totals = BoardTotals(projection, agreement)
        start = time.perf_counter()
        for _ in range(boards):
            totals.add(wire.read(file, Sums), count)
        peak = tracemalloc.get_traced_memory()[1]
        resident = psutil.Process().memory_info().rss
        tracemalloc.stop()
        return {"peak_mb": peak / 1e6, "resident_mb": resident / 1e6, "seconds": time.perf_counter() - start}

    return {
        "bytes_per_board": size,
        **{str(n): arena.once(f"adding-{n}", partial(measure, n)) for n in (10, 1000)},
    }


PARTS = {f.__name__: f for f in (shared_heads, fedavg, unlike_boards, thousand_boards)}
