"""What a recipe has achieved on this device. A checkpoint saves it, and a resumed run starts from it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from elastic_keras.common.packing import as_tree, from_tree
from elastic_keras.heads.head import Head, HeldOut
from elastic_keras.heads.scaling import Scaling
from elastic_keras.recipes.ladder import Climb
from elastic_keras.records.plan import Backbone, Plan
from elastic_keras.session.checkpoints import Saved

if TYPE_CHECKING:
    import keras

PART = "progress"


@dataclass
class Weights:
    """Trained values that are there to stay, by their tensor's position."""

    values: dict[str, Any] = field(default_factory=dict)

    @property
    def positions(self) -> set[int]:
        return set(map(int, self.values))

    def keep(self, tensors: "list[keras.Variable]", positions: Iterable[int]) -> None:
        """This copies nothing until a tensor is written to again."""
        self.values = {str(position): tensors[position].value.read_value() for position in sorted(positions)}

    def put_back(self, tensors: "list[keras.Variable]") -> None:
        for position, value in self.values.items():
            tensors[int(position)].assign(value)
        self.keep(tensors, self.positions)  # in place of the checkpoint's copies


@dataclass
class RoundsProgress:
    """The backbone is trained on the examples with the indices `trained`, and judged on those that are
    `held`.

    `weights` are numbered as in the model that is trained, which may end in an exit with that `scaling`. They
    have got the `scores`. `importance` is the latest probe's, and `began` is when the present round did.
    """

    trained: np.ndarray
    held: np.ndarray
    weights: Weights = field(default_factory=Weights)
    scaling: Scaling | None = None
    has_head: bool = False
    has_trained: bool = False
    scores: HeldOut | None = None
    importance: list[float] | None = None
    began: float = 0.0


@dataclass
class Timing:
    """Of one network's pass. `pace` is the whole model's seconds per example, and `seconds` its total."""

    pace: float = 0.0
    seconds: float = 0.0


@dataclass
class Progress(Climb):
    """`weights` are those of the finished model. `timings` go by the names of the passes' rungs.

    Where the model's own head stays, there is no `head`.
    """

    head: Head | None = None
    weights: Weights = field(default_factory=Weights)
    timings: dict[str, Timing] = field(default_factory=dict)
    rounds: RoundsProgress | None = None
    finished: bool = False

    def kept_upgrade(self, plan: Plan) -> Backbone | None:
        """The latest, if any has taken the first network's place."""
        kept = {rung.name for rung in self.training.rungs if rung.kept}
        return next((up.backbone for up in reversed(plan.upgrades) if up.backbone.name in kept), None)

    def state(self) -> Saved:
        return as_tree(self)

    def restore(self, state: Saved) -> None:
        vars(self).update(vars(from_tree(state, Progress)))
