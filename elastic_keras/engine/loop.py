"""What happens at each iteration, for every scheme: reselect if it is due, step, and check the step."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np

from elastic_keras.device import memory
from elastic_keras.engine import slots
from elastic_keras.engine.importance import Probe, Scores
from elastic_keras.engine.journal import Journal
from elastic_keras.engine.policies import ElasticPolicy, Policy, ScriptedPolicy
from elastic_keras.engine.step import GatedStep, Logs, forward, train_step
from elastic_keras.engine.watch import StepWatch
from elastic_keras.errors import DivergedError
from elastic_keras.graph.trace import compiled
from elastic_keras.profiling.steps import inference
from elastic_keras.profiling.timing import seconds_of
from elastic_keras.runtime import wait

# Selections that last fewer steps than this share one gated trace, and are probed no more often than this.
SHORT_INTERVAL = 16
_LONG_INTERVAL = 32
_STEPS_PER_PROBE_BATCH = 100
_MAX_PROBE_BATCHES = 4
_NEW_GRADIENTS_WEIGHT = 0.3


class Loop:
    """The state of training one compiled model under one policy.

    `specs` describes a batch, and `interval` is the number of steps between selections.
    """

    def __init__(self, model: keras.Model, policy: Policy, specs: Any, interval: float, seed: int) -> None:
        memory.keep_freed()
        self.policy = policy
        self.stop_on_nan = True
        self._model = model
        self._specs = specs
        self._rng = np.random.default_rng(seed)
        self._brisk = interval < SHORT_INTERVAL and policy.changes_often
        # Where selections are far apart, the probe's trace and the step's are never in memory together.
        self._spares_memory = interval >= _LONG_INTERVAL and isinstance(policy, ElasticPolicy)
        self._gated: GatedStep | None = None
        self._function: Callable[[Any], Logs] | None = None
        self._mask: np.ndarray | None = None
        self._recent: list[Any] = []
        self._seen = 0
        self._scores: Scores | None = None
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
        slots.build(model.optimizer, model.trainable_weights)

    def step(self, data: Any, reselect: bool, journal: Journal) -> Logs:
        """Train on one batch."""
        policy = self.policy
        if isinstance(policy, ScriptedPolicy):
            self._repeat(policy, journal)
        elif isinstance(policy, ElasticPolicy):
            if reselect or self._mask is None or policy.importance is None:
                self._select(policy, data)
                journal.note_selection(policy, policy.costs.rule or "importance")
            self._remember(data)
        elif self._mask is None or not np.array_equal(self._mask, policy.mask):
            journal.note_selection(policy, "constant")
        self._switch(journal, data)

        fresh = self._trace()
        assert self._function is not None
        start = time.perf_counter()
        logs = wait(self._function(data))
        seconds = time.perf_counter() - start
        journal.note_step(None if fresh else seconds)
        if fresh:
            memory.trim()  # what tracing and optimising the graph have freed

        if self.stop_on_nan and not math.isfinite(float(logs.get("loss", 0))):
            raise DivergedError(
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

    def state(self) -> dict[str, Any]:
        """After a step: the selection, what it was chosen from, and the optimizer's state."""
        policy = self.policy
        optimizer = self._model.optimizer
        state = {
            "mask": self._mask,
            "next_mask": policy.mask,
            "mean_square_gradient": self._mean_square_gradient,
            "iterations": int(optimizer.iterations),
            "random": self._rng.bit_generator.state,
            **self._slots(),
        }
        if isinstance(policy, ElasticPolicy):
            state.update(importance=policy.importance, reach=policy.costs.reach, update=policy.costs.update)
        return state

    def restore(self, state: Mapping[str, Any], same_policy: bool = True) -> None:
        policy = self.policy
        self._mask = state["mask"]
        self._function = None
        if same_policy:
            policy.mask = state["next_mask"]
        self._mean_square_gradient = state["mean_square_gradient"]
        if int(self._model.optimizer.iterations) != state["iterations"]:  # a backup has restored it already
            self._model.optimizer.iterations.assign(state["iterations"])
        self._rng.bit_generator.state = state["random"]
        for name, slot in self._slots().items():
            slot.assign(state[name])
        if isinstance(policy, ElasticPolicy) and "importance" in state and same_policy:
            policy.importance = state["importance"]
            policy.costs = replace(policy.costs, reach=state["reach"], update=state["update"])

    def follow(self, earlier: "Loop") -> None:
        """Take over from a loop with another policy, whose slots the optimizer holds."""
        if list(map(id, earlier.policy.tensors)) == list(map(id, self.policy.tensors)):
            self._mask = earlier._mask
            self._mean_square_gradient = earlier._mean_square_gradient

    def _slots(self) -> dict[str, keras.Variable]:
        assert self._mask is not None
        return {
            f"slot-{position}-{kind}": slot
            for position in np.flatnonzero(self._mask)
            for kind, slot in enumerate(slots.of(self._model.optimizer, self.policy.tensors[position]))
        }

    def _repeat(self, policy: ScriptedPolicy, journal: Journal) -> None:
        for selection in policy.by_step.get(journal.steps, []):
            policy.mask = policy.mask_of(selection)
            for position, mean_square in selection.joined:
                self._mean_square_gradient[position] = mean_square
            journal.note_selection(policy, selection.reason)

    def _select(self, policy: ElasticPolicy, data: Any) -> None:
        too_soon = self._mask is None or (self._brisk and self._seen < SHORT_INTERVAL)
        if policy.costs.rule:
            is_planned = self._mask is None and policy.importance is not None
            if not is_planned:
                policy.importance = self._rng.random(len(policy.tensors))
        elif policy.importance is None or not too_soon:
            count = min(max(self._seen // _STEPS_PER_PROBE_BATCH, 1), len(self._recent))
            batches = [self._recent[i] for i in self._rng.permutation(len(self._recent))[:count]] or [data]
            among = policy.costs.reachable(policy.step_seconds)
            if self._spares_memory:
                self._function = None
                memory.release()
            self._scores = self._probe.score(policy.metric, batches, among)
            policy.importance = self._scores.importance
            self._mean_square_gradient = self._scores.mean_square_gradient.copy()
            self._recent = []
            self._seen = 0
        elif self._scores and policy.metric != "weight":
            # Between probes, a tensor in training rises and falls with the size of its own gradients.
            growth = self._mean_square_gradient / np.maximum(self._scores.mean_square_gradient, 1e-30)
            policy.importance = self._scores.importance * np.sqrt(growth)
        policy.choose()

    def _remember(self, data: Any) -> None:
        """Keep a uniform sample of the batches since the last probe, for the next.

        It is fresh and shuffled whatever the order of the user's data, and takes nothing from their stream.
        """
        self._seen += 1
        if len(self._recent) < _MAX_PROBE_BATCHES:
            self._recent.append(data)
        elif (slot := self._rng.integers(self._seen)) < _MAX_PROBE_BATCHES:
            self._recent[slot] = data

    def _selected(self) -> list[keras.Variable]:
        return [self.policy.tensors[i] for i in np.flatnonzero(self.policy.mask)]

    def _switch(self, journal: Journal, data: Any) -> None:
        """Bring the optimizer's state in line with the policy's selection."""
        mask = self.policy.mask
        optimizer = self._model.optimizer
        if self._mask is not None and not np.array_equal(mask, self._mask):
            self._function = None
            slots.keep_only(optimizer, self._selected())
            self._measure_for_adam(mask & ~self._mask, data)
            for position in np.flatnonzero(mask & ~self._mask).tolist():
                mean_square = float(self._mean_square_gradient[position])
                slots.admit(optimizer, self.policy.tensors[position], mean_square)
                journal.note_joined(position, mean_square)
            if self._watch and not self._brisk:
                self._watch.restart()
        self._mask = mask

    def _measure_for_adam(self, joining: np.ndarray, data: Any) -> None:
        """A rule chooses without a probe, but Adam needs the size of a newcomer's gradients. Once will do."""
        policy = self.policy
        is_adam = "velocities" in slots.kind_of(self._model.optimizer)
        if isinstance(policy, ElasticPolicy) and policy.costs.rule and is_adam and joining.any():
            among = policy.candidates() if policy.costs.rule == "random" else joining
            if not self._mean_square_gradient[joining].any():
                found = self._probe.score("gradient", [data], among).mean_square_gradient
                self._mean_square_gradient[among] = found[among]
                self._probe.forget()

    def _trace(self) -> bool:
        """Have a function ready for the selection, and say whether that took a trace."""
        policy = self.policy
        model = self._model
        if self._function is not None:
            return False
        if self._brisk and not model.run_eagerly:
            self._function = self._gated_step
            if self._gated and not (policy.mask & ~self._gated.among).any():
                return False
            self._gated = GatedStep(model, policy.tensors, policy.candidates(), policy.forms, self._specs)
            return True
        if self._spares_memory:
            self._probe.forget()
            memory.release()
        step = self._compile(partial(train_step, model, self._selected(), policy.forms, policy.l1_penalty))
        if not model.run_eagerly:
            step.get_concrete_function(self._specs)  # one trace then serves a short last batch too
        self._function = step
        return True

    def _gated_step(self, data: Any) -> Logs:
        assert self._gated is not None
        logs, mean_square = self._gated(data, self.policy.mask)
        news = self.policy.mask & np.isfinite(mean_square)
        change = mean_square[news] - self._mean_square_gradient[news]
        self._mean_square_gradient[news] += _NEW_GRADIENTS_WEIGHT * change
        return logs

    def _compile(self, function: Callable[..., Any]) -> Any:
        return function if self._model.run_eagerly else compiled(function, bool(self._model.jit_compile))
