"""The paper's recipe, which also runs the baselines: no cache, no head fit, a fixed number of epochs."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras import console
from elastic_keras.clock import TESTING
from elastic_keras.data.examples import Examples
from elastic_keras.data.pipeline import flip_and_rotate
from elastic_keras.data.splits import endless_shuffle
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.graph.trace import compiled
from elastic_keras.kernels.updates import priced_as
from elastic_keras.options import PAPER_EPOCHS, PAPER_RHO, PAPER_WEIGHT_DECAY, Options, Result
from elastic_keras.profiles import Profile
from elastic_keras.schemes import find_scheme
from elastic_keras.training.policies import ElasticPolicy, Policy, make_policy
from elastic_keras.training.session import Session
from elastic_keras.training.spell import Spell
from elastic_keras.units import format_duration


def make_optimizer(options: Options, rate: float, steps: int) -> keras.Optimizer:
    decay = (PAPER_WEIGHT_DECAY if options.weight_decay is None else options.weight_decay) or None
    if options.optimizer == "adam":
        return keras.optimizers.Adam(rate, weight_decay=decay)
    return keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(rate, steps), 0.9, weight_decay=decay)


def planned_step_seconds(policy: Policy) -> float:
    assert policy.costs is not None
    if isinstance(policy, ElasticPolicy):
        return min(policy.step_seconds, policy.costs.full)
    return policy.costs.step(policy.mask)


def train(
    anatomy: Anatomy,
    profile: Profile,
    examples: Examples,
    options: Options,
    default_rate: float,
    session: Session,
    on_epoch: Callable[[list[dict[str, Any]]], None] = lambda _: None,
    augment: bool = True,
) -> Result:
    """`on_epoch` may add to the last row of the history. It runs off the clock, so it may test."""
    scheme, batch_size, clock = find_scheme(options.train_type), anatomy.batch_size, session.clock
    epochs, rho = options.num_epochs or PAPER_EPOCHS, options.rho or PAPER_RHO
    steps = math.ceil(len(examples) / batch_size)
    rate = options.learning_rate or default_rate
    optimizer = make_optimizer(options, rate, epochs * steps)
    policy = make_policy(scheme, anatomy, rho, optimizer, profile, lambda: session.depth(anatomy))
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
        f"so about {format_duration(epochs * steps * step_seconds)} in all."
    )

    result = session.begin(anatomy.model)
    result.rho_requested = session.plan.decide("rho", lambda: rho if scheme.metric else None)
    result.yardstick_estimated = profile.pieces > 1
    result.planned_phases["training"] = epochs * steps * step_seconds
    result.chosen = {
        "num_epochs": epochs,
        "steps_per_epoch": steps,
        "batch_size": batch_size,
        "optimizer": options.optimizer or "sgd",
        "learning_rate": rate,
        "weight_decay": optimizer.weight_decay or 0.0,
    }

    def batches(first: int) -> Iterator[tuple[Any, np.ndarray]]:
        shuffled = endless_shuffle(np.arange(len(examples)), options.seed)
        order = islice((i for i in shuffled if not examples.is_skipped(i)), first * batch_size, None)
        turn = compiled(flip_and_rotate)
        for number, (indices, x) in enumerate(examples.batches(order, batch_size), first):
            seed = tf.constant([options.seed, number], tf.int64)
            yield turn(tf.cast(x, tf.float32), seed) if augment else x, examples.labels[indices]

    def end_epoch(row: dict[str, Any]) -> None:
        result.history.append(row)
        with clock.during(TESTING):
            on_epoch(result.history)

    interval = options.interval_steps or max(round(options.interval * steps), 1)
    spell = Spell(
        anatomy.model,
        anatomy.inputs,
        policy,
        optimizer,
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        profile.conditions.xla,
        epochs,
        steps,
        session.plan.decide("interval", lambda: interval),
        options.seed,
    )
    result.selections = spell.run(session, batches, None, end_epoch).selections()

    result.phases = clock.training_phases()
    result.train_seconds = sum(result.phases.values())
    result.rho_achieved = result.train_seconds / profile.full_training_seconds(
        len(examples), epochs, stock_updates
    )
    result.train_examples, result.stop_reason = examples.readable, "the last epoch ended"
    result.backbone_tensors_trained = len(result.trained_positions() - set(np.flatnonzero(anatomy.head)))
    return result
