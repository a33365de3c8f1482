"""Load the data, build the model, profile, train, test and save."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from elastic_keras.common.clock import START_UP, Clock
from elastic_keras.common.files import scratch_in, write_text
from elastic_keras.data import sources, survey
from elastic_keras.data.decode import RESIZE_METHOD
from elastic_keras.device import memory
from elastic_keras.device.monitor import Monitor
from elastic_keras.errors import ElasticError, recording_warnings
from elastic_keras.features.classifier import Classifier
from elastic_keras.profiling.profiler import forms_of
from elastic_keras.recipes import assembly
from elastic_keras.recipes.options import EVERY_TECHNIQUE, Techniques
from elastic_keras.runs import data as run_data
from elastic_keras.runs import saving, scoring
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.kept import Kept
from elastic_keras.runs.model import build, choose, open_own_model, parent_run
from elastic_keras.runs.results import write_result
from elastic_keras.runs.resuming import Resumption, stopping_on_signals
from elastic_keras.runs.settings import Settings
from elastic_keras.runs.testing import Tester, warn_if_trivial
from elastic_keras.session.session import USABLE
from elastic_keras.tasks.balanced import class_weights


def run(settings: Settings, outputs: Outputs, variant: Techniques = EVERY_TECHNIQUE) -> dict[str, Any]:
    """Returns the content of result.json."""
    with recording_warnings() as warnings:
        with Monitor(settings.watts) as monitor, scratch_in(outputs.cache):
            content = _run(settings, outputs, monitor, variant, warnings)
        monitor.warn_of_trouble()
    content.update(telemetry=monitor.summary(), warnings=warnings)
    if outputs.text:
        accuracy = float("nan") if content["test_accuracy"] is None else content["test_accuracy"]
        write_text(outputs.text, f"{content['train_seconds'] / 3600}\n{100 * accuracy}\n")
    write_result(outputs.folder, content)
    return content


def _run(
    settings: Settings, outputs: Outputs, monitor: Monitor, variant: Techniques, warnings: list[str]
) -> dict[str, Any]:
    if settings.energy_budget and not monitor.knows_power:
        raise ElasticError(
            "--energy_budget needs to know the power, and no sensor here can be read. "
            "State a meter's reading under load with --watts."
        )
    clock = Clock(START_UP, monitor.enter)
    settings, own = open_own_model(settings)
    resumption = Resumption(settings, outputs, clock, warnings)
    session = resumption.session
    session.limit = memory.Limit(settings.memory_limit)
    session.attach("telemetry", monitor)
    if settings.energy_budget:
        session.seconds_of_energy = partial(monitor.seconds_until_spent, USABLE * settings.energy_budget)

    parent = parent_run(settings)
    data = run_data.load(settings, parent, session.clock, session.choices.follow_first_release)
    resumption.check_data(data)
    task, side = assembly.task_for(data.task, data.train, settings, session), settings.side
    settings, candidates = choose(settings, data, task, session)
    data = data if settings.side == side else sources.at_size(data, settings.side)
    model, example, head_examples = build(settings, own, data.class_names, settings.weights, data.task)
    options, splits = replace(settings, cache_dir=str(outputs.cache)), (data.train, data.validation)
    problem = assembly.prepare(
        model,
        example,
        splits,
        task,
        options,
        session,
        record=settings.record,
        head_examples=head_examples,
        variant=variant,
    )
    anatomy, model = problem.anatomy, problem.anatomy.model
    resumption.check_model(anatomy, data, settings)
    memory.release()  # the checkpoint that the weights were read from
    outputs.check_room(4 * model.count_params())

    forms = forms_of(problem.profile()) if settings.recipe == "paper" else None
    classify = Classifier(model, anatomy.inputs, forms, problem.profiler.xla)
    tester = Tester(classify, task, data.test, settings.test_every, outputs)
    with stopping_on_signals(session):
        model, state = assembly.train(problem, tester.end_epoch)
    result, counts = state.result, data.counts(data.train.without_unreadable())
    if model is not anatomy.model:
        tester.classify = Classifier(model, anatomy.inputs, None, problem.profiler.xla)
    memory.release()
    weights, head = class_weights(counts) if task.is_balanced else np.ones(len(counts)), state.tapped
    saving.save(
        model, Kept.of(head, data.train, task, counts, weights) if head and head.evidence else None, outputs
    )
    if settings.recipe == "fast":  # its last round may have been undone, so the final model gets its own row
        result.history.append({"seconds": result.train_seconds})
    tested, doubted = tester.finish(result.history, data.class_names, result.thresholds), []
    if state.widest:
        examples, left_out = data.train.subset(state.widest["examples"]), state.widest["left_out"]
        doubted = scoring.doubts(data, task, result.thresholds, examples, left_out, outputs.folder)
    warn_if_trivial(tested)
    survey.warn_of_near_duplicates(data)
    data.train.ledger.warn_of_skipped()
    mistakes = tested.pop("mistakes")
    return {
        **tested,
        **saving.facts(settings, data, parent, outputs.folder),
        "settings": {**settings.recorded(), "num_classes": len(data.class_names), "resize": RESIZE_METHOD},
        "conditions": asdict(problem.profiler.conditions(anatomy, settings.yardstick_batch_size)),
        "tensor_names": [tensor.path for tensor in anatomy.tensors],
        **asdict(result),
        "candidates": candidates,
        "latency_seconds": session.choices.made.get("latency", [None])[-1],
        **dict.fromkeys(("update", "federation")),
        "plan": session.choices.made,
        "mistakes": mistakes,
        "doubted": doubted,
    }
