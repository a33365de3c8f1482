"""The paper's recipe, which also runs the baselines: no cache, no solved head, a fixed number of epochs."""

import math
from collections.abc import Iterator
from itertools import islice

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.common import console
from elastic_keras.common.clock import TESTING
from elastic_keras.common.units import format_duration
from elastic_keras.data.examples import Examples
from elastic_keras.data.pipeline import flip, flip_and_rotate
from elastic_keras.data.splits import endless_shuffle
from elastic_keras.engine.epochs import Batches, Epochs
from elastic_keras.engine.policies import ElasticPolicy, Policy, make_policy, repeating
from elastic_keras.errors import warn
from elastic_keras.graph.head import head_layer, install, installed
from elastic_keras.graph.modes import learning_statistics, random_state, statistics_of
from elastic_keras.graph.trace import compiled
from elastic_keras.kernels.updates import priced_as
from elastic_keras.planning.deadline import DeadlineSchedule
from elastic_keras.planning.schemes import find_scheme
from elastic_keras.recipes import short_path
from elastic_keras.recipes.options import PAPER_EPOCHS, PAPER_RHO, PAPER_WEIGHT_DECAY, Options
from elastic_keras.recipes.problem import EpochListener, Problem
from elastic_keras.recipes.progress import Progress
from elastic_keras.records.training import Chosen, Moment, Training
from elastic_keras.session.session import Variables

_WORTH_WATCHING = 100  # traces of the forward pass. Checking and correcting the steps takes about ten


def prepared(problem: Problem) -> Problem:
    """A scheme with a short path may end the model early, if its features mean anything yet."""
    may_shorten = (
        find_scheme(problem.options.train_type).short_path and not problem.network.in_keras.unset_norms
    )
    return short_path.where_it_pays(problem) if may_shorten else problem


def attach(problem: Problem) -> None:
    """Put the state that training changes beside the weights into the session."""
    model = problem.anatomy.model
    problem.session.attach("seeds", Variables(random_state(model)))
    problem.session.attach("statistics", Variables(statistics_of(problem.network.in_keras.unset_norms)))


def train(problem: Problem, progress: Progress, on_epoch: EpochListener) -> float:
    """Returns the time of full training. `on_epoch` runs off the clock, and may add to the history.

    Afterwards the last layer gives its outputs in the user's units.
    """
    anatomy = problem.anatomy
    with learning_statistics(problem.network.in_keras.unset_norms):
        yardstick = _run_epochs(problem, progress.training, on_epoch)
    layer = head_layer(anatomy)
    install(installed(layer).then(*problem.task.units), layer)
    head = set(np.flatnonzero(anatomy.head).tolist())
    progress.weights.keep(anatomy.tensors, progress.training.trained_positions() | head)
    return yardstick


def _run_epochs(problem: Problem, training: Training, on_epoch: EpochListener) -> float:
    session = problem.session
    options = problem.options
    examples = problem.train + problem.validation if problem.validation else problem.train
    examples.expect_many_reads()
    batches, specs = _batches(problem, examples)
    steps = batches.epochs * batches.per_epoch

    rate = _peak_rate(problem)
    rates = _rates(problem, rate, steps)
    optimizer = make_optimizer(options, rate, None if rates else steps)
    policy = _policy(problem, optimizer)
    _announce(problem, training, policy, batches, optimizer, rate)

    def end_epoch(row: Moment) -> None:
        training.history.append(row)
        with session.clock.during(TESTING):
            on_epoch(training.history)

    session.clock.enter("training")
    if session.earlier_selections is not None:
        policy = repeating(policy, session.earlier_selections)
    objective = problem.task.keras_objective(0, from_logits=True)
    interval = _interval(problem, batches)
    model = problem.anatomy.model
    epochs = Epochs(
        model,
        policy,
        optimizer,
        objective,
        specs,
        xla=problem.xla,
        interval=interval,
        seed=options.seed,
    )
    journal = epochs.run(session, batches, rates, end_epoch)

    training.selections = journal.selections()
    training.train_examples = examples.readable
    training.stop_reason = "the last epoch ended" if journal.steps == steps else "the budget was spent"
    if journal.steps < batches.per_epoch:
        warn(
            f"The budget paid for only {journal.steps} of the first epoch's {batches.per_epoch} steps, so "
            "the model has hardly learnt. Raise --budget, or use the fast recipe."
        )
    return problem.profile().full_training_seconds(
        len(examples), batches.epochs, priced_as(optimizer, fused=False)
    )


def make_optimizer(options: Options, rate: float, steps: int | None) -> keras.Optimizer:
    """Without `steps`, its rate is left for a schedule of ours to set."""
    decay = (PAPER_WEIGHT_DECAY if options.weight_decay is None else options.weight_decay) or None
    if options.optimizer == "adam":
        return keras.optimizers.Adam(rate, weight_decay=decay)
    schedule = keras.optimizers.schedules.CosineDecay(rate, steps) if steps else rate
    return keras.optimizers.SGD(schedule, 0.9, weight_decay=decay)


def planned_step_seconds(policy: Policy) -> float:
    assert policy.costs is not None
    if isinstance(policy, ElasticPolicy):
        return float(min(policy.step_seconds, policy.costs.full))
    return float(policy.costs.step(policy.mask))


def _batches(problem: Problem, examples: Examples) -> tuple[Batches, tuple[tf.TensorSpec, ...]]:
    """Their order and their augmentation depend only on the seed and the step. Also what describes each."""
    options = problem.options
    inputs = problem.anatomy.inputs
    size = problem.anatomy.batch_size

    def targets(indices: np.ndarray) -> tf.Tensor:
        return tf.constant(problem.task.targets(examples.labels[indices], problem.outputs, 0))

    def starting_at(first: int) -> Iterator[tuple[tf.Tensor, tf.Tensor]]:
        shuffled = endless_shuffle(np.arange(len(examples)), options.seed)
        order = islice((i for i in shuffled if not examples.is_skipped(i)), first * size, None)
        augmented = compiled(flip_and_rotate if options.augment == "auto" else flip)
        for step, (indices, x) in enumerate(examples.batches(order, size), first):
            if options.augment != "none":
                x = augmented(tf.cast(x, tf.float32), tf.constant([options.seed, step], tf.int64))
            yield tf.cast(x, inputs.dtype), targets(indices)

    batches = Batches(starting_at, math.ceil(len(examples) / size), options.num_epochs or PAPER_EPOCHS)
    return batches, (inputs, tf.type_spec_from_value(targets(np.zeros(size, int))))


def _peak_rate(problem: Problem) -> float:
    usual = (
        problem.network.record.plain_adam_rate
        if problem.options.optimizer == "adam"
        else problem.network.record.sgd_rate
    )
    return problem.options.learning_rate or usual


def _rates(problem: Problem, rate: float, steps: int) -> DeadlineSchedule | None:
    """Under a budget, the rate has fallen to zero by the deadline."""
    session = problem.session
    budget = problem.options.budget
    if budget and session.plan.ends is None and not session.is_repeating:
        session.plan.ends = []
    if session.plan.ends is None:
        return None
    return DeadlineSchedule(
        rate, steps, session.plan.ends, None if session.is_repeating else session.seconds_left
    )


def _interval(problem: Problem, batches: Batches) -> int:
    """The steps between selections."""
    plan = problem.session.plan
    options = problem.options
    if plan.interval is None:
        plan.interval = options.interval_steps or max(round(options.interval * batches.per_epoch), 1)
    return plan.interval


def _policy(problem: Problem, optimizer: keras.Optimizer) -> Policy:
    options = problem.options
    anatomy = problem.anatomy
    scheme = find_scheme(options.train_type)
    rho = options.rho or PAPER_RHO
    if not problem.session.is_repeating:
        problem.session.plan.rho = rho if scheme.metric else None
    policy = make_policy(scheme, anatomy, rho, optimizer, problem.profile(), problem.trainable_depth)
    is_short = (options.budget or math.inf) < _WORTH_WATCHING * anatomy.trace_seconds
    if isinstance(policy, ElasticPolicy) and is_short:
        policy.inference_seconds = None
    problem.session.limit.require(
        anatomy.footprint.step(policy.mask),
        f"A step of {scheme.label.lower()}",
        "use the fast recipe, or a smaller batch size, input size or model",
    )
    return policy


def _announce(
    problem: Problem,
    training: Training,
    policy: Policy,
    batches: Batches,
    optimizer: keras.Optimizer,
    rate: float,
) -> None:
    """Say what is planned, and put it into the result."""
    options = problem.options
    profile = problem.profile()
    step_seconds = planned_step_seconds(policy)
    seconds = batches.epochs * batches.per_epoch * step_seconds
    share = step_seconds / profile.yardstick(priced_as(optimizer, fused=False))
    sequel = f", unless the budget of {format_duration(options.budget)} ends first" if options.budget else ""
    console.say(
        f"Plan: {find_scheme(options.train_type).label.lower()}, {batches.epochs} epoch(s) of "
        f"{batches.per_epoch} steps at batch size {problem.anatomy.batch_size}. A step should take "
        f"{share:.2f} of a stock full step, so about {format_duration(seconds)} in all{sequel}."
    )
    training.rho_requested = problem.session.plan.rho
    training.yardstick_estimated = profile.is_estimate
    training.planned_phases["training"] = seconds
    training.chosen = Chosen(
        num_epochs=batches.epochs,
        steps_per_epoch=batches.per_epoch,
        batch_size=problem.anatomy.batch_size,
        optimizer=options.optimizer or "sgd",
        learning_rate=rate,
        weight_decay=optimizer.weight_decay or 0.0,
    )
