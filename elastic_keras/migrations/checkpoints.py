"""Bring the checkpoints of earlier releases into the present format."""

from typing import Any


def from_version_1(parts: dict[str, Any]) -> dict[str, Any]:
    """Version 1 spread the recipe's state over four parts and the recorded choices."""
    head, best, trained = (parts.pop(name, {}) for name in ("head", "best", "trained"))
    choices = parts["session"]["plan"]
    choices["ladder"] = False  # its fast recipe trained in place
    choices["related together"] = False  # its splits went by position in the list of files
    probes = [choices.pop(name) for name in list(choices) if name.startswith("importance")]
    if "result" in parts:
        parts["recipe"] = {
            "result": parts.pop("result"),
            "best": best.pop("score", None) or head.get("score"),
            "weights": trained or best,
            "finished": bool(trained),
            "head": {key: head[key] for key in ("kernel", "bias", "penalty")} if head else None,
            "head_is_fitted": head.get("is_new", False),
            "importance": probes[-1] if probes else None,
        }
    return {"epochs" if name == "spell" else name: part for name, part in parts.items()}
