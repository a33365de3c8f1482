"""The fast recipe: one pass fits the head, and elastic training behind a cache then tries to beat it."""

import math
import statistics
from dataclasses import dataclass
from functools import partial

import numpy as np

from elastic_keras import console
from elastic_keras.data.examples import Examples
from elastic_keras.data.splits import VALIDATION_SHARE, balanced_order, hold_out
from elastic_keras.errors import ElasticError, warn
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.graph.cuts import Cut, Sections
from elastic_keras.graph.modes import restore, snapshot
from elastic_keras.options import FAST_RHO, PAPER_BATCH_SIZE, PAPER_EPOCHS, Clock, Options, Result
from elastic_keras.profiles import Profile
from elastic_keras.profiling.profiler import Profiler, forms_of
from elastic_keras.profiling.steps import inference
from elastic_keras.profiling.timing import interleaved, made_up_batch
from elastic_keras.training import head as heads
from elastic_keras.training.features import Features, Passes
from elastic_keras.training.rounds import LABEL_SMOOTHING, Rounds, Split
from elastic_keras.training.scoring import Score
from elastic_keras.units import format_duration

_FIRST_ROUND_EPOCHS = 6
_USABLE = 0.97  # of the ceiling; the rest absorbs what cannot be interrupted
_TRIAL_DEPTH = 0.75  # of the forward pass
_TRIAL_EXAMPLES = 1500
_ROOM_TO_IMPROVE = 0.15


@dataclass(frozen=True)
class _Least:
    """Seconds for the least that the recipe can do: one pass over the examples, and fitting the head."""

    examples: int
    first_pass: float
    head_fit: float

    @classmethod
    def of(cls, anatomy: Anatomy, count: int, inference_seconds: float, read_seconds: float) -> "_Least":
        forward = math.ceil(count / anatomy.batch_size) * inference_seconds
        head_fit = heads.seconds_to_fit(count, *heads.head_layer(anatomy).kernel.shape[-2:])
        return cls(count, 3 * anatomy.trace_seconds + forward + count * read_seconds, head_fit)

    @property
    def seconds(self) -> float:
        return (self.first_pass + 2 * self.head_fit) / _USABLE

    def check(self, budget: float | None) -> None:
        if budget is not None and budget < self.seconds:
            shortest = math.ceil(1.2 * self.seconds + 1)  # a little more, as the estimate varies between runs
            raise ElasticError(
                f"A budget of {format_duration(budget)} is too short for one pass over {self.examples} "
                f"images on this device. The shortest that works is {shortest}s; or use fewer images."
            )


def obtain_profile(
    profiler: Profiler, anatomy: Anatomy, options: Options, train: Examples, validation: Examples | None
) -> Profile:
    """The profile that the recipe needs. A hopeless budget is refused before any time is spent on one."""

    def check_budget() -> None:
        if options.budget is not None:
            forward = partial(inference(anatomy.model, None, profiler.xla), made_up_batch(anatomy.inputs))
            seconds = statistics.median(interleaved([forward], rounds=3)[0])
            _Least.of(
                anatomy, len(train) + len(validation or ()), seconds, train.seconds_to_read_one()
            ).check(options.budget)

    return profiler.obtain(anatomy, options.batch_size or PAPER_BATCH_SIZE, check_budget)


class FastRecipe:
    """`default_rate` suits the model's weights and the chosen optimizer, at a batch size of 32."""

    def __init__(self, anatomy: Anatomy, profile: Profile, options: Options, default_rate: float) -> None:
        self._anatomy, self._profile, self._options = anatomy, profile, options
        self._rate = options.learning_rate or default_rate * math.sqrt(anatomy.batch_size / 32)
        self._layer = heads.head_layer(anatomy)
        self._sections = Sections(anatomy)
        self._result = Result(rho_requested=options.rho if self._options.stated else FAST_RHO)

    def train(self, train: Examples, validation: Examples | None, clock: Clock | None = None) -> Result:
        """Train the model in place. Pass a `clock` if reading the data has already begun."""
        options, result = self._options, self._result
        self._clock = clock or Clock()
        yardstick = self._profile.full_training_seconds(len(train), options.num_epochs or PAPER_EPOCHS)
        held_out_here = validation is None
        if validation is None:
            train, validation = hold_out(train, VALIDATION_SHARE, options.seed)
        self._examples = train + validation
        self._is_validation = np.arange(len(self._examples)) >= len(train)

        read_seconds = self._examples.seconds_to_read_one()
        self._set_deadline(yardstick, read_seconds)
        passes = Passes(
            self._anatomy,
            self._sections,
            self._examples,
            forms_of(self._profile),
            self._profile.conditions.xla,
        )
        rounds = Rounds(passes, self._profile, options, self._clock, self._deadline, read_seconds)
        features = self._first_pass(passes, rounds)
        split = self._split(features.seen)
        head, score = self._fit_head(features, split)
        if score is not None and not result.stop_reason:
            if self._options.stated or self._deeper_may_pay(features, split, head, score):
                labels = self._examples.labels[split.train]
                start = heads.softened(head, features.final[split.train], labels, LABEL_SMOOTHING)
                result.stop_reason = self._train_deeper(rounds, split, start, score)
            else:
                result.stop_reason = "a trial showed that the pretrained features already suit the data"

        if (
            held_out_here
            and not result.backbone_tensors_trained
            and score
            and not self._short_of(self._fit_seconds)
        ):
            # The head stays, so the images held out from it have done their job and can now improve it.
            seen = features.seen
            head = self._regression().fit(
                features.final[seen], self._examples.labels[seen], head.penalty, head
            )
            heads.install(head, self._layer)

        result.train_seconds = self._clock()
        result.rho_achieved = result.train_seconds / yardstick
        result.train_examples, result.validation_examples = len(split.train), len(split.validation)
        result.chosen = {
            "batch_size": self._anatomy.batch_size,
            "optimizer": options.optimizer or "adam",
            "learning_rate": self._rate,
            "weight_decay": options.weight_decay or 0.0,
            "head_penalty": head.penalty,
        }
        return result

    def _set_deadline(self, yardstick: float, read_seconds: float) -> None:
        """Refuse a budget that cannot pay for one pass; for a rho that cannot, settle for the head."""
        count, budget, rho = len(self._examples), self._options.budget, self._result.rho_requested
        least = _Least.of(self._anatomy, count, self._profile.measured("inference"), read_seconds)
        least.check(budget)
        self._pass_seconds, self._fit_seconds, floor = least.first_pass, least.head_fit, least.seconds
        ceiling = budget or math.inf
        if rho is not None and rho * yardstick < floor:
            self._result.stop_reason = "rho is below this device's floor"
            warn(
                f"rho {rho:g} is below this device's floor of {floor / yardstick:.3f}, the cost of one pass "
                "over the data. Training the head alone."
            )
        elif rho is not None:
            ceiling = min(ceiling, rho * yardstick)
        self._deadline = _USABLE * ceiling
        sequel = (
            f"then train deeper if that pays, ending within {format_duration(ceiling)}"
            if ceiling < math.inf
            else ""
        )
        console.say(
            f"Plan: fit the head from one pass over {count} images, in about {format_duration(floor)}"
            f"{'' if self._result.stop_reason else '; ' + sequel}. "
            f"Full training would take about {format_duration(yardstick)}."
        )

    def _short_of(self, seconds: float) -> bool:
        return self._clock() + seconds > self._deadline

    def _split(self, among: np.ndarray) -> Split:
        return Split(
            np.flatnonzero(among & ~self._is_validation), np.flatnonzero(among & self._is_validation)
        )

    def _regression(self) -> heads.Regression:
        return heads.Regression(self._layer.kernel.shape[-1], self._layer.use_bias, lambda: self._short_of(0))

    def _epoch_choices(self, most: int) -> list[int]:
        most = self._options.num_epochs or most
        return sorted({math.ceil(most * share) for share in (1 / 6, 1 / 3, 1 / 2, 2 / 3, 1)})

    def _first_pass(self, passes: Passes, rounds: Rounds) -> Features:
        """The pass also fills the cache that the first round will most likely want, if that is cheap."""
        earlier: Cut | None = None
        if not self._result.stop_reason:
            left = self._deadline - self._clock() - self._pass_seconds - 3 * self._fit_seconds
            left -= rounds.probe_seconds(len(self._anatomy.tensors) // 2)
            everything = self._split(np.ones(len(self._examples), dtype=bool))
            guess = rounds.plan(
                everything, left, self._epoch_choices(_FIRST_ROUND_EPOCHS), first_view_free=True
            )
            if guess and (self._options.stated or rounds.fits_in_memory(guess)):
                rounds.open_cache(guess)
            if not self._options.stated:
                inner = self._sections.cuts[1:]
                earlier = min(
                    inner, key=lambda cut: abs(rounds.share_ahead(cut) - _TRIAL_DEPTH), default=None
                )

        started = self._clock()
        order = balanced_order(2 * self._examples.labels + self._is_validation, self._options.seed)
        features = passes.first(
            self._layer, order, earlier, rounds.cached, lambda: self._short_of(self._fit_seconds)
        )
        rounds.softmax_output = features.softmax_output
        rounds.slowdown = max(1.0, (self._clock() - started) / self._pass_seconds)
        if (seen := int(features.seen.sum())) < self._examples.readable:
            self._result.stop_reason = "time ran out during the first pass"
            warn(
                f"The device was slower than profiled: the head was fitted on {seen} of {len(order)} images."
            )
        return features

    def _fit_head(self, features: Features, split: Split) -> tuple[heads.Linear, Score | None]:
        x, y, result = features.final, self._examples.labels, self._result
        score = None
        if len(split.validation) and len(split.train):
            head, score = self._regression().tune(
                x[split.train], y[split.train], x[split.validation], y[split.validation]
            )
            result.head_validation_accuracy = result.validation_accuracy = score.accuracy
            console.say(f"Fitted head: {score.accuracy:.1%} on {len(split.validation)} validation images.")
        else:
            head = self._regression().fit(x[features.seen], y[features.seen], heads.DEFAULT_PENALTY)
            result.stop_reason = (
                result.stop_reason or "there are too few images to validate deeper training on"
            )
        heads.install(head, self._layer)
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
        return head, score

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
        options, result = self._options, self._result
        epochs, rate, retried = _FIRST_ROUND_EPOCHS, self._rate, False
        depth = rounds.affordable_depth(split, self._epoch_choices(epochs)[0])
        if depth is None:
            return "the time left could not pay for training deeper"
        rounds.probe(split, depth)
        kept: set[int] = set()
        while plan := rounds.plan(split, self._deadline - self._clock(), self._epoch_choices(epochs)):
            weights, score = snapshot(self._anatomy.tensors), None
            try:
                if not kept:
                    heads.install(start, self._layer)
                score = rounds.run(plan, split, rate, result)
            finally:
                better = score is not None and score.beats(best)
                if not better:
                    restore(weights)
            if score is None:
                break
            result.rounds[-1]["kept"] = better
            verdict = "kept" if better else "undone"
            console.say(f"Round {len(result.rounds)}: {score.accuracy:.1%} on validation; {verdict}.")
            if better:
                best, result.validation_accuracy = score, score.accuracy
                kept.update(
                    p for s in result.selections if s["round"] == len(result.rounds) for p in s["positions"]
                )
                result.backbone_tensors_trained = len(kept - set(np.flatnonzero(self._anatomy.head)))
                if options.num_epochs or not self._options.stated or score.accuracy == 1:
                    return "the planned training is done"
                epochs *= 2
            elif (
                not kept
                and not retried
                and not options.learning_rate
                and score.accuracy < best.accuracy - 0.03
            ):
                rate, retried = rate / 5, True  # a clear loss points to a rate too high for these weights
            else:
                return "more training did not improve validation"
        return "the time left could not pay for another round"
