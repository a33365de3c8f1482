"""What a recipe has achieved so far. A checkpoint saves it, and a resumed run starts from it."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from elastic_keras.heads.evidence import Evidence
from elastic_keras.heads.logistic import Linear
from elastic_keras.heads.ridge import Solution, Tuning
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
    estimated_accuracy: float | None = None
    estimated_accuracy_interval: list[float] | None = None
    validation_accuracy_interval: list[float] | None = None
    pixel_ranges: dict[str, list[float]] = field(default_factory=dict)
    rungs: list[dict[str, Any]] = field(default_factory=list)
    depths: list[dict[str, Any]] = field(default_factory=list)
    task: str = "multiclass"
    thresholds: list[float] | None = None
    estimated_scores: dict[str, Any] = field(default_factory=dict)
    validation_scores: dict[str, Any] = field(default_factory=dict)

    def expect(self, phase: str, seconds: float) -> None:
        self.planned_phases[phase] = self.planned_phases.get(phase, 0) + seconds

    def trained_positions(self) -> set[int]:
        """The tensors of every selection, less those of rounds that were undone."""
        lasting = (s for s in self.selections if "round" not in s or self.rounds[s["round"] - 1]["kept"])
        return {position for selection in lasting for position in selection["positions"]}


@dataclass(frozen=True, eq=False)
class TappedHead:
    """A one-pass head, fitted to the training `examples` with these indices, in this order.

    The first of them have `left_out` logits, and the indices of their likely `copies`, filled up with -1.
    `evidence` has the fields of an `Evidence`.
    """

    kernel: np.ndarray
    bias: np.ndarray
    weights: list[float]
    penalty: float
    accuracy_alone: list[float | None]
    examples: np.ndarray
    left_out: np.ndarray
    copies: np.ndarray
    evidence: dict[str, Any] | None = None

    @classmethod
    def of(
        cls,
        solution: Solution,
        tuning: Tuning,
        examples: np.ndarray,
        alone: list[Any],
        evidence: Evidence | None,
    ) -> "TappedHead":
        head, copies = solution.head, np.where(solution.copies < 0, -1, examples[solution.copies])
        scored = examples, solution.left_out, copies
        return cls(
            head.kernel,
            head.bias,
            tuning.weights,
            tuning.penalty,
            alone,
            *scored,
            vars(evidence) if evidence else None,
        )

    @property
    def judged(self) -> np.ndarray:
        return self.examples[: len(self.left_out)]


@dataclass
class State:
    """`weights` are the trained values that are there to stay, by their tensor's position.

    The ladder keeps its best head in `tapped`, and the whole model's seconds per example in `pace`.
    `widest` has the `examples` and `left_out` logits of the best head that scored as many as the first did.
    The fields from `head` on are for training in place: the head that the first pass gave, the validation
    score and `validation_logits` of the best model so far, and the latest probe's score for each tensor.
    """

    result: Result = field(default_factory=Result)
    weights: dict[str, Any] = field(default_factory=dict)
    finished: bool = False
    tapped: TappedHead | None = None
    pace: float = 0.0
    widest: dict[str, np.ndarray] | None = None
    head: Linear | None = None
    head_is_fitted: bool = False
    best: Score | None = None
    validation_logits: np.ndarray | None = None
    importance: list[float] | None = None

    def keep(self, tensors: list[Any], positions: Iterable[int]) -> None:
        """This copies nothing until a tensor is written to again."""
        self.weights = {str(position): tensors[position].value.read_value() for position in positions}

    def put_back(self, tensors: list[Any]) -> None:
        for position, value in self.weights.items():
            tensors[int(position)].assign(value)
        self.keep(tensors, map(int, self.weights))  # in place of the checkpoint's copies

    def state(self) -> Saved:
        parts = {name: vars(self)[name] and vars(vars(self)[name]) for name in _PARTS}
        return {**vars(self), "result": asdict(self.result), **parts}

    def restore(self, state: Saved) -> None:
        parts = {name: state.get(name) and kind(**state[name]) for name, kind in _PARTS.items()}
        vars(self).update(state, result=Result(**state["result"]), **parts)


_PARTS = {"tapped": TappedHead, "head": Linear, "best": Score}
