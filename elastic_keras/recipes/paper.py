"""The paper's recipe, which also runs the baselines: no cache, no head fit, a fixed number of epochs."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.common import console
from elastic_keras.common.clock import TESTING
from elastic_keras.common.units import format_duration
from elastic_keras.data.pipeline import flip_and_rotate
from elastic_keras.data.splits import endless_shuffle
from elastic_keras.engine.epochs import Batches, Epochs
from elastic_keras.engine.policies import ElasticPolicy, Policy, make_policy
from elastic_keras.errors import warn
from elastic_keras.graph.trace import compiled
from elastic_keras.kernels.updates import priced_as
from elastic_keras.planning.deadline import DeadlineSchedule
from elastic_keras.planning.schemes import find_scheme
from elastic_keras.recipes.options import PAPER_EPOCHS, PAPER_RHO, PAPER_WEIGHT_DECAY, Options
from elastic_keras.recipes.problem import EpochListener, Problem
from elastic_keras.recipes.state import State
from elastic_keras.session.session import USABLE

_WORTH_WATCHING = 100  # traces of the forward pass. Checking and correcting the steps takes about ten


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
        return min(policy.step_seconds, policy.costs.full)
    return policy.costs.step(policy.mask)


def _rates(problem: Problem, rate: float, steps: int) -> DeadlineSchedule | None:
    """Under a budget, the rate has fallen to zero by the deadline."""
    session, budget = problem.session, problem.options.budget
    if not ("paper ends" in session.choices.made or (budget and not session.choices.fixed)):
        return None
    session.ceiling = USABLE * (budget or math.inf)
    ends = session.choices.decide("paper ends", list)
    return DeadlineSchedule(rate, steps, ends, None if session.choices.fixed else session.seconds_left)


def train(problem: Problem, state: State, on_epoch: EpochListener = lambda _: None) -> float:
    """Returns the time of full training. `on_epoch` runs off the clock, and may add to the history."""
    anatomy, options, session, result = problem.anatomy, problem.options, problem.session, state.result
    examples = problem.train + problem.validation if problem.validation else problem.train
    scheme, batch_size, profile = find_scheme(options.train_type), anatomy.batch_size, problem.profile()
    epochs, rho = options.num_epochs or PAPER_EPOCHS, options.rho or PAPER_RHO
    default_rate = problem.record.plain_adam_rate if options.optimizer == "adam" else problem.record.sgd_rate
    steps = math.ceil(len(examples) / batch_size)
    rate = options.learning_rate or default_rate
    rates = _rates(problem, rate, epochs * steps)
    optimizer = make_optimizer(options, rate, None if rates else epochs * steps)
    policy = make_policy(scheme, anatomy, rho, optimizer, profile, problem.trainable_depth)
    if (
        isinstance(policy, ElasticPolicy)
        and (options.budget or math.inf) < _WORTH_WATCHING * anatomy.trace_seconds
    ):
        policy.inference_seconds = None
    session.limit.require(
        anatomy.footprint.step(policy.mask),
        f"A step of {scheme.label.lower()}",
        "use the fast recipe, or a smaller batch size, input size or model",
    )
    stock_updates = priced_as(optimizer, fused=False)
    step_seconds = planned_step_seconds(policy)
    console.say(
        f"Plan: {scheme.label.lower()}, {epochs} epoch(s) of {steps} steps at batch size {batch_size}. "
        f"A step should take {step_seconds / profile.yardstick(stock_updates):.2f} of a stock full step, "
        f"so about {format_duration(epochs * steps * step_seconds)} in all"
        + (f", unless the budget of {format_duration(options.budget)} ends first." if options.budget else ".")
    )

    result.rho_requested = session.choices.decide("rho", lambda: rho if scheme.metric else None)
    result.planned_phases["training"] = epochs * steps * step_seconds
    result.chosen = {
        "num_epochs": epochs,
        "steps_per_epoch": steps,
        "batch_size": batch_size,
        "optimizer": options.optimizer or "sgd",
        "learning_rate": rate,
        "weight_decay": optimizer.weight_decay or 0.0,
    }

    def shuffled_from(first: int) -> Iterator[tuple[np.ndarray, Any]]:
        shuffled = endless_shuffle(np.arange(len(examples)), options.seed)
        order = islice((i for i in shuffled if not examples.is_skipped(i)), first * batch_size, None)
        turn = compiled(flip_and_rotate if options.augment == "auto" else partial(flip_and_rotate, turn=0.0))
        augments = problem.variant.augmentation and options.augment != "none"
        for number, (indices, x) in enumerate(examples.batches(order, batch_size), first):
            seed = tf.constant([options.seed, number], tf.int64)
            yield indices, turn(tf.cast(x, tf.float32), seed) if augments else x

    def end_epoch(row: dict[str, Any]) -> None:
        result.history.append(row)
        with session.clock.during(TESTING):
            on_epoch(result.history)

    interval = options.interval_steps or max(round(options.interval * steps), 1)
    interval = session.choices.decide("interval", lambda: interval)
    objective, xla = problem.task.keras_objective(0, from_logits=True), profile.conditions.xla
    outputs = anatomy.tensors[0].shape[-1]
    batches = Batches(
        shuffled_from, lambda i: problem.task.targets(examples.labels[i], outputs, 0), anatomy.inputs, steps
    )
    training = Epochs(anatomy.model, policy, optimizer, objective, xla, epochs, interval, options.seed)
    journal = training.run(session, batches, rates, end_epoch)
    result.selections, result.train_examples = journal.selections(), examples.readable
    result.stop_reason = "the last epoch ended" if journal.steps == epochs * steps else "the budget was spent"
    if journal.steps < steps:
        warn(
            f"The budget paid for only {journal.steps} of the first epoch's {steps} steps, so the model has "
            "hardly learnt. Raise --budget, or use the fast recipe."
        )
    result.yardstick_estimated = profile.pieces > 1
    return profile.full_training_seconds(len(examples), epochs, stock_updates)
