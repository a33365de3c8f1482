"""What `train` and `profile` do with their flags."""

from pathlib import Path
from typing import Any

from elastic_keras import runtime
from elastic_keras.runs.folder import plan_outputs
from elastic_keras.runs.settings import Settings
from elastic_keras.units import format_duration


def train(flags: dict[str, Any]) -> None:
    train_and_summarise(Settings.from_flags(flags), Path())


def train_and_summarise(settings: Settings, root: Path) -> None:
    outputs = plan_outputs(settings, root)
    runtime.start_quietly()
    from elastic_keras.runs.run import run

    result = run(settings, outputs)
    accuracy, took = result["test_accuracy"], format_duration(result["train_seconds"])
    tested = (
        "not measured: no test images"
        if accuracy is None
        else f"{accuracy:.1%} on {result['test_examples']} images"
    )
    print(f"Test accuracy  {tested}")
    print(f"Training time  {took}, {result['rho_achieved']:.3f} of full training's")
    print(f"Trained        the head and {result['backbone_tensors_trained']} other tensors")
    print(f"Stopped        because {result['stop_reason']}")
    print(f"Saved          {', '.join(map(str, [*outputs.models, outputs.folder / 'result.json']))}")


def profile(flags: dict[str, Any]) -> None:
    settings = Settings.from_flags(flags)
    runtime.start_quietly()
    from elastic_keras.planner import Costs
    from elastic_keras.profiling.profiler import forms_of, measure
    from elastic_keras.runs.run import build, profiler_for

    anatomy, profiler = build(settings, settings.num_classes or 200, "none"), profiler_for(settings)
    found = measure(anatomy, profiler.conditions(anatomy, settings.yardstick_batch_size))
    path = profiler.save(found)
    costs = Costs.of(found, ("sgd",) if forms_of(found) is None else ("fused_sgd",))
    for label, seconds, batch_size in (
        ("Stock full step", found.yardstick(), settings.yardstick_batch_size),
        ("Our full step", costs.full, anatomy.batch_size),
        ("Head only", costs.floor, anatomy.batch_size),
    ):
        print(f"{label:<16}{1000 * seconds:6.0f} ms at batch size {batch_size}")
    print(f"Saved           {path}, in {format_duration(found.profile_seconds)}")
