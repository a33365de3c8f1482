"""An update of a model that looks at each place: its statistics grow by the new images."""

from dataclasses import replace

import numpy as np

from elastic_keras.common import console
from elastic_keras.common.clock import Clock
from elastic_keras.data.classes import ClassChanges, mixture
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.known import TAUGHT, TEST, TRAIN, KnownImages
from elastic_keras.errors import some, warn
from elastic_keras.features.places import PlaceHead, PlaceTaps
from elastic_keras.heads.linear import one_thread
from elastic_keras.networks.network import Network
from elastic_keras.networks.place_model import PlaceModel
from elastic_keras.recipes import assembly
from elastic_keras.recipes.places.method import Learnt, method_of
from elastic_keras.records.scores import Scorecard
from elastic_keras.records.update import ClassChange, Update
from elastic_keras.runs import scoring
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.images import known_images
from elastic_keras.runs.places import named_backbone, taps_of
from elastic_keras.runs.places_file import PlacesFile
from elastic_keras.runs.results import PLACES, Run
from elastic_keras.runs.saving import Outcome
from elastic_keras.runs.settings import Settings
from elastic_keras.runs.trained import Trained
from elastic_keras.runs.updating.data import UpdateData, revised_data, sample_of
from elastic_keras.session.session import Session
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.heat import Heat
from elastic_keras.tasks.names import places_among
from elastic_keras.tasks.task import Task, Thresholds


def updated(
    parent: Run,
    given: Dataset | None,
    changes: ClassChanges,
    settings: Settings,
    outputs: Outputs,
    clock: Clock,
) -> Outcome:
    result = parent.result
    method = method_of(TASKS[result.task])
    old = PlacesFile.read(parent).learnt
    outputs.check_room(parent.model_file.stat().st_size + (parent.folder / PLACES).stat().st_size)
    with clock.during("reading"):
        data = _data(parent, old, given, changes, settings)
    dataset = replace(data.given, train=data.train, validation=None, test=None)
    task = TASKS.of(dataset).for_rates(settings.miss_rate, settings.false_alarms)
    numbers = places_among(data.fates, data.names)
    before = replace(old, statistics=method.with_classes(old.statistics, numbers, len(data.names)))

    options = replace(settings, cache_dir=str(outputs.cache))
    network = network_of(parent, taps_of(parent), data.names, options)
    problem = assembly.prepare(network, (data.train, None), task, options, Session(clock))
    solved = assembly.train(replace(problem, outputs=len(data.names), learnt=before))
    model = solved.classifier
    assert isinstance(model, PlaceModel)
    training = solved.progress.training
    training.pixel_ranges = result.pixel_ranges
    training.has_light_head = result.has_light_head
    with one_thread():
        old_head = method.solve(before.statistics, TASKS.of(dataset), len(data.names)).head

    known, tested, old_logits, logits, maps = _tested(data, model, old_head, task)
    test = scoring.scorecard(task, data.names, training.thresholds, tested, logits, maps)
    summary = _summary(parent, data, task, test, tested, (old_logits, logits), training.thresholds)
    data.train.ledger.warn_of_skipped()
    trained = Trained(solved.problem, replace(dataset, test=tested or None), model, solved.progress)
    return replace(
        trained.outcome(settings, test, parent),
        plan=None,
        images=data.without_unreadable_news(known),
        update=summary,
        sample=sample_of(parent, data),
    )


def _data(
    parent: Run, old: Learnt, given: Dataset | None, changes: ClassChanges, settings: Settings
) -> UpdateData:
    task = TASKS.of(parent.result)
    method = method_of(task)
    outside = frozenset(method.outside_sums(old.statistics, task))
    pooled = set(old.digests) - outside
    vouched = _vouched_for(given, set(method.set_aside(old.statistics)), pooled)
    then = parent.settings
    has_same_wish = (settings.miss_rate, settings.false_alarms) == (then.miss_rate, then.false_alarms)
    needs_news = has_same_wish and (given is not None or bool(changes))
    return revised_data(
        parent, known_images(parent), [], pooled, given, changes, needs_news, outside - vouched
    )


def _vouched_for(given: Dataset | None, set_aside: set[str], learnt: set[str]) -> set[str]:
    """Of the images that were set aside. It means nothing if they only come along with the others again."""
    if given is None or not set_aside:
        return set()
    train = given.train
    if learnt.isdisjoint(train.digests):
        return set_aside
    task = TASKS.of(given)
    as_good = train.where(method_of(task).first(train.labels, task))
    if names := [
        name for name, digest in zip(as_good.names, as_good.digests, strict=True) if digest in set_aside
    ]:
        warn(
            f"{len(names)} image(s) looked faulty, and are still not learnt from: {some(names)}. If they are "
            "good, give them on their own."
        )
    return set()


def network_of(parent: Run, taps: PlaceTaps, names: list[str], options: Settings) -> Network:
    """A named backbone that is as it was pretrained needs no TensorFlow. Any other is in the run's model."""
    if pretrained := named_backbone(parent, taps):
        return pretrained.network(names, options)
    from elastic_keras import runtime

    runtime.start_quietly()
    from elastic_keras.runs.model import backbone_of_places

    return backbone_of_places(parent, taps, options)


def _tested(
    data: UpdateData, model: PlaceModel, old_head: PlaceHead, task: Task
) -> tuple[KnownImages, Examples, np.ndarray, np.ndarray, dict[int, Heat]]:
    """The known images, the scored ones, their logits before and after, and any heat maps that they have now.

    A test image that is taught keeps the answer of the last model that had not met it, and has no map.
    """
    known = data.known
    is_at_hand = data.revision.is_at_hand
    examples = known.examples
    digests = examples.digests
    is_taught = known.roles == TAUGHT
    if gone := ((known.roles == TEST) & ~is_at_hand).sum():
        warn(f"{gone} earlier test image(s) have been moved, changed or deleted, and are not scored.")
    wanted = np.flatnonzero(((known.roles == TEST) | is_taught) & is_at_hand)
    before: dict[int, np.ndarray] = {}
    after: dict[int, np.ndarray] = {}
    heat: dict[int, Heat] = {}
    with examples.ledger.lenient(), one_thread(), console.progress("Testing", len(wanted), "image") as bar:
        for indices, maps in model.extractor.batches(examples, wanted):
            before.update(zip(indices.tolist(), task.from_outputs(old_head(maps)), strict=True))
            outputs = model.head(maps)
            after.update(zip(indices.tolist(), task.from_outputs(outputs), strict=True))
            heat.update(zip(indices.tolist(), task.maps_in(outputs), strict=False))
            bar.update(len(indices))

    left_out = {}
    numbers = places_among(data.fates, data.names)
    is_fair = known.fairly_taught(is_at_hand)
    for index in np.flatnonzero(is_taught).tolist():
        row = before.get(index)
        if digests[index] in known.left_out:
            row = task.renumbered_logits(known.left_out[digests[index]], numbers)
        is_kept = row is not None and bool(after)
        if row is not None and is_kept:
            left_out[digests[index]] = _shaped_like(next(iter(after.values())), row)
        if is_kept and is_fair[index]:
            before[index] = _shaped_like(next(iter(before.values())), left_out[digests[index]])
            after[index] = left_out[digests[index]]
        elif index in after:
            del before[index], after[index]
    is_lost = is_taught & ~np.isin(digests, list(left_out))
    known = replace(known, roles=np.where(is_lost, TRAIN, known.roles), left_out=left_out)
    scored = sorted(after)
    rows = [np.array([found[index] for index in scored]) for found in (before, after)]
    fresh = {row: heat[index] for row, index in enumerate(scored) if index in heat and not is_taught[index]}
    return known, examples.subset(np.array(scored, int)), rows[0], rows[1], fresh


def _shaped_like(model: np.ndarray, row: np.ndarray) -> np.ndarray:
    """An earlier model may have had more outputs or fewer."""
    found = np.zeros_like(model)
    found[: len(row)] = row[: len(found)]
    return found


def _summary(
    parent: Run,
    data: UpdateData,
    task: Task,
    test: Scorecard,
    tested: Examples,
    logits: tuple[np.ndarray, np.ndarray],
    thresholds: Thresholds,
) -> Update:
    names = data.names
    old_thresholds = parent.result.thresholds
    if task.has_boxes:  # each class has its own
        by_name = dict(zip(data.fates, old_thresholds or [], strict=False))
        old_thresholds = [by_name.get(name, 1.0) for name in names]
    counts_before = task.counts(known_images(parent).having(TRAIN, TAUGHT).labels, len(data.fates))
    counts_before = counts_before @ mixture(data.fates, names)
    counts = task.counts(data.known.having(TRAIN, TAUGHT).labels, len(names))
    classes = [
        ClassChange(name=name, examples_before=int(earlier), examples_after=int(now))
        for name, earlier, now in zip(names, counts_before, counts, strict=True)
    ]
    summary = Update(
        parent=str(parent.folder.resolve()),
        new_examples=data.train.readable,
        classes=classes,
        corrected_examples=len(data.revision.corrections.corrected),
        taught_examples=int((data.known.roles == TAUGHT).sum()),
        compared_examples=len(tested),
    )
    if len(tested):
        before = task.by_class(logits[0], tested.labels, old_thresholds)
        after = task.by_class(logits[1], tested.labels, thresholds)
        for change, earlier, now in zip(classes, before, after, strict=True):
            change.test_before, change.test_after = earlier, now
        summary.test_before = task.summary(logits[0], tested.labels, old_thresholds)[task.main_metric]
        summary.test_after = test.metrics[task.main_metric]
    return summary
