"""What `train` and `profile` do with their flags."""

from pathlib import Path
from typing import Any

from elastic_keras import runtime
from elastic_keras.common import console
from elastic_keras.common.units import check_positive, format_duration
from elastic_keras.errors import ElasticError
from elastic_keras.recipes.options import EVERY_TECHNIQUE, Techniques
from elastic_keras.runs import identity
from elastic_keras.runs.results import DOUBTS, HEAD, REPORT, RESULT, SPLITS, FinishedRun, read_result
from elastic_keras.runs.settings import Settings
from elastic_keras.tasks.scores import (
    estimated_how,
    main_metric,
    metrics_as_text,
    no_better_than_largest_class,
    with_interval,
)

WRITTEN = (HEAD, RESULT, SPLITS, DOUBTS, REPORT)


def train(flags: dict[str, Any]) -> None:
    train_and_summarise(Settings.from_flags(flags), Path())


def train_and_summarise(settings: Settings, root: Path, variant: Techniques = EVERY_TECHNIQUE) -> None:
    from elastic_keras.runs.folder import claimed, plan_outputs

    outputs = plan_outputs(settings, root)
    with claimed(outputs, settings):
        if (outputs.folder / RESULT).exists():
            result = read_result(outputs.folder)
            differences = identity.setting_differences(result["settings"], settings)
            identity.refuse(differences, outputs.folder, "settings")
            if gone := next((path for path in outputs.models if not path.exists()), None):
                raise ElasticError(
                    f"{outputs.folder} has finished, but its model {gone} is gone. Put it back, or remove "
                    "the folder to train again."
                )
            console.say(f"{outputs.folder} has already finished.")
            if (outputs.folder / REPORT).exists():
                return summarise(result, [outputs.folder])
        else:
            runtime.start_quietly()
            from elastic_keras.runs.run import run

            result = run(settings, outputs, variant)
        from elastic_keras.reports.run_page import write_run_page

        write_run_page([FinishedRun.open(outputs.folder)], outputs.folder / REPORT)
    written = [outputs.folder / name for name in WRITTEN]
    summarise(result, [*outputs.models, *filter(Path.exists, written)])


def summarise(result: dict[str, Any], saved: list[Path]) -> None:
    took = format_duration(result["train_seconds"])
    if not result["test_examples"]:
        print("Test accuracy  not measured: no readable test images")
    elif result["task"] != "multiclass":
        scores = "; ".join(
            f"{title[0].lower()}{title[1:]} {value}".replace("r²", "R²")
            for title, value in metrics_as_text(result).items()
        )
        print(f"Test           {scores}; on {result['test_examples']} images")
    else:
        print(f"Test accuracy  {with_interval(result, 'test_accuracy')} on {result['test_examples']} images")
    if verdict := no_better_than_largest_class(result):
        print(f"               which is {console.printable(verdict)}")
    if tested := [row for row in result["test_classes"] if row["examples"]]:
        worst = min(tested, key=lambda row: row["recall"])
        found = f"{round(worst['recall'] * worst['examples'])} of {worst['examples']}"
        weakest = f"; the weakest class is {console.printable(worst['name'])}, with {found} found"
        balanced = with_interval(result, "test_balanced_accuracy")
        print(f"Balanced       {balanced}{weakest if worst['recall'] < 1 else ''}")
    if result["task"] != "multiclass" and result["estimated_scores"]:
        print(f"Estimated      {main_metric(result['estimated_scores'])}, {estimated_how(result)}")
    elif result["estimated_accuracy"] is not None:
        estimate = with_interval(result, "estimated_accuracy") + ", balanced" * result["chosen"]["balanced"]
        print(f"Estimated      {estimate}, {estimated_how(result)}")
    if result["candidates"]:
        print("Chose          {model} at {input_size} px".format(**result["settings"]))
    estimated = ", which was estimated" * result["yardstick_estimated"]
    print(f"Training time  {took}, {result['rho_achieved']:.3f} of full training's{estimated}")
    print(f"Trained        the head and {result['backbone_tensors_trained']} other tensors")
    print(f"Stopped        because {result['stop_reason']}")
    if (telemetry := result["telemetry"]) and telemetry["train_watt_hours"] is not None:
        print(f"Energy         {telemetry['train_watt_hours']:.3g} Wh ({telemetry['power_source']})")
    if count := len(result["warnings"]):
        print(f"Warnings       {count}, which the report lists")
    print(f"Saved          {', '.join(map(str, saved))}")


def profile(flags: dict[str, Any]) -> None:
    settings = Settings.from_flags(flags)
    if settings.auto_model:
        raise ElasticError("--model auto is for train, which has the data to choose by. Name a model.")
    check_positive("samples", flags["samples"], whole=True, most=100_000)
    runtime.start_quietly()
    from elastic_keras.planning.planner import Costs
    from elastic_keras.profiling.profiler import forms_of
    from elastic_keras.runs.model import examine_alone

    anatomy, profiler = examine_alone(settings, settings.num_classes or 200, "none")
    conditions = profiler.conditions(anatomy, settings.yardstick_batch_size)
    found = profiler.measure(anatomy, conditions, flags["samples"], settings.watts)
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
