"""The paper's recipe, which also runs the baselines: no cache, no head fit, a fixed number of epochs."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras import console
from elastic_keras.data.examples import Examples
from elastic_keras.data.pipeline import as_dataset, flip_and_rotate
from elastic_keras.data.splits import endless_shuffle
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.kernels.updates import priced_as
from elastic_keras.options import PAPER_EPOCHS, PAPER_RHO, PAPER_WEIGHT_DECAY, Clock, Options, Result
from elastic_keras.profiles import Profile
from elastic_keras.schemes import find_scheme
from elastic_keras.training.callbacks import Progress
from elastic_keras.training.elastic_model import with_policy
from elastic_keras.training.policies import ElasticPolicy, Policy, make_policy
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
    on_epoch: Callable[[dict[str, Any]], None],
) -> Result:
    """`on_epoch` may add to the epoch's row of history. It runs with the clock stopped, so it may test."""
    scheme, batch_size = find_scheme(options.train_type), anatomy.batch_size
    epochs, rho = options.num_epochs or PAPER_EPOCHS, options.rho or PAPER_RHO
    steps = math.ceil(len(examples) / batch_size)
    rate = options.learning_rate or default_rate
    optimizer = make_optimizer(options, rate, epochs * steps)
    policy = make_policy(scheme, anatomy, rho, optimizer, profile)
    stock_updates = priced_as(optimizer, fused=False)
    step_seconds = planned_step_seconds(policy)
    console.say(
        f"Plan: {scheme.label.lower()}, {epochs} epoch(s) of {steps} steps at batch size {batch_size}. "
        f"A step should take {step_seconds / profile.yardstick(stock_updates):.2f} of a stock full step, "
        f"so about {format_duration(epochs * steps * step_seconds)} in all."
    )

    result = Result(rho_requested=rho if scheme.metric else None, stop_reason="the last epoch ended")
    result.chosen = {
        "num_epochs": epochs,
        "steps_per_epoch": steps,
        "batch_size": batch_size,
        "optimizer": options.optimizer or "sgd",
        "learning_rate": rate,
        "weight_decay": optimizer.weight_decay or 0.0,
    }
    clock = Clock()

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for indices, x in examples.batches(
            endless_shuffle(np.arange(len(examples)), options.seed), batch_size
        ):
            yield x, examples.labels[indices]

    def augment(number: tf.Tensor, batch: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        return flip_and_rotate(batch[0], tf.stack([tf.constant(options.seed, tf.int64), number])), batch[1]

    def end_epoch(row: dict[str, Any]) -> None:
        with clock.paused():
            result.history.append(row)
            on_epoch(row)

    elastic = with_policy(
        anatomy.model,
        policy,
        interval=options.interval,
        interval_steps=options.interval_steps,
        seed=options.seed,
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    elastic.compile(optimizer, loss, metrics=["accuracy"], jit_compile=profile.conditions.xla)
    with as_dataset(batches, anatomy.inputs) as data, Progress("Training", clock, end_epoch) as progress:
        data = data.enumerate().map(augment).prefetch(1)
        elastic.fit(
            data, epochs=epochs, steps_per_epoch=steps, shuffle=False, verbose=0, callbacks=[progress]
        )

    result.train_seconds = clock()
    result.rho_achieved = result.train_seconds / profile.full_training_seconds(
        len(examples), epochs, stock_updates
    )
    result.train_examples = examples.readable
    result.selections = elastic.selections
    trained = {position for selection in result.selections for position in selection["positions"]}
    result.backbone_tensors_trained = len(trained - set(np.flatnonzero(anatomy.head)))
    return result
