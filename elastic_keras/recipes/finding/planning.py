"""How long a round that finds objects is, which tensors it trains, and how many windows it caches."""

import math
from collections.abc import Callable

import numpy as np

from elastic_keras.kernels.updates import priced_as
from elastic_keras.planning.planner import Costs
from elastic_keras.planning.schemes import in_fast_recipe
from elastic_keras.profiling.profiler import forms_of
from elastic_keras.recipes.finding.trainee import Cut, Trainee
from elastic_keras.records.plan import RoundPlan

PROBE_IMAGES = 16
# The first round trains the head alone, at a higher rate, so that its errors cannot wreck the backbone.
_WARM_UP_STEPS = 400
_WARM_UP_EPOCHS = 40
_WARM_UP_SHARE = 0.2  # of the time left
_WARM_UP_RATE = 3.0  # times the usual rate of the later rounds, or a lower one that is stated
# The second has this many epochs, within these bounds on its steps. Each later one is twice as long.
_EPOCHS = 32
_FEWEST_STEPS = 400
_MOST_STEPS = 1600
_WORTH_STARTING = 40  # steps
_CACHING_SHARE = 0.25  # of a round's time
_USES_OF_A_WINDOW = 3  # at least; caching one that is used once saves nothing
_LEAST_SAVED = 0.2  # the share of a step that a cache must save, to pay for writing and reading it
_MOST_CACHE_BYTES = 2 * 10**9
_STEP_TRACES = 5  # tracing a full step, in traces of the forward pass
_PROBE_PASSES = 2  # over its images, each priced as a full step
_PROBE_SHARE = 0.25  # of the time left; a dearer probe is done without, and the last tensors come first
_SLACK = 1.3  # times the steps that are expected to fit; the deadline then ends the round


class Planner:
    """A round is scored on so many `held` images. `capacity` is the bytes that its cache may have."""

    def __init__(self, trainee: Trainee, held: int, capacity: int) -> None:
        problem = trainee.problem
        anatomy = trainee.anatomy
        profile = problem.profile()
        self._trainee = trainee
        self._session = problem.session
        self._options = problem.options
        self._capacity = min(capacity, _MOST_CACHE_BYTES)
        self.scheme = in_fast_recipe(problem.options.train_type)
        self.forms = forms_of(profile)
        updates = priced_as(trainee.optimizer(), fused=self.forms is not None)
        self._costs = Costs.of(profile, updates, problem.trainable_depth(), self.scheme.rule)
        self._forward = dict(
            zip(map(id, anatomy.layers), (layer.forward for layer in profile.layers), strict=True)
        )
        self._inference = profile.measured("inference") / anatomy.batch_size
        self._per_epoch = math.ceil(len(trainee.windows) / anatomy.batch_size)
        self.closing = held * len(trainee.windows.tiles) * self._inference + anatomy.trace_seconds

    def costs(self, cut: Cut) -> Costs:
        return self._costs.behind(cut.behind, (1 - self._share_ahead(cut)) * self._costs.forward)

    def _share_ahead(self, cut: Cut) -> float:
        return sum(self._forward.get(layer, 0) for layer in cut.layers_ahead) / self._costs.forward

    def warm_up(self) -> RoundPlan | None:
        epochs = min(_WARM_UP_EPOCHS, self._options.num_epochs or _WARM_UP_EPOCHS)
        steps = min(_WARM_UP_STEPS, epochs * self._per_epoch)
        plan = self._plan(self._costs.head, steps, _WARM_UP_SHARE * self._seconds(), caching_share=0.5)
        plan.rate = _WARM_UP_RATE * min(plan.rate, self._trainee.usual_rate)
        return plan if self._seconds() > 0 else None

    def later(self, number: int, probe: Callable[[np.ndarray], np.ndarray]) -> RoundPlan | None:
        """`probe` gives the importance of the tensors in a mask."""
        steps = int(np.clip(_EPOCHS * self._per_epoch, _FEWEST_STEPS, _MOST_STEPS)) * 2 ** (number - 2)
        if self._options.num_epochs:
            steps = self._options.num_epochs * self._per_epoch
        if self._seconds() < _WORTH_STARTING * self._costs.floor:
            return None
        mask = self._selection(number, steps, probe)
        plan = self._plan(mask, steps, self._seconds())
        if sum(plan.phases.values()) > self._seconds() / 2 and not self._options.num_epochs:
            plan = self._plan(mask, 3 * steps, self._seconds())  # no other as long could follow it
        return plan if plan.steps >= min(_WORTH_STARTING, steps) else None

    def _seconds(self) -> float:
        """That are left for caching and for steps."""
        return (
            self._session.seconds_left() - self.closing - _STEP_TRACES * self._trainee.anatomy.trace_seconds
        )

    def _probe_seconds(self) -> float:
        anatomy = self._trainee.anatomy
        steps = _PROBE_PASSES * math.ceil(PROBE_IMAGES / anatomy.batch_size)
        return steps * self._costs.full + _STEP_TRACES * anatomy.trace_seconds

    def _selection(self, number: int, steps: int, probe: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Where time is short of so many full steps, steps get cheaper by as much as they get fewer."""
        costs = self._costs
        possible = costs.head | costs.open
        if self.scheme.trains:
            return np.asarray(self.scheme.trains(self._trainee.anatomy), bool)
        share = math.sqrt(self._seconds() / (min(steps, _MOST_STEPS) * costs.full))
        if share >= 1:
            return possible
        importance = np.linspace(1, 0.4, len(possible))
        if self.scheme.rule == "random":
            importance = np.random.default_rng([self._options.seed, number]).permutation(importance)
        elif not self.scheme.rule and self._probe_seconds() < _PROBE_SHARE * self._seconds():
            importance = probe(possible)
        masks = [
            self.costs(cut).choose(importance[: cut.behind], share * costs.full) for cut in self._trainee.cuts
        ]
        padded = [np.pad(mask, (0, len(possible) - len(mask))) for mask in masks]
        return max(padded, key=lambda mask: importance[mask].sum())

    def _step_seconds(self, mask: np.ndarray, cut: Cut) -> float:
        return self.costs(cut).step(mask[: cut.behind])

    def _place_of_cut(self, mask: np.ndarray) -> int:
        """The last that leaves the `mask` behind it, or the input where a cache would save little."""
        cuts = self._trainee.cuts
        deepest = np.flatnonzero(mask)[-1]
        place = max(place for place, cut in enumerate(cuts) if cut.behind > deepest)
        saved = 1 - self._step_seconds(mask, cuts[place]) / self._step_seconds(mask, cuts[0])
        return place if saved >= _LEAST_SAVED else 0

    def _plan(
        self, mask: np.ndarray, steps: int, seconds: float, caching_share: float = _CACHING_SHARE
    ) -> RoundPlan:
        """Up to so many steps in so many seconds."""
        trainee = self._trainee
        size = trainee.anatomy.batch_size
        one_view = len(trainee.windows)
        place = self._place_of_cut(mask)
        cut = trainee.cuts[place]
        step = self._step_seconds(mask, cut)
        windows = steps * size if self._options.augment != "none" else min(steps * size, one_view)
        caching = 0.0
        if place:
            each = self._share_ahead(cut) * self._inference + trainee.windows.images.reading_seconds.again
            affordable = min(caching_share * seconds, max(steps * step, _EPOCHS * size * each)) / each
            useful = max(min(steps, seconds / step) * size / _USES_OF_A_WINDOW, one_view)
            windows = max(int(min(windows, affordable, useful, self._capacity / (2 * cut.values))), size)
            caching = windows * each
        fitting = max((seconds - caching) / step, 1)
        steps = math.ceil(min(steps, _SLACK * fitting))
        windows = min(windows, steps * size)
        return RoundPlan(
            cut=place,
            views=math.ceil(windows / one_view),
            epochs=math.ceil(steps / self._per_epoch),
            positions=np.flatnonzero(mask).tolist(),
            interval=steps,
            rate=trainee.rate,
            step_seconds=step,
            phases={"caching": caching, "training": min(steps, fitting) * step, "validation": self.closing},
            steps=steps,
            windows=windows,
        )
