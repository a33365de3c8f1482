"""What the ladder has time and memory for on this device. Its callers record the answers in the plan."""

import math
from collections.abc import Callable

import numpy as np

from elastic_keras.common import console
from elastic_keras.common.clock import PROFILING
from elastic_keras.common.units import format_duration
from elastic_keras.errors import ElasticError, warn
from elastic_keras.features.extractor import Extractor
from elastic_keras.features.passes import Pass
from elastic_keras.heads import ridge, streaming
from elastic_keras.heads.equations import HASHED_WIDTH
from elastic_keras.heads.sample import Sample
from elastic_keras.heads.scaling import Widths, width_of
from elastic_keras.planning import estimates
from elastic_keras.planning.schemes import in_fast_recipe
from elastic_keras.recipes.options import PAPER_EPOCHS
from elastic_keras.recipes.problem import Problem
from elastic_keras.recipes.progress import Progress, Timing
from elastic_keras.recipes.tables import Stop
from elastic_keras.records.plan import Latency, PassPlan
from elastic_keras.session.session import USABLE

_BFLOAT16_SPEED_UP = 1.5
_USUAL_VARIATION = 15  # of a pixel in 0..255, between images; rounding can drown smaller differences
_LEAST_SHARE_READ = 0.4  # of the examples, at the whole model's pace; a shorter budget is refused
# The last pass, in times the first. Without a short path, it may need more depths.
_HEAD_AGAIN = 1.6
_HEAD_AGAIN_ON_SHORT_PATH = 1.1
# The least that a round takes: in passes over the examples, and in traces of the forward pass.
_ROUND_PASSES = 3
_ROUND_TRACES = 12
# A model that is not stored moves to LiteRT for a pass that takes so many seconds, and so many traces.
_LONG_PASS_SECONDS = 60
_LONG_PASS_TRACES = 100
_LAST_PASS_TRACES = 3
_AMPLE = 3  # times that least; views and runners-up get only the time beyond it
_LIGHT_EFFORT = 2.0


class Budget:
    """For one network, whose first pass has that `plan` and that `timing`.

    The first rung answers to a budget of time or energy, but not to rho.
    """

    def __init__(self, problem: Problem, progress: Progress, plan: PassPlan, timing: Timing) -> None:
        self._problem = problem
        self._network = problem.network
        self._options = problem.options
        self._session = problem.session
        self._progress = progress
        self._plan = plan
        self._timing = timing
        self._profile = problem.stored_profile()
        self._count = len(problem.train)

    @property
    def goes_on(self) -> bool:
        """Whether more than one pass is wanted. One tap alone is seldom enough."""
        return bool(self._options.has_ceiling or self._options.num_epochs or self._network.in_place)

    @property
    def is_light(self) -> bool:
        return self._network.record.effort <= _LIGHT_EFFORT

    @property
    def _pace_in_keras(self) -> float:
        return self._timing.pace * self._network.slowdown_in_keras

    def yardstick(self) -> float:
        """The time of full training. Without a profile it is estimated from the pass."""
        epochs = self._options.num_epochs or PAPER_EPOCHS
        self._progress.training.yardstick_estimated = not self._profile or self._profile.is_estimate
        if self._profile:
            return self._profile.full_training_seconds(self._count, epochs)
        size = self._options.yardstick_batch_size
        forward = size * self._pace_in_keras
        if self._plan.in_bfloat16:
            forward *= _BFLOAT16_SPEED_UP
        weights = sum(math.prod(tensor.shape) for tensor in self._network.outline.tensors)
        return epochs * math.ceil(self._count / size) * estimates.stock_step_seconds(forward, weights)

    # A pass and its head

    def latency(self) -> Latency | None:
        """The depths that a limit on the exported model's latency allows. None if there is no limit."""
        limit = self._options.max_latency
        if limit and self._plan.latency is None:
            console.say("Measuring the model's latency in LiteRT.")
            with self._session.clock.during(PROFILING):
                taps = self._network.in_keras.taps()
                from elastic_keras.profiling.latency import deepest_within  # it needs TensorFlow

                depths, seconds = deepest_within(limit, taps, self._problem.outputs)
            console.say(f"With {depths} of its {len(taps.depths)} depths, it takes {1000 * seconds:.3g}ms.")
            if seconds > limit:
                raise ElasticError(
                    f"Even the first stretch of this model takes {1000 * seconds:.3g}ms in LiteRT here. "
                    "Raise --max_latency, or use a smaller --input_size or --model."
                )
            self._plan.latency = Latency(depths=depths, seconds=seconds)
        return self._plan.latency

    def in_bfloat16(self, plan: PassPlan, extractor: Extractor, batch: np.ndarray) -> bool:
        if plan.in_bfloat16 is None:
            network = self._network if plan is self._plan else self._network.in_keras
            timed = self._profile and self._profile.bfloat16
            pays = network.may_use_bfloat16() and not (timed and timed.forward >= 1)
            plan.in_bfloat16 = pays and self.suits_bfloat16(extractor, batch)
        return plan.in_bfloat16

    def suits_bfloat16(self, extractor: Extractor, batch: np.ndarray) -> bool:
        """Whether the features stay nearly the same in that precision."""
        is_usual = self._network.record.suits_bfloat16 and batch.std(axis=0).mean() > _USUAL_VARIATION
        return bool(is_usual or extractor.agrees_in_bfloat16(batch))

    def litert_pays(self, problem: Problem, examples: float) -> bool:
        """For that problem's network, and as much work as so many examples' whole pass."""
        network = problem.network
        long_pass = max(_LONG_PASS_SECONDS, _LONG_PASS_TRACES * network.outline.trace_seconds)
        return examples * self._pace_in_keras > long_pass and network.may_move_to_litert()

    def note_pace(self, whole: Pass, widths: Widths) -> None:
        """After a batch through the whole model. The first few show whether the budget can work."""
        training = self._progress.training
        self._timing.pace = min(self._timing.pace or math.inf, whole.pace)
        if whole.is_timed(self._count) and not (training.planned_phases or training.rungs):
            reading = self._count * self._timing.pace
            solving = self._solve_seconds(self._count, widths)
            training.expect("one pass", self._session.clock() + reading)
            training.expect("head solve", solving)
            if self._session.seconds_left() < _LEAST_SHARE_READ * reading:
                raise self._too_little((self._session.waited() + reading + 2 * solving) / USABLE)

    def _too_little(self, needed: float) -> ElasticError:
        budget = self._options.budget
        deadline = self._session.deadline()
        if budget and deadline >= self._session.end_of_budget():
            return ElasticError(
                f"A budget of {format_duration(budget)} is too short for one pass over {self._count} images "
                f"on this device. The shortest that works is {math.ceil(1.2 * needed + 1)}s; "
                "or use fewer images."
            )
        return ElasticError(
            f"An energy budget of {self._options.energy_budget:.3g} Wh lasts "
            f"{format_duration(max(deadline, 0))} here, and one pass over {self._count} images takes "
            f"{format_duration(needed)}. Allow more energy, or use fewer images."
        )

    def pass_must_end(self, plan: PassPlan, widths: Widths, tuned_rows: int) -> Stop:
        """A pass ends in time to solve the head for as many examples as it has read."""

        def stop(running: Pass, position: int) -> bool:
            closing = self._solve_seconds(position, widths)
            if self._count > streaming.MOST_ROWS and position < tuned_rows:
                closing += self._rows_seconds(position, widths)
            if plan.ends is None and self._is_late(running, closing):
                plan.ends = position
            return plan.ends is not None and position >= plan.ends

        return stop

    def view_must_end(self, rows: int, widths: Widths) -> Stop:
        return lambda running, _: self._is_late(running, self._rows_seconds(rows, widths))

    def _is_late(self, running: Pass, closing: float) -> bool:
        if not running.is_timed(self._count):
            return False
        return self._session.seconds_left() < running.slowdown * closing + running.batch_seconds

    def _solve_seconds(self, rows: int, widths: Widths) -> float:
        if self._count <= streaming.MOST_ROWS:
            return self._rows_seconds(rows, widths)
        left_out = streaming.JUDGED if self._problem.groups is None else rows
        width = min(width_of(widths), HASHED_WIDTH)
        return estimates.streaming_seconds(rows, left_out, width, self._problem.outputs)

    def _rows_seconds(self, rows: int, widths: Widths) -> float:
        return estimates.solve_seconds(rows, width_of(widths), self._problem.outputs)

    def keeps_all_depths(self, pilot: Sample) -> bool:
        """A light network's last depths cost little, and a pilot is too small to show what they add."""
        rest = 1.2 * (self._count - len(pilot.rows)) * self._timing.pace
        needed = rest + self._solve_seconds(self._count, pilot.widths)
        return self.is_light and needed <= self._session.seconds_left()

    def has_time_for_depths(self, pilot: Sample, may_drop: bool) -> bool:
        """To score each depth alone, and to find those that can go. With many classes that is dear."""
        rest = (self._count - len(pilot.rows)) * self._timing.pace
        trials = len(pilot.widths) * (2 if may_drop else 1)
        searching = trials * self._rows_seconds(len(pilot.rows), pilot.widths) / 2  # a trial is half a solve
        spare = self._session.seconds_left() - self._solve_seconds(self._count, pilot.widths)
        saving = min(spare, rest / 2) if may_drop else 0
        return searching <= max(spare - rest, saving)

    def search_must_end(self, sample: Sample) -> Callable[[], bool]:
        """Its time may be needed for the solve, and for the rest of the pass."""
        needed = 1.5 * self._rows_seconds(len(sample.rows), sample.widths)
        if self._count > streaming.MOST_ROWS:
            needed += 1.2 * (self._count - len(sample.rows)) * self._timing.pace
            needed += self._solve_seconds(self._count, sample.widths)
        return lambda: self._session.seconds_left() < needed

    # Going further

    def apply_rho(self) -> None:
        rho = self._session.plan.rho
        if rho and self.goes_on:
            self._session.ceiling = USABLE * rho * self.yardstick()

    def is_below_floor(self) -> bool:
        """Whether the user's rho is spent already, which is said."""
        rho = self._options.rho
        spent = self._session.clock() / self.yardstick()
        if rho and rho < spent:
            warn(
                f"rho {rho:g} is below this device's floor of {spent:.3f}, the cost of one pass over the "
                "data. Training the head alone."
            )
        return bool(rho and rho < spent)

    def has_room_for_view(self, rows: int, widths: Widths, checking: int) -> bool:
        """After `checking` so many images. Without time for both views and rounds, the rounds come first.

        They also do where nobody has asked to spend time, since the head that follows them has no views.
        """
        left = self._session.seconds_left()
        seconds = 0.8 * (self._count + checking) * self._timing.pace + self._rows_seconds(rows, widths)
        is_asked = self._options.has_ceiling or self._options.num_epochs
        has_backbone = not all(tensor.is_head for tensor in self._network.outline.tensors)
        if has_backbone and not is_asked:
            gives_way = self.least_for_rounds() < left
        else:
            gives_way = self.crowds_out_rounds(left, seconds)
        fits = ridge.bytes_needed(rows, 0, widths, self._problem.outputs) <= self._session.limit.room()
        return seconds < left and fits and (self._options.augment == "mirror" or not gives_way)

    def crowds_out_rounds(self, left: float, seconds: float) -> bool:
        """Whether rounds could have the time that is `left`, and would miss so many `seconds` of it."""
        least = self.least_for_rounds()
        return least < left and left - seconds < _AMPLE * least

    def seconds_for_last_pass(self) -> float:
        if self._progress.head is None:
            return 0.0
        first = self._timing.seconds
        if self._network.slowdown_in_keras > 1:  # the first pass was not in TensorFlow, and the last will be
            first += self._count * (self._pace_in_keras - self._timing.pace)
            first += _LAST_PASS_TRACES * self._network.outline.trace_seconds
        is_short = self._network.in_place or in_fast_recipe(self._options.train_type).short_path
        return first * (_HEAD_AGAIN_ON_SHORT_PATH if is_short else _HEAD_AGAIN)

    def least_for_rounds(self) -> float:
        passes = _ROUND_PASSES * self._count * self._pace_in_keras
        traces = _ROUND_TRACES * self._network.outline.trace_seconds
        return self._network.seconds_to_keras + passes + traces + self.seconds_for_last_pass()

    def profile_the_device(self) -> None:
        """The yardstick is then a measured one, and so is the ceiling that rho sets."""
        self._profile = self._problem.profile()
        self.apply_rho()
