"""`bench`: run the end-to-end benchmark, or compare its results from several devices."""

import argparse
from datetime import datetime
from pathlib import Path
from typing import Any

from elastic_keras import runtime
from elastic_keras.backbones.records import model_names
from elastic_keras.bench import score
from elastic_keras.cli import flags as shared_flags
from elastic_keras.common import console
from elastic_keras.common.files import check_writable
from elastic_keras.common.units import check_positive
from elastic_keras.errors import ElasticError
from elastic_keras.records.bench import Bench, Spread
from elastic_keras.runs.settings import Settings

_USE_CASES = ("head", "elastic", "full")
_INPUT_SIZE = 32


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("workload").add_argument
    add("--dataset", default="digits", help="as for train (default: digits)")
    add("--data_dir", metavar="DIR", help="as for train")
    add("--model", default="resnet18", metavar="NAME", help="as for train (default: resnet18)")
    add("--weights", metavar="SOURCE", help="as for train")
    add("--input_size", type=int, metavar="N", help=f"default: {_INPUT_SIZE}, or a model file's own")
    add("--num_epochs", type=int, default=3, metavar="N", help="of elastic and full training (default: 3)")
    add("--use_cases", nargs="+", choices=_USE_CASES, default=_USE_CASES, help="default: all")
    add("--scale_factor", type=float, default=1.0, metavar="SF", help="scales the images; may be below 1")
    add("--repeats", type=int, default=5, metavar="N", help="default: 5")
    add("--streams", type=int, default=2, metavar="N", help="concurrent serving streams (default: 2)")
    add = shared_flags.add_device(parser)
    add("--threads", type=int, metavar="N", help="for pre-processing (default: one per core)")
    add("--price", type=float, help="of the device, in any currency, for price over score")
    add = parser.add_argument_group("output").add_argument
    add("--out", metavar="DIR", help="for bench.json and the figure (default: runs/bench-<time>)")
    add("--compare", nargs="+", metavar="RESULT", help="show these results side by side, and run nothing")


def command(flags: dict[str, Any]) -> None:
    out = Path(flags["out"] or f"runs/bench-{datetime.now():%Y%m%d-%H%M%S}").expanduser()
    if (out / score.FILE).exists():
        raise ElasticError(f"{out} holds an earlier benchmark. Choose another --out, or remove it.")
    check_writable(out)
    benches = score.load_comparable(flags["compare"]) if flags["compare"] else [_run(flags, out)]
    from elastic_keras.bench.figure import time_breakdown
    from elastic_keras.reports import figures

    _print(benches)
    print(f"\nSaved {figures.save(time_breakdown(benches), out / 'time_breakdown').parent}")


def _run(flags: dict[str, Any], out: Path) -> Bench:
    check_positive("scale_factor", flags["scale_factor"], most=1000)
    check_positive("price", flags["price"])
    for name in ("repeats", "streams", "threads"):
        check_positive(name, flags[name], whole=True, most=1000)
    size = (
        _INPUT_SIZE
        if flags["input_size"] is None and flags["model"] in model_names()
        else flags["input_size"]
    )
    settings = Settings.from_flags({**flags, "input_size": size})
    runtime.start_quietly()
    from elastic_keras.bench.phases import Request, run_benchmark
    from elastic_keras.device.boards import usable_cores

    use_cases = [name for name in _USE_CASES if name in flags["use_cases"]]
    threads = flags["threads"] or usable_cores()
    request = Request(
        use_cases, flags["scale_factor"], flags["repeats"], flags["streams"], threads, flags["price"]
    )
    bench = run_benchmark(settings, request)
    score.save(bench, out)
    return bench


def _spread(found: Spread, factor: float = 1, digits: int = 2) -> str:
    numbers = [factor * number for number in (found.mean, found.deviation) if number is not None]
    return " ± ".join(f"{number:.{digits}f}" for number in numbers)


def _measured(value: float | None, note: str = "") -> str:
    return "not measured" if value is None else f"{value:.3g}{note}"


def _column(bench: Bench) -> dict[str, str]:
    summary = score.summarise(bench)
    column = {"": bench.device, "Load (s)": _spread(summary.load)}
    for name, case in summary.use_cases.items():
        for phase in (*score.PHASES, "throughput"):
            column[f"{name}: {phase.replace('_', ' ')} (s)"] = _spread(getattr(case, phase))
        column[f"{name}: accuracy (%)"] = _spread(case.accuracy, 100, 1)
    times = bench.preprocessing
    return {
        **column,
        "Pre-processing on one thread (s)": f"{times.one_thread:.2f}",
        "Pre-processing in parallel (s)": f"{times.parallel:.2f}, {times.speed_up:.2f}x on {times.threads}",
        "Swapped (MB)": _measured(summary.swapped_mb),
        "Energy per repeat (Wh)": _measured(summary.watt_hours, f" ({bench.telemetry.power_source})"),
        "Score": _spread(summary.score, digits=1),
        "Price over score": _measured(summary.price_over_score) if bench.price else "no --price given",
    }


def _print(benches: list[Bench]) -> None:
    workload = benches[0].workload
    columns = [_column(bench) for bench in benches]
    print(
        f"{workload.model} on {workload.dataset} at {workload.input_size} px, "
        f"scale factor {workload.scale_factor:g}; mean ± standard deviation over the repeats\n"
    )
    console.print_table([[name, *(column[name] for column in columns)] for name in columns[0]])
