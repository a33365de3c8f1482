"""Load the data, build the model, profile, train, test and save."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import keras

import elastic_keras
from elastic_keras.common import console
from elastic_keras.common.clock import START_UP, Clock
from elastic_keras.common.files import replacing, write_text
from elastic_keras.data import sources
from elastic_keras.data.decode import RESIZE_METHOD
from elastic_keras.data.examples import Dataset
from elastic_keras.device import boards, memory
from elastic_keras.device.monitor import Monitor
from elastic_keras.errors import ElasticError, warn
from elastic_keras.features.classifier import Classifier
from elastic_keras.profiling.profiler import forms_of
from elastic_keras.recipes import assembly
from elastic_keras.recipes.options import EVERY_TECHNIQUE, Variant
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.model import build, open_own_model
from elastic_keras.runs.results import write_result
from elastic_keras.runs.resuming import Resumption, stopping_on_signals
from elastic_keras.runs.settings import Settings
from elastic_keras.runs.testing import Tester
from elastic_keras.session.session import USABLE
from elastic_keras.tasks.multiclass import MULTICLASS


def run(settings: Settings, outputs: Outputs, variant: Variant = EVERY_TECHNIQUE) -> dict[str, Any]:
    """Returns the content of result.json."""
    with Monitor(settings.watts) as monitor:
        content = _run(settings, outputs, monitor, variant)
    monitor.warn_of_trouble()
    content["telemetry"] = monitor.summary()
    if outputs.text:
        accuracy = float("nan") if content["test_accuracy"] is None else content["test_accuracy"]
        write_text(outputs.text, f"{content['train_seconds'] / 3600}\n{100 * accuracy}\n")
    write_result(outputs.folder, content)
    return content


def _run(settings: Settings, outputs: Outputs, monitor: Monitor, variant: Variant) -> dict[str, Any]:
    if settings.energy_budget and not monitor.knows_power:
        raise ElasticError(
            "--energy_budget needs to know the power, and no sensor here can be read. "
            "State a meter's reading under load with --watts."
        )
    clock = Clock(START_UP, monitor.enter)
    settings, own = open_own_model(settings)
    resumption = Resumption(settings, outputs, clock)
    session = resumption.session
    session.limit = memory.Limit(settings.memory_limit)
    session.attach("telemetry", monitor)
    if settings.energy_budget:
        session.seconds_of_energy = partial(monitor.seconds_until_spent, USABLE * settings.energy_budget)

    data = _load(settings, clock)
    resumption.check_data(data)
    model, example, head_examples = build(settings, own, data.class_names, settings.weights)
    options, splits = replace(settings, cache_dir=str(outputs.cache)), (data.train, data.validation)
    problem = assembly.prepare(
        model,
        example,
        splits,
        MULTICLASS,
        options,
        session,
        record=settings.record,
        head_examples=head_examples,
        variant=variant,
    )
    anatomy = problem.anatomy
    resumption.check_model(anatomy, data)
    memory.release()  # the checkpoint that the weights were read from
    outputs.check_room(4 * model.count_params())

    forms = forms_of(problem.profile()) if settings.recipe == "paper" else None
    classify = Classifier(model, anatomy.inputs, forms, problem.profiler.xla)
    tester = Tester(classify, problem.task, data.test, settings.test_every, outputs)
    with stopping_on_signals(session):
        model, result = assembly.train(problem, tester.end_epoch)
    if model is not anatomy.model:
        tester.classify = Classifier(model, anatomy.inputs, None, problem.profiler.xla)
    memory.release()
    for path in outputs.models:
        _save(model, path)
    if settings.recipe == "fast":  # its last round may have been undone, so the final model gets its own row
        result.history.append({"seconds": result.train_seconds})
    tested = tester.finish(result.history)

    ledger = data.train.ledger
    ledger.warn_of_skipped()
    mistakes = tested.pop("mistakes")
    return {
        **tested,
        "peak_rss_mb": round(boards.peak_rss_mb(), 1),
        "version": elastic_keras.__version__,
        "settings": {**settings.recorded(), "num_classes": len(data.class_names), "resize": RESIZE_METHOD},
        "source": _source(settings),
        "conditions": asdict(problem.profiler.conditions(anatomy, settings.yardstick_batch_size)),
        "class_names": data.class_names,
        "skipped_files": sorted(ledger.skipped),
        "skipped_reasons": ledger.skipped,
        "tensor_names": [tensor.path for tensor in anatomy.tensors],
        **asdict(result),
        "plan": session.choices.made,
        "mistakes": mistakes,
    }


def _load(settings: Settings, clock: Clock) -> Dataset:
    data = sources.load(settings.dataset, settings.data_dir, settings.side, settings.max_per_class)
    classes = len(data.class_names)
    if settings.num_classes not in (None, classes):
        warn(f"--num_classes is {settings.num_classes}, but the data has {classes} classes. Using {classes}.")
    skipped = len(data.train.ledger.skipped)
    console.say(
        f"Data: {classes} classes, {len(data.train)} training and {len(data.test or ())} test images"
        + (f"; {skipped} unreadable." if skipped else ".")
    )
    tested = len(data.test or ()) / sum(map(len, data.splits.values()))
    clock.add({"reading": (1 - tested) * data.train.ledger.survey_seconds})
    with clock.during("reading"):
        _ = data.train.reading_seconds  # timed now, on the clock
    return data


def _source(settings: Settings) -> dict[str, str | None]:
    """The data's flags, in a form that works from any folder."""
    flags = {"dataset": settings.dataset, "data_dir": settings.data_dir}
    paths = {name: Path(value).expanduser() for name, value in flags.items() if value and value != "digits"}
    return {**flags, **{name: str(path.resolve()) for name, path in paths.items() if path.exists()}}


def _save(model: keras.Model, path: Path) -> None:
    try:
        with replacing(path) as partial_file:
            model.save(partial_file)
    except OSError as error:
        raise ElasticError(
            f"Could not save {path}: {error.strerror or error}. The training is not lost: free some space or "
            "make the folder writable, and run again with --resume."
        ) from error
