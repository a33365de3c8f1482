"""From the benchmark's raw times to its summary, and the file that holds both."""

import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from elastic_keras.common.files import plain, read_document, write_document
from elastic_keras.errors import ElasticError, brief
from elastic_keras.records.bench import Bench, CaseSummary, Repeat, Spread, Stages, Summary, UseCase

FORMAT_VERSION = 1
FILE = "bench.json"
STAGES = ("loading", "preprocessing", "compute")
PHASES = ("train", "serve_1", "serve_2", "score")


def _seconds(stages: Stages) -> float:
    return sum(stages.values())


def score(repeat: Repeat, scale: float) -> float:
    """The formula of TPCx-AI, over our own workloads. It is not a TPC result."""
    cases = repeat.use_cases.values()
    train = statistics.geometric_mean(_seconds(case.train) for case in cases)
    serve = statistics.geometric_mean((_seconds(case.serve_1) + _seconds(case.serve_2)) / 2 for case in cases)
    throughput = statistics.geometric_mean(case.throughput for case in cases)
    return scale * len(cases) * 60 / (repeat.load * train * serve * throughput) ** 0.25


def _spread(values: Iterable[float]) -> Spread:
    values = list(values)
    return Spread(statistics.mean(values), statistics.stdev(values) if values[1:] else None)


def mean_stages(samples: Sequence[Stages]) -> Stages:
    return {stage: statistics.mean(sample[stage] for sample in samples) for stage in STAGES}


def _summarise_case(repeats: list[UseCase]) -> CaseSummary:
    samples = {phase: [getattr(case, phase) for case in repeats] for phase in (*PHASES, "streams")}
    return CaseSummary(
        train=_spread(map(_seconds, samples["train"])),
        serve_1=_spread(map(_seconds, samples["serve_1"])),
        serve_2=_spread(map(_seconds, samples["serve_2"])),
        score=_spread(map(_seconds, samples["score"])),
        throughput=_spread(case.throughput for case in repeats),
        accuracy=_spread(case.accuracy for case in repeats),
        stages={phase: mean_stages(stages) for phase, stages in samples.items()},
    )


def summarise(bench: Bench) -> Summary:
    repeats = bench.repeats
    scores = _spread(score(repeat, bench.workload.scale_factor) for repeat in repeats)
    watt_hours = bench.telemetry.train_watt_hours  # all but start-up and profiling
    return Summary(
        score=scores,
        price_over_score=bench.price and bench.price / scores.mean,
        watt_hours=watt_hours and watt_hours / len(repeats),
        swapped_mb=bench.telemetry.swapped_mb,
        load=_spread(repeat.load for repeat in repeats),
        use_cases={
            name: _summarise_case([repeat.use_cases[name] for repeat in repeats])
            for name in bench.workload.use_cases
        },
    )


def save(bench: Bench, folder: Path) -> None:
    write_document(folder / FILE, FORMAT_VERSION, {"summary": plain(summarise(bench)), **plain(bench)})


def _load(file: Path) -> Bench:
    fields = read_document(file, FORMAT_VERSION, "benchmark result", "Run bench again.")
    try:
        bench = msgspec.convert(fields, Bench)
        summarise(bench)
    except (ArithmeticError, LookupError, ValueError) as error:
        raise ElasticError(
            f"{file} is not a whole result of bench ({brief(error)}). Run it again."
        ) from error
    return bench


def load_comparable(paths: Sequence[str]) -> list[Bench]:
    """Each path is a bench.json or its folder."""
    files = [path / FILE if path.is_dir() else path for path in (Path(p).expanduser() for p in paths)]
    benches = [_load(file) for file in files]
    first = plain(benches[0].workload)
    for file, bench in zip(files, benches, strict=True):
        other = plain(bench.workload)
        differences = [f"{key} is {first[key]} and {other[key]}" for key in first if first[key] != other[key]]
        if differences:
            raise ElasticError(
                f"{files[0]} and {file} differ in workload: {'; '.join(differences)}. Use the same flags."
            )
    return benches
