"""What a recipe is given: a network with its data, task, options and session."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from elastic_keras.common.clock import PROFILING
from elastic_keras.common.geometry import Size
from elastic_keras.data.examples import Examples
from elastic_keras.data.families import group_numbers
from elastic_keras.data.sizes import at_size
from elastic_keras.features.extractor import Extractor
from elastic_keras.heads.sample import Sample
from elastic_keras.heads.scaling import Widths
from elastic_keras.heads.statistics import Statistics
from elastic_keras.networks.network import Network
from elastic_keras.planning.profiles import Profile
from elastic_keras.recipes.leeway import Leeway
from elastic_keras.recipes.options import Options
from elastic_keras.recipes.places.method import Learnt
from elastic_keras.records.plan import Backbone
from elastic_keras.records.training import Moment
from elastic_keras.session.session import Session
from elastic_keras.tasks.task import Task

if TYPE_CHECKING:
    from elastic_keras.graph.anatomy import Anatomy

EpochListener = Callable[[list[Moment]], None]
SMALLER = "use a smaller batch size, input size or model"
HELD_OUT = 0.2  # of the examples, to judge a trained backbone
PILOT = 256  # examples, which choose the depths and try out other networks. Many classes raise it
PER_CLASS = 4  # the fewest examples of a class, on average, that say anything about a depth
MOST_TUNED = 2048  # examples
_LEAST_PASS_BATCH = 8
_PROFILING_SHARE = 0.15  # of the budget that is left


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    network: Network
    train: Examples
    validation: Examples | None
    task: Task
    outputs: int
    options: Options
    session: Session
    leeway: Leeway | None = None
    """Without it, the network and the images' size must stay."""
    stored: Statistics | None = None
    """Of an update. Its rows are the features of the first training examples, which are then never read."""
    learnt: Learnt | None = None
    """The same for a task that looks at each place. Its images are not among the training examples."""
    must_score: Sequence[int] = ()
    """The indices of training examples that need a left-out prediction, however many others there are."""

    @cached_property
    def groups(self) -> np.ndarray | None:
        """A number for each training example, shared with those that are known to belong with it."""
        return group_numbers(self.train)

    @property
    def pilot_rows(self) -> int:
        return min(max(PILOT, PER_CLASS * self.outputs), MOST_TUNED)

    def with_backbone(self, backbone: Backbone) -> "Problem":
        assert self.leeway
        network = self.leeway.open(backbone)
        size = Size(*network.outline.example[:2])
        validation = at_size(self.validation, size) if self.validation else None
        return replace(self, network=network, train=at_size(self.train, size), validation=validation)

    def extractor(self) -> Extractor:
        """With all the network's taps."""
        return self.network.extractor(self.pass_batch_size(), self.options.seed)

    def pass_batch_size(self) -> int:
        plan = self.session.plan
        if plan.pass_batch_size is None:
            has_room = not self.options.batch_size and self.session.limit.ceiling is None
            plan.pass_batch_size = max(self.network.outline.batch_size, _LEAST_PASS_BATCH if has_room else 1)
        return plan.pass_batch_size

    def stored_profile(self) -> Profile | None:
        with self.session.clock.during(PROFILING):
            return self.network.stored_profile(self.options.yardstick_batch_size)

    def sample(
        self, x: np.ndarray, indices: np.ndarray, widths: Widths, rows: np.ndarray | None = None
    ) -> Sample:
        """The training examples with these `indices`, whose features are those `rows` of `x`, or else all."""
        return Sample(
            x=x,
            rows=np.arange(len(x)) if rows is None else rows,
            labels=self.train.labels[indices],
            widths=widths,
            task=self.task,
            outputs=self.outputs,
            judged=len(indices),
            groups=None if self.groups is None else self.groups[indices],
            strata=self.train.strata[indices],
        )

    # What needs TensorFlow

    def in_keras(self) -> "Problem":
        """With the network in the form that can be trained. Making that counts as profiling."""
        with self.session.clock.during(PROFILING):
            return replace(self, network=self.network.in_keras)

    @property
    def anatomy(self) -> "Anatomy":
        return self.network.in_keras.anatomy

    @property
    def xla(self) -> bool:
        return self.network.in_keras.profiler.xla

    def profile(self) -> Profile:
        """Found or made once. A budget that cannot pay for a measured one gets an estimate."""
        session = self.session
        network = self.network.in_keras
        if network.profile is None:
            within = _PROFILING_SHARE * (session.end_of_budget() - session.clock())
            if session.is_repeating:
                within = math.inf
            with session.clock.during(PROFILING):
                found = network.profiler.obtain(network.anatomy, self.options.yardstick_batch_size, within)
            if session.plan.forms is None:
                session.plan.forms = found.forms
            network.profile = replace(found, forms=session.plan.forms)
        return network.profile

    def trainable_depth(self, reserved: int = 0) -> int:
        """How many tensors there is memory to train, with `reserved` bytes set aside."""
        plan = self.session.plan
        if plan.trainable_depth is None:
            plan.trainable_depth = self.network.in_keras.depth_within(self.session.limit.room() - reserved)
        return plan.trainable_depth
