"""`profile`: measure a model's training step on this device."""

import argparse
from dataclasses import replace
from typing import Any

from elastic_keras import runtime
from elastic_keras.cli import flags
from elastic_keras.common.units import check_positive, format_duration
from elastic_keras.errors import ElasticError
from elastic_keras.runs.settings import Settings

_CLASSES = 200  # a profile serves any count


def add_flags(parser: argparse.ArgumentParser, original: bool = False) -> None:
    flags.add_groups(parser, ("model", "device"), original)
    parser.add_argument(
        "--samples", type=int, metavar="N", help="timings of each whole step; use 100 to compare boards"
    )


def command(given: dict[str, Any]) -> None:
    settings = Settings.from_flags(given)
    if settings.auto_model:
        raise ElasticError("--model auto is for train, which has the data to choose by. Name a model.")
    if settings.auto_size:
        raise ElasticError("--input_size auto is for train, which has the data to choose by. Give a number.")
    check_positive("samples", given["samples"], whole=True, most=100_000)
    runtime.start_quietly()
    from elastic_keras.planning.planner import Costs
    from elastic_keras.profiling.profiler import forms_of
    from elastic_keras.runs.pretrained import Pretrained

    untrained = replace(Pretrained.open(settings), weights="none")
    network = untrained.in_keras(list(map(str, range(settings.num_classes or _CLASSES))), settings)
    anatomy = network.anatomy
    profiler = network.profiler
    conditions = profiler.conditions(anatomy, settings.yardstick_batch_size)
    found = profiler.measure(anatomy, conditions, given["samples"], settings.watts)
    path = profiler.save(found)
    costs = Costs.of(found, ("sgd",) if forms_of(found) is None else ("fused_sgd",))
    for label, seconds, batch_size in (
        ("Stock full step", found.yardstick(), settings.yardstick_batch_size),
        ("Our full step", costs.full, anatomy.batch_size),
        ("Head only", costs.floor, anatomy.batch_size),
    ):
        print(f"{label:<16}{1000 * seconds:6.0f} ms at batch size {batch_size}")
    if found.pieces > 1:
        print(f"Estimated       in {found.pieces} pieces, since a full step does not fit in memory")
    print(f"Saved           {path}, in {format_duration(found.profile_seconds)}")
