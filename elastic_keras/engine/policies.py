"""Selection policies: all that differs between one training scheme and another."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import attrgetter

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
from elastic_keras.records.training import Selection

# Steps are planned on this share of the time that rho allows. The rest absorbs errors, of which the largest
# is the yardstick's own, so the margin is on the whole step and not only on its backward pass.
PLANNED_SHARE = 0.86


@dataclass(eq=False)
class Policy:
    """Trains a constant set: `mask` over `tensors`, which are output-most first."""

    tensors: list[keras.Variable]
    mask: np.ndarray
    forms: Forms | None = None
    costs: Costs | None = None
    l1_penalty: float = 0.0

    @property
    def changes_often(self) -> bool:
        """Whether each selection may differ from the last."""
        return False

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

    @property
    def changes_often(self) -> bool:
        return self.costs.rule != "last_k"

    def candidates(self) -> np.ndarray:
        return self.mask | self.costs.reachable(self.step_seconds)

    def choose(self) -> None:
        assert self.importance is not None
        self.mask = self.costs.choose(self.importance, self.step_seconds)
        if not self.mask.any():  # a model without a head, and a budget too small for anything else
            self.mask = np.arange(len(self.mask)) == 0
        if self.full_step and np.array_equal(self.mask, self.costs.head):
            fitting = self.costs.reachable(self.step_seconds) & self.costs.open
            useless = fitting.any() and not self.costs.rule
            cause = "No tensor that fits would lower the loss" if useless else "No other tensor fits rho"
            _warn_of_head_alone(cause, self, self.full_step, self.costs.open & ~fitting)

    def correct(self, measured: float) -> bool:
        """Reprice the backward pass, if a step of `measured` seconds shows that the profile is wrong."""
        predicted = self.costs.step(self.mask)
        too_slow = measured > self.step_seconds / PLANNED_SHARE
        if not (too_slow or measured < 0.85 * predicted) or np.array_equal(self.mask, self.costs.head):
            return False
        factor = (measured - self.costs.forward) / (predicted - self.costs.forward)
        self.costs = self.costs.with_backward_times(max(factor, 0.5))
        self.choose()
        return True


@dataclass(eq=False, kw_only=True)
class ScriptedPolicy(Policy):
    """Repeats the `selections` of an earlier run, each at the step where it was made."""

    selections: list[Selection]

    @property
    def changes_often(self) -> bool:
        return self.selections[0].reason != "last_k"

    @cached_property
    def by_step(self) -> dict[int, list[Selection]]:
        return {step: list(group) for step, group in groupby(self.selections, attrgetter("step"))}

    def candidates(self) -> np.ndarray:
        return self.mask_of(*self.selections)

    def mask_of(self, *selections: Selection) -> np.ndarray:
        return np.isin(np.arange(len(self.tensors)), [p for s in selections for p in s.positions])


def repeating(policy: Policy, selections: list[Selection]) -> Policy:
    """In place of `policy`, one that makes the selections of an earlier run."""
    script = ScriptedPolicy(policy.tensors, policy.mask, policy.forms, policy.costs, selections=selections)
    if all(selection.reason == "constant" for selection in selections):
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
    constant = None
    if scheme.trains:
        constant = np.asarray(scheme.trains(anatomy), bool)
    elif rho == 1:
        constant = anatomy.everything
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
        cause = (
            f"rho {rho:g} is below this device's floor of {costs.floor / full_step:.2f}, the cost of the "
            "forward pass and the head"
        )
        policy = Policy(anatomy.tensors, anatomy.head, forms, costs)
        _warn_of_head_alone(cause, policy, full_step, costs.open)
        return policy
    assert scheme.metric is not None
    costs = replace(costs, depth=depth(), rule=scheme.rule)
    return ElasticPolicy(
        anatomy.tensors,
        anatomy.head,
        forms,
        costs=costs,
        metric=scheme.metric,
        step_seconds=max(PLANNED_SHARE * rho * full_step, costs.floor),
        inference_seconds=profile.measured("inference"),
        full_step=full_step,
    )


def _warn_of_head_alone(cause: str, policy: Policy, full_step: float, wanted: np.ndarray) -> None:
    """With the least rho, to a twentieth, at which a `wanted` kernel fits. A bias alone achieves little."""
    costs = policy.costs
    advice = ""
    assert costs is not None
    if costs.head.all():  # the user has frozen the rest
        return
    if wanted.any():
        kernels = wanted & [len(tensor.shape) > 1 for tensor in policy.tensors]
        cheapest = (costs.reach + costs.update)[kernels if kernels.any() else wanted].min()
        step = (costs.forward + cheapest + costs.update[costs.head].sum()) / PLANNED_SHARE
        rho = math.ceil(20 * step / full_step) / 20
        advice = (
            f" Use rho {rho:g} or more to train a kernel too."
            if rho < 1
            else " Only rho 1 trains a kernel too."
        )
    warn(f"{cause}. Training the head alone.{advice}")


def depth_within(anatomy: Anatomy, room: int) -> int:
    """How many tensors, counted from the output, can be probed and trained in `room` bytes."""
    depth = int(np.searchsorted(anatomy.footprint.by_depth, room, side="right"))
    if depth < len(anatomy.tensors):
        console.say(f"Memory limits training to the last {depth} of {len(anatomy.tensors)} tensors.")
    return depth
