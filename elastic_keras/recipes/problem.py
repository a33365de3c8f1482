"""What a recipe is given: a dissected model with its data, task, options and profile."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from elastic_keras.backbones.records import Record
from elastic_keras.data.examples import Examples
from elastic_keras.engine.policies import depth_within
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.planning.profiles import Profile
from elastic_keras.recipes.options import Options, Variant
from elastic_keras.session.session import Session
from elastic_keras.tasks.task import Task

EpochListener = Callable[[list[dict[str, Any]]], None]


@dataclass(frozen=True, eq=False)
class Problem:
    """`record` has the default rates for the model's weights. `profile()` finds or makes the profile, once.

    With `head_is_trained`, the model's own head stays unless a fitted one is as good.
    """

    anatomy: Anatomy
    train: Examples
    validation: Examples | None
    task: Task
    options: Options
    session: Session
    record: Record
    head_is_trained: bool
    variant: Variant
    profile: Callable[[], Profile]

    def trainable_depth(self, reserved: int = 0) -> int | None:
        """How many tensors there is memory to train, with `reserved` bytes set aside."""
        choices, limit = self.session.choices, self.session.limit
        return choices.decide("depth", lambda: depth_within(self.anatomy, limit.room() - reserved), True)
