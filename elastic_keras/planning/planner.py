"""Budget arithmetic on a profile: what a step costs, and how to spend a given time."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from elastic_keras import solver
from elastic_keras.planning.profiles import Profile, Updates


@dataclass(frozen=True, eq=False)
class Costs:
    """Seconds per step. The arrays run over tensors, output-most first; `update` includes the gradient.

    Only the first `depth` tensors can be trained in the memory that there is. None means all.
    A `rule`, one of `schemes.RULES`, takes the place of the solver.
    """

    forward: float
    reach: np.ndarray
    update: np.ndarray
    head: np.ndarray
    depth: int | None = None
    rule: str | None = None

    @classmethod
    def of(
        cls, profile: Profile, updates: Updates, depth: int | None = None, rule: str | None = None
    ) -> "Costs":
        return cls(
            forward=sum(layer.forward for layer in profile.layers),
            reach=np.array([tensor.reach for tensor in profile.tensors]),
            update=np.array([tensor.gradient + tensor.updating(updates) for tensor in profile.tensors]),
            head=np.array([tensor.head for tensor in profile.tensors], dtype=bool),
            depth=depth,
            rule=rule,
        )

    def step(self, mask: np.ndarray) -> float:
        return self.forward + solver.cost(self.reach, self.update, mask)

    @property
    def floor(self) -> float:
        return self.step(self.head)

    @property
    def full(self) -> float:
        return self.step(np.ones_like(self.head))

    def behind(self, tensors: int, forward: float) -> "Costs":
        """The costs behind a cut, which leaves the first `tensors` and `forward` seconds of the pass."""
        reach = self.reach[:tensors]
        update = self.update[:tensors]
        head = self.head[:tensors]
        return replace(self, forward=forward, reach=reach, update=update, head=head)

    def with_backward_times(self, factor: float) -> "Costs":
        return replace(self, reach=self.reach * factor, update=self.update * factor)

    @property
    def open(self) -> np.ndarray:
        """The tensors that there is a choice about."""
        return ~self.head & (np.arange(len(self.head)) < (math.inf if self.depth is None else self.depth))

    def reachable(self, step_seconds: float) -> np.ndarray:
        """The head, and each tensor that would fit into the step beside it."""
        spent = self.forward + self.update[self.head].sum()
        return self.head | self.open & (spent + self.reach + self.update <= step_seconds)

    def choose(self, importance: np.ndarray, step_seconds: float) -> np.ndarray:
        """The head, whatever it costs, and the most important other tensors that fit into the step."""
        if self.rule:
            return self._in_order(importance, step_seconds)
        left = step_seconds - self.forward - self.update[self.head].sum()
        reach = np.maximum(self.reach, self.reach[self.head].max(initial=0))
        return self.head | solver.select(reach, self.update, np.where(self.open, importance, 0), max(left, 0))

    def _in_order(self, draws: np.ndarray, step_seconds: float) -> np.ndarray:
        """The last tensors, until one does not fit; or all that fit, from the highest draw down."""
        mask = self.head.copy()
        is_random = self.rule == "random"
        for position in np.argsort(-draws, kind="stable") if is_random else range(len(mask)):
            if self.open[position]:
                mask[position] = True
                mask[position] = self.step(mask) <= step_seconds
                if not (mask[position] or is_random):
                    break
        return mask


@dataclass(frozen=True)
class CutCost:
    """A place to cache. The times and bytes are per example, except `forward`, which is per step."""

    tensors: int
    forward: float
    fill_seconds: float
    bytes: int
    views_filled: int = 0


@dataclass(frozen=True)
class Workload:
    """`capacity` is the bytes that a cache may take; `trace_seconds` is what tracing a full step costs."""

    train: int
    validation: int
    batch_size: int
    max_views: int
    capacity: int
    trace_seconds: float


@dataclass(frozen=True, eq=False)
class Candidate:
    """One possible round of elastic training, behind `cuts[cut]`.

    Its `seconds` include `filling_seconds` for the cache and `closing_seconds` for validation.
    """

    cut: int
    views: int
    epochs: int
    costs: Costs
    mask: np.ndarray
    step_seconds: float
    seconds: float
    filling_seconds: float
    closing_seconds: float
    value: float


# A plan's worth rises, ever more slowly, with the share of importance that it trains and with its epochs. It
# falls as views are repeated. The formula only has to rank plans; validation data judges the outcome.
_SHARE_TO_MOST_OF_THE_GAIN = 0.22
_EPOCHS_TO_MOST_OF_THE_GAIN = 0.8
_LOSS_AS_VIEWS_REPEAT = 0.15
_MIN_STEPS = 8


def plan_round(
    costs: Costs,
    cuts: list[CutCost],
    importance: np.ndarray,
    work: Workload,
    seconds: float,
    epochs: list[int],
    price: float = 0.0,
) -> Candidate | None:
    """The cut, views, epochs and tensors, chosen together for the most worth less the cost of time.

    `price` is the worth that the time of one forward pass over the training images must buy.
    Returns None if `seconds` cannot pay for a cache and for training anything but the head behind it.
    """
    importance = np.where(costs.open, np.maximum(importance, 0), 0)
    steps_per_epoch = math.ceil(work.train / work.batch_size)
    plans = []
    rows = work.train + work.validation  # every view has a row for every example
    for index, cut in enumerate(cuts):
        behind = costs.behind(cut.tensors, cut.forward)
        tracing = work.trace_seconds * (0.15 + 0.85 * cut.tensors / len(importance))
        closing = tracing / 3 + math.ceil(work.validation / work.batch_size) * cut.forward
        for count, views in itertools.product(epochs, (1, 2, 4)):
            stored = views * work.train + work.validation
            steps = count * steps_per_epoch
            if views > min(count, work.max_views) or views * rows * cut.bytes > work.capacity:
                continue
            if steps < _MIN_STEPS and count < max(epochs):
                continue
            filled = cut.views_filled * work.train + work.validation if cut.views_filled else 0
            filling = (stored - filled) * cut.fill_seconds + work.trace_seconds / 4 if stored > filled else 0
            fixed = filling + tracing + closing
            allowance = (seconds - fixed) / steps
            if allowance <= behind.floor:
                continue
            mask = behind.choose(importance[: cut.tensors], allowance)
            share = importance[: cut.tensors][mask].sum() / (importance.sum() or 1)
            value = 1 - math.exp(-share / _SHARE_TO_MOST_OF_THE_GAIN)
            value *= 1 - math.exp(-count / _EPOCHS_TO_MOST_OF_THE_GAIN)
            value *= 1 - _LOSS_AS_VIEWS_REPEAT * (1 / views - 1 / count)
            if value > 0:
                total = fixed + steps * behind.step(mask)
                plans.append(
                    Candidate(index, views, count, behind, mask, allowance, total, filling, closing, value)
                )
    # On very little data a pass takes no time, and the seconds that anyone would wait for are a trace's.
    unit = max(steps_per_epoch * costs.forward, work.trace_seconds / 2)
    return max(plans, key=lambda plan: plan.value - price * plan.seconds / unit, default=None)
