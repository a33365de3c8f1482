"""What a recipe is given: a dissected model with its data, task, options and profile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import tensorflow as tf

from elastic_keras.backbones.records import UNKNOWN_WEIGHTS, Record
from elastic_keras.common.clock import PROFILING
from elastic_keras.data.examples import Examples
from elastic_keras.data.families import group_numbers
from elastic_keras.engine.policies import depth_within
from elastic_keras.features.extractor import Extractor, InPlaceExtractor, TapExtractor
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.graph.taps import Taps
from elastic_keras.heads.sample import Sample
from elastic_keras.heads.scaling import Widths
from elastic_keras.heads.statistics import Statistics
from elastic_keras.planning.profiles import Profile
from elastic_keras.profiling.profiler import Profiler
from elastic_keras.recipes.options import Options
from elastic_keras.records.training import Moment
from elastic_keras.session.session import Session
from elastic_keras.tasks.task import Task

EpochListener = Callable[[list[Moment]], None]
SMALLER = "use a smaller batch size, input size or model"
_LEAST_PASS_BATCH = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    anatomy: Anatomy
    train: Examples
    validation: Examples | None
    task: Task
    outputs: int
    options: Options
    session: Session
    profiler: Profiler
    profile: Callable[[], Profile]
    """It finds or makes the profile, once."""
    record: Record = UNKNOWN_WEIGHTS
    """It has the default rates for the model's weights."""
    head_examples: float = 0
    """How many examples the model's own head has learnt these classes from; infinity if that is not known."""
    in_place: bool = False
    """Whether the model must keep its shape. The ladder then has one tap, the input of its last layer."""
    stored: Statistics | None = None
    """Of an update. Its rows are the features of the first training examples, which are then never read."""
    must_score: Sequence[int] = ()
    """The indices of training examples that need a left-out prediction, however many others there are."""

    @cached_property
    def groups(self) -> np.ndarray | None:
        """A number for each training example, shared with those that are known to belong with it."""
        return group_numbers(self.train)

    def stored_profile(self) -> Profile | None:
        with self.session.clock.during(PROFILING):
            return self.profiler.find(self.anatomy, self.options.yardstick_batch_size)

    def trainable_depth(self, reserved: int = 0) -> int:
        """How many tensors there is memory to train, with `reserved` bytes set aside."""
        plan = self.session.plan
        if plan.trainable_depth is None:
            plan.trainable_depth = depth_within(self.anatomy, self.session.limit.room() - reserved)
        return plan.trainable_depth

    def taps(self) -> Taps:
        """An update has only those that the run's head has."""
        if self.stored:
            return Taps.recorded(self.anatomy.model, self.anatomy.example)
        return Taps(self.anatomy.model, self.anatomy.example)

    def extractor(self, taps: Taps | None) -> Extractor:
        """On the model's present weights. Without `taps`, it gives what the model's last layer takes."""
        plan = self.session.plan
        if plan.pass_batch_size is None:
            has_room = not self.options.batch_size and self.session.limit.ceiling is None
            plan.pass_batch_size = max(self.anatomy.batch_size, _LEAST_PASS_BATCH if has_room else 1)
        example = self.anatomy.example
        inputs = tf.TensorSpec([plan.pass_batch_size, *example.shape], example.dtype)
        if taps is None:
            return InPlaceExtractor(self.anatomy, inputs, self.profiler.xla, self.options.seed)
        fold = self.options.kernels == "measured"
        return TapExtractor(taps, inputs, self.profiler.xla, fold, self.options.seed)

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
