"""The ladder's last rungs on this device: rounds that train the backbone, and a head for what they leave."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from elastic_keras.graph.head import head_layer, install
from elastic_keras.graph.modes import random_state, restore, snapshot
from elastic_keras.graph.taps import Taps
from elastic_keras.heads import logistic, ridge, streaming
from elastic_keras.heads.head import Head
from elastic_keras.heads.linear import Linear, one_thread
from elastic_keras.heads.sample import Sample
from elastic_keras.heads.tuning import Tuning
from elastic_keras.kernels import bfloat16
from elastic_keras.planning.schemes import in_fast_recipe
from elastic_keras.recipes import short_path
from elastic_keras.recipes.image_rounds import ImageRounds
from elastic_keras.recipes.one_pass import OnePass
from elastic_keras.recipes.problem import PER_CLASS, PILOT, Problem
from elastic_keras.recipes.progress import Progress
from elastic_keras.recipes.round_settings import LABEL_SMOOTHING
from elastic_keras.recipes.stage import Stage
from elastic_keras.session.session import Variables

# The head that rounds start from is fitted to so many times the examples of a pilot.
_PILOTS_FOR_EXIT = 2
_PILOTS_FOR_OWN_HEAD = 4
_LOGISTIC_PENALTY = 0.2  # stronger than suits a last head, which leaves the backbone more to learn
_MOST_LOGISTIC_WEIGHTS = 2**17


class Deeper:
    """Its `rounds` are on the model that is to be trained, with the weights that they have kept so far.

    `altered_views()` gives the views that may follow the plain one.
    """

    def __init__(self, stage: Stage, progress: Progress, altered_views: Callable[[], list[int]]) -> None:
        assert progress.rounds
        problem = stage.problem.in_keras()
        session = problem.session
        self._stage = stage
        self._problem = problem
        self._progress = progress
        self._split = progress.rounds
        self._plan = session.plan
        stage.budget.profile_the_device()
        session.clock.enter("planning")
        session.attach("seeds", Variables(random_state(problem.anatomy.model)))
        self._choose_precision()
        self._untrained = snapshot(problem.anatomy.tensors)
        self._taps = self._allowed_taps()
        trained = self._model_to_train()
        self._split.weights.put_back(trained.anatomy.tensors)
        stage.close()
        places = short_path.positions_in(problem.anatomy, trained.anatomy)
        slowdown = stage.timing.pace * problem.anatomy.batch_size / problem.profile().measured("inference")
        self.rounds = ImageRounds(trained, places, progress, stage.budget, slowdown, altered_views)

    @contextmanager
    def in_rounds(self) -> Iterator[None]:
        reserved = self._problem.session.reserving(self._stage.budget.seconds_for_last_pass())
        with reserved, bfloat16.turned(bool(self._plan.rounds_in_bfloat16)):
            yield

    def _allowed_taps(self) -> Taps | None:
        if self._problem.network.in_place:
            return None
        taps = self._problem.network.in_keras.taps()
        if self._stage.plan.latency:
            taps.keep_first(self._stage.plan.latency.depths)
        return taps

    def _choose_precision(self) -> None:
        """The saved model will run in float32, so bfloat16 must not change the features."""
        if self._plan.rounds_in_bfloat16 is not None:
            return
        timed = self._problem.profile().bfloat16
        self._plan.rounds_in_bfloat16 = bool(timed and timed.pays and self._suits_bfloat16())

    def _suits_bfloat16(self) -> bool:
        stage = self._stage
        batch = stage.one_pass.first_batch
        assert batch is not None
        if stage.plan.in_bfloat16:
            return True
        extractor = self._problem.extractor()
        return stage.budget.suits_bfloat16(extractor, batch[: extractor.batch_size])

    def _model_to_train(self) -> Problem:
        """It ends in an exit unless it must keep its shape. Its head has not met the held examples."""
        problem = self._problem
        split = self._split
        floor = self._progress.head
        if floor is None:
            return problem
        if self._taps and self._plan.exit is None:
            is_short = in_fast_recipe(problem.options.train_type).short_path
            depth = None
            if is_short:
                needed = self._stage.one_pass.depths_to_train(len(floor.tuning.weights))
                depth = short_path.exit_for(self._taps, needed)
            self._plan.exit = len(self._taps.depths) - 1 if depth is None else depth
        if split.has_head:
            return self._ending_at_exit()

        pilots = _PILOTS_FOR_OWN_HEAD if problem.network.in_place else _PILOTS_FOR_EXIT
        count = pilots * max(PILOT, PER_CLASS * problem.outputs)
        some = split.trained[: min(count, streaming.MOST_ROWS)]
        indices, x = self._stage.one_pass.features_at(self._exit, some)
        sample = problem.sample(x, indices, [self._stage.extractor.widths[self._exit]])
        with one_thread():
            head = self._starting_head(sample, floor)
            head = head.softened(problem.task, x, sample.labels, LABEL_SMOOTHING)
        split.scaling = short_path.exit_scaling(sample.scaling) if self._taps else None
        trained = self._ending_at_exit()
        layer = head_layer(trained.anatomy)
        if split.scaling:
            head = head.before_scaling(split.scaling.mean, split.scaling.factor)
        install(head if layer.use_bias else head.without_bias(x), layer)
        split.weights.put_back(trained.anatomy.tensors)
        heads = set(np.flatnonzero(trained.anatomy.head).tolist())
        split.weights.keep(trained.anatomy.tensors, heads | split.weights.positions)
        split.has_head = True
        return trained

    def _starting_head(self, sample: Sample, floor: Head) -> Linear:
        """On the few features of a model's own head, a ridge fits so closely that rounds gain less."""
        is_small = sample.x.shape[1] * sample.outputs <= _MOST_LOGISTIC_WEIGHTS
        if self._problem.network.in_place and sample.task.may_try_logistic and is_small:
            return logistic.fit(sample.task, sample.x, sample.labels, sample.outputs, _LOGISTIC_PENALTY)
        return ridge.solve(sample, Tuning([1.0], floor.tuning.penalty)).head

    @property
    def _exit(self) -> int:
        return range(len(self._taps.depths))[self._plan.exit or 0] if self._taps else 0

    def _ending_at_exit(self) -> Problem:
        if self._taps is None or self._split.scaling is None:
            return self._problem
        return short_path.ending_at(self._problem, self._taps, self._exit, self._split.scaling)

    def head_again(self) -> Head | None:
        """None if the time ran out."""
        self.rounds.close()
        held = self._split.held
        assert self._progress.head and self._progress.head.examples is not None
        rest = self._progress.head.examples
        order = np.concatenate([held, rest[~np.isin(rest, held)]])
        extractor = self._problem.extractor()
        extractor.keep_first(self._exit + 1)
        plan = self._plan.last_pass
        last = OnePass(self._problem, self._stage.budget, extractor, order, len(held), plan, "last pass")
        head = last.head()
        last.close()
        return head if plan.ends is None else None

    def keep_weights(self) -> None:
        """They become those of the finished model."""
        changed = {self.rounds.places[position] for position in self._split.weights.positions}
        self._progress.weights.keep(self._problem.anatomy.tensors, changed)

    def undo(self) -> None:
        restore(self._untrained)
