"""Load the data, build the model, train, test and save."""

from dataclasses import replace
from functools import partial

from elastic_keras.data import sources
from elastic_keras.device import memory
from elastic_keras.errors import ElasticError
from elastic_keras.recipes import assembly
from elastic_keras.runs import data as run_data
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.model import Pretrained, raced
from elastic_keras.runs.recording import Recording, recording
from elastic_keras.runs.results import Run
from elastic_keras.runs.resuming import Resumption, stopping_on_signals
from elastic_keras.runs.saving import Outcome, save_run
from elastic_keras.runs.settings import Settings
from elastic_keras.runs.testing import Tester
from elastic_keras.runs.trained import Trained
from elastic_keras.session.session import USABLE, Session


def run(settings: Settings, outputs: Outputs) -> Run:
    """The caller has claimed the `outputs`."""
    with recording(outputs.cache, settings.watts) as record:
        if settings.energy_budget and not record.monitor.knows_power:
            raise ElasticError(
                "--energy_budget needs to know the power, and no sensor here can be read. "
                "State a meter's reading under load with --watts."
            )
        outcome = _train_and_test(settings, outputs, record)
    return save_run(outcome, record, outputs)


def _train_and_test(asked: Settings, outputs: Outputs, record: Recording) -> Outcome:
    pretrained = Pretrained.open(asked)
    sized = replace(asked, input_size=pretrained.side)
    resumption = Resumption(sized, outputs, record.clock, record.warnings)
    session = resumption.session
    _bound(session, sized, record)

    data = run_data.load(sized, pretrained.parent, record.clock, session.plan)
    resumption.check_data(data)
    task = assembly.task_for(data.task, data.train, sized)
    pretrained = raced(pretrained, sized, data, task, session)
    if pretrained.side != sized.side:
        data = sources.at_size(data, pretrained.side)
    used = replace(asked, model=pretrained.name, input_size=pretrained.side)

    start = pretrained.with_head(data.class_names, task.can_keep_columns)
    problem = start.problem(data, task, replace(used, cache_dir=str(outputs.cache)), session)
    resumption.check_model(problem.anatomy, data, used)
    memory.release()  # the checkpoint that the weights were read from
    outputs.check_room(4 * problem.anatomy.model.count_params())

    tester = Tester(problem, data, used.test_every, outputs)
    resumption.adopt(problem)
    with stopping_on_signals(session):
        model, progress = assembly.train(problem, tester.end_epoch)
    test = tester.finish(model, progress.training)
    trained = Trained(problem, data, model, progress)
    trained.warn_of_data()
    return trained.outcome(used, test, pretrained.parent)


def _bound(session: Session, settings: Settings, record: Recording) -> None:
    """By memory and by energy. The energy that an interrupted run has spent counts too."""
    session.limit = memory.Limit(settings.memory_limit)
    session.attach("telemetry", record.monitor)
    if settings.energy_budget:
        usable = USABLE * settings.energy_budget
        session.seconds_of_energy = partial(record.monitor.seconds_until_spent, usable)
