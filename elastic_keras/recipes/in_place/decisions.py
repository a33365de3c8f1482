"""Every choice of training in place that depends on the clock or the profile.

A method marked `recorded` runs once. After that, and in a resumed or repeated run, its answer is looked up.
The names are those in users' stored plans, and must not change.
"""

import math
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import keras
import numpy as np

from elastic_keras.common import console
from elastic_keras.common.units import format_duration
from elastic_keras.data.splits import balanced_order
from elastic_keras.errors import warn
from elastic_keras.features.passes import Features
from elastic_keras.kernels import bfloat16, litert
from elastic_keras.planning.deadline import DeadlineSchedule
from elastic_keras.recipes.in_place import head
from elastic_keras.recipes.in_place.job import Job, Split
from elastic_keras.recipes.in_place.minimum import MinimumTime
from elastic_keras.recipes.in_place.pricing import Pricing
from elastic_keras.recipes.in_place.rounds import RoundPlan, Rounds
from elastic_keras.recipes.options import FAST_RHO
from elastic_keras.recipes.state import State
from elastic_keras.session.choices import recorded
from elastic_keras.session.session import USABLE
from elastic_keras.tasks.task import Score

_FIRST_ROUND_EPOCHS = 6
_CLEAR_LOSS = 0.03
_TRIAL_DEPTH = 0.75  # of the forward pass


class Decisions:
    def __init__(self, job: Job, state: State, is_a_rung: bool = False) -> None:
        self._is_a_rung = is_a_rung
        self._job, self._state, self._options, self._session = job, state, job.options, job.session
        self.choices, self._profile = job.session.choices, job.problem.profile()
        self._mixed = bool(self._profile.bfloat16 and self._bfloat16_pays())
        if self.in_bfloat16():
            self._profile = self._profile.in_bfloat16()
        self._minimum = MinimumTime(**self._minimum_time())
        self.pricing = Pricing(job, self._profile)
        state.result.planned_phases.update(
            {"first pass": self._minimum.first_pass, "head fit": 2 * self._minimum.head_fit}
        )

    # Before the first pass

    @recorded("bfloat16", optional=True)
    def _bfloat16_pays(self) -> bool:
        """With a batch of one there is no variation to check it against."""
        shares, job = self._profile.bfloat16, self._job
        return bool(shares and shares.pays and job.anatomy.batch_size > 1 and job.problem.variant.bfloat16)

    def in_bfloat16(self) -> bool:
        return self._mixed and self.choices.made.get("bfloat16 agrees", True)

    @recorded("floor")
    def _minimum_time(self) -> dict[str, Any]:
        return asdict(self._estimate_minimum())

    def _estimate_minimum(self) -> MinimumTime:
        job, reading = self._job, self._job.problem.train.reading_seconds.first
        return MinimumTime.of(job.anatomy, len(job.examples), self._profile.measured("inference"), reading)

    @recorded("rho")
    def _rho(self) -> float | None:
        return self._options.rho if self._options.has_ceiling else FAST_RHO

    @recorded("below floor")
    def _rho_is_too_low(self) -> bool:
        return (self._rho() or math.inf) * self._job.yardstick < self._minimum.seconds

    def set_deadline(self) -> None:
        minimum, yardstick, result = self._minimum, self._job.yardstick, self._state.result
        if not (self.choices.fixed or result.rungs):
            minimum.check(self._options.budget)
        rho = result.rho_requested = self._rho()
        if too_low := self._rho_is_too_low():
            warn(
                f"rho {rho:g} is below this device's floor of {minimum.seconds / yardstick:.3f}, the cost of "
                "one pass over the data. Training the head alone."
            )
        by_rho = rho * yardstick if rho and not too_low else math.inf
        self._session.ceiling = USABLE * min(self._options.budget or math.inf, by_rho)
        end = self._session.deadline() / USABLE
        sequel = f"ending within {format_duration(end)}" if end < math.inf else "as the earlier run did"
        sequel = "" if too_low else f"; then train deeper if that pays, {sequel}"
        console.say(
            f"Plan: fit the head from one pass over {minimum.examples} images, in about "
            f"{format_duration(minimum.seconds)}{sequel}. "
            f"Full training would take about {format_duration(yardstick)}."
        )

    def _epoch_choices(self, kept: int) -> list[int]:
        most = self._options.num_epochs or _FIRST_ROUND_EPOCHS * 2**kept
        return sorted({math.ceil(most * share) for share in (1 / 6, 1 / 3, 1 / 2, 2 / 3, 1)})

    @recorded("taps")
    def _taps(self) -> dict[str, int | None]:
        """The cut that the first round will likely want cached, if that is cheap; and the trial's cut."""
        job, pricing, stated = self._job, self.pricing, self._options.has_ceiling
        taps: dict[str, int | None] = {"cache": None, "trial": None}
        if self._rho_is_too_low():
            return taps
        left = self._session.seconds_left() - self._minimum.first_pass - 3 * self._minimum.head_fit
        left -= pricing.probe_seconds(len(job.anatomy.tensors) // 2)
        if guess := pricing.best(
            job.split(np.ones_like(job.is_validation)), None, left, self._epoch_choices(0)
        ):
            in_memory = len(job.examples) * job.cache.bytes_per_example(guess.cut) <= job.storage.memory
            taps["cache"] = guess.cut if stated or in_memory else None
        if not stated:
            misses = [abs(pricing.share_ahead(cut) - _TRIAL_DEPTH) for cut in job.cuts]
            taps["trial"] = min(range(1, len(misses)), key=misses.__getitem__, default=None)
        return taps

    # The first pass and the head

    @recorded("{} in LiteRT", optional=True)
    def _in_litert(self, name: str, model: keras.Model, examples: float) -> bool:
        seconds, timed = (
            examples / self._job.anatomy.batch_size * self._profile.measured("inference"),
            self._profile.litert,
        )
        return bool(
            timed and timed.pays_for(seconds) and litert.conversion_bytes(model) <= self._session.limit.room()
        )

    def _check_precision(self, features: Callable[[], np.ndarray]) -> None:
        """Go back to float32 if bfloat16 changes the features, since the saved model will use float32."""
        if bfloat16.is_on() and not self.choices.decide(
            "bfloat16 agrees", partial(bfloat16.agrees, features), True
        ):
            console.say("This model's features are too far off in bfloat16, so the run uses float32.")
            bfloat16.turn(False)
            self._profile = self._job.problem.profile()
            self._minimum, self.pricing = self._estimate_minimum(), Pricing(self._job, self._profile)

    def as_far_as_time_allows(self, first_pass: Callable[..., Features]) -> Features:
        """Run the first pass in class-balanced order, and record how far it got and how fast it went."""
        job, taps, decide = self._job, self._taps(), self.choices.decide
        cache = job.cache if taps["cache"] is not None and not self._state.head else None
        if cache and taps["cache"] is not None:
            cache.open(taps["cache"], "first")
            cache = cache if cache.room_for(1) else None
        order = balanced_order(2 * job.examples.strata + job.is_validation, self._options.seed)
        limit = self.choices.made.get("images read")
        features = first_pass(
            order[:limit],
            None if taps["trial"] is None else job.cuts[taps["trial"]],
            cache,
            lambda: limit is None and job.short_of(self._minimum.head_fit),
            partial(self._in_litert, "first pass"),
            self._check_precision,
        )
        decide("images read", lambda: int(np.flatnonzero(features.seen[order])[-1]) + 1)
        slowdown = self._session.clock.phases()["first pass"] / self._minimum.first_pass
        self.pricing.slowdown = decide("slowdown", lambda: max(1.0, slowdown))
        if self._cut_short(features):
            seen = f"{features.seen.sum()} of {len(order)} images"
            warn(f"The device was slower than profiled: the head was fitted on {seen}.")
        self._session.clock.enter("head fit")
        return features

    @recorded("cut short")
    def _cut_short(self, features: Features) -> bool:
        return bool(features.seen.sum() < self._job.examples.readable)

    @recorded("deeper")
    def _deeper(self, features: Features, split: Split) -> bool:
        return self._options.has_ceiling or head.deeper_may_pay(self._job, self._state, features, split)

    def reason_to_stop_at_the_head(self, features: Features, split: Split) -> str | None:
        if self._cut_short(features):
            return "time ran out during the first pass"
        if self._job.anatomy.head.all():
            return "the model's other layers are frozen"
        if self._rho_is_too_low():
            return "rho is below this device's floor"
        if not self._state.best:
            return "there are too few images to validate deeper training on"
        suits = "a trial showed that the pretrained features already suit the data"
        return None if self._deeper(features, split) else suits

    @recorded("refit")
    def refit(self) -> bool:
        state, held_out_here = self._state, self._job.problem.validation is None
        head_stays = bool(state.best and state.head_is_fitted and not state.weights)
        return held_out_here and head_stays and not self._job.short_of(self._minimum.head_fit)

    # Rounds

    @recorded("round {}")
    def round(self, number: int, rounds: Rounds) -> dict[str, Any] | str:
        """The fields of a `RoundPlan`, or the reason to stop."""
        job, options, state, result = self._job, self._options, self._state, self._state.result
        self._session.clock.enter("planning")
        last = result.rounds[-1] if result.rounds else None
        if last and last["kept"]:
            if options.num_epochs or not options.has_ceiling or last["validation_accuracy"] == 1:
                return "the planned training is done"
        elif last:
            diverged = last["validation_accuracy"] is None
            clear_loss = diverged or _clearly_worse(
                last["validation_accuracy"], result.validation_accuracy or 0
            )
            if number > 2 or options.learning_rate or not clear_loss:
                return "the last round diverged" if diverged else "more training did not improve validation"
        # A clear loss in the first round points to a rate too high for these weights.
        rate = job.rate / 5 if last and not result.rounds[0]["kept"] else job.rate
        epochs = self._epoch_choices(kept := sum(done["kept"] for done in result.rounds))
        no_time = f"the time left could not pay for {'another round' if last else 'training deeper'}"
        if not last or last["kept"]:
            # The weights are new, so other tensors may matter now, and the cut follows them.
            if (depth := self.pricing.affordable_depth(rounds.split, epochs[0])) is None:
                return no_time
            result.expect("planning", self.pricing.probe_seconds(depth))
            state.importance = self._by_rule(number) if job.rule else rounds.probe(depth)
        best = self.pricing.best(rounds.split, state.importance, self._session.seconds_left(), epochs, kept)
        return asdict(self.pricing.plan(best, rounds.steps_per_epoch, rate)) if best else no_time

    def _by_rule(self, number: int) -> list[float]:
        """In place of a probe's scores."""
        guess, rng = self.pricing.guess(), np.random.default_rng([self._options.seed, number])
        return (rng.permutation(guess) if self._job.rule == "random" else guess).tolist()

    def cache_in_litert(self, prefix: keras.Model, examples: int) -> bool:
        cache = self._job.cache
        return self._in_litert(
            cache.name, prefix, examples * self.pricing.share_ahead(self._job.cuts[cache.cut or 0])
        )

    def mirrors(self, rounds: Rounds) -> Callable[[], bool]:
        """Asked only when a view needs it. Plans from before there was a check always mirrored."""

        def check() -> bool:
            matters = self._options.augment == "auto" and rounds.mirroring_matters()
            if matters:
                console.say("Mirroring changes what tells these images apart, so they are not mirrored.")
            return not matters

        return lambda: (
            self.choices.follow_first_release or self.choices.decide("mirror", check, True) is not False
        )

    @recorded("round {} views")
    def views(self, number: int, plan: RoundPlan, rounds: Rounds) -> int:
        """Fills as many of the planned views as leave time to train. 0 if there is no time for that."""
        job, closing = self._job, plan.phases["validation"]
        reserve = 3 * closing + (self._session.seconds_left() - closing) / 5
        wanted, mirrors = max(plan.views, len(job.cache.views)), self.mirrors(rounds)
        views = rounds.fill(wanted, self.cache_in_litert, mirrors, partial(job.short_of, reserve))
        return 0 if job.short_of(closing + sum(plan.phases.values()) / 20) else views

    def rates(self, number: int, plan: RoundPlan, rounds: Rounds) -> DeadlineSchedule:
        """The schedule adds to the recorded list whenever the deadline moves its end."""
        ends, session = self.choices.decide(f"round {number} ends", list), self._session
        left = None if self.choices.fixed else lambda: session.seconds_left() - plan.phases["validation"]
        return DeadlineSchedule(plan.rate, plan.epochs * rounds.steps_per_epoch, ends, left)

    @recorded("round {} kept")
    def kept(self, number: int, score: Score) -> bool:
        """As a rung of the ladder, a first round that does not clearly lose is left to a better judge."""
        best, is_judged_later = self._state.best, self._is_a_rung
        assert best
        return score.beats(best) or bool(
            is_judged_later and number == 1 and not _clearly_worse(score.accuracy, best.accuracy)
        )


def _clearly_worse(accuracy: float, best: float) -> bool:
    return accuracy + _CLEAR_LOSS < best
