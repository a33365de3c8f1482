"""Sample the sensors in the background, and sum what they show by phase."""

import math
import os
import statistics
import threading
import time
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import psutil
from msgspec import Struct

from elastic_keras.common.clock import NOT_TRAINING, START_UP
from elastic_keras.common.files import plain
from elastic_keras.device import boards
from elastic_keras.device.sensors import STATED, Sensors
from elastic_keras.errors import warn
from elastic_keras.records.telemetry import Level, PhaseCost, Sample, Telemetry

_INTERVAL = 1.0
_LONGEST_INTERVAL = 30.0
_COST_SHARE = 0.005  # of one core. Where a reading costs more, as with vcgencmd, readings come more rarely
_MAX_SAMPLES = 400
_LEAST_COVERAGE = 0.9
_NOTABLE_SWAP_MB = 1


class _Phase(Struct):
    """`metered` is the part of its `seconds` for which the power is known."""

    seconds: float = 0.0
    metered: float = 0.0
    joules: float = 0.0


class _Readings(Struct, array_like=True):
    count: int
    total: float
    peak: float


class _Tally(Struct):
    """A checkpoint holds this. `samples` lie at least `spacing` apart, and `cost` is processor time."""

    phases: dict[str, _Phase] = {}
    quantities: dict[str, _Readings] = {}
    samples: list[Sample] = []
    spacing: float = 0.0
    throttled: list[str] | None = None
    earlier_swapped_mb: float = 0.0
    cost: float = 0.0

    @property
    def seconds(self) -> float:
        return sum(phase.seconds for phase in self.phases.values())

    @property
    def training_phases(self) -> list[_Phase]:
        return [phase for name, phase in self.phases.items() if name not in NOT_TRAINING]

    def add_throttling(self, causes: Collection[str]) -> None:
        self.throttled = sorted({*causes, *(self.throttled or [])})

    def add_reading(self, phase: str, values: dict[str, float]) -> None:
        for name, value in values.items():
            readings = self.quantities.setdefault(name, _Readings(0, 0.0, value))
            readings.count += 1
            readings.total += value
            readings.peak = max(readings.peak, value)
        if not self.samples or self.seconds >= self.samples[-1].seconds + self.spacing:
            rounded = {name: round(value, 3) for name, value in values.items()}
            self.samples.append(Sample(phase=phase, seconds=round(self.seconds, 3), **rounded))
        if len(self.samples) > _MAX_SAMPLES:
            self.samples = self.samples[::2]
            self.spacing = 2 * self.seconds / _MAX_SAMPLES

    def level(self, quantity: str) -> Level | None:
        readings = self.quantities.get(quantity)
        return Level(mean=readings.total / readings.count, peak=readings.peak) if readings else None


class Monitor:
    """Samples for as long as it is entered. Nothing that a sensor does can raise from here."""

    def __init__(self, watts: float | None = None, root: Path = Path("/")) -> None:
        self._sensors = Sensors(root, watts)
        self._board = boards.identity(root)
        self._lock = threading.Lock()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="telemetry", daemon=True)
        self._phase = START_UP
        self._since = time.perf_counter()
        self._watts: float | None = None
        self._recent_watts: deque[float] = deque(maxlen=10)
        self._tally = _Tally()

    def __enter__(self) -> "Monitor":
        self._sample(first=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        with suppress(Exception):  # what happened since the last sample
            if causes := self._sensors.throttling():
                self._tally.add_throttling(causes)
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
        seconds = now - self._since
        self._since = now
        if not self._phase:
            return
        phase = self._tally.phases.setdefault(self._phase, _Phase())
        phase.seconds += seconds
        if self._watts is not None:
            phase.metered += seconds
            phase.joules += seconds * self._watts

    def _watch(self) -> None:
        with suppress(Exception):
            psutil.cpu_percent()  # each thread has a baseline of its own
        interval = _INTERVAL
        while not self._done.wait(interval):
            interval = min(max(self._sample() / _COST_SHARE, _INTERVAL), _LONGEST_INTERVAL)

    def _sample(self, first: bool = False) -> float:
        """Returns the processor time that it took."""
        started = _processor_seconds()
        values = self._sensors.values()
        causes = None
        if first:
            values.pop("cpu_percent", None)
        with suppress(Exception):
            causes = self._sensors.throttling()
        with self._lock:
            self._account()
            self._watts = values.get("watts")
            if self._watts is not None:
                self._recent_watts.append(self._watts)
            if causes is not None:
                self._tally.add_throttling(causes)
            self._tally.add_reading(self._phase, values)
            cost = _processor_seconds() - started
            self._tally.cost += cost
        return cost

    def seconds_until_spent(self, watt_hours: float) -> float:
        """For how long training can go on at the recent power. Gaps in the readings count at that power."""
        with self._lock:
            self._account()
            watts = max(statistics.mean(self._recent_watts), 1e-3)
            spent = sum(p.joules + (p.seconds - p.metered) * watts for p in self._tally.training_phases)
        return (3600 * watt_hours - spent) / watts

    def state(self) -> dict[str, Any]:
        with self._lock:
            self._account()
            return {**plain(self._tally), "earlier_swapped_mb": self._swapped_mb() or 0.0}

    def restore(self, state: dict[str, Any]) -> None:
        """Take over an earlier process's tally, in place of what has been counted so far."""
        with self._lock:
            self._tally = msgspec.convert(state, _Tally)

    def _swapped_mb(self) -> float | None:
        swapped = self._sensors.swapped_mb()
        return None if swapped is None else swapped + self._tally.earlier_swapped_mb

    def summary(self) -> Telemetry:
        tally = msgspec.convert(self.state(), _Tally)  # a copy, since sampling may go on
        meter = self._sensors.meter
        return Telemetry(
            board=self._board,
            power_source=meter.source if meter else None,
            power_stated=bool(meter and meter.source == STATED),
            watt_hours=_watt_hours(tally.phases.values()),
            train_watt_hours=_watt_hours(tally.training_phases),
            phases={
                name: PhaseCost(seconds=phase.seconds, watt_hours=_watt_hours([phase]))
                for name, phase in tally.phases.items()
            },
            throttled=tally.throttled,
            swapped_mb=self._swapped_mb(),
            sampling_cost=tally.cost / max(tally.seconds, 1e-9),
            cpu_percent=tally.level("cpu_percent"),
            cpu_mhz=tally.level("cpu_mhz"),
            gpu_percent=tally.level("gpu_percent"),
            memory_mb=tally.level("memory_mb"),
            temperature_c=tally.level("temperature_c"),
            watts=tally.level("watts"),
            samples=tally.samples,
        )

    def warn_of_trouble(self) -> None:
        if causes := self._tally.throttled:
            warn(f"The device was throttled, by {' and '.join(causes)}. Check its cooling and power supply.")
        if (swapped := self._swapped_mb() or 0) >= _NOTABLE_SWAP_MB:
            warn(
                f"The device swapped {math.ceil(swapped)} MB, which costs time. Close other programs, or use "
                "a smaller batch size, input size or model."
            )


def _watt_hours(phases: Collection[_Phase]) -> float | None:
    """Only if the meter worked for nearly all of the time."""
    seconds = sum(phase.seconds for phase in phases)
    metered = sum(phase.metered for phase in phases)
    joules = sum(phase.joules for phase in phases)
    return joules / 3600 if metered and metered >= _LEAST_COVERAGE * seconds else None


def _processor_seconds() -> float:
    """Of this thread, and of the commands that it has run."""
    times = os.times()
    return time.thread_time() + times.children_user + times.children_system
