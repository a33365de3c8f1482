"""Find this device's sensors, and read them. One that fails is left out of that reading."""

import math
import mmap
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from elastic_keras.device import boards, power, tegrastats
from elastic_keras.device.boards import command_output, read

STATED = "stated with --watts, not measured"
_PI_FLAGS = ("under-voltage", "a capped frequency", "throttling", "the soft temperature limit")
_SLOWING_DEVICES = (
    "cpufreq",
    "devfreq",
    "thermal-cpufreq",
    "thermal-devfreq",
    "cpu-balanced",
    "gpu-balanced",
)


class Sensors:
    """`root` is where /sys and /proc are looked for. Stated `watts` take the place of any power sensor."""

    def __init__(self, root: Path = Path("/"), watts: float | None = None) -> None:
        self._root = root
        self._kind = boards.kind(root)
        self._tegrastats: tegrastats.Tegrastats | None = None
        self._nvml = None
        self.meter = self._find_meter() if watts is None else power.Meter(STATED, lambda: watts)
        with suppress(Exception):  # among Jetsons, only Thor's answers
            self._nvml = power.nvml_devices()
        self._pi_history: int | None = None
        self._zones = [
            zone / "temp"
            for zone in (root / "sys/class/thermal").glob("thermal_zone*")
            if read(zone / "type") != "PMIC-Die"  # it shows a constant
        ]
        self._coolers = [
            device / "cur_state"
            for device in (root / "sys/class/thermal").glob("cooling_device*")
            if read(device / "type").startswith(_SLOWING_DEVICES)
        ]
        self._hwmon = {read(path / "name"): path for path in (root / "sys/class/hwmon").glob("hwmon*")}
        self._gpus = boards.gpu_folders(root)
        self._frequencies = [folder / "scaling_cur_freq" for folder in boards.cpu_folders(root)]
        self._counters = {
            "over-current": list(self._hwmon.get("soctherm_oc", root / "none").glob("oc*_event_cnt")),
            "heat": list((root / "sys/devices/system/cpu").glob("cpu0/thermal_throttle/*_throttle_count")),
        }
        self._counts = self._count_events()
        self._first_swapped = self._swapped_mb()

    def _find_meter(self) -> power.Meter | None:
        if self._kind == "pi":
            return power.working(power.pi_pmic)
        if self._kind == "jetson":
            if meter := power.working(partial(power.ina3221, self._root)):
                return meter
            with suppress(OSError):
                self._tegrastats = tegrastats.Tegrastats()
            meter = power.working(self._tegrastats.meter) if self._tegrastats else None
            return meter or power.working(power.nvml)
        found = list(
            filter(None, [power.working(partial(power.rapl, self._root)), power.working(power.nvml)])
        )
        return power.together(found) if found else None

    def close(self) -> None:
        if self._tegrastats:
            self._tegrastats.close()

    def values(self) -> dict[str, float]:
        """`cpu_percent` is the mean since the calling thread last asked."""
        readers: dict[str, Callable[[], float | None]] = {
            "cpu_percent": psutil.cpu_percent,
            "cpu_mhz": self._cpu_mhz,
            "gpu_percent": self._gpu_percent,
            "memory_mb": lambda: ((memory := psutil.virtual_memory()).total - memory.available) / 2**20,
            "temperature_c": self._temperature,
            "watts": self.meter.watts if self.meter else lambda: None,
        }
        found = {}
        for name, reader in readers.items():
            with suppress(Exception):
                if (value := reader()) is not None and math.isfinite(value):
                    found[name] = value
        return found

    def swapped_mb(self) -> float | None:
        """In and out, by the whole device, since these sensors were found."""
        now = self._swapped_mb()
        return None if now is None or self._first_swapped is None else now - self._first_swapped

    def throttling(self) -> list[str] | None:
        """What is slowing the device now, or has since the last call. None if nothing can tell."""
        if self._kind == "pi":
            return self._pi_throttling()
        before = self._counts
        self._counts = self._count_events()
        states = _numbers(self._coolers)
        causes = {cause for cause, count in self._counts.items() if count > before.get(cause, count)}
        return sorted(causes | ({"heat"} if any(states) else set())) if states or self._counts else None

    def _pi_throttling(self) -> list[str] | None:
        reply = re.search(r"throttled=0x([0-9a-fA-F]+)", command_output("vcgencmd", "get_throttled"))
        digits = (
            reply[1] if reply else read(self._root / "sys/devices/platform/soc/soc:firmware/get_throttled")
        )
        if not digits and "rpi_volt" in self._hwmon:
            digits = read(self._hwmon["rpi_volt"] / "in0_lcrit_alarm")
        if not re.fullmatch(r"[0-9a-fA-F]+", digits):
            return None
        # The higher bits say what has ever happened. One that is new shows an event between two readings.
        present = int(digits, 16)
        history = int(digits, 16) >> 16
        present |= 0 if self._pi_history is None else history & ~self._pi_history
        self._pi_history = history
        return [cause for bit, cause in enumerate(_PI_FLAGS) if present >> bit & 1]

    def _count_events(self) -> dict[str, float]:
        return {cause: sum(counts) for cause, files in self._counters.items() if (counts := _numbers(files))}

    def _swapped_mb(self) -> float | None:
        pages = re.findall(r"^pswp(?:in|out) (\d+)$", read(self._root / "proc/vmstat"), re.MULTILINE)
        return sum(map(int, pages)) * mmap.PAGESIZE / 2**20 if pages else None

    def _temperature(self) -> float | None:
        """The hottest zone. One that is powered down reads -256."""
        return max((milli / 1e3 for milli in _numbers(self._zones) if milli > -100_000), default=None)

    def _cpu_mhz(self) -> float | None:
        # On a Pi, the kernel's figure can show full speed while the firmware throttles.
        if self._kind == "pi" and (
            hz := re.search(r"\)=(\d+)", command_output("vcgencmd", "measure_clock", "arm"))
        ):
            return int(hz[1]) / 1e6
        return max((khz / 1e3 for khz in _numbers(self._frequencies)), default=None)

    def _gpu_percent(self) -> float | None:
        if loads := _numbers([folder / "device/load" for folder in self._gpus]):
            return max(loads) / 10
        if self._tegrastats and (percent := tegrastats.gpu_percent(self._tegrastats.line())) is not None:
            return percent
        if self._nvml:
            library, devices = self._nvml
            return max((library.nvmlDeviceGetUtilizationRates(d).gpu for d in devices), default=None)
        return None


def _numbers(files: list[Path]) -> list[float]:
    """Of those that can be read."""
    return [float(text) for text in map(read, files) if re.fullmatch(r"-?\d+", text)]
