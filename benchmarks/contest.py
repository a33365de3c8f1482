"""Accuracy against time: the contestants on each task, and training with techniques taken out."""

import math
import statistics
from typing import Any

from benchmarks.arena import SHORT_EPOCHS, Arena, Row, shape
from benchmarks.tasks import EUROSAT, Task

SEEDS = (0, 1, 2)
Table = dict[str, Any]


def summary(rows: list[Row]) -> Row:
    """Means over seeds. `error` comes from the test split's size, and `spread` is between seeds."""
    accuracies = [row["test_accuracy"] for row in rows]
    accuracy = statistics.mean(accuracies)
    return {
        "accuracy": accuracy,
        "error": math.sqrt(accuracy * (1 - accuracy) / rows[0]["test_examples"]),
        "spread": statistics.stdev(accuracies) if rows[1:] else None,
        "seconds": statistics.mean(row["train_seconds"] for row in rows),
        "peak_rss_mb": max(row["peak_rss_mb"] for row in rows),
        "runs": rows,
    }


def fast(arena: Arena, task: Task, model: str, seed: int, budget: float | None = None, **change: Any) -> Row:
    """`change` is other flags, or a `variant`. Without a budget, there is no profile on disk."""
    name = "-".join(map(str, [task.name, model, "fast", budget or "default", *change.values(), seed]))
    flags = {"dataset": arena.folders.final(task), "model": model, "input_size": task.side, "seed": seed}
    more = {"budget": budget} if budget else {"profile_dir": arena.folders.work / "no-profiles"}
    return {**arena.ours(name, **flags, **change, **more), "budget": budget}


def share_of_stock(arena: Arena, task: Task, model: str, seed: int, share: float) -> float:
    return round(share * baseline(arena, task, model, "full", seed)["train_seconds"], 1)


def baseline(arena: Arena, task: Task, model: str, scheme: str, seed: int) -> Row:
    epochs = SHORT_EPOCHS if scheme == "last_stage" else task.epochs
    flags = {**shape(task, model, arena.folders.final(task), epochs), "seed": seed}
    name = f"{task.name}-{model}-{scheme}-{seed}"
    if scheme != "probe":
        flags["learning_rate"] = arena.rate(task, model, scheme.removesuffix("_bfloat16"))
    if scheme == "paper":
        arena.profile(model, task.side, batch_size=task.batch_size)
        row = arena.ours(name, recipe="paper", **flags)
    else:
        row = arena.stock(name, scheme, onednn := arena.onednn(task, model), **flags)
        row["onednn"] = onednn
    return {**row, "epochs": epochs, "learning_rate": flags.get("learning_rate")}


def race(arena: Arena, task: Task, model: str = "resnet50") -> Table:
    """Seed by seed, so that the machine's drift hits all alike. The cheaper baselines run once."""
    rows: dict[str, list[Row]] = {}
    for seed in SEEDS:
        rows.setdefault("fast", []).append(fast(arena, task, model, seed))
        for scheme in ["full", "probe", "last_stage"] if seed == 0 else ["full"]:
            rows.setdefault(scheme, []).append(baseline(arena, task, model, scheme, seed))
    return {name: summary(found) for name, found in rows.items()}


def other_baselines(arena: Arena, task: Task = EUROSAT, model: str = "resnet50") -> Table:
    """What we may use, stock Keras may too."""
    schemes = ["full_bfloat16"] * bool(arena.profile(model, task.side).get("bfloat16")) + ["paper"]
    return {scheme: summary([baseline(arena, task, model, scheme, 0)]) for scheme in schemes}


def ablation(arena: Arena, task: Task = EUROSAT, model: str = "resnet18") -> Table:
    """Of training in place. All have an eighth of stock's time, which is too little to train everything."""
    names = ["everything", "no_cache", "no_head_fit", "plain_adam"]
    if arena.profile(model, task.side).get("bfloat16"):
        names.append("float32")
    changes = {name: {"variant": name} for name in names}
    changes["stock_kernels"] = {"variant": "everything", "kernels": "stock"}
    rows = []
    for seed in SEEDS:
        budget = share_of_stock(arena, task, model, seed, 1 / 8)
        rows.append(
            {name: fast(arena, task, model, seed, budget, **change) for name, change in changes.items()}
        )
    return {name: summary([row[name] for row in rows]) for name in changes}
