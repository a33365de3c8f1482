"""Real signals at random moments. `make kills` runs the long version."""

import gc
import glob
import multiprocessing
import os
import random
import signal
import time
from collections import Counter
from pathlib import Path

import pytest
from helpers import RECIPES, train, weights_of

from elastic_keras.session.checkpoints import Checkpoints

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
SLOW_TO_IMPORT = ("runs.run", "recipes.deeper", "recipes.paper", "reports.run_page")


def killable_run(folder, flags):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may be running under nohup
    os.chdir(folder)
    gc.freeze()  # as a command does once it has imported TensorFlow
    train(*flags)


def progress(out):
    """Seconds of work that are safe on the disk, and the phase that the work had come to."""
    if (out / "result.json").exists():
        return float("inf"), "finished"
    found = Checkpoints(out / "checkpoints").read()
    phases = found.parts["session"]["phases"] if found else {}
    return sum(phases.values()), next(reversed(phases), "no checkpoint")


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
def test_runs_that_are_killed_at_random_lose_no_finished_work(small, restless, tmp_path, recipe):
    flags = [*small, *RECIPES[recipe]]
    train(*flags, "--out", "first")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"elastic_keras.{module}" for module in SLOW_TO_IMPORT])

    def start(out):
        more = ["--plan", "first", "--out", out, "--resume", "--checkpoint_every", "0.05s"]
        process = context.Process(target=killable_run, args=(tmp_path, flags + more))
        process.start()
        return process, time.monotonic()

    process, started = start("unbroken")
    process.join()
    length, rng = time.monotonic() - started, random.Random(0)
    wanted, stages, torn, runs = int(os.environ.get("ELASTIC_KERAS_TEST_KILLS", 3)), Counter(), 0, 0
    while stages.total() < wanted or not torn:
        runs += 1
        out, safe, tested_before = Path(f"killed-{runs}"), 0, stages["testing"]
        while True:
            (process, _), kills = start(out), stages.total()
            # Testing starts afresh each time, so it could take all the kills.
            if (kills >= wanted and torn) or stages["testing"] >= tested_before + 2:
                process.join()
                break
            number = SIGNALS[kills % 3] if kills < wanted else signal.SIGKILL
            process.join(rng.uniform(0, 0.6 * length))
            partial = f"{out}/checkpoints/.partial-{process.pid}-*"
            mid_write = number == signal.SIGKILL and (kills % 2 == 0 or kills >= wanted)
            while mid_write and process.is_alive() and not glob.glob(partial):
                time.sleep(0.0005)
            if process.is_alive():
                os.kill(process.pid, number)
            process.join()
            if process.exitcode == 0:
                break
            assert process.exitcode in (-number, 128 + number)
            before, (safe, stage) = safe, progress(out)
            assert safe > before if process.exitcode > 0 else safe >= before
            stages[stage] += 1
            torn += bool(glob.glob(partial))
        assert process.exitcode == 0 and weights_of(out) == weights_of("unbroken")
        assert sorted(os.listdir(out)) == sorted(os.listdir("unbroken"))
    print(
        f"\nKilled {stages.total()} times in {runs} run(s), {torn} during a checkpoint write: {dict(stages)}"
    )
