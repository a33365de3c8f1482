"""Power sensors. None of them measures at the wall, so each says what it covers."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elastic_keras.device.boards import command_output, read

# Matched by their whole names: VIN_SYS_5V0 is only a part.
_TOTAL_RAILS = ("POM_5V_IN", "VDD_IN", "VIN")
_RAPL_SECONDS = 0.05  # its counters move only every millisecond or so
_PARTS_OF_OTHER_RAILS = ("VDDQ_VDD2_1V8AO",)


@dataclass(frozen=True)
class Meter:
    """`watts` gives the present power. It may raise, or return None, when there is no reading."""

    source: str
    watts: Callable[[], float | None]


def counted_rails(names: list[str]) -> list[str]:
    """A Jetson's total rail if it has one, and otherwise the rails that add up to the module."""
    totals = [name for name in names if name in _TOTAL_RAILS]
    return totals[:1] or [name for name in names if name not in ("", "NC", *_PARTS_OF_OTHER_RAILS)]


def ina3221(root: Path) -> Meter | None:
    """Jetson, in the layouts of L4T 32 and of 34 and later. A rail is its files' product times a factor."""
    drivers = root / "sys/bus/i2c/drivers"
    rails: dict[str, tuple[list[Path], float]] = {}
    for folder in sorted(drivers.glob("ina3221x/*/iio*device*")):
        for n in range(3):
            rails[read(folder / f"rail_name_{n}")] = [folder / f"in_power{n}_input"], 1e-3
    for folder in sorted(drivers.glob("ina3221/*/hwmon/hwmon*")):
        for n in range(1, 4):
            rails[read(folder / f"in{n}_label")] = [folder / f"in{n}_input", folder / f"curr{n}_input"], 1e-6
    for folder in sorted(drivers.glob("ina238/*/hwmon/hwmon*")):
        rails["VIN"] = [folder / "power1_input"], 1e-6
    names = counted_rails(list(rails))

    def watts() -> float:
        total = 0.0
        for files, product in (rails[name] for name in names):
            for file in files:
                product *= float(read(file))
            total += product
        return total

    return Meter(f"Jetson rails {' + '.join(names)}", watts) if names else None


def pi_pmic() -> Meter:
    """Pi 5. Currents and voltages are paired by rail name. USB and conversion loss are not included."""

    def watts() -> float | None:
        lines = re.findall(
            r"(\w+)_([AV]) \w+\(\d+\)=([\d.]+)[AV]", command_output("vcgencmd", "pmic_read_adc")
        )
        found = {(rail, unit): float(value) for rail, unit, value in lines}
        powers = [amps * found[rail, "V"] for (rail, unit), amps in found.items() if unit == "A"]
        return sum(powers) if powers else None

    return Meter("Raspberry Pi PMIC rails, without USB", watts)


def rapl(root: Path, now: Callable[[], float] = time.monotonic) -> Meter | None:
    """Intel and AMD packages. The counters wrap, and are often readable by root alone."""
    zones = sorted((root / "sys/class/powercap").glob("intel-rapl:*"))
    zones = [zone for zone in zones if read(zone / "name").startswith("package-")]
    if not zones:
        return None

    def counters() -> list[int]:
        return [int(read(zone / "energy_uj")) for zone in zones]

    then = now()
    before = counters()
    latest = None
    time.sleep(2 * _RAPL_SECONDS)  # the first reading needs an interval

    def watts() -> float | None:
        """Asked again too soon, it repeats itself."""
        nonlocal then, before, latest
        if (seconds := now() - then) >= _RAPL_SECONDS:
            after = counters()
            microjoules = sum(
                new - old + (int(read(zone / "max_energy_range_uj")) if new < old else 0)
                for zone, old, new in zip(zones, before, after, strict=True)
            )
            then = then + seconds
            before = after
            latest = microjoules / 1e6 / seconds
        return latest

    return Meter("RAPL processor packages", watts)


def nvml_devices() -> tuple[Any, list[Any]]:
    import pynvml

    pynvml.nvmlInit()
    return pynvml, [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]


def nvml() -> Meter | None:
    library, devices = nvml_devices()
    if not devices:
        return None
    return Meter("NVML GPUs", lambda: sum(map(library.nvmlDeviceGetPowerUsage, devices)) / 1e3)


def working(find: Callable[[], Meter | None]) -> Meter | None:
    """The meter, if a real reading succeeds. On an Orin, NVML starts and then supports nothing."""
    try:
        meter = find()
        return meter if meter and (meter.watts() or 0) > 0 else None
    except Exception:  # whatever a driver or its library raises, it means that there is no such sensor
        return None


def together(meters: list[Meter]) -> Meter:
    def watts() -> float | None:
        readings = [meter.watts() for meter in meters]
        return None if None in readings else sum(filter(None, readings))

    return Meter(" + ".join(meter.source for meter in meters), watts)
