"""What a recipe has achieved so far. A checkpoint saves it, and a resumed run starts from it."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from elastic_keras.heads.logistic import Linear
from elastic_keras.session.checkpoints import Saved
from elastic_keras.tasks.task import Score


@dataclass
class Result:
    """What training did. docs/formats.md describes each field."""

    train_seconds: float = 0.0
    profile_seconds: float = 0.0
    rho_requested: float | None = None
    rho_achieved: float = 0.0
    train_examples: int = 0
    validation_examples: int = 0
    validation_accuracy: float | None = None
    head_validation_accuracy: float | None = None
    backbone_tensors_trained: int = 0
    stop_reason: str = ""
    chosen: dict[str, Any] = field(default_factory=dict)
    rounds: list[dict[str, Any]] = field(default_factory=list)
    selections: list[dict[str, Any]] = field(default_factory=list)
    history: list[dict[str, Any]] = field(default_factory=list)
    phases: dict[str, float] = field(default_factory=dict)
    planned_phases: dict[str, float] = field(default_factory=dict)
    telemetry: dict[str, Any] | None = None
    yardstick_estimated: bool = False

    def expect(self, phase: str, seconds: float) -> None:
        self.planned_phases[phase] = self.planned_phases.get(phase, 0) + seconds

    def trained_positions(self) -> set[int]:
        """The tensors of every selection, less those of rounds that were undone."""
        lasting = (s for s in self.selections if "round" not in s or self.rounds[s["round"] - 1]["kept"])
        return {position for selection in lasting for position in selection["positions"]}


@dataclass
class State:
    """`weights` are the trained values that are there to stay, by their tensor's position.

    The fields from `head` on are the fast recipe's: the head that the first pass gave, the validation score
    of the best model so far, and the latest probe's score for each tensor.
    """

    result: Result = field(default_factory=Result)
    weights: dict[str, Any] = field(default_factory=dict)
    finished: bool = False
    head: Linear | None = None
    head_is_fitted: bool = False
    best: Score | None = None
    importance: list[float] | None = None

    def keep(self, tensors: list[Any], positions: Iterable[int]) -> None:
        """This copies nothing until a tensor is written to again."""
        self.weights = {str(position): tensors[position].value.read_value() for position in positions}

    def put_back(self, tensors: list[Any]) -> None:
        for position, value in self.weights.items():
            tensors[int(position)].assign(value)
        self.keep(tensors, map(int, self.weights))  # in place of the checkpoint's copies

    def state(self) -> Saved:
        head, best = (part and vars(part) for part in (self.head, self.best))
        return {**vars(self), "result": asdict(self.result), "head": head, "best": best}

    def restore(self, state: Saved) -> None:
        head, best = state["head"] and Linear(**state["head"]), state["best"] and Score(**state["best"])
        vars(self).update(state, result=Result(**state["result"]), head=head, best=best)
