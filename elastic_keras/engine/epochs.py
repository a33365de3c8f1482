"""The one loop of steps, for the paper's recipe, a round and a board. It can be resumed at any step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import keras
import msgspec
import numpy as np

from elastic_keras.common import console
from elastic_keras.engine.elastic_model import ElasticModel
from elastic_keras.engine.journal import Journal
from elastic_keras.engine.loop import Loop
from elastic_keras.engine.policies import Policy
from elastic_keras.records.training import Moment, Selection
from elastic_keras.session.checkpoints import Saved
from elastic_keras.session.session import Session


class Rates(Protocol):
    def rate(self, step: int) -> float | None:
        """For the step that is about to run, or None if it must not."""


@dataclass(frozen=True)
class Batches:
    """`starting_at(step)` yields tensors for ever: inputs, targets, and the examples' weights if they have
    any.
    """

    starting_at: Callable[[int], Iterator[tuple[Any, ...]]]
    per_epoch: int
    epochs: int


class _Position:
    """How far the epochs have come. `sums` has the present epoch's steps, summed loss and summed accuracy."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.journal = Journal()
        self.sums = np.zeros(3)

    def state(self) -> Saved:
        selections = self.journal.selections()
        tensors = self.loop.policy.tensors
        weights = {f"weight-{i}": tensors[i] for selection in selections for i in selection.positions}
        own = {"steps": self.journal.steps, "selections": msgspec.to_builtins(selections), "logs": self.sums}
        return {**own, **self.loop.state(), **weights}

    def restore(self, state: Saved) -> None:
        self.journal = Journal(state["steps"], msgspec.convert(state["selections"], list[Selection]))
        self.sums = state["logs"]
        self.loop.restore(state)
        for position, tensor in enumerate(self.loop.policy.tensors):
            if f"weight-{position}" in state:
                tensor.assign(state[f"weight-{position}"])


class Epochs:
    """Trains `model` under `policy`. Running it again needs no new trace, and keeps the optimizer's state.

    `objective` is a task's loss and metric. `specs` describes a batch. `interval` is the number of steps
    between selections.
    """

    def __init__(
        self,
        model: keras.Model,
        policy: Policy,
        optimizer: keras.Optimizer,
        objective: tuple[Any, Any],
        specs: tuple[Any, ...],
        *,
        xla: bool,
        interval: int,
        seed: int,
    ) -> None:
        loss, metric = objective
        self._has_metric = metric is not None
        self._optimizer = optimizer
        self._interval = interval
        self._trainer = ElasticModel(model)
        metrics = [keras.metrics.get(metric)] if metric else None
        self._trainer.compile(optimizer, keras.losses.get(loss), metrics=metrics, jit_compile=xla)
        self._loop = Loop(self._trainer, policy, specs, interval, seed)

    def run(
        self,
        session: Session,
        batches: Batches,
        rates: Rates | None,
        on_epoch: Callable[[Moment], None] = lambda _: None,
    ) -> Journal:
        """`on_epoch` gets each epoch's row of history. Without `rates`, the optimizer sets its own rate."""
        position = _Position(self._loop)
        session.attach("epochs", position)
        journal = position.journal
        total = batches.epochs * batches.per_epoch
        stream = batches.starting_at(journal.steps)
        counters: list[keras.Metric] = []
        with console.progress("Training", total, "step", journal.steps) as bar:
            for step in range(journal.steps, total):
                if rates:
                    rate = rates.rate(step)
                    if rate is None:
                        break
                    self._optimizer.learning_rate.assign(rate)
                journal.epoch = step // batches.per_epoch
                logs = self._loop.step(next(stream), step % self._interval == 0, journal)
                position.sums += 1, float(logs["loss"]), float(logs.get("accuracy", 0))
                counters = counters or self._trainer.metrics  # which walks every layer
                for counter in counters:
                    counter.reset_state()
                bar.update()
                if journal.steps % batches.per_epoch == 0:
                    row = self._end_epoch(position, batches, session)
                    bar.set_postfix(epoch=row.epoch, loss=f"{row.train_loss:.3f}", refresh=False)
                    on_epoch(row)
                session.safe_point()
            if position.sums[0]:
                on_epoch(self._end_epoch(position, batches, session))
        session.detach("epochs")
        return journal

    def _end_epoch(self, position: _Position, batches: Batches, session: Session) -> Moment:
        loss, accuracy = (position.sums[1:] / position.sums[0]).tolist()
        position.sums[:] = 0
        return Moment(
            epoch=(position.journal.steps - 1) // batches.per_epoch + 1,
            seconds=session.clock(),
            train_loss=loss,
            train_accuracy=accuracy if self._has_metric else None,
            learning_rate=float(self._optimizer.learning_rate),
        )
