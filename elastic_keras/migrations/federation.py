"""A federated server's progress, as its checkpoints hold it. Version 1 carried no number."""

import zlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from elastic_keras.heads.head import Head, HeldOut
from elastic_keras.heads.linear import Linear
from elastic_keras.heads.scaling import Scaling, Widths
from elastic_keras.heads.statistics import Statistics
from elastic_keras.heads.tuning import Tuning
from elastic_keras.heads.unknown import Novelty
from elastic_keras.migrations.head_files import pooled_of, projection_of
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.task import Task

Saved = dict[str, Any]


def current_progress(saved: Saved, widths: Callable[[], Widths]) -> Saved:
    """`widths` gives those of the backbone's taps. Without terms, the task is all that was settled."""
    saved = saved if "format_version" in saved else _from_version_1(saved, widths())
    return {"terms": {"task": saved["agreement"]["task_name"]}, **saved}


def _from_version_1(old: Saved, widths: Widths) -> Saved:
    """No board was enrolled then, so each is when it comes back. It was first saved with its agreement."""
    agreement = _agreement(old["agreement"])
    kept = [rung for rung in old["rungs"] if rung["kept"]]
    history = [
        {"round": 0, "seconds": r["seconds"], "validation_accuracy": r["estimated_accuracy"]} for r in kept
    ]
    new = {
        **{name: old[name] for name in ("phases", "rounds", "weights", "importance")},
        "weights_digest": old["digest"],
        "rows": old["boards"],
        "agreement": agreement,
        "training": {"rungs": old["rungs"], "history": history, "stop_reason": old["stop_reason"]},
        "exit_scores": old["exit_scores"] and _held_out(old["exit_scores"]),
        "tested": old["tested"] and _by_board(old["tested"]),
    }
    if head := old["head"]:
        mean, spread = agreement["units"]
        balance = "on" if agreement["balanced"] else "off"
        task = TASKS[agreement["task_name"]].for_counts(agreement["counts"], balance, (spread, mean))
        new["head"] = _head(head, widths, task, agreement["counts"])
        new["origins"] = {kept[-1]["name"]: {name: head[name] for name in ("boards", "moments", "counts")}}
    return new


def _agreement(old: Saved) -> Saved:
    return {
        **{name: old[name] for name in ("classes", "examples", "counts", "balanced")},
        "task_name": old["task"],
        "units": np.repeat(old["units"][:, None], len(old["classes"]), axis=1),
        "ranges": dict(zip(old["range_kinds"], old["ranges"].tolist(), strict=True)),
    }


def _head(old: Saved, widths: Widths, task: Task, counts: np.ndarray) -> Head:
    tuning = Tuning(**old["tuning"])
    totals = old["totals"]
    scaling = Scaling(widths[tuning.used.start : tuning.used.stop], totals["mean"], totals["factor"])
    held = _held_out(old["held"])
    statistics = Statistics.of_pooled(
        projection_of(scaling, totals),
        tuning.of_used(),
        pooled_of(totals, task.class_weights(counts), task),
        old["familiar"] and Novelty(**old["familiar"]),
        held.labels,
    )
    return Head(Linear(old["kernel"], old["bias"]), tuning, held, statistics)


def _by_board(old: Saved) -> Saved:
    boards = np.array(old["boards"], str)
    return {
        name: {"logits": old["logits"][boards == name], "labels": _signed(old["labels"])[boards == name]}
        for name in set(old["boards"])
    }


def _held_out(old: Saved) -> HeldOut:
    """With the photos named as `federation.scored.joined` names them. Their boards were in order."""
    marks = {name: zlib.crc32(part["labels"].tobytes()) for name, part in _by_board(old).items()}
    counts: Counter[str] = Counter(old["boards"])
    names = [f"{board} {marks[board]} {place}" for board, count in counts.items() for place in range(count)]
    return HeldOut(np.array(names, str), old["logits"], _signed(old["labels"]))


def _signed(labels: np.ndarray) -> np.ndarray:
    """Several labels were in unsigned bytes, which cannot mark one as unknown."""
    return labels.astype(np.int8) if labels.dtype == np.uint8 else labels
