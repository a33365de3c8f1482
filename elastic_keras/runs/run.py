"""Load the data, build the model, profile, train, test and save."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

import elastic_keras
from elastic_keras import boards, console, memory
from elastic_keras.clock import PROFILING, START_UP, TESTING, Clock
from elastic_keras.data import sources
from elastic_keras.data.decode import RESIZE_METHOD
from elastic_keras.data.examples import Dataset
from elastic_keras.errors import ElasticError, warn
from elastic_keras.files import replacing, write_text
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.options import Result
from elastic_keras.profiles import Profile
from elastic_keras.profiling.profiler import forms_of
from elastic_keras.runs import identity, subject
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.results import write_result
from elastic_keras.runs.resuming import Resumption, stopping_on_signals
from elastic_keras.runs.settings import Settings
from elastic_keras.runs.testing import Tester
from elastic_keras.telemetry.monitor import Monitor
from elastic_keras.training import paper
from elastic_keras.training.fast import FastRecipe
from elastic_keras.training.floor import USABLE, obtain_profile
from elastic_keras.training.scoring import Classifier
from elastic_keras.training.session import Session


def run(settings: Settings, outputs: Outputs) -> dict[str, Any]:
    """Returns the content of result.json."""
    with Monitor(settings.watts) as monitor:
        content = _run(settings, outputs, monitor)
    monitor.warn_of_trouble()
    content["telemetry"] = monitor.summary()
    if outputs.text:
        accuracy = float("nan") if content["test_accuracy"] is None else content["test_accuracy"]
        write_text(outputs.text, f"{content['train_seconds'] / 3600}\n{100 * accuracy}\n")
    write_result(outputs.folder, content)
    return content


def _run(settings: Settings, outputs: Outputs, monitor: Monitor) -> dict[str, Any]:
    if settings.energy_budget and not monitor.knows_power:
        raise ElasticError(
            "--energy_budget needs to know the power, and no sensor here can be read. "
            "State a meter's reading under load with --watts."
        )
    clock = Clock(START_UP, monitor.enter)
    settings, own = subject.open_own_model(settings)
    resumption = Resumption(settings, outputs, clock)
    session = resumption.session
    session.limit = memory.Limit(settings.memory_limit)
    if earlier := session.hold("telemetry", monitor.state):
        monitor.carry_on_from(earlier)
    if settings.energy_budget:
        session.seconds_of_energy = partial(monitor.seconds_until_spent, USABLE * settings.energy_budget)

    data = _load(settings, clock)
    resumption.check_data(data)
    anatomy, head_is_trained = subject.build(settings, own, data.class_names, settings.weights)
    resumption.check_model(anatomy, data)
    memory.release()  # the checkpoint that the weights were read from
    outputs.check_room(4 * anatomy.model.count_params())

    with clock.during(PROFILING):
        options = replace(settings, budget=None) if session.plan.fixed else settings
        profile = obtain_profile(
            subject.profiler_for(settings), anatomy, options, data.train, data.validation
        )
        # The forms differ in their rounding, so they are part of the plan.
        profile = replace(profile, forms=session.plan.decide("forms", lambda: profile.forms))

    classify = Classifier(anatomy.model, anatomy.inputs, forms_of(profile), profile.conditions.xla)
    tester = Tester(classify, data.test, settings.test_every, outputs)
    with stopping_on_signals(session):
        if session.has("trained"):
            result = session.begin(anatomy.model)
        else:
            options = replace(settings, cache_dir=str(outputs.cache))
            result = _train(options, anatomy, profile, data, session, tester, head_is_trained)
        clock.enter(TESTING)
        _settle(anatomy, result, session)
    memory.release()
    for path in outputs.models:
        _save(anatomy.model, path)
    if settings.recipe == "fast":  # its last round may have been undone, so the final model gets its own row
        result.history.append({"seconds": result.train_seconds})
    tested = tester.finish(result.history)
    result.profile_seconds = clock.phases()[PROFILING]

    ledger = data.train.ledger
    ledger.warn_of_skipped()
    mistakes = tested.pop("mistakes")
    return {
        **tested,
        "peak_rss_mb": round(boards.peak_rss_mb(), 1),
        "version": elastic_keras.__version__,
        "settings": {**settings.recorded(), "num_classes": len(data.class_names), "resize": RESIZE_METHOD},
        "source": _source(settings),
        "conditions": asdict(profile.conditions),
        "class_names": data.class_names,
        "skipped_files": sorted(ledger.skipped),
        "skipped_reasons": ledger.skipped,
        "tensor_names": [tensor.path for tensor in anatomy.tensors],
        **asdict(result),
        "plan": session.plan.choices,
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
    clock.add({"reading": data.train.ledger.survey_seconds})
    with clock.during("reading"):
        _ = data.train.reading_seconds  # timed now, on the clock
    return data


def _source(settings: Settings) -> dict[str, str | None]:
    """The data's flags, in a form that works from any folder."""
    flags = {"dataset": settings.dataset, "data_dir": settings.data_dir}
    paths = {name: Path(value).expanduser() for name, value in flags.items() if value and value != "digits"}
    return {**flags, **{name: str(path.resolve()) for name, path in paths.items() if path.exists()}}


def _train(
    settings: Settings,
    anatomy: Anatomy,
    profile: Profile,
    data: Dataset,
    session: Session,
    tester: Tester,
    head_is_trained: bool,
) -> Result:
    record = settings.record
    if settings.recipe == "paper":
        examples = data.train + data.validation if data.validation else data.train  # it holds nothing out
        rate = record.plain_adam_rate if settings.optimizer == "adam" else record.sgd_rate
        return paper.train(anatomy, profile, examples, settings, rate, session, tester.end_epoch)
    rate = 8 * record.sgd_rate if settings.optimizer == "sgd" else record.adam_rate  # both for a batch of 32
    recipe = FastRecipe(anatomy, profile, settings, rate, session, head_is_trained)
    return recipe.train(data.train, data.validation)


def _settle(anatomy: Anatomy, result: Result, session: Session) -> None:
    """The last checkpoint, so that a power cut while saving or testing costs no training."""
    positions = result.trained_positions() | set(np.flatnonzero(anatomy.head))
    trained = {str(position): anatomy.tensors[position] for position in positions}
    found = session.hold("trained", lambda: trained)
    for position, value in (found or {}).items():
        trained[position].assign(value)
    session.keep_only(identity.PART, "telemetry", "trained")
    if not found:
        session.save(TESTING)  # the weights are final, so this is outside train_seconds


def _save(model: keras.Model, path: Path) -> None:
    try:
        with replacing(path) as partial_file:
            model.save(partial_file)
    except OSError as error:
        raise ElasticError(
            f"Could not save {path}: {error.strerror or error}. The training is not lost: free some space or "
            "make the folder writable, and run again with --resume."
        ) from error
