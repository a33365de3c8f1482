"""The ladder's rungs where all the examples are on this device."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import keras
import numpy as np

from elastic_keras.common import console
from elastic_keras.data.splits import judging_order
from elastic_keras.errors import warn
from elastic_keras.features import views
from elastic_keras.features.cache import NoRoomError
from elastic_keras.features.classifier import Classifier
from elastic_keras.graph.head import head_layer, install
from elastic_keras.graph.modes import restore, snapshot
from elastic_keras.graph.taps import Taps
from elastic_keras.heads import bursts, ridge, streaming
from elastic_keras.heads.head import Head, HeldOut
from elastic_keras.heads.linear import one_thread
from elastic_keras.heads.tuning import Tuning
from elastic_keras.kernels import bfloat16
from elastic_keras.planning.schemes import in_fast_recipe
from elastic_keras.recipes import ladder, short_path
from elastic_keras.recipes.budget import Budget
from elastic_keras.recipes.one_pass import PER_CLASS, PILOT, OnePass
from elastic_keras.recipes.problem import Problem
from elastic_keras.recipes.progress import Progress, RoundsProgress
from elastic_keras.recipes.round_settings import HELD_OUT, LABEL_SMOOTHING, round_rate
from elastic_keras.recipes.rounds import Rounds
from elastic_keras.records.training import Chosen, Depth

_ONE_PASS_ONLY = "one pass is done; state a budget to go further"
_NO_MISTAKES = "cross-validation found no mistakes"
_LEAST_FOR_ROUNDS = 20  # examples
_FEW_PER_CLASS = 5


def train(problem: Problem, progress: Progress) -> float:
    """Returns the time that full training would take."""
    site = ThisDevice(problem, progress)
    ladder.climb(site, progress, problem.session.plan.kept)
    site.finish()
    return site.budget.yardstick()


def model_of(problem: Problem, progress: Progress) -> keras.Model:
    """The finished model. It is the problem's own, or else shares its layers."""
    if progress.head is None:
        return problem.anatomy.model
    extractor = problem.extractor(None if problem.in_place else problem.taps())
    return extractor.classifier(progress.head.linear.then(*problem.task.units), progress.head.tuning)


class ThisDevice:
    """A `ladder.Site`."""

    def __init__(self, problem: Problem, progress: Progress) -> None:
        self.task = problem.task
        self.clock = problem.session.clock
        self.budget = Budget(problem, progress)
        self._problem = problem
        self._progress = progress
        self._plan = problem.session.plan
        self._rounds: Rounds | None = None
        self._untrained = snapshot([])
        for examples in filter(None, (problem.train, problem.validation)):
            problem.task.check_outputs(examples.labels, problem.outputs)
        sequel = "; then go on for as long as that pays" if self.budget.goes_on else ""
        new = len(problem.train) - (len(problem.stored.labels) if problem.stored else 0)
        console.say(f"Plan: solve the head from one pass over {new} images{sequel}.")

    @cached_property
    def _taps(self) -> Taps | None:
        if self._problem.in_place:
            return None
        taps = self._problem.taps()
        self.budget.keep_to_latency(taps)
        return taps

    @cached_property
    def _first(self) -> OnePass:
        """Examples that have trained the backbone come last, since they cannot be scored."""
        problem = self._problem
        self.clock.enter("one pass")
        order = judging_order(problem.train, problem.options.seed, HELD_OUT, self.task.is_balanced)
        turn = np.zeros(len(order))
        stored = problem.stored
        if stored:
            is_many = stored.projection or len(order) * (1 + len(stored.views)) > streaming.MOST_ROWS
            turn[list(problem.must_score) if is_many else []] = -1
            turn[np.flatnonzero(stored.trained_backbone)] = 1
        order = order[np.argsort(turn[order], kind="stable")]
        judged = int((turn < 1).sum())
        return OnePass(problem, self.budget, problem.extractor(self._taps), order, judged, is_first=True)

    # One pass, and more views

    def first_head(self) -> Head:
        problem = self._problem
        head = self._first.head()
        self._first.close("features")
        assert head.examples is not None
        if len(head.examples) < problem.train.readable:
            warn(f"Time ran out: the head was fitted on {len(head.examples)} of {len(problem.train)} images.")
        # An own head that has learnt from no more images has probably seen these, which would flatter it.
        may_stay = problem.head_examples > len(problem.train) and not problem.options.max_latency
        if may_stay and ladder.ONE_PASS not in self._plan.kept:
            self._plan.kept[ladder.ONE_PASS] = not self._own_scores(head).beats(head.held_out, self.task)
        if may_stay and not self._plan.kept[ladder.ONE_PASS]:
            console.say("The model's own head does better on these images, and stays.")
            self._progress.rounds = self._split(head)
        return head

    def _own_scores(self, head: Head) -> HeldOut:
        problem = self._problem
        judged = head.held_out.examples[:PILOT]
        classify = Classifier(problem.anatomy.model, self._first.extractor.inputs, None, problem.profiler.xla)
        found, logits = classify(problem.train.subset(judged), "The model's own head")
        return HeldOut(judged[found], logits, problem.train.labels[judged[found]])

    def _reason_to_stop_at_head(self) -> str:
        self.budget.apply_rho()
        if self._plan.stop_at_head is None:
            self._plan.stop_at_head = self._find_reason_to_stop_at_head()
        return self._plan.stop_at_head

    def _find_reason_to_stop_at_head(self) -> str:
        head = self._progress.head
        options = self._problem.options
        if self._plan.first_pass.ends is not None:
            return "time ran out during the first pass"
        if head is None and not options.has_ceiling:
            return "the model's own head is better than one fitted to these images alone"
        if self.budget.is_below_floor():
            return "rho is below this device's floor"
        if head and head.held_out.score(self.task) == 1:
            return _NO_MISTAKES
        if not self.budget.goes_on:
            return _ONE_PASS_ONLY
        is_unasked = head and not (options.has_ceiling or options.num_epochs)
        if head and is_unasked and short_path.last_layers_suit(self._problem, head.held_out.score(self.task)):
            return "a trial showed that the pretrained features already suit the data"
        return ""

    def _altered_views(self) -> list[int]:
        problem = self._problem

        def may_mirror() -> bool:
            if self._plan.may_mirror is None:
                extractor = self._first.extractor
                depths = self._plan.first_pass.depths or len(extractor.widths)
                self._plan.may_mirror = views.mirroring_keeps_labels(
                    extractor, depths, problem.train, problem.options.seed
                )
            return self._plan.may_mirror

        return (
            views.altered_views(problem.options.augment, may_mirror) if problem.anatomy.takes_images else []
        )

    def heads_with_views(self) -> Iterator[tuple[str, Head]]:
        """A view stays if it helps. Two that do not end the search. Mirroring that was asked for stays."""
        reason = self._reason_to_stop_at_head()
        insists = self._problem.options.augment == "mirror" and not self._problem.stored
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
        rows = len(self._problem.train) * (kept + 2)
        if self._plan.views_are_over or rows > streaming.MOST_ROWS:
            return False
        if not self.budget.has_room_for_view(rows, self._first.extractor.widths):
            return False
        following = [view for view in self._altered_views() if view not in self._plan.views][:1]
        self._plan.views += following
        return bool(following)

    def _with_views(self, numbers: list[int]) -> Head | None:
        assert self._progress.head
        try:
            return self._first.with_views(self._progress.head.tuning, numbers)
        except NoRoomError as error:
            warn(f"{error} Carrying on without that view.")
            return None

    # Rounds

    def plan_round(self) -> str:
        reason = self._reason_to_stop_at_head() or self._reason_against_rounds()
        if not reason:
            rounds = self._begun_rounds()
            with self._in_rounds():
                reason = rounds.plan()
        self._plan.stop_after_rounds = reason or self._plan.stop_after_rounds
        return reason

    def train_round(self) -> tuple[str, HeldOut | None, HeldOut]:
        rounds = self._begun_rounds()
        with self._in_rounds():
            return rounds.train()

    def end_round(self, kept: bool) -> None:
        self._begun_rounds().end(kept)

    @contextmanager
    def _in_rounds(self) -> Iterator[None]:
        reserved = self._problem.session.reserving(self.budget.seconds_for_last_pass())
        with reserved, bfloat16.turned(bool(self._plan.rounds_in_bfloat16)):
            yield

    def _reason_against_rounds(self) -> str:
        problem = self._problem
        if self._plan.rounds:
            return ""
        if self._plan.stop_after_rounds:
            return self._plan.stop_after_rounds
        if problem.anatomy.head.all():
            return "the model's other layers are frozen"
        if len(problem.train) < _LEAST_FOR_ROUNDS:
            return "there are too few images to validate deeper training on"
        split = self._split_for_rounds()
        if not (len(split.trained) and len(split.held)):
            return "there are too few distinct images to validate deeper training on"
        if problem.session.seconds_left() < self.budget.least_for_rounds():
            return "the time left could not pay for training deeper"
        return ""

    def _split_for_rounds(self) -> RoundsProgress:
        if self._progress.rounds is None:
            assert self._progress.head
            self._progress.rounds = self._split(self._progress.head)
        return self._progress.rounds

    def _split(self, head: Head) -> RoundsProgress:
        """Whole groups are held out from the backbone, and their likely copies do not train it either."""
        assert head.examples is not None and head.groups is not None and head.copies is not None
        judged = len(head.held_out)
        is_held = bursts.leading_groups(
            head.groups, min(int(HELD_OUT * len(head.examples)), streaming.JUDGED)
        )
        copies = head.copies[is_held[:judged]]
        trained = head.examples[~is_held & ~np.isin(head.examples, copies)]
        return RoundsProgress(trained, head.examples[is_held])

    def _begun_rounds(self) -> Rounds:
        """On the model that is to be trained, with the weights that the rounds have kept so far."""
        if self._rounds is None:
            problem = self._problem
            split = self._split_for_rounds()
            self.budget.profile_the_device()
            self._choose_precision()
            self._untrained = snapshot(problem.anatomy.tensors)
            self.clock.enter("planning")
            trained = self._model_to_train(split)
            split.weights.put_back(trained.anatomy.tensors)
            if "_first" in vars(self):
                self._first.close()
            places = short_path.positions_in(problem.anatomy, trained.anatomy)
            slowdown = (
                self._progress.pace * problem.anatomy.batch_size / problem.profile().measured("inference")
            )
            self._rounds = Rounds(trained, places, self._progress, self.budget, slowdown, self._altered_views)
        return self._rounds

    def _choose_precision(self) -> None:
        """The saved model will run in float32, so bfloat16 must not change the features."""
        if self._plan.rounds_in_bfloat16 is None:
            timed = self._problem.profile().bfloat16
            self._plan.rounds_in_bfloat16 = bool(timed and timed.pays and self._first.suits_bfloat16())

    def _model_to_train(self, split: RoundsProgress) -> Problem:
        """It ends in an exit unless it must keep its shape. Its head has not met the held examples."""
        problem = self._problem
        floor = self._progress.head
        if floor is None:
            return problem
        if self._taps and self._plan.exit is None:
            is_short = in_fast_recipe(problem.options.train_type).short_path
            depth = short_path.exit_for(self._taps, len(floor.tuning.weights)) if is_short else None
            self._plan.exit = len(self._taps.depths) - 1 if depth is None else depth
        depth = self._exit
        if split.has_head:
            return self._ending_at(depth, split)

        some = split.trained[: 2 * max(PILOT, PER_CLASS * problem.outputs)][: streaming.MOST_ROWS]
        indices, x = self._first.features_at(depth, some)
        sample = problem.sample(x, indices, [self._first.extractor.widths[depth]])
        with one_thread():
            head = ridge.solve(sample, Tuning([1.0], floor.tuning.penalty)).head
            head = head.softened(self.task, x, sample.labels, LABEL_SMOOTHING)
        split.scaling = short_path.exit_scaling(sample.scaling) if self._taps else None
        trained = self._ending_at(depth, split)
        layer = head_layer(trained.anatomy)
        if split.scaling:
            head = head.before_scaling(split.scaling.mean, split.scaling.factor)
        install(head if layer.use_bias else head.without_bias(x), layer)
        split.weights.put_back(trained.anatomy.tensors)
        heads = set(np.flatnonzero(trained.anatomy.head).tolist())
        split.weights.keep(trained.anatomy.tensors, heads | split.weights.positions)
        split.has_head = True
        return trained

    @property
    def _exit(self) -> int:
        return range(len(self._taps.depths))[self._plan.exit or 0] if self._taps else 0

    def _ending_at(self, depth: int, split: RoundsProgress) -> Problem:
        if self._taps is None or split.scaling is None:
            return self._problem
        return short_path.ending_at(self._problem, self._taps, depth, split.scaling)

    # The head again

    def needs_head_again(self) -> bool:
        split = self._progress.rounds
        return bool(split and split.has_trained and self._progress.head)

    def head_again(self) -> Head | None:
        problem = self._problem
        self._begun_rounds().close()
        split = self._split_for_rounds()
        assert self._progress.head and self._progress.head.examples is not None
        rest = self._progress.head.examples
        order = np.concatenate([split.held, rest[~np.isin(rest, split.held)]])
        taps = self._taps
        if taps:
            taps = problem.taps()
            taps.keep_first(self._exit + 1)
        last = OnePass(problem, self.budget, problem.extractor(taps), order, len(split.held), is_first=False)
        head = last.head()
        last.close()
        return head if self._plan.last_pass.ends is None else None

    def finish(self) -> None:
        """Leave the backbone as the kept head needs it, and complete the result."""
        progress = self._progress
        training = progress.training
        rung = progress.rung(ladder.ROUNDS)
        split = progress.rounds
        if split and split.has_trained and (progress.head is None or (rung and rung.kept)):
            rounds = self._begun_rounds()
            changed = {rounds.places[position] for position in split.weights.positions}
            progress.weights.keep(self._problem.anatomy.tensors, changed)
        else:
            restore(self._untrained)
            for row in training.rounds:
                row.kept = False
        progress.rounds = None
        training.chosen = self._chosen()
        if progress.head is None:
            training.train_examples = self._problem.train.readable
            return
        training.depths = self._depths(progress.head)
        if np.median(np.unique(self._problem.train.strata, return_counts=True)[1]) < _FEW_PER_CLASS:
            warn("With so few images in each class, the estimated accuracy is likely to be too low.")

    def _chosen(self) -> Chosen:
        problem = self._problem
        in_bfloat16 = self._plan.first_pass.in_bfloat16 or self._plan.rounds_in_bfloat16
        return Chosen(
            batch_size=problem.anatomy.batch_size,
            optimizer=problem.options.optimizer or "adam",
            learning_rate=round_rate(problem.options, problem.record, problem.anatomy.batch_size),
            weight_decay=problem.options.weight_decay or 0.0,
            precision="bfloat16" if in_bfloat16 else "float32",
            head_penalty=self._progress.training.chosen.head_penalty,
        )

    def _depths(self, head: Head) -> list[Depth]:
        extractor = self._problem.extractor(self._taps)
        rung = self._progress.rung(ladder.ROUNDS)
        alone = (self._plan.last_pass if rung and rung.kept else self._plan.first_pass).scores_alone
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
