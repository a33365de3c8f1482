"""What a round would cost on this device, and which one the time left is best spent on."""

import math

import numpy as np

from elastic_keras.graph.cuts import Cut
from elastic_keras.kernels.updates import priced_as
from elastic_keras.planning.planner import Candidate, Costs, CutCost, Workload, plan_round
from elastic_keras.planning.profiles import Profile
from elastic_keras.recipes.in_place.job import Job, Split
from elastic_keras.recipes.in_place.rounds import PROBE_EXAMPLES, RoundPlan, probes_eagerly

# The fewer the layers that move at once, the higher the rate that they bear and need. It is inversely
# proportional to the share of the tensors that training reaches, within these bounds on that share.
_LEAST_REACH, _MOST_REACH = 0.32, 0.8
# Someone who states a budget is willing to spend it. Otherwise the last of the gain is not worth its time.
_PRICE_OF_A_PASS = {True: 0.008, False: 0.03}
# Tracing a full step takes about this many times as long as tracing the model's forward pass alone.
_STEP_TRACE_FACTOR = 7


class Pricing:
    """`slowdown` is how much slower than its profile the device has turned out to be."""

    def __init__(self, job: Job, profile: Profile) -> None:
        self._job, self._anatomy, self._profile, self.slowdown = job, job.anatomy, profile, 1.0
        updates = priced_as(job.optimizer(), fused=job.passes.forms is not None)
        depth = job.problem.trainable_depth(job.storage.unspent)
        self._costs = Costs.of(profile, updates, depth, job.rule)

    def share_ahead(self, cut: Cut) -> float:
        """The share of the forward pass that lies ahead of `cut`."""
        pairs = list(zip(self._anatomy.layers, self._profile.layers, strict=True))
        ahead = sum(cost.forward for layer, cost in pairs if id(layer) in cut.layers_ahead)
        return ahead / sum(cost.forward for _, cost in pairs)

    def behind(self, index: int) -> Costs:
        cut = self._job.cuts[index]
        forward = (1 - self.share_ahead(cut)) * self._costs.forward * self.slowdown
        return self._costs.with_backward_times(self.slowdown).behind(cut.behind, forward)

    def probe_seconds(self, depth: int) -> float:
        among = np.arange(len(self._anatomy.tensors)) < depth
        factor = _STEP_TRACE_FACTOR / 2 if probes_eagerly(self._job) else _STEP_TRACE_FACTOR
        overhead = factor * self._anatomy.trace_seconds * (0.4 + 0.4 * among.mean())
        work = PROBE_EXAMPLES / self._anatomy.batch_size * self._costs.step(among) * self.slowdown
        return 0.0 if self._costs.rule else overhead + work

    def guess(self) -> np.ndarray:
        """What the tensors are worth, without a probe: the later ones a little more."""
        return np.linspace(1, 0.4, len(self._anatomy.tensors))

    def best(
        self, split: Split, importance: list[float] | None, seconds: float, epochs: list[int], kept: int = 0
    ) -> Candidate | None:
        """Each of the rounds that were `kept` so far halves the price of time.

        Without `importance`, this is the guess that comes before the first pass. It counts on that pass to
        fill the first view.
        """
        scores = np.array(importance) if importance else self.guess()
        costs, cuts, work = self._prices(split, first_view_free=not importance)
        price = _PRICE_OF_A_PASS[self._job.options.has_ceiling] / 2**kept
        return plan_round(costs, cuts, scores, work, seconds, epochs, price)

    def affordable_depth(self, split: Split, epochs: int) -> int | None:
        """How many tensors are worth probing: those behind the deepest cut that leaves time to train."""
        costs, cuts, work = self._prices(split, first_view_free=False)
        for cut in cuts:
            depth = cut.tensors if costs.depth is None else min(cut.tensors, costs.depth)
            left = self._job.session.seconds_left() - self.probe_seconds(depth)
            deepest = np.arange(len(self._anatomy.tensors)) == depth - 1
            if plan_round(costs, [cut], deepest.astype(float), work, left, [epochs]):
                return depth
        return None

    def _prices(self, split: Split, first_view_free: bool) -> tuple[Costs, list[CutCost], Workload]:
        job, size = self._job, self._anatomy.batch_size
        per_example = self._profile.measured("inference") / size * self.slowdown
        cuts = [
            CutCost(
                tensors=cut.behind,
                forward=(1 - ahead) * self._costs.forward * self.slowdown,
                fill_seconds=ahead * per_example + job.problem.train.reading_seconds.again,
                bytes=job.cache.bytes_per_example(index),
                views_filled=1 if first_view_free else len(job.cache.views) * (job.cache.cut == index),
            )
            for index, (cut, ahead) in enumerate((cut, self.share_ahead(cut)) for cut in job.cuts)
        ]
        views, tracing = (
            4 if self._anatomy.takes_images and job.options.augment != "none" else 1,
            _STEP_TRACE_FACTOR * self._anatomy.trace_seconds,
        )
        work = Workload(len(split.train), len(split.validation), size, views, job.storage.capacity, tracing)
        return self._costs.with_backward_times(self.slowdown), cuts, work

    def plan(self, best: Candidate, steps_per_epoch: int, rate: float) -> RoundPlan:
        job, options, positions = self._job, self._job.options, np.flatnonzero(best.mask).tolist()
        if not options.learning_rate:
            reach = (positions[-1] + 1) / len(self._anatomy.tensors)
            rate *= _MOST_REACH / min(max(reach, _LEAST_REACH), _MOST_REACH)
        # Reselecting costs two traces, so by default it waits until they are a twentieth of the time.
        worthwhile = 20 * 6 * best.closing_seconds / best.costs.step(best.mask)
        interval = options.interval_steps or math.ceil(max(options.interval * steps_per_epoch, worthwhile))
        training = best.seconds - best.filling_seconds - best.closing_seconds
        phases = {"caching": best.filling_seconds, "training": training, "validation": best.closing_seconds}
        shape = best.cut, best.views, best.epochs, positions, interval
        return RoundPlan(*shape, rate, best.step_seconds, phases, job.momentum, job.vector_factor)
