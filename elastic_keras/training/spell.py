"""Epochs of training under one policy, for both recipes. It can stop and carry on at any step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras import console
from elastic_keras.checkpoints import State
from elastic_keras.training.elastic_model import ElasticModel
from elastic_keras.training.journal import Journal
from elastic_keras.training.loop import Loop
from elastic_keras.training.pace import Pace
from elastic_keras.training.policies import Policy, ScriptedPolicy
from elastic_keras.training.session import Session

Batches = Callable[[int], Iterator[tuple[Any, np.ndarray]]]
"""Endless (inputs, labels), from the given step on."""


@dataclass(frozen=True)
class Spell:
    """`inputs` describes a batch, and `interval` is in steps. `round` is None in the paper recipe."""

    model: keras.Model
    inputs: tf.TensorSpec
    policy: Policy
    optimizer: keras.Optimizer
    loss: Any
    xla: bool
    epochs: int
    steps_per_epoch: int
    interval: int
    seed: int
    round: int | None = None

    def run(
        self,
        session: Session,
        batches: Batches,
        pace: Pace | None,
        on_epoch: Callable[[dict[str, Any]], None],
    ) -> Journal:
        """`on_epoch` gets each epoch's row of history. Without `pace`, the optimizer sets its own rate."""
        session.clock.enter("training")
        trainer = ElasticModel(self.model)
        metrics = [keras.metrics.SparseCategoricalAccuracy("accuracy")]
        trainer.compile(self.optimizer, self.loss, metrics=metrics, jit_compile=self.xla)
        specs = self.inputs, tf.TensorSpec(self.inputs.shape[:1], tf.int64)
        loop = Loop(trainer, self._policy(session), specs, self.interval, self.seed)
        journal, epoch_logs, total = Journal(), np.zeros(3), self.epochs * self.steps_per_epoch

        def state() -> State:
            selections = journal.selections()
            weights = {f"weight-{i}": self.policy.tensors[i] for s in selections for i in s["positions"]}
            return {
                "steps": journal.steps,
                "selections": selections,
                "logs": epoch_logs,
                **loop.state(),
                **weights,
            }

        def end_epoch() -> None:
            loss, accuracy = (epoch_logs[1:] / epoch_logs[0]).tolist()
            epoch_logs[:] = 0
            bar.set_postfix(epoch=journal.epoch + 1, loss=f"{loss:.3f}", refresh=False)
            on_epoch(
                {
                    "epoch": (journal.steps - 1) // self.steps_per_epoch + 1,
                    "seconds": session.clock(),
                    "train_loss": loss,
                    "train_accuracy": accuracy,
                    "learning_rate": float(self.optimizer.learning_rate),
                }
            )

        with session.holding("spell", state) as found:
            if found:
                journal, epoch_logs = Journal(found["steps"], found["selections"]), found["logs"]
                loop.restore(found)
                for position, tensor in enumerate(self.policy.tensors):
                    if f"weight-{position}" in found:
                        tensor.assign(found[f"weight-{position}"])
                found.clear()
            stream = batches(journal.steps)
            counters: list[keras.Metric] = []
            with console.progress("Training", total, "step", journal.steps) as bar:
                for step in range(journal.steps, total):
                    if pace:
                        if (rate := pace.rate(step)) is None:
                            break
                        self.optimizer.learning_rate.assign(rate)
                    x, y = next(stream)
                    data = tf.cast(x, self.inputs.dtype), tf.constant(y, tf.int64)
                    journal.epoch = step // self.steps_per_epoch
                    logs = loop.step(data, step % self.interval == 0, journal)
                    epoch_logs += 1, float(logs["loss"]), float(logs["accuracy"])
                    counters = counters or trainer.metrics  # which walks every layer
                    for counter in counters:
                        counter.reset_state()
                    bar.update()
                    if journal.steps % self.steps_per_epoch == 0:
                        end_epoch()
                    session.safe_point()
                if epoch_logs[0]:
                    end_epoch()
        return journal

    def _policy(self, session: Session) -> Policy:
        if not session.plan.fixed:
            return self.policy
        selections, policy = session.plan.selections(self.round), self.policy
        if all(selection["reason"] == "constant" for selection in selections):
            mask = np.isin(np.arange(len(policy.tensors)), selections[0]["positions"])
            return Policy(policy.tensors, mask, policy.forms, policy.costs, policy.l1_penalty)
        return ScriptedPolicy(policy.tensors, policy.mask, policy.forms, policy.costs, selections=selections)
