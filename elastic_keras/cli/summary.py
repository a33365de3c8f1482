"""The lines that end a run: how good its model is, what it cost, and where its files are."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from elastic_keras.common import console
from elastic_keras.records.result import Result
from elastic_keras.reports import facts, places, readings, tables, verdict
from elastic_keras.reports.inspection import Inspection
from elastic_keras.reports.weakness import no_better_than_guessing, weakest
from elastic_keras.runs import results
from elastic_keras.runs.results import Run
from elastic_keras.tasks import TASKS

_WRITTEN = (
    results.MODEL,
    results.HEAD,
    results.PLACES,
    results.RESULT,
    results.SPLITS,
    results.IMAGES,
    results.DOUBTS,
)

Line = tuple[str, str]
"""A title, and what follows it."""


def summarise(run: Run, models: Sequence[Path] = ()) -> None:
    """`models` are any copies of the model outside the run's folder."""
    result = run.result
    console.print_table(tables.boards(result))
    if changes := tables.changes(result):
        print(f"Each class's {TASKS[result.task].by_output_name}, before and after:")
        console.print_table(changes)
    files = [*models, *(run.folder / name for name in _WRITTEN), places.place_in(run.folder, places.REPORT)]
    saved = [str(path) for path in dict.fromkeys(files) if path.exists()]
    inspection = Inspection.of(result)
    lines = [*(_rates(result, inspection) if inspection else _scores(result)), *_costs(result)]
    lines.append(("Next", verdict.of_run(result).advice[0]))
    lines.append(("Saved", ", ".join(saved)))
    for title, text in lines:
        print(f"{title:<15}{console.printable(text)}")


def _rates(result: Result, inspection: Inspection) -> Iterator[Line]:
    yield from inspection.facts.items()
    yield from (("", finding) for finding in inspection.findings)
    yield "Threshold", inspection.threshold
    if comparison := inspection.against_parent:
        yield "Update", comparison
    areas = (readings.tested(TASKS[result.task], result.test, metric) for metric in ("auroc", "pixel_auroc"))
    if named := [area.named for area in areas if area]:
        yield "Test", "; ".join([*named, f"on {result.test.examples} images"])
    if validation := readings.validated(result):
        yield "Validation", facts.with_source(validation)
    if result.test.examples and inspection.estimate:
        yield "Estimated", inspection.estimate


def _scores(result: Result) -> Iterator[Line]:
    if gap := verdict.disagreement(result):
        yield "Expect", gap.worse.named
        yield "", str(gap)
    yield from _test(result)
    if trivial := no_better_than_guessing(result.test):
        yield "", f"which is {trivial}"
    if balanced := readings.tested(TASKS[result.task], result.test, "balanced_accuracy"):
        yield "Balanced", str(balanced)
    if weakness := weakest(result.test):
        yield "", weakness.finding
    if comparison := verdict.against_parent(result):
        yield "Update", comparison
    if validation := readings.validated(result):
        yield "Validation", facts.with_source(validation)
    if estimate := readings.estimated(result):
        yield "Estimated", facts.with_source(estimate)


def _test(result: Result) -> Iterator[Line]:
    task = TASKS[result.task]
    count = result.test.examples
    if not count:
        yield "Test accuracy", "not measured: no readable test images"
    elif task.main_metric == "accuracy":
        yield "Test accuracy", f"{readings.tested(task, result.test)} on {count} images"
    else:
        scores = [reading.named for reading in readings.all_tested(task, result.test)]
        yield "Test", "; ".join([*scores, f"on {count} images"])


def _costs(result: Result) -> Iterator[Line]:
    if not result.update and (result.settings.get("auto_model") or result.settings.get("auto_size")):
        yield "Chose", facts.model(result)
    yield "Training time", facts.training_time(result)
    yield "Trained", facts.trained(result)
    yield "Stopped", f"because {result.stop_reason}"
    if (telemetry := result.telemetry) and telemetry.train_watt_hours is not None:
        yield "Energy", f"{telemetry.train_watt_hours:.3g} Wh ({telemetry.power_source})"
    if result.warnings:
        yield "Warnings", f"{len(result.warnings)}, which the report lists"
