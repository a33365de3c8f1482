"""A federated server's progress, as its checkpoints hold it. Version 1 carried no number."""

from typing import Any

import numpy as np

Saved = dict[str, Any]


def current_progress(saved: Saved) -> Saved:
    return saved if "format_version" in saved else _from_version_1(saved)


def _from_version_1(old: Saved) -> Saved:
    """No board was enrolled then, so each is when it comes back."""
    unchanged = ("phases", "head_is_trained", "rungs", "rounds", "weights", "importance", "stop_reason")
    return {
        **{name: old[name] for name in unchanged},
        "weights_digest": old["digest"],
        "rows": old["boards"],
        "agreement": old["agreement"] and _agreement(old["agreement"]),
        "head": old["head"] and _head(old["head"]),
        "exit_scores": old["exit_scores"] and _by_board(old["exit_scores"]),
        "tested": old["tested"] and _by_board(old["tested"]),
    }


def _agreement(old: Saved) -> Saved:
    return {
        **{name: old[name] for name in ("classes", "examples", "counts", "balanced")},
        "task_name": old["task"],
        "units": np.repeat(old["units"][:, None], len(old["classes"]), axis=1),
        "ranges": dict(zip(old["range_kinds"], old["ranges"].tolist(), strict=True)),
    }


def _head(old: Saved) -> Saved:
    shared = {
        "layer": {"kernel": old["kernel"], "bias": old["bias"], "depth_weights": old["tuning"]["weights"]},
        "penalty": old["tuning"]["penalty"],
        "counts": old["counts"],
        "sums": {**old["totals"], "examples": old["totals"]["count"]},
        "novelty": old["familiar"],
    }
    return {
        "shared": shared,
        "moments": old["moments"],
        "held": _by_board(old["held"]),
        "boards": old["boards"],
    }


def _by_board(old: Saved) -> Saved:
    """Several labels were in unsigned bytes, which cannot mark one as unknown."""
    boards = np.array(old["boards"], str)
    labels = old["labels"].astype(np.int8) if old["labels"].dtype == np.uint8 else old["labels"]
    return {
        name: {"logits": old["logits"][boards == name], "labels": labels[boards == name]}
        for name in set(old["boards"])
    }
