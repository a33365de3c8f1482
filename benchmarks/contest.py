"""Accuracy against time: the contestants on each task, and the fast recipe with techniques taken out."""

import math
import statistics
from typing import Any

from benchmarks.arena import SHORT_EPOCHS, Arena, Row, shape
from benchmarks.tasks import EUROSAT, Task

SEEDS = (0, 1, 2)
SPEED_UPS = (8, 5)  # the fast recipe's stated budgets are stock full training's time over these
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


def fast(arena: Arena, task: Task, model: str, seed: int, speed_up: int | None = None, **change: Any) -> Row:
    """`change` is a `variant`, or `kernels`."""
    arena.profile(model, task.side, **{key: value for key, value in change.items() if key == "kernels"})
    name = "-".join(map(str, [task.name, model, "fast", speed_up or "default", *change.values(), seed]))
    flags = {"dataset": arena.folders.final(task), "model": model, "input_size": task.side, "seed": seed}
    budget = speed_up and round(baseline(arena, task, model, "full", seed)["train_seconds"] / speed_up, 1)
    return {**arena.ours(name, **flags, **change, **({"budget": budget} if budget else {})), "budget": budget}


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


def race(arena: Arena, task: Task, model: str) -> Table:
    """Seed by seed, so that the machine's drift hits all alike. ResNet50 repeats only the headline."""
    rows: dict[str, list[Row]] = {}
    schemes = ["full", "probe", "last_stage", "paper"]
    if arena.profile(model, task.side).get("bfloat16"):  # what we may use, stock Keras may too
        schemes.insert(1, "full_bfloat16")
    for seed in SEEDS if model == "resnet18" or task is EUROSAT else SEEDS[:1]:
        rows.setdefault("fast", []).append(fast(arena, task, model, seed))
        for scheme in schemes if model == "resnet18" or seed == 0 else schemes[:1]:
            rows.setdefault(scheme, []).append(baseline(arena, task, model, scheme, seed))
        for speed_up in SPEED_UPS:
            rows.setdefault(f"fast 1/{speed_up}", []).append(fast(arena, task, model, seed, speed_up))
    return {name: summary(found) for name, found in rows.items()}


def ablation(arena: Arena, task: Task = EUROSAT, model: str = "resnet18") -> Table:
    """All under the contest's shorter budget: at equal time, and with too little of it to train all."""
    names = ["everything", "no_cache", "no_head_fit", "plain_adam", "last_k", "random"]
    if arena.profile(model, task.side).get("bfloat16"):
        names.append("float32")
    changes = {**{name: {"variant": name} for name in names}, "stock_kernels": {"kernels": "stock"}}
    rows = [
        {name: fast(arena, task, model, seed, SPEED_UPS[0], **change) for name, change in changes.items()}
        for seed in SEEDS
    ]
    return {name: summary([row[name] for row in rows]) for name in changes}
