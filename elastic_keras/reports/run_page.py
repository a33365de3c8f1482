"""The report: one page that shows whether one or more runs are any good."""

from pathlib import Path
from typing import Any

import jinja2

from elastic_keras.common.units import format_duration
from elastic_keras.errors import ElasticError
from elastic_keras.reports import boards_page, run_plots, scores_page
from elastic_keras.reports.pages import NOT_MEASURED, drawn, shown, write_page
from elastic_keras.runs.results import FinishedRun, damaged
from elastic_keras.tasks.scores import estimated_how, main_metric, metrics_as_text, with_interval

_ODD_CONTENT = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, jinja2.UndefinedError)


def write_run_page(runs: list[FinishedRun], path: Path) -> None:
    names = [run.folder.resolve().name for run in runs]
    if len(set(names)) < len(names):
        names = [str(run.folder) for run in runs]
    columns = []
    for name, run in zip(names, runs, strict=True):
        try:
            columns.append(_column(name, run.result.as_fields()))
        except _ODD_CONTENT as error:
            raise damaged(run.folder, f"{type(error).__name__}: {error}") from error
    try:
        accuracy = drawn(run_plots.accuracy_against_time, names, [run.result for run in runs])
        write_page(path, "run.html", title=", ".join(names), runs=columns, accuracy=accuracy)
    except _ODD_CONTENT as error:
        raise ElasticError(
            f"A result.json of {', '.join(names)} is damaged: {error!r}. Restore it from a copy."
        ) from error


def _column(name: str, result: dict[str, Any]) -> dict[str, Any]:
    telemetry = result["telemetry"]
    return {
        **scores_page.column(name, result),
        "facts": _facts(result),
        "boards": boards_page.boards(result),
        "shared_rounds": boards_page.rounds(result),
        "device": _device_facts(telemetry),
        "phases": drawn(run_plots.phases, result) if result["phases"] else None,
        "tensors": drawn(run_plots.selected_tensors, result) if result["selections"] else None,
        "traces": drawn(run_plots.traces, telemetry)
        if telemetry and run_plots.traces_in(telemetry)
        else None,
    }


def _facts(result: dict[str, Any]) -> dict[str, str]:
    settings, tested = result["settings"], result["test_examples"]
    took = format_duration(result["train_seconds"])
    only_one_pass = result["rungs"] and not (settings.get("rho") or result["rounds"])
    rho = None if only_one_pass else result["rho_requested"]
    ceilings = [
        settings.get("budget") and format_duration(settings["budget"]),
        settings.get("energy_budget") and f"{settings['energy_budget']:g} Wh",
        rho and f"rho {rho:g}",
    ]

    def accuracy(field: str, sequel: str = "") -> str:
        return NOT_MEASURED if result[field] is None else with_interval(result, field) + sequel

    balanced = ", balanced" * bool(result["chosen"].get("balanced"))
    if result["task"] == "multiclass":
        scores = {
            "Test accuracy": accuracy("test_accuracy"),
            "Balanced test accuracy": accuracy("test_balanced_accuracy"),
            "Calibration error": shown(result["test_calibration_error"], "{:.3f}"),
            "Estimated accuracy": accuracy("estimated_accuracy", f"{balanced}, {estimated_how(result)}"),
            "Validation accuracy": accuracy("validation_accuracy")
            if result["validation_examples"]
            else NOT_MEASURED,
        }
    else:
        scores = {f"Test: {title}": value for title, value in metrics_as_text(result).items()}
        for title, field in (("Cross-validated", "estimated_scores"), ("Validation", "validation_scores")):
            scores[title] = main_metric(result[field]) if result[field] else NOT_MEASURED
    return {
        **scores,
        "Training time": f"{took}, {result['rho_achieved']:.3f} of full training's"
        + ", which was estimated" * result["yardstick_estimated"],
        "Ceiling": ", ".join(filter(None, ceilings)) or "none",
        "Trained": f"the head and {result['backbone_tensors_trained']} other tensors",
        "Stopped because": result["stop_reason"],
        "Model": "{model} at {input_size} px, {recipe} recipe, {train_type}".format(**settings),
        "Data": f"{settings['dataset'] or 'on the boards'}, {scores_page.outputs(result)}",
        "Images": f"{result['train_examples']} training, {result['validation_examples']} validation, "
        f"{tested} test, {len(result['skipped_files'])} skipped",
        "Peak memory": f"{result['peak_rss_mb']:.0f} MB",
    }


def _device_facts(telemetry: dict[str, Any] | None) -> dict[str, str]:
    if not telemetry:
        return {}
    board, throttled = telemetry["board"], telemetry["throttled"]

    def level(name: str, unit: str) -> str:
        found = telemetry[name]
        return f"mean {found['mean']:.1f}{unit}, peak {found['peak']:.1f}{unit}" if found else NOT_MEASURED

    return {
        "Board": f"{board['hardware']}, {board['cores']} cores, {board['memory_mb']} MB",
        "Power mode": shown(board["power_mode_name"] or board["power_mode"]),
        "Clock limits": shown(board["clocks"]),
        "Power": level("watts", " W") + (f" ({telemetry['power_source']})" if telemetry["watts"] else ""),
        "Energy of training": shown(
            telemetry["train_watt_hours"], "{:.3g} Wh" + " (stated)" * telemetry["power_stated"]
        ),
        "Throttled": shown(None if throttled is None else ", ".join(throttled) or "no"),
        "Swapped": shown(telemetry["swapped_mb"], "{:.0f} MB"),
        "Temperature": level("temperature_c", " °C"),
        "CPU use": level("cpu_percent", "%"),
        "CPU clock": level("cpu_mhz", " MHz"),
        "GPU use": level("gpu_percent", "%"),
        "Memory in use": level("memory_mb", " MB"),
    }
