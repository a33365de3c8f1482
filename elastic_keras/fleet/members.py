"""Read the profiles that the user names, and check that they measure the same work."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from elastic_keras.errors import ElasticError
from elastic_keras.planning import profiles
from elastic_keras.planning.profiles import Profile

_WORKLOAD = {
    "input_shapes": "input shape",
    "batch_size": "batch size",
    "yardstick_batch_size": "yardstick's batch size",
    "kernels": "kernels",
    "xla": "XLA setting",
}

Devices = dict[str, list[Profile]]


def read_fleet(paths: Sequence[str]) -> dict[str, Devices]:
    """By clock setting, and then by device. A folder stands for the profiles in and under it."""
    found: dict[Path, Profile] = {}
    for given in (Path(path).expanduser() for path in paths):
        for path in sorted(given.rglob("*.json")) if given.is_dir() else [given]:
            if not path.exists():
                raise ElasticError(f"There is no profile {path}. Check the path.")
            profile = profiles.load(path)
            if not profile.pool:
                found[path.resolve()] = profile
            elif not given.is_dir():
                raise ElasticError(f"{path} is a pooled profile. Give the boards' own.")
    if len({profile.conditions.device for profile in found.values()}) < 2:
        raise ElasticError(
            f"A fleet needs profiles of two devices or more; got {len(found)} profile(s) of one or none. "
            "Boards without a serial number share a name: give each its own with profile --device_name."
        )
    _check_workload(found)
    settings: dict[str, Devices] = defaultdict(lambda: defaultdict(list))
    for profile in found.values():
        settings[_setting(profile)][profile.conditions.device].append(profile)
    return {setting: dict(sorted(devices.items())) for setting, devices in sorted(settings.items())}


def _setting(profile: Profile) -> str:
    mode = profile.conditions.power_mode
    clocks = profile.conditions.clocks
    return "; ".join(filter(None, [mode and f"power mode {mode}", clocks])) or "clocks not known"


def _check_workload(found: dict[Path, Profile]) -> None:
    (first_path, first), *others = found.items()
    for path, other in others:
        pairs = {
            label: (getattr(first.conditions, name), getattr(other.conditions, name))
            for name, label in _WORKLOAD.items()
        }
        differences = [
            f"the {label} is {a} in one and {b} in the other" for label, (a, b) in pairs.items() if a != b
        ]
        same_graph = first.conditions.fingerprint == other.conditions.fingerprint
        if not same_graph and (first.model != other.model or not differences):
            described = [
                f"{p.model} ({p.conditions.fingerprint}, Keras {p.conditions.keras})" for p in (first, other)
            ]
            differences.insert(0, "the model is {} in one and {} in the other".format(*described))
        if same_graph and _outline(first) != _outline(other):
            differences.append("they list different layers, tensors or steps")
        if differences:
            raise ElasticError(
                f"{first_path} and {path} are profiles of different workloads: {'; '.join(differences)}. "
                "Profile every board with the same flags."
            )


def _outline(profile: Profile) -> tuple[int, int, list[str]]:
    return len(profile.layers), len(profile.tensors), [step.kind for step in profile.steps]
