"""What a user may ask of a recipe, and what comes back."""

from dataclasses import dataclass, field
from typing import Any

from elastic_keras.errors import ElasticError
from elastic_keras.schemes import DEFAULT_SCHEME, find_scheme
from elastic_keras.units import check_positive, check_rho

PAPER_EPOCHS = 12
PAPER_BATCH_SIZE = 4
PAPER_RHO = 0.533
PAPER_WEIGHT_DECAY = 5e-4
DEFAULT_INPUT_SIZE = 224
FAST_RHO = 0.25
OPTIMIZERS = ("sgd", "adam")


@dataclass(frozen=True)
class Options:
    """None leaves a choice to the recipe. Units are seconds, watt-hours and bytes."""

    train_type: str = DEFAULT_SCHEME
    rho: float | None = None
    budget: float | None = None
    energy_budget: float | None = None
    num_epochs: int | None = None
    batch_size: int | None = None
    optimizer: str | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    interval: float = 4.0
    interval_steps: int | None = None
    seed: int = 0
    cache_dir: str | None = None
    memory_limit: float | None = None

    def __post_init__(self) -> None:
        find_scheme(self.train_type)
        if self.rho is not None:
            check_rho(self.rho)
        for name in ("budget", "energy_budget", "memory_limit", "learning_rate", "interval"):
            check_positive(name, getattr(self, name))
        for name in ("num_epochs", "batch_size", "interval_steps"):
            check_positive(name, getattr(self, name), whole=True)
        check_positive("weight_decay", self.weight_decay or None)
        if self.optimizer not in (None, *OPTIMIZERS):
            raise ElasticError(f"optimizer must be {' or '.join(OPTIMIZERS)}; got {self.optimizer!r}.")
        if not 0 <= self.seed < 2**31:
            raise ElasticError(f"seed must lie between 0 and {2**31 - 1}; got {self.seed}.")

    @property
    def stated(self) -> bool:
        """Whether the user named a ceiling on time or energy."""
        return any(ceiling is not None for ceiling in (self.rho, self.budget, self.energy_budget))

    def fast_batch_size(self, values_per_example: int) -> int:
        """A power of two from 4 to 32, with about as many pixels as four 224-pixel images."""
        fitting = max(1, 4 * 224 * 224 * 3 // values_per_example)
        return self.batch_size or min(max(1 << (fitting.bit_length() - 1), 4), 32)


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

    def trained_positions(self) -> set[int]:
        """The tensors of every selection, less those of rounds that were undone."""
        lasting = (s for s in self.selections if "round" not in s or self.rounds[s["round"] - 1]["kept"])
        return {position for selection in lasting for position in selection["positions"]}
