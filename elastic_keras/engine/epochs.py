"""Epochs of training under one policy, for both recipes. They can stop and carry on at any step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import keras
import msgspec
import numpy as np
import tensorflow as tf

from elastic_keras.common import console
from elastic_keras.engine.elastic_model import ElasticModel
from elastic_keras.engine.journal import Journal
from elastic_keras.engine.loop import Loop
from elastic_keras.engine.policies import Policy, repeating
from elastic_keras.planning.deadline import DeadlineSchedule
from elastic_keras.records.training import Selection
from elastic_keras.session.checkpoints import Saved
from elastic_keras.session.session import Session

Row = dict[str, Any]


@dataclass(frozen=True)
class Batches:
    """`starting_at(step)` yields (indices, inputs) for ever. `targets` gives those indices' targets."""

    starting_at: Callable[[int], Iterator[tuple[np.ndarray, Any]]]
    targets: Callable[[np.ndarray], np.ndarray]
    inputs: tf.TensorSpec
    per_epoch: int


class _Progress:
    """How far the epochs have come. `logs` has the present epoch's steps, summed loss and summed accuracy."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.journal, self.logs = loop, Journal(), np.zeros(3)

    def state(self) -> Saved:
        selections, tensors = msgspec.to_builtins(self.journal.selections()), self.loop.policy.tensors
        weights = {f"weight-{i}": tensors[i] for selection in selections for i in selection["positions"]}
        own = {"steps": self.journal.steps, "selections": selections, "logs": self.logs}
        return {**own, **self.loop.state(), **weights}

    def restore(self, state: Saved) -> None:
        self.journal = Journal(state["steps"], msgspec.convert(state["selections"], list[Selection]))
        self.logs = state["logs"]
        self.loop.restore(state)
        for position, tensor in enumerate(self.loop.policy.tensors):
            if f"weight-{position}" in state:
                tensor.assign(state[f"weight-{position}"])


@dataclass(frozen=True)
class Epochs:
    """`objective` is a task's loss and metric. `interval` is in steps. The paper recipe has no `round`."""

    model: keras.Model
    policy: Policy
    optimizer: keras.Optimizer
    objective: tuple[Any, Any]
    xla: bool
    count: int
    interval: int
    seed: int
    round: int | None = None

    def run(
        self,
        session: Session,
        batches: Batches,
        rates: DeadlineSchedule | None,
        on_epoch: Callable[[Row], None],
    ) -> "Trained":
        """`on_epoch` gets each epoch's row of history. Without `rates`, the optimizer sets its own rate."""
        session.clock.enter("training")
        trainer, policy = ElasticModel(self.model), self.policy
        metrics = [keras.metrics.get(metric) for metric in self.objective[1:] if metric]
        trainer.compile(
            self.optimizer, keras.losses.get(self.objective[0]), metrics=metrics or None, jit_compile=self.xla
        )
        if (earlier := session.choices.selections) is not None:
            ours = [made for made in earlier if made.get("round") == self.round]
            policy = repeating(policy, msgspec.convert(ours, list[Selection]))
        targets = tf.type_spec_from_value(batches.targets(np.zeros(batches.inputs.shape[0], int)))
        progress = _Progress(Loop(trainer, policy, (batches.inputs, targets), self.interval, self.seed))
        session.attach("epochs", progress)
        journal, logs, total = progress.journal, progress.logs, self.count * batches.per_epoch

        def end_epoch() -> None:
            loss, accuracy = (logs[1:] / logs[0]).tolist()
            logs[:] = 0
            bar.set_postfix(epoch=journal.epoch + 1, loss=f"{loss:.3f}", refresh=False)
            row = {"epoch": (journal.steps - 1) // batches.per_epoch + 1, "seconds": session.clock()}
            rate = float(self.optimizer.learning_rate)
            scores = {"train_loss": loss, **({"train_accuracy": accuracy} if metrics else {})}
            on_epoch({**row, **scores, "learning_rate": rate})

        stream = batches.starting_at(journal.steps)
        counters: list[keras.Metric] = []
        with console.progress("Training", total, "step", journal.steps) as bar:
            for step in range(journal.steps, total):
                if rates:
                    if (rate := rates.rate(step)) is None:
                        break
                    self.optimizer.learning_rate.assign(rate)
                indices, x = next(stream)
                data = tf.cast(x, batches.inputs.dtype), tf.constant(batches.targets(indices))
                journal.epoch = step // batches.per_epoch
                found = progress.loop.step(data, step % self.interval == 0, journal)
                logs += 1, float(found["loss"]), float(found.get("accuracy", 0))
                counters = counters or trainer.metrics  # which walks every layer
                for counter in counters:
                    counter.reset_state()
                bar.update()
                if journal.steps % batches.per_epoch == 0:
                    end_epoch()
                session.safe_point()
            if logs[0]:
                end_epoch()
        session.detach("epochs")
        return Trained(journal.steps, lambda: msgspec.to_builtins(journal.selections()))


@dataclass(frozen=True)
class Trained:
    steps: int
    selections: Callable[[], list[Row]]
