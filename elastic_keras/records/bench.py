"""What `bench` measured, which is stored as bench.json. Times are in seconds."""

from msgspec import Struct

from elastic_keras.records.telemetry import Telemetry

Stages = dict[str, float]
"""The time of loading, of pre-processing and of compute."""


class UseCase(Struct, kw_only=True):
    """`throughput` is the time of all the concurrent streams, and `streams` has the mean of their stages."""

    train: Stages
    serve_1: Stages
    serve_2: Stages
    score: Stages
    accuracy: float
    throughput: float
    streams: Stages


class Repeat(Struct, kw_only=True):
    use_cases: dict[str, UseCase]
    load: float


class Workload(Struct, kw_only=True):
    """Results can be compared only where this is equal."""

    dataset: str
    model: str
    input_size: int
    batch_size: int
    epochs: int
    scale_factor: float
    images: dict[str, int]
    use_cases: list[str]
    streams: int


class Preprocessing(Struct, kw_only=True):
    threads: int
    one_thread: float
    parallel: float
    speed_up: float


class Bench(Struct, kw_only=True):
    price: float | None
    device: str
    workload: Workload
    preprocessing: Preprocessing
    peak_rss_mb: float
    repeats: list[Repeat]
    telemetry: Telemetry


class Spread(Struct):
    """Over the repeats. A single one has no deviation."""

    mean: float
    deviation: float | None


class CaseSummary(Struct, kw_only=True):
    train: Spread
    serve_1: Spread
    serve_2: Spread
    score: Spread
    throughput: Spread
    accuracy: Spread
    stages: dict[str, Stages]


class Summary(Struct, kw_only=True):
    """The file has it for its readers. We work it out again from the repeats."""

    score: Spread
    price_over_score: float | None
    watt_hours: float | None
    swapped_mb: float | None
    load: Spread
    use_cases: dict[str, CaseSummary]
