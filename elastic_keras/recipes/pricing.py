"""What a round would cost on this device, and which one the time left is best spent on."""

import math

import numpy as np

from elastic_keras.features.cache import Cache, Storage
from elastic_keras.graph.cuts import Cut
from elastic_keras.kernels.updates import priced_as
from elastic_keras.planning.planner import Candidate, Costs, CutCost, Workload, plan_round
from elastic_keras.planning.profiles import Profile
from elastic_keras.planning.schemes import in_fast_recipe
from elastic_keras.profiling.profiler import forms_of
from elastic_keras.recipes.problem import Problem
from elastic_keras.recipes.progress import RoundsProgress
from elastic_keras.recipes.round_settings import PROBE_EXAMPLES, probes_eagerly, round_optimizer
from elastic_keras.records.plan import RoundPlan

# The fewer the layers that move at once, the higher the rate that they bear and need. It is inversely
# proportional to the share of the tensors that training reaches, within these bounds on that share.
_LEAST_REACH = 0.32
_MOST_REACH = 0.8
# The worth that the time of one pass must buy. Someone who states a budget is willing to spend it.
_PRICE_WHEN_ASKED = 0.008
_PRICE_BY_DEFAULT = 0.03
# Tracing a full step takes about this many times as long as tracing the model's forward pass alone.
_STEP_TRACE_FACTOR = 7
_MOST_VIEWS = 4


class Pricing:
    """`slowdown` is how many times as long as its profile says the device has taken for a pass."""

    def __init__(
        self,
        problem: Problem,
        profile: Profile,
        slowdown: float,
        progress: RoundsProgress,
        cuts: list[Cut],
        cache: Cache,
        storage: Storage,
    ) -> None:
        self._problem = problem
        self._anatomy = problem.anatomy
        self._profile = profile
        self._progress = progress
        self._cuts = cuts
        self._cache = cache
        self._capacity = storage.capacity
        self._slowdown = max(1.0, slowdown)
        updates = priced_as(round_optimizer(problem.options), fused=forms_of(profile) is not None)
        rule = in_fast_recipe(problem.options.train_type).rule
        costs = Costs.of(profile, updates, problem.trainable_depth(storage.unspent), rule)
        self._costs = costs.with_backward_times(self._slowdown)
        self._forward = costs.forward * self._slowdown

    def share_ahead(self, cut: Cut) -> float:
        """The share of the forward pass that lies ahead of `cut`."""
        pairs = list(zip(self._anatomy.layers, self._profile.layers, strict=True))
        ahead = sum(cost.forward for layer, cost in pairs if id(layer) in cut.layers_ahead)
        return ahead / sum(cost.forward for _, cost in pairs)

    def behind(self, cut: Cut) -> Costs:
        return self._costs.behind(cut.behind, (1 - self.share_ahead(cut)) * self._forward)

    def probe_seconds(self, depth: int) -> float:
        if self._costs.rule:
            return 0.0
        among = np.arange(len(self._anatomy.tensors)) < depth
        factor = _STEP_TRACE_FACTOR / 2 if probes_eagerly(self._anatomy) else _STEP_TRACE_FACTOR
        overhead = factor * self._anatomy.trace_seconds * (0.4 + 0.4 * among.mean())
        return float(overhead + PROBE_EXAMPLES / self._anatomy.batch_size * self._costs.step(among))

    def affordable_depth(self, epochs: int) -> int | None:
        """How many tensors are worth probing: those behind the deepest cut that leaves time to train."""
        work = self._workload()
        for cut in self._cut_costs():
            depth = cut.tensors if self._costs.depth is None else min(cut.tensors, self._costs.depth)
            left = self._problem.session.seconds_left() - self.probe_seconds(depth)
            deepest = np.arange(len(self._anatomy.tensors)) == depth - 1
            if plan_round(self._costs, [cut], deepest.astype(float), work, left, [epochs]):
                return depth
        return None

    def best(self, importance: list[float], epochs: list[int], kept: int, rate: float) -> RoundPlan | None:
        """With one of those numbers of `epochs`. Each round `kept` so far halves the price of time."""
        options = self._problem.options
        price = _PRICE_WHEN_ASKED if options.has_ceiling or options.num_epochs else _PRICE_BY_DEFAULT
        left = self._problem.session.seconds_left()
        best = plan_round(
            self._costs,
            self._cut_costs(),
            np.array(importance),
            self._workload(),
            left,
            epochs,
            price / 2**kept,
        )
        return self._plan(best, rate) if best else None

    def _cut_costs(self) -> list[CutCost]:
        per_example = self._profile.measured("inference") / self._anatomy.batch_size * self._slowdown
        reading = self._problem.train.reading_seconds.again
        return [
            CutCost(
                tensors=cut.behind,
                forward=(1 - self.share_ahead(cut)) * self._forward,
                fill_seconds=self.share_ahead(cut) * per_example + reading,
                bytes=self._cache.bytes_per_example(index),
                views_filled=len(self._cache.views) if self._cache.cut == index else 0,
            )
            for index, cut in enumerate(self._cuts)
        ]

    def _workload(self) -> Workload:
        is_altered = self._anatomy.takes_images and self._problem.options.augment != "none"
        return Workload(
            train=len(self._progress.trained),
            validation=len(self._progress.held),
            batch_size=self._anatomy.batch_size,
            max_views=_MOST_VIEWS if is_altered else 1,
            capacity=self._capacity,
            trace_seconds=_STEP_TRACE_FACTOR * self._anatomy.trace_seconds,
        )

    def _plan(self, best: Candidate, rate: float) -> RoundPlan:
        options = self._problem.options
        positions = np.flatnonzero(best.mask).tolist()
        if not options.learning_rate:
            reach = (positions[-1] + 1) / len(self._anatomy.tensors)
            rate *= _MOST_REACH / min(max(reach, _LEAST_REACH), _MOST_REACH)
        # Reselecting costs two traces, so by default it waits until they are a twentieth of the time.
        worthwhile = 20 * 6 * best.closing_seconds / best.costs.step(best.mask)
        steps_per_epoch = math.ceil(len(self._progress.trained) / self._anatomy.batch_size)
        training = best.seconds - best.filling_seconds - best.closing_seconds
        phases = {"caching": best.filling_seconds, "training": training, "validation": best.closing_seconds}
        return RoundPlan(
            cut=best.cut,
            views=best.views,
            epochs=best.epochs,
            positions=positions,
            interval=options.interval_steps or math.ceil(max(options.interval * steps_per_epoch, worthwhile)),
            rate=rate,
            step_seconds=float(best.step_seconds),
            phases={name: float(seconds) for name, seconds in phases.items()},
        )
