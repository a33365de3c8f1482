"""The ladder's rungs where all the examples are on this device. Only rounds need TensorFlow."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from elastic_keras.common import console
from elastic_keras.errors import warn
from elastic_keras.features import views
from elastic_keras.features.cache import NoRoomError
from elastic_keras.heads import bursts, streaming
from elastic_keras.heads.head import Head, HeldOut
from elastic_keras.recipes import ladder
from elastic_keras.recipes.options import FAST_RHO
from elastic_keras.recipes.problem import HELD_OUT, PILOT, Problem
from elastic_keras.recipes.progress import Progress, RoundsProgress
from elastic_keras.recipes.stage import Stage
from elastic_keras.recipes.upgrades import Upgrades
from elastic_keras.records.training import Chosen, Depth

if TYPE_CHECKING:
    from elastic_keras.recipes.deeper import Deeper

_ONE_PASS_ONLY = "one pass is done; state a budget to go further"
_NO_MISTAKES = "cross-validation found no mistakes"
_LEAST_FOR_ROUNDS = 20  # examples
_FEW_PER_CLASS = 5


def train(problem: Problem, progress: Progress) -> tuple[Problem, float]:
    """Returns the problem with the network that was kept, and the time that its full training would take."""
    site = ThisDevice(problem, progress)
    ladder.climb(site, progress, problem.session.plan.kept)
    site.finish()
    return site.stage.problem, site.stage.budget.yardstick()


class ThisDevice:
    """A `ladder.Site`."""

    def __init__(self, problem: Problem, progress: Progress) -> None:
        self.task = problem.task
        self.clock = problem.session.clock
        self._options = problem.options
        self._progress = progress
        self._plan = problem.session.plan
        if not problem.session.is_repeating:
            self._plan.rho = self._options.rho if self._options.has_ceiling else FAST_RHO
        progress.training.rho_requested = self._plan.rho
        self._first = Stage(ladder.ONE_PASS, problem, self._plan.first_pass, progress)
        self._upgrades = Upgrades(self._first, problem.leeway, progress) if problem.leeway else None
        for examples in filter(None, (problem.train, problem.validation)):
            problem.task.check_outputs(examples.labels, problem.outputs)
        sequel = "; then go on for as long as that pays" if self._first.budget.goes_on else ""
        new = len(problem.train) - (len(problem.stored.labels) if problem.stored else 0)
        console.say(f"Plan: solve the head from one pass over {new} images{sequel}.")

    @property
    def stage(self) -> Stage:
        """That of the best network so far."""
        return self._upgrades.kept if self._upgrades else self._first

    # One pass

    def first_head(self) -> Head:
        problem = self._first.problem
        head = self._first.head()
        assert head.examples is not None
        if len(head.examples) < problem.train.readable:
            warn(f"Time ran out: the head was fitted on {len(head.examples)} of {len(problem.train)} images.")
        # An own head that has learnt from no more images has probably seen these, which would flatter it.
        may_stay = problem.network.head_examples > len(problem.train) and not self._options.max_latency
        if may_stay and ladder.ONE_PASS not in self._plan.kept:
            self._plan.kept[ladder.ONE_PASS] = not self._own_scores(head).beats(head.held_out, self.task)
        if may_stay and not self._plan.kept[ladder.ONE_PASS]:
            console.say("The model's own head does better on these images, and stays.")
            self._progress.rounds = _split(head)
        return head

    def _own_scores(self, head: Head) -> HeldOut:
        problem = self._first.problem
        judged = head.held_out.examples[:PILOT]
        classify = problem.network.in_keras.classifier
        found, logits = classify(problem.train.subset(judged), "The model's own head")
        return HeldOut(judged[found], logits, problem.train.labels[judged[found]])

    def _reason_to_stop_at_head(self) -> str:
        self.stage.budget.apply_rho()
        if self._plan.stop_at_head is None:
            self._plan.stop_at_head = self._find_reason_to_stop_at_head()
        return self._plan.stop_at_head

    def _find_reason_to_stop_at_head(self) -> str:
        head = self._progress.head
        options = self._options
        if self._plan.first_pass.ends is not None:
            return "time ran out during the first pass"
        if head is None and not options.has_ceiling:
            return "the model's own head is better than one fitted to these images alone"
        if self.stage.budget.is_below_floor():
            return "rho is below this device's floor"
        if head and head.held_out.score(self.task) == 1:
            return _NO_MISTAKES
        if not self.stage.budget.goes_on:
            return _ONE_PASS_ONLY
        if head and not (options.has_ceiling or options.num_epochs):
            from elastic_keras.recipes.short_path import last_layers_suit

            if last_layers_suit(self.stage.problem, head.held_out.score(self.task)):
                return "a trial showed that the pretrained features already suit the data"
        return ""

    # Other networks, and more views

    def further_heads(self) -> Iterator[tuple[str, Head]]:
        if self._upgrades:
            yield from self._upgraded_heads(self._upgrades)
        yield from self._heads_with_views()

    def _upgraded_heads(self, upgrades: Upgrades) -> Iterator[tuple[str, Head]]:
        """A pass that the deadline cuts short is dropped, since its head would not know every example."""
        turn = 0
        while turn < len(self._plan.upgrades) or upgrades.plan_another():
            backbone = self._plan.upgrades[turn].backbone
            if not self._progress.rung(backbone.name):
                stage = upgrades.stage(backbone)
                head = stage.head()
                if stage.plan.ends is not None:
                    del self._plan.upgrades[turn:]
                    break
                yield backbone.name, head
            turn += 1
        upgrades.close()

    def _altered_views(self) -> list[int]:
        stage = self.stage

        def may_mirror() -> bool:
            if self._plan.may_mirror is None:
                extractor = stage.one_pass.extractor
                depths = stage.plan.depths or len(extractor.widths)
                self._plan.may_mirror = views.mirroring_keeps_labels(
                    extractor, depths, stage.problem.train, self._options.seed
                )
            return self._plan.may_mirror

        takes_images = stage.problem.network.outline.takes_images
        return views.altered_views(self._options.augment, may_mirror) if takes_images else []

    def _heads_with_views(self) -> Iterator[tuple[str, Head]]:
        """A view stays if it helps. Two that do not end the search. Mirroring that was asked for stays."""
        reason = self._reason_to_stop_at_head()
        insists = self._options.augment == "mirror" and not self.stage.problem.stored
        turns = 3
        if reason:
            turns = 1 if insists and reason in (_ONE_PASS_ONLY, _NO_MISTAKES) else 0
        kept: list[int] = []
        for turn in range(turns if self._progress.head else 0):
            if (turn == 2 and not kept) or (turn == len(self._plan.views) and not self._adds_view(len(kept))):
                break
            view = self._plan.views[turn]
            name = f"{views.NAMES[view]} images"
            if insists and view == views.MIRRORED:
                self._plan.kept[name] = True
            if not self._progress.rung(name):
                head = self._with_views([*kept, view])
                if head is None:
                    del self._plan.views[turn:]
                    break
                yield name, head
            if self._plan.kept[name]:
                kept.append(view)
        self._plan.views_are_over = True

    def _adds_view(self, kept: int) -> bool:
        """Puts the next view into the plan, if there is one and room for it."""
        stage = self.stage
        rows = len(stage.problem.train) * (kept + 2)
        if self._plan.views_are_over or rows > streaming.MOST_ROWS:
            return False
        must_check = self._options.augment == "auto" and self._plan.may_mirror is None
        checking = 2 * views.checked_count(stage.problem.train) if must_check else 0
        if not stage.budget.has_room_for_view(rows, stage.extractor.widths, checking):
            return False
        following = [view for view in self._altered_views() if view not in self._plan.views][:1]
        self._plan.views += following
        return bool(following)

    def _with_views(self, numbers: list[int]) -> Head | None:
        assert self._progress.head
        try:
            return self.stage.one_pass.with_views(self._progress.head.tuning, numbers)
        except NoRoomError as error:
            warn(f"{error} Carrying on without that view.")
            return None

    # Rounds, and the head again

    @cached_property
    def _deeper(self) -> "Deeper":
        self._split_for_rounds()
        self.stage.problem.in_keras()  # TensorFlow loads now, quietly and on the right clock
        from elastic_keras.recipes.deeper import Deeper

        return Deeper(self.stage, self._progress, self._altered_views)

    def plan_round(self) -> str:
        reason = self._reason_to_stop_at_head() or self._reason_against_rounds()
        if not reason:
            with self._deeper.in_rounds():
                reason = self._deeper.rounds.plan()
        self._plan.stop_after_rounds = reason or self._plan.stop_after_rounds
        return reason

    def train_round(self) -> tuple[str, HeldOut | None, HeldOut]:
        with self._deeper.in_rounds():
            return self._deeper.rounds.train()

    def end_round(self, kept: bool) -> None:
        self._deeper.rounds.end(kept)

    def _reason_against_rounds(self) -> str:
        problem = self.stage.problem
        if self._plan.rounds:
            return ""
        if self._plan.stop_after_rounds:
            return self._plan.stop_after_rounds
        if all(tensor.is_head for tensor in problem.network.outline.tensors):
            return "the model's other layers are frozen"
        if len(problem.train) < _LEAST_FOR_ROUNDS:
            return "there are too few images to validate deeper training on"
        split = self._split_for_rounds()
        if not (len(split.trained) and len(split.held)):
            return "there are too few distinct images to validate deeper training on"
        if problem.session.seconds_left() < self.stage.budget.least_for_rounds():
            return "the time left could not pay for training deeper"
        return ""

    def _split_for_rounds(self) -> RoundsProgress:
        if self._progress.rounds is None:
            assert self._progress.head
            self._progress.rounds = _split(self._progress.head)
        return self._progress.rounds

    def needs_head_again(self) -> bool:
        split = self._progress.rounds
        return bool(split and split.has_trained and self._progress.head)

    def head_again(self) -> Head | None:
        return self._deeper.head_again()

    # The end

    def finish(self) -> None:
        """Leave the backbone as the kept head needs it, and complete the result."""
        progress = self._progress
        training = progress.training
        train = self.stage.problem.train
        rung = progress.rung(ladder.ROUNDS)
        split = progress.rounds
        if split and split.has_trained and (progress.head is None or (rung and rung.kept)):
            self._deeper.keep_weights()
        else:
            if "_deeper" in vars(self):
                self._deeper.undo()
            for row in training.rounds:
                row.kept = False
        progress.rounds = None
        training.chosen = self._chosen()
        if self.stage.plan.latency:
            training.latency_seconds = self.stage.plan.latency.seconds
        if progress.head is None:
            training.train_examples = train.readable
            return
        training.depths = self._depths(progress.head)
        if np.median(np.unique(train.strata, return_counts=True)[1]) < _FEW_PER_CLASS:
            warn("With so few images in each class, the estimated accuracy is likely to be too low.")

    def _chosen(self) -> Chosen:
        network = self.stage.problem.network
        options = self._options
        in_bfloat16 = self.stage.plan.in_bfloat16 or self._plan.rounds_in_bfloat16
        return Chosen(
            batch_size=network.outline.batch_size,
            optimizer=options.optimizer or "adam",
            learning_rate=options.round_rate(network.record, network.outline.batch_size),
            weight_decay=options.weight_decay or 0.0,
            precision="bfloat16" if in_bfloat16 else "float32",
            head_penalty=self._progress.training.chosen.head_penalty,
        )

    def _depths(self, head: Head) -> list[Depth]:
        extractor = self.stage.extractor
        rung = self._progress.rung(ladder.ROUNDS)
        alone = (self._plan.last_pass if rung and rung.kept else self.stage.plan).scores_alone
        weights = head.tuning.weights
        return [
            Depth(
                last_layer=name,
                features=sum(extractor.widths[depth]),
                accuracy_alone=alone[depth] if depth < len(alone) else None,
                weight=weights[depth] if depth < len(weights) else 0.0,
            )
            for depth, name in enumerate(extractor.names)
        ]


def _split(head: Head) -> RoundsProgress:
    """Whole groups are held out from the backbone, and their likely copies do not train it either."""
    assert head.examples is not None and head.groups is not None and head.copies is not None
    judged = len(head.held_out)
    is_held = bursts.leading_groups(head.groups, min(int(HELD_OUT * len(head.examples)), streaming.JUDGED))
    copies = head.copies[is_held[:judged]]
    trained = head.examples[~is_held & ~np.isin(head.examples, copies)]
    return RoundsProgress(trained, head.examples[is_held])
