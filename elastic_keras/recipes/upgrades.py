"""More pixels or a larger backbone: which of them, if any, the time left is best spent on.

Each one that could be afforded has a trial on a few hundred images. That measures its pace, and how much of
the loss it removes. The best is the one whose gain most exceeds the price of its seconds. So few images
cannot settle a close contest, so time that would go unspent buys a pass for a larger runner-up.
"""

import math

from elastic_keras.backbones.records import DEFAULT_INPUT_SIZE, LARGER_MODELS
from elastic_keras.common import console
from elastic_keras.common.clock import PROFILING
from elastic_keras.errors import ElasticError, brief, warn
from elastic_keras.recipes.leeway import SIDES, Leeway, effort
from elastic_keras.recipes.progress import Progress
from elastic_keras.recipes.stage import Stage
from elastic_keras.records.plan import Backbone, PassPlan, Upgrade
from elastic_keras.records.training import Candidate

# Gains are shares of the loss. Any upgrade must bring the least, and one that takes all the time left must
# bring its price too.
_LEAST_GAIN = 0.03
_PRICE_OF_ALL_TIME = 0.05
_LEVEL = 0.1  # of the loss. Two trials differ by about as much by chance
_LEAST_STEP = 1.4  # from one side to the next
_LEAST_SHARE_OF_SIDE = 0.7  # that a larger backbone may make do with
_SHORT_OF_GOOD = 0.9  # of the score; with no budget, only a head below it asks for more pixels
_SAFETY = 1.1
_LARGER_MODEL_BYTES = 12 * 10**8  # to load TensorFlow, and to build and convert one
_CONVERSIONS = 3  # a larger backbone's takes about as long as so many of the first one's


class Upgrades:
    """It has a stage for each backbone that has been opened, starting with the `first`."""

    def __init__(self, first: Stage, leeway: Leeway, progress: Progress) -> None:
        self._first = first
        self._leeway = leeway
        self._progress = progress
        self._session = first.problem.session
        self._options = first.problem.options
        self._plan = self._session.plan
        self._stages = {leeway.start: first}
        self._left_out: set[str] = set()

    @property
    def kept(self) -> Stage:
        return self.stage(self._kept_backbone)

    @property
    def _kept_backbone(self) -> Backbone:
        return self._progress.kept_upgrade(self._plan) or self._leeway.start

    def stage(self, backbone: Backbone) -> Stage:
        if backbone not in self._stages:
            planned = (upgrade.one_pass for upgrade in self._plan.upgrades if upgrade.backbone == backbone)
            with self._session.clock.during(PROFILING):
                problem = self._first.problem.with_backbone(backbone)
            self._stages[backbone] = Stage(backbone.name, problem, next(planned, PassPlan()), self._progress)
        return self._stages[backbone]

    def plan_another(self) -> bool:
        """Puts the next upgrade into the plan, if one is worth its time."""
        if self._plan.upgrades_are_over or not self._is_wanted():
            return False
        for backbone in self._untried():
            if self._has_time_to_try(backbone):
                self._try(backbone)
        chosen = self._next()
        if chosen:
            self._plan.upgrades.append(Upgrade(chosen, self.stage(chosen).plan))
        return bool(chosen)

    def close(self) -> None:
        """Only the stage that was kept has any further use."""
        self._plan.upgrades_are_over = True
        kept = self.kept
        for stage in self._stages.values():
            if stage is not kept:
                stage.close()
        self._stages = {self._kept_backbone: kept}

    @property
    def _has_budget(self) -> bool:
        return bool(self._options.budget or self._options.energy_budget)

    def _is_wanted(self) -> bool:
        """rho is a share of one model's full training, so it has no meaning for another."""
        head = self._progress.head
        if head is None or self._options.rho or self._first.plan.ends is not None:
            return False
        score = head.held_out.score(self._first.problem.task)
        return score < (1 if self._has_budget else _SHORT_OF_GOOD)

    # What could be tried

    def _untried(self) -> list[Backbone]:
        """The quickest first."""
        tried = {Backbone(trial.model, trial.input_size) for trial in self._plan.trials}
        known_models = {self._kept_backbone.model, *self._left_out, *(backbone.model for backbone in tried)}
        others = LARGER_MODELS if self._may_try_larger_models() else ()
        found = [self._with_more_pixels()]
        found += [self._at_affordable_size(model) for model in others if model not in known_models]
        return sorted((b for b in found if b and b not in tried and self._is_quick_to_serve(b)), key=effort)

    def _may_try_larger_models(self) -> bool:
        has_room = self._session.limit.room() >= _LARGER_MODEL_BYTES
        return self._leeway.any_model and self._has_budget and has_room

    def _with_more_pixels(self) -> Backbone | None:
        """Only a budget pays for enlarging photos further."""
        kept = self._kept_backbone
        most = max(self._leeway.photo_side, DEFAULT_INPUT_SIZE if self._has_budget else 0)
        larger = [side for side in SIDES if _LEAST_STEP * kept.input_size <= side <= most]
        return Backbone(kept.model, larger[0]) if larger and self._leeway.any_size else None

    def _at_affordable_size(self, model: str) -> Backbone | None:
        sides = [self._leeway.start.input_size]
        if self._leeway.any_size:
            usual = min(self._kept_backbone.input_size, DEFAULT_INPUT_SIZE)
            sides = [side for side in reversed(SIDES) if _LEAST_SHARE_OF_SIDE * usual <= side <= usual]
        backbones = (Backbone(model, side) for side in sides)
        return next((b for b in backbones if self._is_affordable(b) and self._is_quick_to_serve(b)), None)

    def _is_quick_to_serve(self, backbone: Backbone) -> bool:
        latency = self._first.plan.latency
        if latency is None:
            return True
        expected = latency.seconds * effort(backbone) / effort(self._leeway.start)
        return expected <= (self._options.max_latency or math.inf)

    # What it would cost

    def _pace(self, backbone: Backbone) -> float:
        """Its trial's, or else worked out from the first pass's. Reading the photos costs all the same."""
        timing = self._progress.timings.get(backbone.name)
        if timing and timing.pace:
            return timing.pace
        first = self._first.timing.pace
        reading = min(self._first.problem.train.reading_seconds.again, first / 2)
        return reading + (first - reading) * effort(backbone) / effort(self._leeway.start)

    def _opening_seconds(self, backbone: Backbone) -> float:
        if backbone in self._stages or self._leeway.is_stored(backbone):
            return 0.0
        is_larger = backbone.model != self._leeway.start.model
        return self._first.problem.network.seconds_to_make * (_CONVERSIONS if is_larger else 1)

    def _seconds(self, backbone: Backbone) -> float:
        """From now until its head is solved."""
        count = len(self._first.problem.train)
        unread = count - self._trial_rows if backbone in self._stages else count
        solving = max(self._first.timing.seconds - count * self._first.timing.pace, 0)
        return _SAFETY * (self._opening_seconds(backbone) + unread * self._pace(backbone) + solving)

    @property
    def _trial_rows(self) -> int:
        return min(self._first.problem.pilot_rows, len(self._first.problem.train))

    def _is_affordable(self, backbone: Backbone) -> bool:
        return self._seconds(backbone) <= self._session.seconds_left()

    def _has_time_to_try(self, backbone: Backbone) -> bool:
        """A trial must leave the time for the best that has been found so far."""
        best = self._best()
        trial = self._opening_seconds(backbone) + self._trial_rows * self._pace(backbone)
        needed = _SAFETY * trial + (self._seconds(best) if best else 0)
        return self._is_affordable(backbone) and needed <= self._session.seconds_left()

    # What it would gain

    def _try(self, backbone: Backbone) -> None:
        if self._loss(self._kept_backbone) is None:
            self._record_trial(self._kept_backbone)
        try:
            stage = self.stage(backbone)
            if self._is_affordable(backbone):  # fetching it may have taken long
                self._record_trial(backbone)
                stage.extractor.rest()
        except ElasticError as error:
            self._left_out.add(backbone.model)
            warn(f"{backbone.name} is left out of the choice. {brief(error)}")

    def _record_trial(self, backbone: Backbone) -> None:
        stage = self.stage(backbone)
        task = stage.problem.task
        scores = stage.one_pass.trial()
        if scores is None:
            return
        trial = Candidate(
            model=backbone.model,
            input_size=backbone.input_size,
            examples=len(scores),
            accuracy=scores.score(task),
            loss=task.loss(scores.logits, scores.labels, 1 / (len(scores) + 1)),
        )
        self._plan.trials.append(trial)
        console.say(f"Tried {backbone.name} on {trial.examples} images: {task.shown(trial.accuracy)}.")

    def _loss(self, backbone: Backbone) -> float | None:
        losses = {Backbone(trial.model, trial.input_size): trial.loss for trial in self._plan.trials}
        return losses.get(backbone)

    def _next(self) -> Backbone | None:
        """The best goes ahead of its runner-up, unless only one fits. A larger one gains more from more
        images.
        """
        best = self._best()
        left = self._session.seconds_left() - (self._seconds(best) if best else 0)
        runner_up = self._runner_up(best or self._kept_backbone, left)
        if best and runner_up and self._seconds(runner_up) > left and self._worth(runner_up) > 0:
            return runner_up
        return best or runner_up

    def _waiting(self) -> list[Backbone]:
        """Those that have had a trial and no pass, and whose pass would fit."""
        taken = {self._leeway.start, *(upgrade.backbone for upgrade in self._plan.upgrades)}
        tried = [Backbone(trial.model, trial.input_size) for trial in self._plan.trials]
        return [backbone for backbone in tried if backbone not in taken and self._is_affordable(backbone)]

    def _best(self) -> Backbone | None:
        worth = {backbone: self._worth(backbone) for backbone in self._waiting()}
        return max((b for b in worth if worth[b] > 0), key=worth.__getitem__, default=None)

    def _runner_up(self, leader: Backbone, left: float) -> Backbone | None:
        """Larger than the `leader` and level with it, if rounds would not miss its share of what is `left`
        after the leader's pass.
        """
        to_match = self._loss(leader)
        if not self._has_budget or to_match is None:
            return None
        losses = {b: self._loss(b) or 0.0 for b in self._waiting() if effort(b) > effort(leader)}
        level = [backbone for backbone in losses if losses[backbone] <= (1 + _LEVEL) * to_match]
        spared = (b for b in level if not self.stage(leader).budget.crowds_out_rounds(left, self._seconds(b)))
        return min(spared, key=losses.__getitem__, default=None)

    def _worth(self, backbone: Backbone) -> float:
        before = self._loss(self._kept_backbone)
        after = self._loss(backbone)
        if not before or after is None:
            return 0.0
        share_of_time = self._seconds(backbone) / self._session.seconds_left() if self._has_budget else 1
        return 1 - after / before - _LEAST_GAIN - _PRICE_OF_ALL_TIME * share_of_time
