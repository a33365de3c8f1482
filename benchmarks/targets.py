"""The project's targets for time and memory, each as a ratio of runs made side by side."""

import tempfile
from functools import partial

from benchmarks.arena import Arena, Row
from benchmarks.commands import printed_by
from benchmarks.contest import SEEDS, baseline, fast, summary
from benchmarks.tasks import COFFEE, EUROSAT, PET, SIGNS, SOLAR


def one_pass(arena: Arena) -> Row:
    """All of Pet with the defaults, against one forward pass over its training images in stock Keras."""
    ours = arena.ours("one-pass-ours", dataset=arena.folders.data_dir / PET.folder)
    folder, onednn = arena.folders.thinned(PET, None, 1), arena.onednn(PET, "resnet50")
    stock = arena.stock("one-pass-stock", "forward", onednn, dataset=folder, model="resnet50", batch_size=4)
    ratio = ours["train_seconds"] / stock["train_seconds"]
    return {"ratio": ratio, "ours": ours, "stock": stock}


def deadlines(arena: Arena) -> Row:
    """Multiples of the first rung's time, with a busy process on every core from halfway."""
    flags = {"dataset": arena.folders.thinned(EUROSAT, None, 1), "input_size": 64}
    found = {}
    first = fast(arena, EUROSAT, "resnet50", 0)["train_seconds"]
    for budget in (round(n * first) for n in (1.5, 4, 10)):
        row = arena.ours(f"deadline-{budget}s", busy_after=budget / 2, budget=budget, **flags)
        found[f"{budget}s"] = {"ratio": row["train_seconds"] / budget, **row}
    return found


def budgets(arena: Arena) -> Row:
    """Budgets of 1, 3 and 10 times the first rung's time."""
    found: Row = {}
    for task in (EUROSAT, SIGNS, COFFEE):
        first = fast(arena, task, "resnet50", 0)["train_seconds"]
        found[task.name] = {
            f"{n}x": fast(arena, task, "resnet50", 0, round(n * first, 1)) for n in (1, 3, 10)
        }
    return found


def solar_cells_in_time(arena: Arena) -> Row:
    """Where the backbone has to change: an eighth of the time that stock Keras takes."""
    arena.profile("resnet50", SOLAR.side)
    stock = baseline(arena, SOLAR, "resnet50", "full", 0)
    budget = round(stock["train_seconds"] / 8, 1)
    return {"stock": stock, "ours": summary([fast(arena, SOLAR, "resnet50", seed, budget) for seed in SEEDS])}


def copies(arena: Arena) -> Row:
    """The estimated accuracy, when each training image has three altered copies."""
    return {
        task.name: arena.ours(
            f"copies-{task.name}", dataset=arena.folders.with_copies(task), input_size=task.side
        )
        for task in (EUROSAT, SIGNS, COFFEE)
    }


def pass_rate(arena: Arena) -> Row:
    return arena.once("pass-rate", lambda: printed_by("benchmarks.pass_rate"))


def full_steps(arena: Arena) -> Row:
    def measure(side: int, batch_size: int) -> Row:
        words = ["--input_size", side, "--batch_size", batch_size]
        words += ["--profile_dir", arena.folders.work / "profiles"]
        return printed_by("benchmarks.full_step", *words)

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
    idle = arena.stock("memory-idle", "idle", False, **flags)["peak_rss_mb"]
    ratios["added_ratio"] = (ours["peak_rss_mb"] - idle) / (stock["peak_rss_mb"] - idle)
    return {**ratios, "idle_mb": idle, "ours": ours, "stock": stock}


def memory_limit(arena: Arena) -> Row:
    """With no stored profile, at 224 px: on some of the solar cells, and on all with a longer budget."""

    def run(name: str, per_class: int, budget: int) -> Row:
        with tempfile.TemporaryDirectory() as empty:
            dataset = arena.folders.thinned(SOLAR, per_class, 100)
            row = arena.ours(name, dataset=dataset, budget=budget, memory_limit="1.2GB", profile_dir=empty)
        return {"ratio": row["peak_own_mb"] * 2**20 / 1.2e9, **row}

    return {"some": run("memory-limit", 200, 150), "all": run("memory-limit-all", 1000, 450)}


def scaling(arena: Arena) -> Row:
    """The defaults on EuroSAT's training images, and on ten copies of them."""
    one, ten = (
        arena.ours(f"scaling-{n}", dataset=arena.folders.repeated(EUROSAT, n), input_size=64) for n in (1, 10)
    )
    return {
        "time_ratio": ten["train_seconds"] / one["train_seconds"],
        "memory_ratio": ten["peak_own_mb"] / one["peak_own_mb"],
        "one": one,
        "ten": ten,
    }


def rare_classes(arena: Arena) -> Row:
    """The coffee leaves with two classes cut to eight training images, with and without balancing."""
    flags = {"dataset": arena.folders.with_rare(COFFEE, ["miner", "phoma"], 8), "input_size": COFFEE.side}
    return {mode: arena.ours(f"rare-{mode}", balance=mode, **flags) for mode in ("auto", "off")}


def listing(arena: Arena) -> Row:
    """Listing, hashing, grouping and splitting 10,000 small images, and ten times as many."""

    def measure(count: int) -> Row:
        return printed_by("benchmarks.listing", arena.folders.patches(PET, count))

    few, many = (arena.once(f"listing-{count}", partial(measure, count)) for count in (10_000, 100_000))
    return {
        **{f"{key}_ratio": many[key] / few[key] for key in ("seconds", "memory_mb")},
        "few": few,
        "many": many,
    }


TARGETS = {
    f.__name__: f
    for f in (
        one_pass,
        budgets,
        solar_cells_in_time,
        copies,
        scaling,
        pass_rate,
        rare_classes,
        listing,
        deadlines,
        memory_limit,
        peak_memory,
        full_steps,
    )
}
