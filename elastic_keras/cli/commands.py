"""The summary of a run."""

from pathlib import Path
from typing import Any

from elastic_keras.common import console
from elastic_keras.common.units import format_duration
from elastic_keras.runs.results import DOUBTS, HEAD, REPORT, RESULT, SPLITS
from elastic_keras.tasks.scores import (
    estimated_how,
    main_metric,
    metrics_as_text,
    no_better_than_largest_class,
    with_interval,
)

WRITTEN = (HEAD, RESULT, SPLITS, DOUBTS, REPORT)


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


def train_and_summarise(*arguments: Any) -> None:
    from elastic_keras.cli import train

    train.train_and_summarise(*arguments)
