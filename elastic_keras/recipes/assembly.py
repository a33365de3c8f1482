"""The one way to train, for the API, the commands and the benchmarks: `prepare` a problem, and `train` it."""

import math
from dataclasses import replace
from functools import cache, partial

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.backbones.records import UNKNOWN_WEIGHTS, Record
from elastic_keras.common import console
from elastic_keras.common.clock import PROFILING, TESTING
from elastic_keras.common.units import format_duration
from elastic_keras.data.examples import Examples
from elastic_keras.device import memory
from elastic_keras.errors import warn
from elastic_keras.features.classifier import Classifier
from elastic_keras.graph.anatomy import Anatomy, dissect
from elastic_keras.graph.head import head_layer, install, installed
from elastic_keras.graph.modes import learning_statistics, random_state, statistics_of, unset_norms
from elastic_keras.planning.profiles import Profile
from elastic_keras.planning.schemes import find_scheme
from elastic_keras.profiling.profiler import Profiler, default_xla
from elastic_keras.profiling.steps import inference
from elastic_keras.profiling.timing import made_up_batch, seconds_of
from elastic_keras.recipes import local, paper, short_path
from elastic_keras.recipes.options import Options
from elastic_keras.recipes.problem import SMALLER, EpochListener, Problem
from elastic_keras.recipes.progress import PART, Progress
from elastic_keras.records.training import Training
from elastic_keras.session.session import Session, Variables
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.intervals import wilson
from elastic_keras.tasks.task import Task

_LATE = 1.02


def examine(model: keras.Model, example: tf.TensorSpec, options: Options) -> tuple[Anatomy, Profiler]:
    """The part of `prepare` that needs no data. `example` describes one input, without a batch axis."""
    size = options.training_batch_size(math.prod(example.shape))
    batch = tf.TensorSpec([size, *example.shape], example.dtype)
    anatomy = dissect(model, batch)
    memory.refuse_hopeless(anatomy.footprint.forward, "One batch", SMALLER)
    xla = default_xla(model)
    if xla:  # every trace is then compiled too, which takes far longer
        first_call = seconds_of(partial(inference(model, None, xla), made_up_batch(batch)))
        anatomy = replace(anatomy, trace_seconds=max(anatomy.trace_seconds, first_call))
    tries_litert = options.recipe == "fast"
    profiler = Profiler(
        options.profile_dir, options.device_name, xla, options.kernels, options.memory_limit, tries_litert
    )
    return anatomy, profiler


def task_for(name: str, train: Examples, options: Options) -> Task:
    """The paper recipe is never balanced."""
    task = TASKS[name].for_labels(train.labels, options.balance if options.recipe == "fast" else "off")
    if task.is_balanced:
        console.say("Balancing: every class counts the same, in the head and in the accuracies of training.")
    return task


def prepare(
    model: keras.Model,
    example: tf.TensorSpec,
    data: tuple[Examples, Examples | None],
    task: Task,
    options: Options,
    session: Session,
    *,
    record: Record = UNKNOWN_WEIGHTS,
    head_examples: float = 0,
    in_place: bool = False,
) -> Problem:
    """`data` is the training examples and any validation examples. `Problem` describes the rest."""
    anatomy, profiler = examine(model, example, options)

    @cache
    def profile() -> Profile:
        with session.clock.during(PROFILING):
            found = profiler.obtain(anatomy, options.yardstick_batch_size)
        if session.plan.forms is None:
            session.plan.forms = found.forms
        return replace(found, forms=session.plan.forms)

    problem = Problem(
        anatomy=anatomy,
        train=data[0],
        validation=data[1],
        task=task,
        outputs=head_layer(anatomy).kernel.shape[-1],
        options=options,
        session=session,
        profiler=profiler,
        profile=profile,
        record=record,
        head_examples=head_examples,
        in_place=in_place,
    )
    may_shorten = (
        options.recipe == "paper" and find_scheme(options.train_type).short_path and not unset_norms(model)
    )
    return short_path.where_it_pays(problem) if may_shorten else problem


def train(problem: Problem, on_epoch: EpochListener = lambda _: None) -> tuple[keras.Model, Progress]:
    """Train from wherever the session's checkpoint left off.

    The problem's model is changed. The model returned is that one, or else shares its layers.
    """
    session = problem.session
    progress = Progress()
    session.attach("seeds", Variables(random_state(problem.anatomy.model)))
    session.attach(PART, progress)
    # A round's cache and head are made with the statistics as they are, so only the paper's recipe learns
    # them.
    unset = unset_norms(problem.anatomy.model) if problem.options.recipe == "paper" else []
    session.attach("statistics", Variables(statistics_of(unset)))
    training = progress.training
    if progress.finished:
        progress.weights.put_back(problem.anatomy.tensors)
    else:
        lasting = session.attached()
        if problem.options.recipe == "paper":
            with learning_statistics(unset):
                yardstick = paper.train(problem, training, on_epoch)
            _keep_paper_weights(problem, progress)
        else:
            yardstick = local.train(problem, progress)
        _conclude(problem, progress, yardstick)
        # One last checkpoint, so that a power cut while saving or testing costs no training.
        session.keep_only(lasting)
        session.save(TESTING)
    session.clock.enter(TESTING)
    training.profile_seconds = session.clock.phases().get(PROFILING, 0.0)
    training.task = problem.task.name
    training.chosen.balanced = problem.task.is_balanced
    training.pixel_ranges = problem.train.ledger.ranges
    training.candidates = session.plan.race.trials if session.plan.race else []
    model = local.model_of(problem, progress)
    if training.rungs and problem.validation:  # the ladder has no use for it, so this is a test
        _validate(model, problem, problem.validation, training)
    return model, progress


def _keep_paper_weights(problem: Problem, progress: Progress) -> None:
    """The last layer then gives its outputs in the user's units."""
    anatomy = problem.anatomy
    layer = head_layer(anatomy)
    install(installed(layer).then(*problem.task.units), layer)
    head = set(np.flatnonzero(anatomy.head).tolist())
    progress.weights.keep(anatomy.tensors, progress.training.trained_positions() | head)


def _conclude(problem: Problem, progress: Progress, yardstick: float) -> None:
    training = progress.training
    note_time(training, problem.session.clock.training_phases(), yardstick)
    if not problem.session.is_repeating:
        warn_if_late(training, problem.options.budget)
    head = set(np.flatnonzero(problem.anatomy.head).tolist())
    training.backbone_tensors_trained = len(progress.weights.positions - head)
    progress.finished = True


def note_time(training: Training, phases: dict[str, float], yardstick: float) -> None:
    """`yardstick` is the time of full training."""
    training.phases = phases
    training.train_seconds = sum(phases.values())
    training.rho_achieved = float(training.train_seconds / yardstick)


def warn_if_late(training: Training, budget: float | None) -> None:
    if budget and training.train_seconds > _LATE * budget:
        warn(f"Training took {format_duration(training.train_seconds)}, which is over its budget.")


def _validate(model: keras.Model, problem: Problem, examples: Examples, training: Training) -> None:
    classify = Classifier(model, problem.anatomy.inputs, None, problem.profiler.xla)
    with examples.ledger.lenient():
        indices, outputs = classify(examples, "Validating")
    if not len(indices):
        return
    task = problem.task
    logits = outputs if not problem.in_place or task.are_logits(outputs) else task.logits(outputs)
    factor, offset = task.units
    scores = task.summary((logits - offset) / factor, examples.labels[indices], training.thresholds)
    training.validation_examples = len(indices)
    training.validation_scores = scores
    training.validation_accuracy = scores.get("accuracy")
    if training.validation_accuracy is not None:
        training.validation_accuracy_interval = wilson(training.validation_accuracy, len(indices))
