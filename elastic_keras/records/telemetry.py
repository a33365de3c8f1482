"""What the device's sensors showed during a run. None stands for 'not measured'."""

from msgspec import Struct


class Board(Struct, kw_only=True):
    hardware: str
    kind: str
    chip: str | None
    l4t: str | None
    cores: int
    memory_mb: int
    power_mode: str | None
    power_mode_name: str | None
    clocks: str | None


class Level(Struct, kw_only=True):
    mean: float
    peak: float


class PhaseCost(Struct, kw_only=True):
    seconds: float
    watt_hours: float | None


class Sample(Struct, kw_only=True, omit_defaults=True):
    """One reading of the sensors. What was not measured is left out of the file."""

    phase: str
    seconds: float
    cpu_percent: float | None = None
    cpu_mhz: float | None = None
    gpu_percent: float | None = None
    memory_mb: float | None = None
    temperature_c: float | None = None
    watts: float | None = None


class Telemetry(Struct, kw_only=True):
    board: Board
    power_source: str | None
    power_stated: bool
    watt_hours: float | None
    train_watt_hours: float | None
    phases: dict[str, PhaseCost]
    throttled: list[str] | None
    swapped_mb: float | None
    sampling_cost: float
    cpu_percent: Level | None
    cpu_mhz: Level | None
    gpu_percent: Level | None
    memory_mb: Level | None
    temperature_c: Level | None
    watts: Level | None
    samples: list[Sample]
