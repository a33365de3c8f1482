"""From the benchmark's raw times to its summary, and the file that holds both."""

import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from elastic_keras.common.files import read_document, write_document
from elastic_keras.errors import ElasticError, brief

FORMAT_VERSION = 1
FILE = "bench.json"
STAGES = ("loading", "preprocessing", "compute")
PHASES = ("train", "serve_1", "serve_2", "score")

Bench = dict[str, Any]


def score(repeat: dict[str, Any], scale: float) -> float:
    """The formula of TPCx-AI, over our own workloads. It is not a TPC result."""
    cases = repeat["use_cases"].values()
    train = statistics.geometric_mean(sum(case["train"].values()) for case in cases)
    serve = statistics.geometric_mean(
        sum([*c["serve_1"].values(), *c["serve_2"].values()]) / 2 for c in cases
    )
    throughput = statistics.geometric_mean(case["throughput"] for case in cases)
    return scale * len(cases) * 60 / (repeat["load"] * train * serve * throughput) ** 0.25


def spread(values: Iterable[float]) -> dict[str, Any]:
    """One repeat has no deviation."""
    values = list(values)
    return {"mean": statistics.mean(values), "deviation": statistics.stdev(values) if values[1:] else None}


def summarise(bench: Bench) -> dict[str, Any]:
    repeats, workload, telemetry = bench["repeats"], bench["workload"], bench["telemetry"]
    scores = spread(score(repeat, workload["scale_factor"]) for repeat in repeats)
    use_cases = {}
    for name in workload["use_cases"]:
        cases = [repeat["use_cases"][name] for repeat in repeats]
        use_cases[name] = {
            **{phase: spread(sum(case[phase].values()) for case in cases) for phase in PHASES},
            **{key: spread(case[key] for case in cases) for key in ("throughput", "accuracy")},
            "stages": {
                phase: {stage: statistics.mean(case[phase][stage] for case in cases) for stage in STAGES}
                for phase in (*PHASES, "streams")
            },
        }
    watt_hours = telemetry["train_watt_hours"]  # all but start-up and profiling
    return {
        "score": scores,
        "price_over_score": bench["price"] and bench["price"] / scores["mean"],
        "watt_hours": watt_hours and watt_hours / len(repeats),
        "swapped_mb": telemetry["swapped_mb"],
        "load": spread(repeat["load"] for repeat in repeats),
        "use_cases": use_cases,
    }


def save(bench: Bench, folder: Path) -> Bench:
    content = {"summary": summarise(bench), **bench}
    write_document(folder / FILE, FORMAT_VERSION, content)
    return content


def load_comparable(paths: Sequence[str]) -> list[Bench]:
    """Each path is a bench.json or its folder."""
    files = [path / FILE if path.is_dir() else path for path in (Path(p).expanduser() for p in paths)]
    benches = []
    for file in files:
        bench = read_document(file, FORMAT_VERSION, "benchmark result", "Run bench again.")
        try:
            benches.append({**bench, "device": str(bench["device"]), "summary": summarise(bench)})
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise ElasticError(
                f"{file} is not a whole result of bench ({brief(error)}). Run it again."
            ) from error
        first, other = benches[0]["workload"], bench["workload"]
        differences = [f"{k} is {v} and {other.get(k)}" for k, v in first.items() if other.get(k) != v]
        if differences:
            raise ElasticError(
                f"{files[0]} and {file} differ in workload: {'; '.join(differences)}. Use the same flags."
            )
    return benches
