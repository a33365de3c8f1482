"""What must be the same for a run to carry on from a checkpoint."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from elastic_keras.backbones.records import DEFAULT_INPUT_SIZE
from elastic_keras.common.declared import flags_of
from elastic_keras.errors import ElasticError, some
from elastic_keras.runs.settings import AUTO, Settings

PART = "identity"
INCIDENTAL = {name for name, flag in flags_of(Settings).items() if flag.on_resume == "no effect"}
_FREE = {"original", "input_shape", "strides", "tiles"} | {
    name for name, flag in flags_of(Settings).items() if flag.on_resume != "keep"
}
_PATHS = ("dataset", "model", "weights")


def setting_differences(then: dict[str, Any], settings: Settings) -> list[str]:
    """Files may have moved, so only their names count here. Their content is compared later."""
    then = {**asdict(Settings()), **then}  # an earlier release lacked some flags
    open_to_change = set(_FREE)
    # A choice that is left open now also fits a run that had the default of version 0.1.0.
    if settings.auto_model and then["model"] == Settings.model:
        open_to_change.add("model")
    if settings.auto_size and then["input_size"] == DEFAULT_INPUT_SIZE:
        open_to_change.add("input_size")
    if settings.input_size is None:
        open_to_change.add("input_size")
    then = _as_typed(then)
    now_typed = _as_typed(settings.recorded())
    return [
        f"--{name} was {_shown(then.get(name))}, is now {_shown(now)}"
        for name, now in now_typed.items()
        if name not in open_to_change and _comparable(name, then.get(name)) != _comparable(name, now)
    ]


def _as_typed(settings: dict[str, Any]) -> dict[str, Any]:
    """With the word 'auto' in place of the two fields that stand for it."""
    typed = dict(settings)
    for name, is_auto in (("model", typed.pop("auto_model")), ("input_size", typed.pop("auto_size"))):
        if is_auto:
            typed[name] = AUTO
    return typed


def _comparable(name: str, value: Any) -> Any:
    return Path(value).absolute().name if name in _PATHS and value else value


def _shown(value: object) -> str:
    if value is None:
        return "not given"
    return f"{value:g}" if isinstance(value, float) else str(value)


def data_differences(then: dict[str, dict[str, list]], now: dict[str, dict[str, list]]) -> list[str]:
    """Between two outlines of a data set."""
    found = []
    for split in {**then, **now}:
        old = then.get(split, {})
        new = now.get(split, {})
        for name in sorted({*old, *new}):
            before = old.get(name, [0])
            after = new.get(name, [0])
            if before[0] != after[0]:
                found.append(f"the {split} images of '{name}' were {before[0]}, are now {after[0]}")
            elif before != after:
                found.append(f"the {split} images of '{name}' have changed")
    return found


def refuse(differences: list[str], folder: Path, what: str) -> None:
    if differences:
        raise ElasticError(
            f"Cannot resume {folder} with different {what}: {some(differences, 4)}. "
            "Undo the change, or start afresh with another --out."
        )
