"""What happens at each iteration, for every scheme: reselect if it is due, step, and check the step."""

import math
import statistics
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.errors import ElasticError
from elastic_keras.graph.trace import compiled
from elastic_keras.profiling.steps import inference
from elastic_keras.profiling.timing import seconds_of
from elastic_keras.runtime import keep_freed_memory, wait
from elastic_keras.training.importance import Probe
from elastic_keras.training.policies import ElasticPolicy, Policy
from elastic_keras.training.step import admit, forward, train_step
from elastic_keras.training.watch import StepWatch

TRACES_KEPT = 8
_STEPS_PER_PROBE_BATCH, _MAX_PROBE_BATCHES = 100, 4


class Schedule(keras.callbacks.Callback):
    """When to reselect: every `steps` steps if that is given, or else every `epochs` epochs."""

    def __init__(self, epochs: float, steps: int | None) -> None:
        super().__init__()
        self._epochs, self._steps = epochs, steps
        self.on_train_begin()

    def on_train_begin(self, logs: Any = None) -> None:
        self.epoch = self._step_in_epoch = 0
        self._epoch_length = (self.params or {}).get("steps")
        self._since: float = math.inf

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # Data of unknown length shows it by the end of its first epoch.
        self._epoch_length = self._epoch_length or self._step_in_epoch
        self.epoch, self._step_in_epoch = epoch, 0

    def tick(self) -> bool:
        """Count a step, and say whether a selection is due before it."""
        by_epochs = round(self._epochs * self._epoch_length) if self._epoch_length else math.inf
        due = self._since >= (self._steps or by_epochs)
        self._since = 1 if due else self._since + 1
        self._step_in_epoch += 1
        return due


class Journal:
    """The selections made so far, each with the real times of the steps that it ran."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._steps = 0
        self._entries: list[tuple[dict[str, Any], deque[float]]] = []

    def note_selection(self, policy: Policy, reason: str) -> None:
        positions = np.flatnonzero(policy.mask).tolist()
        entry = {
            "step": self._steps,
            "epoch": self._schedule.epoch,
            "reason": reason,
            "positions": positions,
            "tensors": [policy.tensors[i].path for i in positions],
            "predicted_seconds": policy.costs.step(policy.mask) if policy.costs else None,
        }
        self._entries.append((entry, deque(maxlen=1000)))

    def note_step(self, seconds: float | None) -> None:
        """None for a step that included a trace."""
        self._steps += 1
        if seconds is not None:
            self._entries[-1][1].append(seconds)

    def selections(self) -> list[dict[str, Any]]:
        return [
            {**entry, "measured_seconds": statistics.median(times) if times else None}
            for entry, times in self._entries
        ]


class Loop:
    """The state of training one compiled model under one policy. `specs` describes a batch."""

    def __init__(self, model: keras.Model, policy: Policy, specs: Any, seed: int) -> None:
        keep_freed_memory()
        self.policy = policy
        self.stop_on_nan = True
        self._model, self._specs = model, specs
        self._rng = np.random.default_rng(seed)
        self._steps: OrderedDict[bytes, Callable[[Any], dict[str, Any]]] = OrderedDict()
        self._mask: np.ndarray | None = None
        self._recent: list[Any] = []
        self._seen = 0
        self._mean_square_gradient = np.zeros(len(policy.tensors))
        self._probe = Probe(
            model,
            policy.tensors,
            lambda data: forward(model, data)[1],
            model.optimizer,
            policy.forms,
            self._compile,
        )
        self._watch = None
        if isinstance(policy, ElasticPolicy) and policy.inference_seconds and not model.run_eagerly:
            self._watch = StepWatch(policy.inference_seconds)
            self._inference = inference(model, policy.forms, bool(model.jit_compile))
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_weights)

    def step(self, data: Any, reselect: bool, journal: Journal) -> dict[str, Any]:
        """Train on one batch."""
        policy = self.policy
        if reselect or self._mask is None:
            if isinstance(policy, ElasticPolicy):
                self._select(policy, data)
                journal.note_selection(policy, "importance")
            elif self._mask is None:
                journal.note_selection(policy, "constant")
        self._remember(data)

        fresh = policy.mask.tobytes() not in self._steps
        function = self._function()
        start = time.perf_counter()
        logs = wait(function(data))
        seconds = time.perf_counter() - start
        journal.note_step(None if fresh else seconds)

        if self.stop_on_nan and not math.isfinite(float(logs.get("loss", 0))):
            raise ElasticError(
                f"The loss became {float(logs['loss'])} at step {int(self._model.optimizer.iterations)}. "
                "Lower the learning rate, and check the inputs and labels for NaN or out-of-range values."
            )
        if self._watch and isinstance(policy, ElasticPolicy) and not fresh:
            x = keras.utils.unpack_x_y_sample_weight(data)[0]
            timer = partial(seconds_of, partial(self._inference, x))
            measured = self._watch.observe(seconds, policy.costs.step(policy.mask), timer)
            if measured is not None and policy.correct(measured):
                journal.note_selection(policy, "correction")
        return logs

    def _select(self, policy: ElasticPolicy, data: Any) -> None:
        if self._mask is not None or policy.importance is None:
            count = min(max(self._seen // _STEPS_PER_PROBE_BATCH, 1), len(self._recent))
            batches = [self._recent[i] for i in self._rng.permutation(len(self._recent))[:count]] or [data]
            scores = self._probe.score(policy.metric, batches, policy.costs.reachable(policy.step_seconds))
            policy.importance, self._mean_square_gradient = scores.importance, scores.mean_square_gradient
        self._recent, self._seen = [], 0
        policy.choose()

    def _remember(self, data: Any) -> None:
        """Keep a uniform sample of the batches since the last selection, for the next probe.

        It is fresh and shuffled whatever the order of the user's data, and takes nothing from their stream.
        """
        self._seen += 1
        if len(self._recent) < _MAX_PROBE_BATCHES:
            self._recent.append(data)
        elif (slot := self._rng.integers(self._seen)) < _MAX_PROBE_BATCHES:
            self._recent[slot] = data

    def _function(self) -> Callable[[Any], dict[str, Any]]:
        policy, mask = self.policy, self.policy.mask
        if self._mask is not None and not np.array_equal(mask, self._mask):
            for i in np.flatnonzero(mask & ~self._mask):
                admit(self._model.optimizer, policy.tensors[i], float(self._mean_square_gradient[i]))
            if self._watch:
                self._watch.restart()
        self._mask = mask

        key = mask.tobytes()
        if key not in self._steps:
            tensors = [policy.tensors[i] for i in np.flatnonzero(mask)]
            step = self._compile(partial(train_step, self._model, tensors, policy.forms, policy.l1_penalty))
            if not self._model.run_eagerly:
                step.get_concrete_function(self._specs)  # one trace then serves a short last batch too
            self._steps[key] = step
            if len(self._steps) > TRACES_KEPT:
                self._steps.popitem(last=False)
        self._steps.move_to_end(key)
        return self._steps[key]

    def _compile(self, function: Callable[..., Any]) -> Any:
        if self._model.run_eagerly:
            return function
        return compiled(tf.autograph.experimental.do_not_convert(function), bool(self._model.jit_compile))
