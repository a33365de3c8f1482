"""What a recipe is given: a dissected model with its data, task, options and profile."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from elastic_keras.backbones.records import Record
from elastic_keras.common.clock import PROFILING
from elastic_keras.data.examples import Examples
from elastic_keras.engine.policies import depth_within
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.planning.profiles import Profile
from elastic_keras.profiling.profiler import Profiler
from elastic_keras.recipes.options import Options, Techniques
from elastic_keras.session.session import Session
from elastic_keras.tasks.task import Task

EpochListener = Callable[[list[dict[str, Any]]], None]


@dataclass(frozen=True, eq=False)
class Problem:
    """`record` has the default rates for the model's weights. `profile()` finds or makes the profile, once.

    `head_examples` is how many examples the model's own head has learnt these classes from: 0 for a new
    head, and infinity if the number is not known. A trained head stays if it beats a fitted one.
    """

    anatomy: Anatomy
    train: Examples
    validation: Examples | None
    task: Task
    options: Options
    session: Session
    record: Record
    head_examples: float
    variant: Techniques
    profiler: Profiler
    profile: Callable[[], Profile]

    def stored_profile(self) -> Profile | None:
        with self.session.clock.during(PROFILING):
            return self.profiler.find(self.anatomy, self.options.yardstick_batch_size)

    def trainable_depth(self, reserved: int = 0) -> int | None:
        """How many tensors there is memory to train, with `reserved` bytes set aside."""
        choices, limit = self.session.choices, self.session.limit
        return choices.decide("depth", lambda: depth_within(self.anatomy, limit.room() - reserved), True)
