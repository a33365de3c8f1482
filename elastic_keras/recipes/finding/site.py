"""The ladder for finding objects: the one pass of `Places`, and then rounds, which alone need TensorFlow."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from msgspec import structs

from elastic_keras.common import console
from elastic_keras.data.examples import Examples
from elastic_keras.features.passes import Pass
from elastic_keras.heads.finding.statistics import Lead, Statistics
from elastic_keras.heads.finding.sums import Sums
from elastic_keras.heads.head import HeldOut
from elastic_keras.heads.linear import one_thread
from elastic_keras.recipes import ladder
from elastic_keras.recipes.budget import Budget
from elastic_keras.recipes.places.method import SolvedHead
from elastic_keras.recipes.places.site import Places
from elastic_keras.recipes.problem import HELD_OUT, Problem
from elastic_keras.recipes.progress import Progress, RoundsProgress
from elastic_keras.tasks.detection import boxes

if TYPE_CHECKING:
    from elastic_keras.recipes.finding.rounds import FindingRounds
    from elastic_keras.recipes.finding.trainee import Trainee

_FEWEST_IMAGES = 10
_MOST_HELD_TILES = 256
_FLIPPED_TILES = 48
_MIRROR = 1
_UPSIDE_DOWN = 0
# A flip is used if the solved head keeps these shares of its mAP50, and of each class's precision.
_KEPT_BY_A_FLIP = 0.9
_KEPT_FOR_EACH_CLASS = 0.5
_KNOWN_CLASS = 0.3  # of average precision; below it, a class says nothing about flips


class FindingSite(Places):
    """Rounds are judged on the validation images, or else on a fifth of the training images."""

    def __init__(self, problem: Problem, progress: Progress) -> None:
        super().__init__(problem, progress)
        self._choices = problem.session.plan
        self._budget = Budget(problem, progress, self._plan, self._timing)
        self._tile_count = len(self.taps.tiles or [None])
        self._after_rounds: Statistics | None = None
        if not problem.session.is_repeating:
            self._choices.rho = progress.training.rho_requested = problem.options.rho
        if progress.finished and progress.training.has_light_head:
            self._take_trained_network()

    # Rounds

    def plan_round(self) -> str:
        self._budget.apply_rho()
        if self._choices.stop_at_head is None:
            self._choices.stop_at_head = self._reason_against_rounds()
        if self._choices.stop_at_head:
            return self._choices.stop_at_head
        with self.problem.session.reserving(self._last_pass_seconds):
            return self._rounds.plan()

    def train_round(self) -> tuple[str, HeldOut | None, HeldOut]:
        with self.problem.session.reserving(self._last_pass_seconds):
            return self._rounds.train()

    def end_round(self, kept: bool) -> None:
        self._rounds.end(kept)

    def _reason_against_rounds(self) -> str:
        problem = self.problem
        if self._plan.ends is not None or not self._budget.goes_on or problem.learnt:
            return super().plan_round()
        if self.climb.head and self.climb.head.held_out.score(self.task) == 1:
            return "cross-validation found no mistakes"
        trained = problem.train.subset(self._split.trained)
        if len(trained) < _FEWEST_IMAGES or not (_has_objects(trained) and _has_objects(self._held)):
            return "there are too few distinct images to validate deeper training on"
        if problem.session.seconds_left() < self._budget.least_for_rounds() + self._last_pass_seconds:
            return "the time left could not pay for training deeper"
        return ""

    @cached_property
    def _last_pass_seconds(self) -> float:
        reading = len(self.problem.train) * self._timing.pace * self.problem.network.slowdown_in_keras
        return reading + self.clock.phases().get("head solve", 0.0)

    @property
    def _split(self) -> RoundsProgress:
        """It holds out none of the training images where there are enough for validation."""
        if self._progress.rounds is None:
            train = self.problem.train
            validation = self.problem.validation
            is_held = np.zeros(len(train), bool)
            if not (validation and len(validation) >= _FEWEST_IMAGES and _has_objects(validation)):
                is_held = self._whole_groups(min(round(HELD_OUT * len(train)), self._most_held))
            self._progress.rounds = RoundsProgress(
                train.without_skipped(np.flatnonzero(~is_held)),
                train.without_skipped(np.flatnonzero(is_held)),
            )
        return self._progress.rounds

    @property
    def _most_held(self) -> int:
        return max(_MOST_HELD_TILES // self._tile_count, _FEWEST_IMAGES)

    def _whole_groups(self, wanted: int) -> np.ndarray:
        """Those of the first so many images that the solved head was scored on."""
        groups = np.arange(len(self.problem.train)) if self.problem.groups is None else self.problem.groups
        is_held = np.zeros(len(groups), bool)
        for index in self.held_out().examples:
            if is_held.sum() < wanted:
                is_held |= groups == groups[index]
        return is_held

    @cached_property
    def _held(self) -> Examples:
        if len(self._split.held) or not self.problem.validation:
            return self.problem.train.subset(self._split.held)
        validation = self.problem.validation
        return validation.subset(np.argsort(validation.digests, kind="stable")[: self._most_held])

    @cached_property
    def _floor(self) -> HeldOut:
        """What the solved head finds in the held images, without having met them."""
        assert self.climb.head
        return self.climb.head.held_out if len(self._split.held) else self.model().held_out(self._held)

    @cached_property
    def _rounds(self) -> "FindingRounds":
        self.clock.enter("planning")
        if self._choices.flips is None:
            self._choices.flips = self._flips()
        floor = self._floor
        self.extractor.flat.rest()
        trainee = self._trainee
        from elastic_keras.recipes.finding.rounds import FindingRounds

        return FindingRounds(trainee, self._progress, self._held, floor)

    @cached_property
    def _trainee(self) -> "Trainee":
        """With the weights that rounds have kept so far."""
        problem = self.problem.in_keras()  # TensorFlow loads now, quietly and on the right clock
        from elastic_keras.recipes.finding.trainee import Trainee

        trainee = Trainee(problem, self.taps, problem.train.subset(self._split.trained))
        self._split.weights.put_back(trainee.anatomy.tensors)
        return trainee

    # Flips

    def _flips(self) -> list[int]:
        augment = self.problem.options.augment
        if augment == "none":
            return []
        mirrors = augment == "mirror" or self._keeps_labels(_MIRROR)
        if not mirrors:
            console.say("Mirroring changes what these objects are, so the images are not mirrored.")
        return [_MIRROR] * mirrors + [_UPSIDE_DOWN] * self._keeps_labels(_UPSIDE_DOWN)

    def _keeps_labels(self, axis: int) -> bool:
        """Whether the solved head, which has seen no flipped image, finds the objects in those as well."""
        model = self.model()
        floor = self._floor
        held = self._held.where(np.isin(self._held.digests, floor.examples))
        some = np.arange(len(held))[: max(_FLIPPED_TILES // self._tile_count, 4)]
        flipping = Pass(
            lambda x: self.task.from_outputs(model.outputs(np.flip(x, 1 + axis))), self.extractor.batch_size
        )
        indices, finds = flipping.read(held, some, "Flipping")
        if not len(indices):
            return False
        row_of = {digest: row for row, digest in enumerate(floor.examples)}
        plain = floor.logits[[row_of[digest] for digest in held.subset(indices).digests]]
        labels = held.labels[indices]
        before = np.array(self.task.by_output(plain, labels), float)
        after = np.array(self.task.by_output(finds, boxes.flipped(labels, axis)), float)
        loses_a_class = (before > _KNOWN_CLASS) & (after < _KEPT_FOR_EACH_CLASS * before)
        return bool(np.nansum(after) >= _KEPT_BY_A_FLIP * np.nansum(before) and not loses_a_class.any())

    # After the rounds

    def needs_head_again(self) -> bool:
        return bool(self._progress.rounds and self._progress.rounds.has_trained)

    def head_again(self) -> SolvedHead:
        """It is the trained one, in the form that an update can go on from."""
        scores = self._split.scores
        assert scores
        verdicts = self._choices.kept
        if ladder.ROUNDS not in verdicts:
            verdicts[ladder.ROUNDS] = scores.beats(self._floor, self.task)
        if not verdicts[ladder.ROUNDS]:
            return SolvedHead(self._trainee.finder(), scores)
        with one_thread():
            sums = self._last_pass()
            lead = Lead.of(self._trainee.finder(), sums.solved())
            self._after_rounds = Statistics(sums, self.learnt.statistics.images, scores, lead)
            return SolvedHead(*self._after_rounds.solved())

    def _last_pass(self) -> Sums:
        self.clock.enter("one pass")
        extractor = self._trainee.extractor
        train = self.problem.train
        digests = np.array(train.digests)
        sums = Sums.none([channels for _, _, channels in extractor.shapes], self.problem.outputs)
        with console.progress("Features", len(train), "image") as bar:
            for found, maps in extractor.batches(train, np.arange(len(train))):
                sums.add(maps, train.labels[found], digests[found])
                bar.update(len(found))
        return sums

    def finish(self) -> float:
        yardstick = super().finish()
        training = self._progress.training
        if training.rounds:
            options = self.problem.options
            training.chosen = structs.replace(
                training.chosen,
                optimizer=options.optimizer or "adam",
                learning_rate=training.rounds[-1].learning_rate,
            )
        if self._after_rounds:
            self.learnt.statistics = self._after_rounds
            self._take_trained_network()
            training.has_light_head = True
            is_head = self._trainee.anatomy.head
            training.backbone_tensors_trained = sum(
                not is_head[place] for place in self._split.weights.positions
            )
        else:
            self._progress.rounds = None
            for row in training.rounds:
                row.kept = False
        return yardstick

    def _take_trained_network(self) -> None:
        trainee = self._trainee
        self.problem = trainee.problem
        self.extractor = trainee.extractor


def _has_objects(examples: Examples) -> bool:
    return bool((examples.labels[..., 0] >= 0).any())
