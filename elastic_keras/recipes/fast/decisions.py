"""Every choice of the ladder that depends on the clock, the profile or the processor's rounding.

A method marked `recorded` runs once. After that, and in a resumed or repeated run, its answer is looked up.
The names are those in users' stored plans, and must not change.
"""

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from elastic_keras.common import console
from elastic_keras.common.clock import PROFILING
from elastic_keras.common.units import format_duration
from elastic_keras.errors import ElasticError, warn
from elastic_keras.features.reader import Reader, Stop
from elastic_keras.graph.head import head_layer
from elastic_keras.graph.taps import Taps
from elastic_keras.heads import narrow
from elastic_keras.heads.leave_out import LARGEST_GROUP
from elastic_keras.heads.logistic import bytes_to_fit
from elastic_keras.heads.ridge import Sample, Search, Tuning, bytes_needed
from elastic_keras.heads.scaling import Widths, width_of
from elastic_keras.heads.sums import ANCHORS, HASHED_WIDTH, MOST_ROWS
from elastic_keras.kernels import bfloat16
from elastic_keras.planning import estimates
from elastic_keras.planning.schemes import in_fast_recipe
from elastic_keras.profiling.latency import deepest_within
from elastic_keras.recipes.options import FAST_RHO, PAPER_EPOCHS
from elastic_keras.recipes.problem import Problem
from elastic_keras.recipes.short_path import exit_for
from elastic_keras.recipes.state import State
from elastic_keras.session.choices import recorded
from elastic_keras.session.session import USABLE

ONE_PASS_ONLY = "one pass is done; state a budget to go further"
NO_MISTAKES = "cross-validation found no mistakes"
_LEAST_BFLOAT16_WEIGHTS = 10**6  # a smaller model's time does not go into its products
_BFLOAT16_SPEED_UP = 1.5
_USUAL_VARIATION = 15  # of a pixel in 0..255, between images; rounding can drown smaller differences
_LEAST_SHARE_READ = 0.4  # of the examples, at the whole model's pace; a shorter budget is refused
_WITH_SUMS = 1.5  # times the rest of a pass, for adding its features up
_LEAST_FOR_ROUNDS = 20  # examples
_HEAD_AGAIN, _HEAD_AT_EXIT = 1.6, 1.1  # times the first rung. Without an exit, the pass may need more depths
# The least that a round takes: in passes over the examples, and in traces of the forward pass.
_ROUND_PASSES, _ROUND_TRACES = 3, 12
_AMPLE = 3  # times that least; views get only the time beyond it


class Decisions:
    def __init__(self, problem: Problem, state: State) -> None:
        self._problem, self._state, self._result = problem, state, state.result
        self._options, self._session, self.choices = problem.options, problem.session, problem.session.choices
        self._profile, self._count = problem.stored_profile(), len(problem.train)
        self._outputs = head_layer(problem.anatomy).kernel.shape[-1]

    def set_deadline(self) -> None:
        """The first rung answers to a budget of time or energy, but not to rho."""
        self._result.rho_requested = self._rho()
        self._session.ceiling = USABLE * (self._options.budget or math.inf)
        sequel = "; then go on for as long as that pays" * self._goes_on
        console.say(f"Plan: solve the head from one pass over {self._count} images{sequel}.")

    @property
    def _goes_on(self) -> bool:
        return bool(self._options.has_ceiling or self._options.num_epochs)

    @recorded("rho")
    def _rho(self) -> float | None:
        return self._options.rho if self._options.has_ceiling else FAST_RHO

    def yardstick(self) -> float:
        """The time of full training. Without a profile it is estimated from the pass."""
        epochs, size = self._options.num_epochs or PAPER_EPOCHS, self._options.yardstick_batch_size
        self._result.yardstick_estimated = not self._profile or self._profile.pieces > 1
        if self._profile:
            return self._profile.full_training_seconds(self._count, epochs)
        forward = size * self._state.pace * (_BFLOAT16_SPEED_UP if self.precision() == "bfloat16" else 1)
        weights = sum(math.prod(tensor.shape) for tensor in self._problem.anatomy.tensors)
        return epochs * math.ceil(self._count / size) * estimates.stock_step_seconds(forward, weights)

    # A pass and its head

    def depths_in_time(self, taps: Taps) -> int:
        """How many of them a limit on the exported model's latency allows."""
        if not (limit := self._options.max_latency):
            return len(taps.depths)
        depths, seconds = self._latency(taps)
        if seconds > limit and not self.choices.fixed:
            raise ElasticError(
                f"Even the first stretch of this model takes {1000 * seconds:.3g}ms in LiteRT here. "
                "Raise --max_latency, or use a smaller --input_size or --model."
            )
        return depths

    @recorded("latency")
    def _latency(self, taps: Taps) -> tuple[int, float]:
        console.say("Measuring the model's latency in LiteRT.")
        with self._session.clock.during(PROFILING):
            depths, seconds = deepest_within(self._options.max_latency or math.inf, taps, self._outputs)
        console.say(f"With {depths} of its {len(taps.depths)} depths, it takes {1000 * seconds:.3g}ms.")
        return depths, seconds

    @recorded("{} in bfloat16")
    def in_bfloat16(self, name: str, reader: Reader) -> bool:
        problem, anatomy = self._problem, self._problem.anatomy
        timed = self._profile and self._profile.bfloat16
        on_cpu = self._options.kernels == "measured" and not problem.profiler.xla and bfloat16.is_native()
        heavy = anatomy.takes_images and anatomy.model.count_params() >= _LEAST_BFLOAT16_WEIGHTS
        pays = on_cpu and heavy and problem.variant.bfloat16 and not (timed and timed.forward >= 1)
        known_to_agree = pays and problem.record.suits_bfloat16 and reader.variation() > _USUAL_VARIATION
        return pays and (known_to_agree or reader.agrees_in_bfloat16())

    def precision(self) -> str:
        return "bfloat16" if self.choices.made.get("one pass in bfloat16") else "float32"

    @recorded("{} in LiteRT")
    def in_litert(self, name: str, examples: int) -> bool:
        timed = self._profile and self._profile.litert
        pays = timed and self.precision() == "float32" and timed.pays_for(examples * self._state.pace)
        return bool(pays and self._problem.profiler.may_use_litert(self._problem.anatomy))

    def note_pace(self, reader: Reader) -> None:
        """After a batch through the whole model. The first few show whether the budget can work."""
        self._state.pace = min(self._state.pace or math.inf, reader.pace)
        if reader.is_timed and not self._result.planned_phases:
            reading, solving = self._count * self._state.pace, self._solve_seconds(self._count, reader)
            self._result.expect("one pass", self._session.clock() + reading)
            self._result.expect("head solve", solving)
            self._refuse_too_little(reading, solving)

    def _refuse_too_little(self, reading: float, solving: float) -> None:
        budget, energy, session = self._options.budget, self._options.energy_budget, self._session
        if session.seconds_left() >= _LEAST_SHARE_READ * reading:
            return
        needed = (session.clock() + reading + 2 * solving) / USABLE
        if budget and session.deadline() >= session.ceiling:
            raise ElasticError(
                f"A budget of {format_duration(budget)} is too short for one pass over {self._count} images "
                f"on this device. The shortest that works is {math.ceil(1.2 * needed + 1)}s; "
                "or use fewer images."
            )
        raise ElasticError(
            f"An energy budget of {energy:.3g} Wh lasts {format_duration(max(session.deadline(), 0))} here, "
            f"and one pass over {self._count} images takes {format_duration(needed)}. "
            "Allow more energy, or use fewer images."
        )

    def must_end(self, name: str, reader: Reader, tuned_rows: int) -> Stop:
        """A pass ends in time to solve the head for as many examples as it has read."""

        def closing(position: int) -> float:
            before_sums = self._count > MOST_ROWS and position < tuned_rows
            first = self._rows_seconds(position, reader.taps.widths) if before_sums else 0
            return first + self._solve_seconds(position, reader)

        return self._stop(f"{name} ends", reader, closing)

    def view_must_end(self, view: int, reader: Reader, rows: int) -> Stop:
        return self._stop(f"view {view} ends", reader, lambda _: self._solve_seconds(rows, reader))

    def _stop(self, choice: str, reader: Reader, closing: Callable[[int], float]) -> Stop:
        def stop(position: int) -> bool:
            if (
                reader.is_timed
                and self._session.seconds_left() < reader.slowdown * closing(position) + reader.batch_seconds
            ):
                self.choices.made.setdefault(choice, position)
            return position >= self.choices.made.get(choice, math.inf)

        return stop

    def _solve_seconds(self, rows: int, reader: Reader) -> float:
        width = self._width(reader.taps.widths)
        if self._count > MOST_ROWS:
            return estimates.sums_seconds(ANCHORS * LARGEST_GROUP, min(width, HASHED_WIDTH), self._outputs)
        return self._rows_seconds(rows, reader.taps.widths)

    def _rows_seconds(self, rows: int, widths: Widths) -> float:
        return estimates.solve_seconds(rows, self._width(widths), self._outputs)

    def _width(self, widths: Widths) -> int:
        depths, _ = self.choices.made.get("one pass depths", (None, None))
        return width_of(widths[:depths])

    @recorded("{} depths")
    def depths(self, name: str, pilot: Sample, may_drop: bool, reader: Reader) -> tuple[int, list[Any]]:
        """How many depths the pass needs, and the accuracy of each alone. With many classes that is dear."""
        depths, rest = len(pilot.widths), (self._count - len(pilot.rows)) * self._state.pace
        # Each depth takes a trial or two, and a trial about half a solve.
        searching = (1 + may_drop) * depths * self._rows_seconds(len(pilot.rows), pilot.widths) / 2
        spare = self._session.seconds_left() - self._solve_seconds(self._count, reader)
        saving = min(spare, rest / 2) if may_drop else 0  # by the depths that it may drop
        if searching > max(spare - rest, saving):
            return depths, [None] * depths
        search = Search(pilot)
        return search.depths_needed() if may_drop else depths, search.accuracy_alone()

    @recorded("{} tuning")
    def tuning(self, name: str, search: Search, sample: Sample, reader: Reader) -> dict[str, Any]:
        """The search ends early where its time is needed for the solve, and for the rest of the pass."""
        needed = 1.5 * self._rows_seconds(len(sample.rows), sample.widths)
        if self._count > MOST_ROWS:
            rest = (self._count - len(sample.rows)) * self._state.pace
            needed += _WITH_SUMS * rest + self._solve_seconds(self._count, reader)
        return asdict(search.best(lambda: self._session.seconds_left() < needed))

    @recorded("{} logistic", optional=True)
    def tries_logistic(self, name: str, sample: Sample, tuning: Tuning) -> bool:
        return self._session.seconds_left() > 1.5 * narrow.seconds_needed(sample, tuning)

    # Going further

    def _apply_rho(self) -> None:
        if rho := self._rho() if self._goes_on else None:
            self._session.ceiling = USABLE * min(self._options.budget or math.inf, rho * self.yardstick())

    def reason_to_stop(self) -> str | None:
        self._apply_rho()
        return self._reason_to_stop()

    @recorded("stop after one pass")
    def _reason_to_stop(self) -> str | None:
        rho, spent = self._options.rho, self._session.clock() / self.yardstick()
        if "one pass ends" in self.choices.made:
            return "time ran out during the first pass"
        if rho and rho < spent:
            warn(
                f"rho {rho:g} is below this device's floor of {spent:.3f}, the cost of one pass over the "
                "data. Training the head alone."
            )
            return "rho is below this device's floor"
        if self._result.estimated_accuracy == 1:
            return NO_MISTAKES
        return None if self._goes_on else ONE_PASS_ONLY

    def time_for_view(self, view: int, rows: int, widths: Widths) -> bool:
        return self._starts_view(view, rows, widths) and f"view {view} ends" not in self.choices.made

    @recorded("view {}")
    def _starts_view(self, view: int, rows: int, widths: Widths) -> bool:
        solving = self._rows_seconds(rows, widths)
        needed = bytes_needed(rows, 0, widths, self._outputs)
        left, least = self._session.seconds_left(), self._least_for_rounds()
        after = left - 0.8 * self._count * self._state.pace - solving
        crowds_out_rounds = least < left and after < _AMPLE * least and self._options.augment != "mirror"
        in_time = after > 0 and not crowds_out_rounds
        return in_time and needed <= self._session.limit.room()

    def seconds_for_the_head_again(self) -> float:
        first = self._result.rungs[0]["seconds"] - self._session.clock.phases().get("reading", 0)
        return first * (_HEAD_AGAIN if self.exit() is None else _HEAD_AT_EXIT)

    def profile_the_device(self) -> None:
        """The yardstick is then a measured one, and so is the ceiling that rho sets."""
        self._profile = self._problem.profile()
        self._apply_rho()

    @recorded("exit", optional=True)
    def exit(self) -> int | None:
        """The depth that rounds end the model at, if not at its own end."""
        head, anatomy = self._state.tapped, self._problem.anatomy
        has_begun = "floor" in self.choices.made  # in a checkpoint of a release that had no exits
        if has_begun or not (head and in_fast_recipe(self._options.train_type).short_path):
            return None
        depth = exit_for(taps := Taps(anatomy.model, anatomy.example), len(head.weights))
        return None if depth is None else min(depth, self.depths_in_time(taps) - 1)

    def _least_for_rounds(self) -> float:
        passes = _ROUND_PASSES * self._count * self._state.pace
        return (
            passes + _ROUND_TRACES * self._problem.anatomy.trace_seconds + self.seconds_for_the_head_again()
        )

    @recorded("no rounds")
    def reason_against_rounds(self) -> str | None:
        anatomy = self._problem.anatomy
        if anatomy.head.all():
            return "the model's other layers are frozen"
        if self._count < _LEAST_FOR_ROUNDS:
            return "there are too few images to validate deeper training on"
        if bytes_to_fit(self._count, *head_layer(anatomy).kernel.shape[-2:]) > self._session.limit.room():
            return "the memory left could not hold deeper training"
        if self._session.seconds_left() < self._least_for_rounds():
            return "the time left could not pay for training deeper"
        return None
