"""A page's tables of facts: titles with their values."""

from elastic_keras.common.geometry import Size
from elastic_keras.common.units import format_duration
from elastic_keras.records.evaluation import Evaluation
from elastic_keras.records.result import Result
from elastic_keras.records.telemetry import Level, Telemetry
from elastic_keras.reports import readings
from elastic_keras.reports.inspection import Inspection
from elastic_keras.reports.readings import Reading
from elastic_keras.tasks import TASKS

NOT_MEASURED = "not measured"

Facts = dict[str, str]


def shown(value: object, pattern: str = "{}") -> str:
    return NOT_MEASURED if value is None else pattern.format(value)


def of_evaluation(evaluation: Evaluation) -> Facts:
    scores = readings.all_tested(TASKS[evaluation.task], evaluation.test)
    found = {reading.title: str(reading) for reading in scores}
    if inspection := Inspection.of(evaluation):
        others = {title: text for title, text in found.items() if title not in inspection.facts}
        found = inspection.facts | others | {"Threshold": inspection.threshold}
    elif evaluation.unknown_share is not None:
        found["Marked unknown"] = f"{evaluation.unknown_share:.1%}"
    return found | {"Images": f"{evaluation.test.examples}: {evaluation.split}"}


def of_run(result: Result) -> Facts:
    task = TASKS.of(result)
    settings = result.settings
    tests = {
        f"Test: {title}": shown(readings.tested(task, result.test, m)) for m, title in task.metrics.items()
    }
    estimates = {"Estimated": with_source(readings.estimated(result))}
    if inspection := Inspection.of(result):
        estimates = {"Estimated": shown(inspection.estimate), "Threshold": inspection.threshold}
    return {
        **tests,
        "Validation": with_source(readings.validated(result)),
        **estimates,
        "Training time": training_time(result),
        "Ceiling": _ceiling(result),
        "Trained": trained(result),
        "Stopped because": result.stop_reason,
        "Model": f"{model(result)}, {settings['recipe']} recipe, {settings['train_type']}",
        "Data": f"{_source(result)}, {task.outputs_in_words(result.class_names)}",
        "Images": f"{result.train_examples} training, {result.validation_examples} validation, "
        f"{result.test.examples} test, {len(result.skipped_files)} skipped",
        "Peak memory": f"{result.peak_rss_mb:.0f} MB",
    }


def model(result: Result) -> str:
    settings = result.settings
    shape = settings.get("input_shape")
    size = Size(*map(int, shape)) if isinstance(shape, list) else settings["input_size"]
    return f"{settings['model']} at {size} px"


def with_source(reading: Reading | None) -> str:
    return f"{reading.named}, {reading.source}" if reading else NOT_MEASURED


def training_time(result: Result) -> str:
    words = f"{format_duration(result.train_seconds)}, {result.rho_achieved:.3f} of full training's"
    return f"{words}, which was estimated" if result.yardstick_estimated else words


def trained(result: Result) -> str:
    return f"the head and {result.backbone_tensors_trained} other tensors"


def _source(result: Result) -> object:
    return result.settings.get("dataset") or ("on the boards" if result.federation else "from a program")


def _ceiling(result: Result) -> str:
    settings = result.settings
    ceilings = []
    if isinstance(budget := settings.get("budget"), int | float):
        ceilings.append(format_duration(budget))
    if energy := settings.get("energy_budget"):
        ceilings.append(f"{energy:g} Wh")
    is_one_pass = result.rungs and not (settings.get("rho") or result.rounds)
    if result.rho_requested and not is_one_pass:
        ceilings.append(f"rho {result.rho_requested:g}")
    return ", ".join(ceilings) or "none"


def of_device(telemetry: Telemetry) -> Facts:
    board = telemetry.board
    power = _level(telemetry.watts, " W")
    if telemetry.watts:
        power += f" ({telemetry.power_source})"
    throttled = NOT_MEASURED
    if telemetry.throttled is not None:
        throttled = ", ".join(telemetry.throttled) or "no"
    energy_pattern = "{:.3g} Wh (stated)" if telemetry.power_stated else "{:.3g} Wh"
    return {
        "Board": f"{board.hardware}, {board.cores} cores, {board.memory_mb} MB",
        "Power mode": shown(board.power_mode_name or board.power_mode),
        "Clock limits": shown(board.clocks),
        "Power": power,
        "Energy of training": shown(telemetry.train_watt_hours, energy_pattern),
        "Throttled": throttled,
        "Swapped": shown(telemetry.swapped_mb, "{:.0f} MB"),
        "Temperature": _level(telemetry.temperature_c, " °C"),
        "CPU use": _level(telemetry.cpu_percent, "%"),
        "CPU clock": _level(telemetry.cpu_mhz, " MHz"),
        "GPU use": _level(telemetry.gpu_percent, "%"),
        "Memory in use": _level(telemetry.memory_mb, " MB"),
    }


def _level(level: Level | None, unit: str) -> str:
    return f"mean {level.mean:.1f}{unit}, peak {level.peak:.1f}{unit}" if level else NOT_MEASURED
