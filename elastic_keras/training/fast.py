"""The fast recipe: one pass fits the head, and elastic training behind a cache then tries to beat it.

A resumed run starts here from the top as well. Its choices are in the plan and its work is in the session,
so what was done before takes no time.
"""

import math
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from elastic_keras import console
from elastic_keras.checkpoints import State
from elastic_keras.data.examples import Examples
from elastic_keras.data.splits import VALIDATION_SHARE, balanced_order, hold_out
from elastic_keras.errors import warn
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.graph.cuts import Sections
from elastic_keras.graph.modes import restore, snapshot
from elastic_keras.kernels import bfloat16
from elastic_keras.options import FAST_RHO, PAPER_EPOCHS, Options, Result
from elastic_keras.profiles import Profile
from elastic_keras.training import head as heads
from elastic_keras.training.cache import Storage
from elastic_keras.training.features import BFLOAT16_AGREES, Features, Passes
from elastic_keras.training.floor import USABLE, Floor
from elastic_keras.training.rounds import LABEL_SMOOTHING, Order, Rounds, Split
from elastic_keras.training.scoring import Score
from elastic_keras.training.session import Session
from elastic_keras.units import format_duration

_FIRST_ROUND_EPOCHS = 6
_TRIAL_DEPTH = 0.75  # of the forward pass
_TRIAL_EXAMPLES = 1500
_ROOM_TO_IMPROVE = 0.15


class FastRecipe:
    """`default_rate` suits the model's weights and the chosen optimizer, at a batch size of 32.

    With `head_is_trained`, the model's own head stays unless a fitted one is as good.
    """

    def __init__(
        self,
        anatomy: Anatomy,
        profile: Profile,
        options: Options,
        default_rate: float,
        session: Session,
        head_is_trained: bool = False,
    ) -> None:
        self._anatomy, self._profile, self._options = anatomy, profile, options
        self._session, self._clock, self._decide = session, session.clock, session.plan.decide
        self._rate = options.learning_rate or default_rate * math.sqrt(anatomy.batch_size / 32)
        self._layer = heads.head_layer(anatomy)
        self._own_head = heads.installed(self._layer) if head_is_trained else None
        self._sections = Sections(anatomy)
        self._result = session.begin(anatomy.model)

    def train(self, train: Examples, validation: Examples | None) -> Result:
        """Train the model in place."""
        plan, shares = self._session.plan, self._profile.bfloat16
        checkable = self._anatomy.batch_size > 1
        mixed = bool(shares and plan.optional("bfloat16", lambda: shares.pays and checkable))
        if mixed:
            self._profile = self._profile.in_bfloat16()
        with bfloat16.turned(mixed and plan.choices.get(BFLOAT16_AGREES, True)):
            return self._train(train, validation)

    def _train(self, train: Examples, validation: Examples | None) -> Result:
        options, result, session = self._options, self._result, self._session
        self._clock.enter("first pass")
        yardstick = self._profile.full_training_seconds(len(train), options.num_epochs or PAPER_EPOCHS)
        reading, held_out_here = train.reading_seconds, validation is None
        if validation is None:
            train, validation = hold_out(train, VALIDATION_SHARE, options.seed)
        self._examples = train + validation
        self._is_validation = np.arange(len(self._examples)) >= len(train)

        self._set_deadline(yardstick, reading.first)
        session.limit.require(
            self._anatomy.footprint.forward,
            "One pass over the data",
            "use a smaller batch size, input size or model",
        )
        storage = Storage(options.cache_dir, session.limit, session)
        passes = Passes(self._anatomy, self._sections, self._examples, self._profile, storage, session)
        rounds = Rounds(passes, options, reading.again)
        features = self._first_pass(passes, rounds)
        split = self._split(features.seen)
        self._clock.enter("head fit")
        head, score, is_new = self._head(features, split)
        if score is not None and not result.stop_reason:
            trial = partial(self._deeper_may_pay, features, split, head, score)
            if self._decide("deeper", lambda: options.stated or trial()):
                labels = self._examples.labels[split.train]
                start = heads.softened(head, features.final[split.train], labels, LABEL_SMOOTHING)
                result.stop_reason = self._train_deeper(rounds, split, start, score)
            else:
                result.stop_reason = "a trial showed that the pretrained features already suit the data"

        self._clock.enter("head fit")
        head_stays = bool(score and is_new and not result.backbone_tensors_trained)
        if self._decide(
            "refit", lambda: held_out_here and head_stays and not self._short_of(self._floor.head_fit)
        ):
            # The images held out from the head have done their job, and can now improve it.
            x, y = features.final[features.seen], self._examples.labels[features.seen]
            heads.install(self._regression().fit(x, y, head.penalty, head), self._layer)

        result.phases = self._clock.training_phases()
        result.train_seconds = sum(result.phases.values())
        result.yardstick_estimated = self._profile.pieces > 1
        result.rho_achieved = result.train_seconds / yardstick
        result.train_examples, result.validation_examples = len(split.train), len(split.validation)
        result.chosen = {
            "batch_size": self._anatomy.batch_size,
            "optimizer": options.optimizer or "adam",
            "learning_rate": self._rate,
            "weight_decay": options.weight_decay or 0.0,
            "head_penalty": head.penalty,
            "precision": "bfloat16" if bfloat16.is_on() else "float32",
        }
        return result

    def _set_deadline(self, yardstick: float, read_seconds: float) -> None:
        """Refuse a budget that cannot pay for one pass; for a rho that cannot, settle for the head."""
        options, result, session, count = self._options, self._result, self._session, len(self._examples)

        def estimate() -> dict[str, Any]:
            floor = Floor.of(self._anatomy, count, self._profile.measured("inference"), read_seconds)
            floor.check(options.budget)
            floor.check_energy(options.energy_budget, session.seconds_of_energy())
            return asdict(floor)

        floor = self._floor = Floor(**self._decide("floor", estimate))
        result.planned_phases.update({"first pass": floor.first_pass, "head fit": 2 * floor.head_fit})
        rho = result.rho_requested = self._decide("rho", lambda: options.rho if options.stated else FAST_RHO)
        ceiling = options.budget or math.inf
        if self._decide("below floor", lambda: rho is not None and rho * yardstick < floor.seconds):
            result.stop_reason = "rho is below this device's floor"
            warn(
                f"rho {rho:g} is below this device's floor of {floor.seconds / yardstick:.3f}, the cost of "
                "one pass over the data. Training the head alone."
            )
        elif rho is not None:
            ceiling = min(ceiling, rho * yardstick)
        session.ceiling = USABLE * ceiling
        end = session.deadline() / USABLE
        sequel = f"ending within {format_duration(end)}" if end < math.inf else "as the earlier run did"
        console.say(
            f"Plan: fit the head from one pass over {count} images, in about {format_duration(floor.seconds)}"
            f"{'' if result.stop_reason else '; then train deeper if that pays, ' + sequel}. "
            f"Full training would take about {format_duration(yardstick)}."
        )

    def _short_of(self, seconds: float) -> bool:
        return self._session.seconds_left() < seconds

    def _split(self, among: np.ndarray) -> Split:
        return Split(
            np.flatnonzero(among & ~self._is_validation), np.flatnonzero(among & self._is_validation)
        )

    def _regression(self) -> heads.Regression:
        return heads.Regression(self._layer.kernel.shape[-1], self._layer.use_bias, lambda: self._short_of(0))

    def _epoch_choices(self, most: int) -> list[int]:
        most = self._options.num_epochs or most
        return sorted({math.ceil(most * share) for share in (1 / 6, 1 / 3, 1 / 2, 2 / 3, 1)})

    def _choose_taps(self, passes: Passes, rounds: Rounds) -> dict[str, int | None]:
        """The cut that the first round will likely want cached, if that is cheap; and the trial's cut."""
        taps: dict[str, int | None] = {"cache": None, "trial": None}
        if self._result.stop_reason:
            return taps
        left = self._session.seconds_left() - self._floor.first_pass - 3 * self._floor.head_fit
        left -= rounds.probe_seconds(len(self._anatomy.tensors) // 2)
        everything = self._split(np.ones(len(self._examples), dtype=bool))
        guess = rounds.plan(everything, left, self._epoch_choices(_FIRST_ROUND_EPOCHS), first_view_free=True)
        if guess and (self._options.stated or rounds.fits_in_memory(guess)):
            taps["cache"] = guess.cut
        if not self._options.stated:
            misses = [abs(passes.share_ahead(cut) - _TRIAL_DEPTH) for cut in self._sections.cuts]
            taps["trial"] = min(range(1, len(misses)), key=misses.__getitem__, default=None)
        return taps

    def _first_pass(self, passes: Passes, rounds: Rounds) -> Features:
        session = self._session
        taps = self._decide("taps", partial(self._choose_taps, passes, rounds))
        cached = None
        if taps["cache"] is not None and not session.has("head"):
            cached = rounds.open_cache(taps["cache"], "first")
        earlier = None if taps["trial"] is None else self._sections.cuts[taps["trial"]]

        order = balanced_order(2 * self._examples.labels + self._is_validation, self._options.seed)
        limit = session.plan.choices.get("images read")
        features = passes.first(
            self._layer,
            order[:limit],
            earlier,
            cached,
            lambda: limit is None and self._short_of(self._floor.head_fit),
        )
        self._decide("images read", lambda: int(np.flatnonzero(features.seen[order])[-1]) + 1)
        slowdown = max(1.0, self._clock.phases()["first pass"] / self._floor.first_pass)
        rounds.learn(features.softmax_output, self._decide("slowdown", lambda: slowdown))
        if self._decide("cut short", lambda: bool(features.seen.sum() < self._examples.readable)):
            self._result.stop_reason = "time ran out during the first pass"
            warn(
                "The device was slower than profiled: "
                f"the head was fitted on {features.seen.sum()} of {len(order)} images."
            )
        return features

    def _head(self, features: Features, split: Split) -> tuple[heads.Linear, Score | None, bool]:
        """The head, which is now installed; its score on validation data; and whether it was fitted here."""
        state: State = self._session.hold("head", lambda: state) or self._fit_head(features, split)
        head = heads.Linear(state["kernel"], state["bias"], state["penalty"])
        heads.install(head, self._layer)
        return head, Score(**state["score"]) if state["score"] else None, state["is_new"]

    def _fit_head(self, features: Features, split: Split) -> State:
        x, y, result = features.final, self._examples.labels, self._result
        score = None
        if len(split.validation) and len(split.train):
            held_x, held_y = x[split.validation], y[split.validation]
            head, score = self._regression().tune(x[split.train], y[split.train], held_x, held_y)
            if self._own_head and (own := Score.of(self._own_head(held_x), held_y)).accuracy > score.accuracy:
                head, score = self._own_head, own
            result.head_validation_accuracy = result.validation_accuracy = score.accuracy
            origin = "The model's own head" if head is self._own_head else "Fitted head"
            console.say(f"{origin}: {score.accuracy:.1%} on {len(split.validation)} validation images.")
        else:
            head = self._regression().fit(x[features.seen], y[features.seen], heads.DEFAULT_PENALTY)
            result.stop_reason = (
                result.stop_reason or "there are too few images to validate deeper training on"
            )
        fitted = split.train if len(split.train) else split.validation
        on_train = Score.of(head(x[fitted]), y[fitted])
        row = {
            "round": 0,
            "seconds": self._clock(),
            "train_loss": on_train.loss,
            "train_accuracy": on_train.accuracy,
        }
        if score:
            row.update(validation_accuracy=score.accuracy, validation_loss=score.loss)
        result.history.append(row)
        return {**vars(head), "score": score and asdict(score), "is_new": head is not self._own_head}

    def _deeper_may_pay(self, features: Features, split: Split, head: heads.Linear, score: Score) -> bool:
        """The cheap trial: on a subset, fit one head on the final features and one on earlier features.

        Where the last layers suit the data, they cut the errors by far. Where they do not, or where the head
        leaves many errors anyway, training them has something to gain.
        """
        if score.accuracy == 1:
            return False
        if features.earlier is None or 1 - score.accuracy > _ROOM_TO_IMPROVE:
            return True
        labels = self._examples.labels
        subset = split.train[balanced_order(labels[split.train], self._options.seed)[:_TRIAL_EXAMPLES]]

        def errors(x: np.ndarray) -> float:
            fitted = self._regression().fit(x[subset], labels[subset], head.penalty)
            return 1 - Score.of(fitted(x[split.validation]), labels[split.validation]).accuracy

        return errors(features.earlier) <= 1.5 * errors(features.final) + 0.03

    def _train_deeper(self, rounds: Rounds, split: Split, start: heads.Linear, best: Score) -> str:
        """Run rounds for as long as they improve validation, and leave the best weights in the model."""
        result, tensors = self._result, self._anatomy.tensors

        def settled() -> State:
            return {
                "score": asdict(best),
                **{str(position): weights[position][1] for position in result.trained_positions()},
            }

        with self._session.holding("best", settled) as found:
            if found:
                best = Score(**found.pop("score"))
                while found:
                    position, value = found.popitem()
                    tensors[int(position)].assign(value)
            while True:
                number = len(result.rounds) + 1
                order = self._decide(f"round {number}", partial(self._next_round, rounds, split))
                if isinstance(order, str):
                    return order
                weights, better = snapshot(tensors), False
                try:
                    if not result.trained_positions():
                        heads.install(start, self._layer)
                    if (score := rounds.run(Order(**order), split, result)) is None:
                        return "the time left could not pay for another round"
                    better = self._decide(f"round {number} kept", partial(score.beats, best))
                finally:
                    if not better:
                        restore(weights)
                result.rounds[-1]["kept"] = better
                console.say(
                    f"Round {number}: {score.accuracy:.1%} on validation; {'kept' if better else 'undone'}."
                )
                if better:
                    best, result.validation_accuracy = score, score.accuracy
                    result.backbone_tensors_trained = len(
                        result.trained_positions() - set(np.flatnonzero(self._anatomy.head))
                    )

    def _next_round(self, rounds: Rounds, split: Split) -> dict[str, Any] | str:
        """The fields of an `Order`, or the reason to stop."""
        options, result = self._options, self._result
        self._clock.enter("planning")
        last = result.rounds[-1] if result.rounds else None
        if last and last["kept"]:
            if options.num_epochs or not options.stated or last["validation_accuracy"] == 1:
                return "the planned training is done"
        elif last:
            clear_loss = last["validation_accuracy"] + 0.03 < result.validation_accuracy
            if len(result.rounds) > 1 or options.learning_rate or not clear_loss:
                return "more training did not improve validation"
        # A clear loss in the first round points to a rate too high for these weights.
        rate = self._rate / 5 if last and not result.rounds[0]["kept"] else self._rate
        kept = sum(done["kept"] for done in result.rounds)
        epochs = self._epoch_choices(_FIRST_ROUND_EPOCHS * 2**kept)
        no_time = f"the time left could not pay for {'another round' if last else 'training deeper'}"
        if not last or last["kept"]:
            # The weights are new, so other tensors may matter now, and the cut follows them.
            if (depth := rounds.affordable_depth(split, epochs[0])) is None:
                return no_time
            number, planned = len(result.rounds) + 1, result.planned_phases
            planned["planning"] = planned.get("planning", 0) + rounds.probe_seconds(depth)
            self._decide(f"importance {number}", partial(rounds.probe, split, depth, number))
        plan = rounds.plan(split, self._session.seconds_left(), epochs, kept)
        return asdict(rounds.order(plan, split, rate)) if plan else no_time
