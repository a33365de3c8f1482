"""Load the data, build the model, train, test and save."""

from dataclasses import replace
from functools import partial

from elastic_keras.common import console
from elastic_keras.data.examples import Dataset
from elastic_keras.data.sizes import at_size, usual_side
from elastic_keras.device import memory
from elastic_keras.errors import ElasticError
from elastic_keras.recipes import assembly
from elastic_keras.recipes.leeway import Leeway, first_side
from elastic_keras.records.plan import Backbone
from elastic_keras.runs import data as run_data
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.places import for_places, noting
from elastic_keras.runs.pretrained import Pretrained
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
    if pretrained.parent and not asked.crop:
        asked = replace(asked, crop=pretrained.parent.settings.crop)
    sized = replace(asked, input_size=pretrained.side)
    resumption = Resumption(sized, outputs, record.clock, record.warnings)
    session = resumption.session
    _bound(session, sized, record)

    data = run_data.load(sized, pretrained.parent, record.clock, session.plan)
    resumption.check_data(data)
    task = assembly.task_for(data, sized)
    leeway = None if task.method else _leeway(pretrained, sized, data, session)
    if task.method:
        pretrained = for_places(pretrained, task, data.train, sized, session, sized.auto_size)
        data = data.map(partial(at_size, size=pretrained.image_size))
    elif leeway:
        pretrained = pretrained.as_backbone(leeway.start)
        data = data.map(partial(at_size, size=pretrained.size))
        console.say(f"Starting with {leeway.start.name}.")
    if pretrained.own is None:
        session.plan.start = Backbone(pretrained.name, pretrained.side)
    used = replace(asked, model=pretrained.name).for_input(pretrained.side, pretrained.image_size)
    used = noting(pretrained.places, used)

    options = replace(used, cache_dir=str(outputs.cache))
    network = pretrained.network(data.class_names, options, task.can_keep_columns)
    problem = assembly.prepare(network, (data.train, data.validation), task, options, session, leeway)
    resumption.check_model(problem.network, data, used)
    outputs.check_room(4 * problem.network.outline.weights)

    tester = Tester(problem, data, used.test_every, outputs)
    resumption.adopt(problem)
    with stopping_on_signals(session):
        solved = assembly.train(problem, tester.end_epoch)
    if upgrade := solved.progress.kept_upgrade(session.plan):
        used = replace(used, model=upgrade.model, input_size=upgrade.input_size)
        data = data.map(partial(at_size, size=upgrade.input_size))
    test = tester.finish(solved.classifier, data.test, solved.progress.training)
    trained = Trained(solved.problem, data, solved.classifier, solved.progress)
    trained.warn_of_data()
    return trained.outcome(used, test, pretrained.parent)


def _leeway(pretrained: Pretrained, settings: Settings, data: Dataset, session: Session) -> Leeway | None:
    """None if the user has named both the model and the size. A plan knows where it started and went."""
    if not (settings.auto_model or settings.auto_size or session.plan.upgrades):
        return None
    with session.clock.during("reading"):
        photo_side = usual_side(data.train)
        suited = first_side(settings.model, photo_side, len(data.train), settings)
    start = session.plan.start or Backbone(settings.model, suited)
    return Leeway(
        start=Backbone(
            start.model if settings.auto_model else settings.model,
            start.input_size if settings.auto_size else settings.side,
        ),
        any_model=settings.auto_model,
        any_size=settings.auto_size,
        photo_side=photo_side,
        open=lambda backbone: pretrained.as_backbone(backbone).network(data.class_names, settings),
        is_stored=lambda backbone: pretrained.as_backbone(backbone).is_stored,
    )


def _bound(session: Session, settings: Settings, record: Recording) -> None:
    """By memory and by energy. The energy that an interrupted run has spent counts too."""
    session.limit = memory.Limit(settings.memory_limit)
    session.attach("telemetry", record.monitor)
    if settings.energy_budget:
        usable = USABLE * settings.energy_budget
        session.seconds_of_energy = partial(record.monitor.seconds_until_spent, usable)
