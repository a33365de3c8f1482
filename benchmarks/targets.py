"""The project's targets for time and memory, each as a ratio of runs made side by side."""

import json
import subprocess
import sys
import tempfile

from benchmarks.arena import Arena, Row
from benchmarks.tasks import EUROSAT, PET


def one_pass(arena: Arena) -> Row:
    """All of Pet with the defaults, against one forward pass over its training images in stock Keras."""
    profile = arena.profile("resnet50", 224)
    ours = arena.ours("one-pass-ours", dataset=arena.folders.data_dir / PET.folder)
    folder, onednn = arena.folders.thinned(PET, None, 1), arena.onednn(PET, "resnet50")
    stock = arena.stock("one-pass-stock", "forward", onednn, dataset=folder, model="resnet50", batch_size=4)
    ratio = ours["train_seconds"] / stock["train_seconds"]
    return {"ratio": ratio, "ours": ours, "stock": stock, "profile": profile}


def deadlines(arena: Arena) -> Row:
    """Each budget with a busy process on every core from halfway, and the shortest also without."""
    arena.profile("resnet50", 64)
    flags = {"dataset": arena.folders.thinned(EUROSAT, None, 1), "input_size": 64}
    found = {}
    for budget, busy in ((30, False), (30, True), (60, True)):
        name = f"{budget}s{'-busy' * busy}"
        row = arena.ours(f"deadline-{name}", busy_after=budget / 2 if busy else None, budget=budget, **flags)
        found[name] = {"ratio": row["train_seconds"] / budget, **row}
    return found


def full_steps(arena: Arena) -> Row:
    def measure(side: int, batch_size: int) -> Row:
        words = ["--input_size", side, "--batch_size", batch_size]
        words += ["--profile_dir", arena.folders.work / "profiles"]
        command = [sys.executable, "-m", "benchmarks.full_step", *map(str, words)]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    arena.profile("resnet50", 224)
    arena.profile("resnet50", 64)
    return {
        "224px": arena.once("full-step-224", lambda: measure(224, 4)),
        "64px": arena.once("full-step-64", lambda: measure(64, 32)),
    }


def peak_memory(arena: Arena) -> Row:
    """The paper recipe at rho 0.5, over two selections, against full training with the same optimizer."""
    arena.profile("resnet50", 224)
    flags = {
        "dataset": arena.folders.thinned(PET, 1, 1),
        "model": "resnet50",
        "batch_size": 4,
        "num_epochs": 4,
    }
    ours = arena.ours("memory-ours", recipe="paper", rho=0.5, interval_steps=32, **flags)
    stock = arena.stock("memory-stock", "full", False, optimizer="sgd", **{**flags, "num_epochs": 2})
    ratios = {f"{kind}_ratio": ours[f"peak_{kind}_mb"] / stock[f"peak_{kind}_mb"] for kind in ("rss", "own")}
    return {**ratios, "ours": ours, "stock": stock}


def memory_limit(arena: Arena) -> Row:
    """With no stored profile, and a budget that makes it train behind a cache too."""
    with tempfile.TemporaryDirectory() as empty:
        flags = {"dataset": arena.folders.thinned(PET, None, 6), "rho": 0.04, "profile_dir": empty}
        row = arena.ours("memory-limit", memory_limit="1.5GB", **flags)
    return {"ratio": row["peak_own_mb"] * 2**20 / 1.5e9, **row}


def scaling(arena: Arena) -> Row:
    """One epoch of the fast recipe on EuroSAT's training images, and on ten copies of them."""
    arena.profile("resnet18", 64)
    flags = {"model": "resnet18", "input_size": 64, "num_epochs": 1, "budget": "1h"}
    one, ten = (
        arena.ours(f"scaling-{n}", dataset=arena.folders.repeated(EUROSAT, n), **flags) for n in (1, 10)
    )
    return {
        "time_ratio": ten["train_seconds"] / one["train_seconds"],
        "epoch_ratio": ten["phases"]["training"] / one["phases"]["training"],
        "memory_ratio": ten["peak_own_mb"] / one["peak_own_mb"],
        "one": one,
        "ten": ten,
    }


TARGETS = {f.__name__: f for f in (peak_memory, scaling, deadlines, full_steps, memory_limit, one_pass)}
