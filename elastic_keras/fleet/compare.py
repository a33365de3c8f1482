"""Compare boards, clock setting by clock setting."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from elastic_keras.errors import ElasticError, some, warn
from elastic_keras.fleet.members import Devices
from elastic_keras.fleet.statistics import Samples, analyse
from elastic_keras.planning.profiles import TIMING_PHASE, Profile
from elastic_keras.records.fleet import ClockSetting, Fleet

FORMAT_VERSION = 1
_FEWEST_SAMPLES = 5
_FEW_SAMPLES = 20
_POWER_SETTLING = 2  # readings, dropped from the start


def _runtime(profile: Profile) -> list[float]:
    return next(step.seconds for step in profile.steps if step.kind == "stock")


def _power(profile: Profile) -> list[float]:
    """Readings while whole steps were timed. A stated power is no reading."""
    telemetry = profile.telemetry
    if not telemetry or telemetry["power_stated"]:
        return []
    return [s["watts"] for s in telemetry["samples"] if s["phase"] == TIMING_PHASE and s.get("watts")][
        _POWER_SETTLING:
    ]


@dataclass(frozen=True)
class Comparison:
    """`content` is that of fleet.json. `samples` are by setting and then by quantity."""

    content: Fleet
    samples: dict[str, dict[str, Samples]]


def compare(fleet: dict[str, Devices], min_percent: float) -> Comparison:
    quantities: dict[str, Callable[[Profile], list[float]]] = {"runtime": _runtime, "power": _power}
    settings = []
    samples: dict[str, dict[str, Samples]] = {}
    for setting, devices in fleet.items():
        samples[setting] = {}
        for quantity, readings in quantities.items():
            found = {
                name: np.concatenate(list(map(readings, profiles))) for name, profiles in devices.items()
            }
            if len(enough := {name: x for name, x in found.items() if len(x) >= _FEWEST_SAMPLES}) > 1:
                samples[setting][quantity] = enough
        analyses = {quantity: analyse(found, min_percent) for quantity, found in samples[setting].items()}
        if "runtime" not in analyses:
            warn(f"At '{setting}' there are too few devices or samples to compare: {some(list(devices))}.")
            continue
        if few := [name for name in devices if len(samples[setting]["runtime"].get(name, ())) < _FEW_SAMPLES]:
            warn(f"{some(few)}: under {_FEW_SAMPLES} timings. For a firm answer, use --samples 100.")
        outliers = sorted({name for analysis in analyses.values() for name in analysis.outliers})
        settings.append(
            ClockSetting(
                setting=setting, outliers=outliers, power=analyses.get("power"), runtime=analyses["runtime"]
            )
        )
    if not settings:
        raise ElasticError(
            f"No two devices have {_FEWEST_SAMPLES} timings at one clock setting. The settings are: "
            f"{some(list(fleet))}. Profile the boards in the same power mode, with --samples 100."
        )
    first = next(iter(next(iter(fleet.values())).values()))[0]
    content = Fleet(
        outliers=sorted({name for setting in settings for name in setting.outliers}),
        devices=sorted({name for devices in fleet.values() for name in devices}),
        model=first.model,
        input_shapes=first.conditions.input_shapes,
        batch_size=first.conditions.yardstick_batch_size,
        min_percent=min_percent,
        settings=settings,
    )
    return Comparison(content, samples)
