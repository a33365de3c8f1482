"""What `fleet compare` found, which is stored as fleet.json. docs/fleet.md describes the fields."""

from msgspec import Struct


class Pair(Struct, kw_only=True):
    devices: list[str]
    ks_statistic: float
    ks_p: float
    effect_size: float
    percent: float


class Device(Struct, kw_only=True):
    """`percent` and `effect_size` are against the reference group."""

    device: str
    samples: int
    trimmed_mean: float
    percent: float
    effect_size: float
    outlier: bool


class AndersonDarling(Struct):
    statistic: float
    p: float


class Analysis(Struct, kw_only=True):
    """Of one quantity at one clock setting. There is no test over all devices if no reading differs."""

    anderson_darling: AndersonDarling | None
    ks_rejected: dict[str, float]
    effect_at_least: dict[str, float]
    reference: list[str]
    devices: list[Device]
    pairs: list[Pair]

    @property
    def outliers(self) -> set[str]:
        return {row.device for row in self.devices if row.outlier}


class ClockSetting(Struct, kw_only=True):
    setting: str
    outliers: list[str]
    power: Analysis | None
    runtime: Analysis


class Fleet(Struct, kw_only=True):
    outliers: list[str]
    devices: list[str]
    model: str
    input_shapes: list[list[int]]
    batch_size: int
    min_percent: float
    settings: list[ClockSetting]
