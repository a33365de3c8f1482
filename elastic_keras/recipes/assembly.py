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
from elastic_keras.errors import ElasticError, warn
from elastic_keras.features.classifier import Classifier
from elastic_keras.graph.anatomy import Anatomy, dissect
from elastic_keras.graph.head import head_layer, install, installed
from elastic_keras.graph.modes import random_state
from elastic_keras.graph.taps import Taps
from elastic_keras.heads.logistic import Linear
from elastic_keras.planning.profiles import Profile
from elastic_keras.planning.schemes import find_scheme
from elastic_keras.profiling.profiler import Profiler, default_xla
from elastic_keras.profiling.steps import inference
from elastic_keras.profiling.timing import made_up_batch, seconds_of
from elastic_keras.recipes import paper, short_path
from elastic_keras.recipes.fast import ladder
from elastic_keras.recipes.in_place import recipe as in_place
from elastic_keras.recipes.in_place.minimum import refuse_hopeless_budget
from elastic_keras.recipes.options import EVERY_TECHNIQUE, Options, Techniques
from elastic_keras.recipes.problem import EpochListener, Problem
from elastic_keras.recipes.state import Result, State, TappedHead
from elastic_keras.session.session import Session, Variables
from elastic_keras.tasks.choice import TASKS, for_training
from elastic_keras.tasks.scores import wilson
from elastic_keras.tasks.task import Task

_LATE = 1.02


def examine(model: keras.Model, example: tf.TensorSpec, options: Options) -> tuple[Anatomy, Profiler]:
    """The part of `prepare` that needs no data. `example` describes one input, without a batch axis."""
    batch = tf.TensorSpec(
        [options.training_batch_size(math.prod(example.shape)), *example.shape], example.dtype
    )
    place, litert = (options.profile_dir, options.device_name), options.recipe == "fast"
    anatomy, xla = dissect(model, batch), default_xla(model)
    remedy = "use a smaller batch size, input size or model"
    memory.refuse_hopeless(anatomy.footprint.forward, "One batch", remedy)
    if xla:  # every trace is then compiled too, which takes far longer
        first_call = seconds_of(partial(inference(model, None, xla), made_up_batch(batch)))
        anatomy = replace(anatomy, trace_seconds=max(anatomy.trace_seconds, first_call))
    return anatomy, Profiler(*place, xla, options.kernels, options.memory_limit, litert)


def task_for(name: str, train: Examples, options: Options, session: Session) -> Task:
    """The paper recipe is never balanced, and nor are the plans and checkpoints of version 0.1.0."""
    may_balance = options.recipe == "fast" and not session.choices.follow_first_release
    if options.balance == "on" and name != "multiclass":
        raise ElasticError(f"Balancing is for one class per image, and this task is {name}. Leave it out.")
    task = for_training(name, train.labels, options.balance if may_balance else "off")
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
    variant: Techniques = EVERY_TECHNIQUE,
) -> Problem:
    """`data` is the training examples and any validation examples."""
    anatomy, profiler = examine(model, example, options)

    @cache
    def profile() -> Profile:
        is_in_place = options.recipe == "fast" and not session.choices.made.get("ladder")
        budget = options.budget if is_in_place and not session.choices.fixed else None
        check = partial(refuse_hopeless_budget, anatomy, budget, *data, profiler.xla)
        with session.clock.during(PROFILING):
            found = profiler.obtain(anatomy, options.yardstick_batch_size, check)
        # The forms differ in their rounding, so a repeated run must use the same ones.
        return replace(found, forms=session.choices.decide("forms", lambda: found.forms))

    problem = Problem(
        anatomy, *data, task, options, session, record, head_examples, variant, profiler, profile
    )
    may_shorten = options.recipe == "paper" and find_scheme(options.train_type).short_path
    return short_path.where_it_pays(problem) if may_shorten else problem


def train(problem: Problem, on_epoch: EpochListener = lambda _: None) -> tuple[keras.Model, State]:
    """Train from wherever the session's checkpoint left off.

    The problem's model is changed. The model returned is that one, or else shares its layers.
    """
    anatomy, session, state = problem.anatomy, problem.session, State()
    session.attach("seeds", Variables(random_state(anatomy.model)))
    session.attach("recipe", state)
    lasting, result = session.attached(), state.result
    if state.finished:
        state.put_back(anatomy.tensors)
    else:
        if problem.options.recipe == "paper":
            yardstick = paper.train(problem, state, on_epoch)
        elif session.choices.decide("ladder", lambda: problem.variant.taps, optional=True):
            yardstick = ladder.train(problem, state)
        else:
            yardstick = in_place.train(problem, state)
        result.phases = session.clock.training_phases()
        result.train_seconds = sum(result.phases.values())
        if (
            (budget := problem.options.budget)
            and result.train_seconds > _LATE * budget
            and not session.choices.fixed
        ):
            warn(f"Training took {format_duration(result.train_seconds)}, which is over its budget.")
        result.rho_achieved = result.train_seconds / yardstick
        head = set(np.flatnonzero(anatomy.head).tolist())
        result.backbone_tensors_trained = len(result.trained_positions() - head)
        if problem.task.name == "regression":
            install(installed(layer := head_layer(anatomy)).then(*problem.task.units), layer)
        state.keep(anatomy.tensors, result.trained_positions() | head)
        state.finished = True
        # One last checkpoint, so that a power cut while saving or testing costs no training.
        session.keep_only(lasting)
        session.save(TESTING)
    session.clock.enter(TESTING)
    result.profile_seconds = session.clock.phases().get(PROFILING, 0.0)
    model = _model(anatomy, state.tapped, problem.task)
    is_plain = problem.task.score_name == "accuracy" and not problem.task.is_balanced
    if result.rungs and problem.validation:  # the ladder has no use for it, so this is a test
        _validate(model, problem, problem.validation, result)
    elif result.validation_examples and result.validation_accuracy is not None and is_plain:
        result.validation_accuracy_interval = wilson(result.validation_accuracy, result.validation_examples)
    conclude(result, problem.task, problem.train)
    return model, state


def conclude(result: Result, task: Task, train: Examples) -> None:
    """Until now a task's own score has stood in for the accuracy. The result's main fields are true ones."""
    result.task, result.pixel_ranges, result.chosen["balanced"] = (
        task.name,
        train.ledger.ranges,
        task.is_balanced,
    )
    if task.score_name != "accuracy":
        result.estimated_accuracy = result.estimated_scores.get("accuracy")
        result.validation_accuracy = (result.validation_scores or result.estimated_scores).get("accuracy")
        result.head_validation_accuracy = result.validation_accuracy_interval = None


def _validate(model: keras.Model, problem: Problem, examples: Examples, result: Result) -> None:
    classify = Classifier(model, problem.anatomy.inputs, None, problem.profiler.xla)
    with examples.ledger.lenient():
        indices, logits = classify(examples, "Validating")
    if len(indices):
        scores = TASKS[problem.task.name].summary(logits, examples.labels[indices], result.thresholds)
        result.validation_examples, result.validation_scores = len(indices), scores
        if "accuracy" in scores:
            result.validation_accuracy = scores["accuracy"]
            result.validation_accuracy_interval = wilson(scores["accuracy"], len(indices))


def _model(anatomy: Anatomy, tapped: TappedHead | None, task: Task) -> keras.Model:
    if tapped is None:
        return anatomy.model
    depths, head = (
        np.flatnonzero(tapped.weights).tolist(),
        Linear(tapped.kernel, tapped.bias).then(*task.units),
    )
    return Taps(anatomy.model, anatomy.example).classifier(depths, head.kernel, head.bias)
