"""Selection policies: all that differs between one training scheme and another."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

import keras
import numpy as np

from elastic_keras.common import console
from elastic_keras.errors import warn
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.kernels.updates import priced_as
from elastic_keras.planning.planner import Costs
from elastic_keras.planning.profiles import Forms, Profile
from elastic_keras.planning.schemes import Scheme
from elastic_keras.profiling.profiler import forms_of

# Steps are planned on this share of what rho leaves for the backward pass. The rest absorbs errors.
_BACKWARD_SHARE = 0.86
_NEXT_TENSORS = 2  # a kernel and its bias


@dataclass(eq=False)
class Policy:
    """Trains a constant set: `mask` over `tensors`, which are output-most first."""

    tensors: list[keras.Variable]
    mask: np.ndarray
    forms: Forms | None = None
    costs: Costs | None = None
    l1_penalty: float = 0.0

    def candidates(self) -> np.ndarray:
        """The tensors that any selection may hold, as far as is known now."""
        return self.mask


@dataclass(eq=False, kw_only=True)
class ElasticPolicy(Policy):
    """Trains the head, and the most important other tensors that fit into `step_seconds`.

    With `importance` given, the first selection needs no probe. With `inference_seconds`, the profile's
    time for a forward pass, the loop checks real steps against the profile. With `full_step`, the
    yardstick, it warns when it trains the head alone.
    """

    costs: Costs
    metric: str
    step_seconds: float
    importance: np.ndarray | None = None
    inference_seconds: float | None = None
    full_step: float | None = None

    def candidates(self) -> np.ndarray:
        return self.mask | self.costs.reachable(self.step_seconds)

    def choose(self) -> None:
        assert self.importance is not None
        self.mask = self.costs.choose(self.importance, self.step_seconds)
        if not self.mask.any():  # a model without a head, and a budget too small for anything else
            self.mask = np.arange(len(self.mask)) == 0
        if self.full_step and not self.costs.head.all() and np.array_equal(self.mask, self.costs.head):
            fits = (self.costs.reachable(self.step_seconds) & self.costs.open).any()
            cause = "none that fits would lower the loss" if fits else "no other tensor fits"
            warn(f"Training the head alone, since {cause}. {_way_to_more(self.costs, self.full_step)}")

    def correct(self, measured: float) -> bool:
        """Reprice the backward pass, if a step of `measured` seconds shows that the profile is wrong."""
        predicted = self.costs.step(self.mask)
        too_slow = measured > self.costs.forward + (self.step_seconds - self.costs.forward) / _BACKWARD_SHARE
        if not (too_slow or measured < 0.85 * predicted) or np.array_equal(self.mask, self.costs.head):
            return False
        factor = (measured - self.costs.forward) / (predicted - self.costs.forward)
        self.costs = self.costs.with_backward_times(max(factor, 0.5))
        self.choose()
        return True


@dataclass(eq=False, kw_only=True)
class ScriptedPolicy(Policy):
    """Repeats the `selections` of an earlier run, each at the step where it was made."""

    selections: list[dict[str, Any]]

    @cached_property
    def by_step(self) -> dict[int, list[dict[str, Any]]]:
        return {step: list(group) for step, group in groupby(self.selections, itemgetter("step"))}

    def candidates(self) -> np.ndarray:
        return self.mask_of(*self.selections)

    def mask_of(self, *selections: dict[str, Any]) -> np.ndarray:
        return np.isin(np.arange(len(self.tensors)), [p for s in selections for p in s["positions"]])


def repeating(policy: Policy, selections: list[dict[str, Any]]) -> Policy:
    """In place of `policy`, one that makes the selections of an earlier run."""
    script = ScriptedPolicy(policy.tensors, policy.mask, policy.forms, policy.costs, selections=selections)
    if all(selection["reason"] == "constant" for selection in selections):
        return Policy(policy.tensors, script.candidates(), policy.forms, policy.costs, policy.l1_penalty)
    return script


def make_policy(
    scheme: Scheme,
    anatomy: Anatomy,
    rho: float,
    optimizer: keras.Optimizer,
    profile: Profile | Callable[[], Profile],
    depth: Callable[[], int | None] = lambda: None,
) -> Policy:
    """A `profile` given as a function is made only if the scheme cannot do without one.

    `depth` gives the number of tensors that there is memory to choose from.
    """
    constant = anatomy.everything if rho == 1 else None
    constant = np.asarray(scheme.trains(anatomy), bool) if scheme.trains else constant
    if not isinstance(profile, Profile):
        if constant is not None:
            return Policy(anatomy.tensors, constant, l1_penalty=scheme.l1_penalty)
        profile = profile()

    forms = forms_of(profile)
    costs = Costs.of(profile, priced_as(optimizer, fused=forms is not None))
    if constant is not None:
        return Policy(anatomy.tensors, constant, forms, costs, scheme.l1_penalty)

    full_step = profile.yardstick(priced_as(optimizer, fused=False))
    if costs.floor > rho * full_step and anatomy.head.any():
        warn(
            f"rho {rho:g} is below this device's floor of {costs.floor / full_step:.2f}, the cost of the "
            f"forward pass and the head. Training the head alone. {_way_to_more(costs, full_step)}"
        )
        return Policy(anatomy.tensors, anatomy.head, forms, costs)
    assert scheme.metric is not None
    costs = replace(costs, depth=depth())
    return ElasticPolicy(
        anatomy.tensors,
        anatomy.head,
        forms,
        costs=costs,
        metric=scheme.metric,
        step_seconds=costs.forward + _BACKWARD_SHARE * (rho * full_step - costs.forward),
        inference_seconds=profile.measured("inference"),
        full_step=full_step,
    )


def _way_to_more(costs: Costs, full_step: float) -> str:
    """The least rho at which the next layer's tensors fit, to a twentieth."""
    if not costs.open.any():
        return "Nothing else is trainable in the memory that there is."
    following = np.isin(np.arange(len(costs.head)), np.flatnonzero(costs.open)[:_NEXT_TENSORS])
    backward = costs.step(costs.head | following) - costs.forward
    rho = min(math.ceil(20 * (costs.forward + backward / _BACKWARD_SHARE) / full_step) / 20, 1)
    return f"Use rho {rho:g} or more to reach the next layer; at 1 everything is trained."


def depth_within(anatomy: Anatomy, room: int) -> int:
    """How many tensors, counted from the output, can be probed and trained in `room` bytes."""
    depth = int(np.searchsorted(anatomy.footprint.by_depth, room, side="right"))
    if depth < len(anatomy.tensors):
        console.say(f"Memory limits training to the last {depth} of {len(anatomy.tensors)} tensors.")
    return depth
