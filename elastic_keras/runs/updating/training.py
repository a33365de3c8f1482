"""Solve an update's head, and score it."""

from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.common.clock import Clock
from elastic_keras.data.classes import ClassChanges, mixture
from elastic_keras.data.examples import Dataset
from elastic_keras.data.families import relations
from elastic_keras.data.known import TAUGHT, TEST, TRAIN, VALIDATION, KnownImages, have_files
from elastic_keras.data.splits import balanced_order
from elastic_keras.data.targets import warn_of_other_targets
from elastic_keras.errors import ElasticError, some, warn
from elastic_keras.features.traced import KerasClassifier
from elastic_keras.heads.head import HeldOut
from elastic_keras.heads.scaling import width_of
from elastic_keras.heads.statistics import Statistics
from elastic_keras.kernels import bfloat16
from elastic_keras.recipes import assembly
from elastic_keras.recipes.examining import examine
from elastic_keras.recipes.problem import Problem
from elastic_keras.records.training import Moment, Training
from elastic_keras.records.update import ClassChange, Update
from elastic_keras.runs import scoring
from elastic_keras.runs.data import numbered_for
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.head_file import HeadFile
from elastic_keras.runs.model import load_classifier
from elastic_keras.runs.results import HEAD, Run
from elastic_keras.runs.saving import Outcome
from elastic_keras.runs.settings import Settings
from elastic_keras.runs.updating import units
from elastic_keras.runs.updating.comparison import Comparison, compare, inputs_of
from elastic_keras.runs.updating.data import UpdateData, sample_of, update_data
from elastic_keras.session.session import Session
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.task import Task

_MOST_ADDED_SCORED = 128  # of the photos that updates have added, where not every image is cross-validated
_STOP_REASON = "an update solves only the head; training the backbone again needs the old photos too"


def updated(
    parent: Run,
    given: Dataset | None,
    changes: ClassChanges,
    settings: Settings,
    outputs: Outputs,
    clock: Clock,
    same_units: bool,
) -> Outcome:
    old_model = load_classifier(parent)
    old_head = HeadFile.read(parent)
    if old_model.layers[-1].input.shape[-1] != width_of(old_head.statistics.widths):
        raise ElasticError(f"{parent.folder / HEAD} belongs to another model. Put the run's own file back.")
    outputs.check_room(4 * old_model.count_params() + (parent.folder / HEAD).stat().st_size)
    if given and not TASKS[given.task].has_classes and not same_units:
        _check_units(parent, old_model, given)
    with clock.during("reading"):
        data = update_data(parent, old_head.statistics, given, changes)

    problem = _problem(
        parent, old_model, old_head, data, replace(settings, cache_dir=str(outputs.cache)), clock
    )
    solved = assembly.train(problem)
    progress = solved.progress
    assert progress.head and progress.head.statistics
    training = progress.training
    _carry_on(training, parent, old_head.statistics, data)
    held_out = progress.head.held_out
    known = _with_left_out(data, problem, held_out)
    comparison = compare(old_model, solved.classifier.model, data, known)
    comparison.warn_of_losses()
    task = TASKS[problem.task.name]
    test = scoring.scorecard(task, data.names, training.thresholds, comparison.examples, comparison.after)
    training.history.append(
        Moment(seconds=training.train_seconds, test_accuracy=test.metrics.get("accuracy"))
    )

    counts = _pooled_counts(old_head, data) + task.counts(progress.head.statistics.labels, len(data.names))
    head = HeadFile.of(progress.head, problem.task, counts)
    assert head
    doubts = _doubts(data, problem, training, held_out)
    problem.train.ledger.warn_of_skipped()
    return Outcome(
        settings=settings,
        data=Dataset(data.names, problem.train, None, comparison.examples or None, task=task.name),
        classifier=solved.classifier,
        head=head,
        training=training,
        conditions=parent.result.conditions,
        tensor_names=parent.result.tensor_names,
        test=test,
        doubts=doubts,
        parent=parent,
        images=data.without_unreadable_news(known),
        update=_summary(parent, old_head, head, data, known, comparison),
        sample=sample_of(parent, data),
    )


def _check_units(parent: Run, model: keras.Model, given: Dataset) -> None:
    task = TASKS[given.task]
    result = parent.result
    units.check_stated_units(task.titles(result.class_names)[0], task.titles(given.class_names)[0])
    warn_of_other_targets(given, result.class_names)
    examples = numbered_for(given, result.class_names).whole()
    sample = examples.subset(balanced_order(examples.strata, 0)[: units.SAMPLE])
    indices, answers = KerasClassifier(model, inputs_of(model))(sample, "Checking the units")
    for values, found in zip(sample.labels[indices].T, answers.T, strict=True):
        units.check_scale(values, found, result.estimated_scores.get(task.main_metric) or 0.0)


def _pooled_counts(old_head: HeadFile, data: UpdateData) -> np.ndarray:
    """Of the images that have no rows, for each of the new outputs."""
    task = TASKS[data.given.task]
    without_rows = old_head.counts - task.counts(old_head.statistics.labels, len(old_head.counts))
    return without_rows @ mixture(data.fates, data.names)


def _problem(
    parent: Run, model: keras.Model, old_head: HeadFile, data: UpdateData, settings: Settings, clock: Clock
) -> Problem:
    train = data.train
    if not len(train):
        raise ElasticError(
            f"{parent.folder} keeps only sums of its photos, so an update needs some photos to score "
            "its head on. Give --dataset some new ones."
        )
    plain = TASKS[data.given.task]
    labelled = data.known.having(TRAIN, TAUGHT, TEST)
    plain.check_labels(labelled.labels, data.names, labelled.names)
    stored = old_head.statistics.select(data.rows)
    if stored.pooled:
        counts = _pooled_counts(old_head, data) + plain.counts(train.labels, len(data.names))
        task = plain.for_counts(counts, settings.balance, tuple(stored.pooled.units))
        stored = _with_pooled_outputs(stored, task, counts, data)
    else:
        task = assembly.task_for(Dataset(data.names, train, None, None, task=plain.name), settings)

    session = Session(clock)
    # In the parent's precision, or its rounding would tell the old photos from the new.
    session.plan.first_pass.in_bfloat16 = (
        parent.result.chosen.precision == "bfloat16" and bfloat16.is_native()
    )
    example = tf.TensorSpec(model.input_shape[1:])
    validation = data.known.examples.where((data.known.roles == VALIDATION) & data.revision.is_given)
    network = replace(examine(model, example, settings), only_recorded_taps=True)
    problem = assembly.prepare(network, (train, validation or None), task, settings, session)
    is_taught = data.known.roles[data.training] == TAUGHT
    added = np.flatnonzero(_is_added(data) & ~is_taught)[-_MOST_ADDED_SCORED:]
    must_score = [*np.flatnonzero(is_taught), *added]
    return replace(problem, outputs=len(data.names), stored=stored, must_score=must_score)


def _with_pooled_outputs(stored: Statistics, task: Task, counts: np.ndarray, data: UpdateData) -> Statistics:
    """The sums keep the weights of their classes."""
    assert stored.pooled
    goes_into = mixture(data.fates, data.names)
    pooled = stored.pooled.with_outputs(goes_into)
    is_old = np.asarray(goes_into.any(axis=0))
    if task.takes_several and not is_old.all():
        added = some([name for name, old in zip(data.names, is_old, strict=True) if not old])
        warn(
            f"The photos that the run keeps only as sums count as not showing {added}. If some do, "
            "train on all the photos."
        )
    class_weights = np.where(is_old, pooled.class_weights, task.class_weights(counts))
    return replace(stored, pooled=replace(pooled, class_weights=class_weights))


def _is_added(data: UpdateData) -> np.ndarray:
    """Which training examples this update or an earlier one has brought."""
    was_added = np.array([digest in data.known.left_out for digest in data.train.digests], bool)
    return was_added | data.revision.is_new[data.training]


def _carry_on(training: Training, parent: Run, stored: Statistics, data: UpdateData) -> None:
    """What the boards' photos have set must stay, since they left no features here."""
    training.stop_reason = _STOP_REASON
    if not (stored.pooled and stored.pooled.calibration):
        return
    warn("The estimates cover only photos that were added after the boards' run. Use evaluate for the rest.")
    if parent.result.thresholds and training.thresholds:
        for fate, threshold in zip(data.fates, parent.result.thresholds, strict=True):
            if fate and data.fates.count(fate) == 1:
                training.thresholds[data.names.index(fate)] = threshold


def _with_left_out(data: UpdateData, problem: Problem, held_out: HeldOut) -> KnownImages:
    """A prediction counts only if it was made without all the image's relations. Else it is not scored."""
    known = data.known
    related = relations(known.examples)[data.training]
    left_out_together = np.arange(len(related)) if problem.groups is None else problem.groups
    parts = np.unique(np.c_[related, left_out_together], axis=0)
    is_whole = np.bincount(parts[:, 0])[related] == 1
    is_wanted = is_whole & (_is_added(data) | (known.roles[data.training] == TAUGHT))
    factor, offset = problem.task.units
    logits = (held_out.logits * factor + offset).astype(np.float32)
    digests = problem.train.digests
    left_out = {
        digests[index]: row for index, row in zip(held_out.examples, logits, strict=True) if is_wanted[index]
    }
    is_unscored = np.array([digest not in left_out for digest in known.examples.digests], bool)
    return replace(
        known, roles=np.where((known.roles == TAUGHT) & is_unscored, TRAIN, known.roles), left_out=left_out
    )


def _doubts(data: UpdateData, problem: Problem, training: Training, held_out: HeldOut) -> scoring.Doubts:
    """Among the images that can be looked at."""
    judged = problem.train.subset(held_out.examples)
    are_there = have_files(judged)
    return scoring.doubted(
        data.names, problem.task, training.thresholds, judged.where(are_there), held_out.logits[are_there]
    )


def _summary(
    parent: Run,
    old_head: HeadFile,
    head: HeadFile,
    data: UpdateData,
    known: KnownImages,
    comparison: Comparison,
) -> Update:
    goes_into = mixture(data.fates, data.names)
    test_before, test_after = comparison.by_output()

    def change(output: int) -> ClassChange:
        parts = np.flatnonzero(goes_into[:, output])
        return ClassChange(
            name=data.names[output],
            examples_before=sum(old_head.counts[part] for part in parts),
            examples_after=head.counts[output],
            estimated_before=old_head.cross_validated[parts[0]] if len(parts) == 1 else None,
            estimated_after=head.cross_validated[output],
            test_before=test_before[output],
            test_after=test_after[output],
        )

    compared, before, after = comparison.overall()
    return Update(
        parent=str(parent.folder.resolve()),
        new_examples=data.known.examples.subset(data.training[len(data.rows) :]).readable,
        classes=[change(output) for output in range(len(data.names))],
        corrected_examples=len(data.revision.corrections.corrected),
        taught_examples=int((known.roles == TAUGHT).sum()),
        compared_examples=compared,
        test_before=before,
        test_after=after,
    )
