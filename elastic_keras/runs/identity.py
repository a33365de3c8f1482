"""What must be the same for a run to carry on from a checkpoint."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from elastic_keras.errors import ElasticError, some
from elastic_keras.runs.settings import Settings

PART = "identity"
# These settings do not change what is learnt. What the memory limit allowed is among the recorded choices.
INCIDENTAL = {"cache_dir", "checkpoint_every", "profile_dir", "resume", "save_model", "watts"}
INCIDENTAL |= {"memory_limit", "num_classes"}
# These tell one experiment's run from another's, but may change when a run is resumed.
_FREE = INCIDENTAL | {"data_dir", "device_name", "original", "out", "run_name", "save_txt", "test_every"}
_PATHS = ("dataset", "model", "weights")


def setting_differences(then: dict[str, Any], settings: Settings) -> list[str]:
    """Files may have moved, so only their names count here. Their content is compared later."""

    then = {**asdict(Settings()), **then}  # an earlier release lacked some flags
    chosen = {"model"} if settings.auto_model else set()
    chosen |= {"input_size"} if settings.auto_size else set()

    def comparable(name: str, value: Any) -> Any:
        return Path(value).absolute().name if name in _PATHS and value else value

    def shown(value: Any) -> str:
        return "not given" if value is None else f"{value:g}" if isinstance(value, float) else str(value)

    return [
        f"--{name} was {shown(then.get(name))}, is now {shown(now)}"
        for name, now in settings.recorded().items()
        if name not in _FREE | chosen and (name, now) != ("input_size", None)
        if comparable(name, then.get(name)) != comparable(name, now)
    ]


def data_differences(then: dict[str, dict[str, list]], now: dict[str, dict[str, list]]) -> list[str]:
    """Between two outlines of a data set."""
    found = []
    for split in {**then, **now}:
        old, new = then.get(split, {}), now.get(split, {})
        for name in sorted({*old, *new}):
            if (before := old.get(name, [0])) != (after := new.get(name, [0])):
                counted = f"were {before[0]}, are now {after[0]}"
                found.append(
                    f"the {split} images of '{name}' {'have changed' if before[0] == after[0] else counted}"
                )
    return found


def refuse(differences: list[str], folder: Path, what: str) -> None:
    if differences:
        raise ElasticError(
            f"Cannot resume {folder} with different {what}: {some(differences, 4)}. "
            "Undo the change, or start afresh with another --out."
        )
