"""Sample the sensors in the background, and sum what they show by phase."""

import copy
import math
import os
import statistics
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from elastic_keras.common.clock import NOT_TRAINING, START_UP
from elastic_keras.device import boards
from elastic_keras.device.sensors import STATED, Sensors
from elastic_keras.errors import warn

QUANTITIES = ("cpu_percent", "cpu_mhz", "gpu_percent", "memory_mb", "temperature_c", "watts")
_INTERVAL, _LONGEST_INTERVAL = 1.0, 30.0
_COST_SHARE = 0.005  # of one core. Where a reading costs more, as with vcgencmd, readings come more rarely
_MAX_SAMPLES = 400
_LEAST_COVERAGE = 0.9
_NOTABLE_SWAP_MB = 1


class Monitor:
    """Samples for as long as it is entered. Nothing that a sensor does can raise from here."""

    def __init__(self, watts: float | None = None, root: Path = Path("/")) -> None:
        self._sensors, self._board = Sensors(root, watts), boards.identity(root)
        self._lock, self._done = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._watch, name="telemetry", daemon=True)
        self._phase, self._since = START_UP, time.perf_counter()
        self._watts: float | None = None
        self._recent_watts: deque[float] = deque(maxlen=10)
        self._tally: dict[str, Any] = {
            "phases": {},
            "quantities": {},
            "samples": [],
            "spacing": 0.0,
            "throttled": None,
            "earlier_swapped_mb": 0.0,
            "cost": 0.0,
        }

    def __enter__(self) -> "Monitor":
        self._sample(first=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        with suppress(Exception):  # what happened since the last sample
            if causes := self._sensors.throttling():
                self._tally["throttled"] = sorted({*causes, *(self._tally["throttled"] or [])})
        self._sensors.close()
        self.enter("")

    @property
    def knows_power(self) -> bool:
        return bool(self._recent_watts)

    def enter(self, phase: str) -> None:
        with self._lock:
            self._account()
            self._phase = phase

    def _account(self) -> None:
        """Charge the time since the last call to the present phase, at the last power reading."""
        now = time.perf_counter()
        seconds, self._since = now - self._since, now
        if not self._phase:
            return
        tally = self._tally["phases"].setdefault(
            self._phase, dict.fromkeys(("seconds", "metered", "joules"), 0)
        )
        tally["seconds"] += seconds
        if self._watts is not None:
            tally["metered"] += seconds
            tally["joules"] += seconds * self._watts

    def _watch(self) -> None:
        with suppress(Exception):
            psutil.cpu_percent()  # each thread has a baseline of its own
        interval = _INTERVAL
        while not self._done.wait(interval):
            interval = min(max(self._sample() / _COST_SHARE, _INTERVAL), _LONGEST_INTERVAL)

    def _sample(self, first: bool = False) -> float:
        """Returns the processor time that it took."""
        started = _processor_seconds()
        values, causes = self._sensors.values(), None
        if first:
            values.pop("cpu_percent", None)
        with suppress(Exception):
            causes = self._sensors.throttling()
        with self._lock:
            tally = self._tally
            self._account()
            self._watts = values.get("watts")
            if self._watts is not None:
                self._recent_watts.append(self._watts)
            if causes is not None:
                tally["throttled"] = sorted({*causes, *(tally["throttled"] or [])})
            for name, value in values.items():
                count, total, peak = tally["quantities"].get(name, (0, 0, value))
                tally["quantities"][name] = count + 1, total + value, max(peak, value)
            seconds, samples = self._seconds(), tally["samples"]
            if not samples or seconds >= samples[-1]["seconds"] + tally["spacing"]:
                rounded = {name: round(value, 3) for name, value in {"seconds": seconds, **values}.items()}
                samples.append({"phase": self._phase, **rounded})
            if len(samples) > _MAX_SAMPLES:
                tally["samples"], tally["spacing"] = samples[::2], 2 * seconds / _MAX_SAMPLES
            cost = _processor_seconds() - started
            tally["cost"] += cost
        return cost

    def _seconds(self) -> float:
        return sum(phase["seconds"] for phase in self._tally["phases"].values())

    def seconds_until_spent(self, watt_hours: float) -> float:
        """For how long training can go on at the recent power. Gaps in the readings count at that power."""
        with self._lock:
            self._account()
            watts = max(statistics.mean(self._recent_watts), 1e-3)
            phases = [tally for name, tally in self._tally["phases"].items() if name not in NOT_TRAINING]
            spent = sum(p["joules"] + (p["seconds"] - p["metered"]) * watts for p in phases)
        return (3600 * watt_hours - spent) / watts

    def state(self) -> dict[str, Any]:
        with self._lock:
            self._account()
            return {**copy.deepcopy(self._tally), "earlier_swapped_mb": self._swapped_mb() or 0.0}

    def restore(self, state: dict[str, Any]) -> None:
        """Take over an earlier process's tally, in place of what has been counted so far."""
        with self._lock:
            self._tally = state

    def _swapped_mb(self) -> float | None:
        swapped = self._sensors.swapped_mb()
        return None if swapped is None else swapped + self._tally["earlier_swapped_mb"]

    def summary(self) -> dict[str, Any]:
        """docs/formats.md describes it. None stands for 'not measured'."""
        tally, meter = self.state(), self._sensors.meter
        phases, quantities = tally["phases"], tally["quantities"]
        return {
            "board": self._board,
            "power_source": meter.source if meter else None,
            "power_stated": bool(meter and meter.source == STATED),
            "watt_hours": _watt_hours(list(phases.values())),
            "train_watt_hours": _watt_hours([p for name, p in phases.items() if name not in NOT_TRAINING]),
            "phases": {
                n: {"seconds": p["seconds"], "watt_hours": _watt_hours([p])} for n, p in phases.items()
            },
            "throttled": tally["throttled"],
            "swapped_mb": self._swapped_mb(),
            "sampling_cost": tally["cost"] / max(sum(p["seconds"] for p in phases.values()), 1e-9),
            **dict.fromkeys(QUANTITIES),
            **{
                name: {"mean": total / count, "peak": peak}
                for name, (count, total, peak) in quantities.items()
            },
            "samples": tally["samples"],
        }

    def warn_of_trouble(self) -> None:
        if causes := self._tally["throttled"]:
            warn(f"The device was throttled, by {' and '.join(causes)}. Check its cooling and power supply.")
        if (swapped := self._swapped_mb() or 0) >= _NOTABLE_SWAP_MB:
            warn(
                f"The device swapped {math.ceil(swapped)} MB, which costs time. Close other programs, or use "
                "a smaller batch size, input size or model."
            )


def _watt_hours(phases: list[dict[str, float]]) -> float | None:
    """Only if the meter worked for nearly all of the time."""
    seconds, metered, joules = (sum(p[key] for p in phases) for key in ("seconds", "metered", "joules"))
    return joules / 3600 if metered and metered >= _LEAST_COVERAGE * seconds else None


def _processor_seconds() -> float:
    """Of this thread, and of the commands that it has run."""
    times = os.times()
    return time.thread_time() + times.children_user + times.children_system
