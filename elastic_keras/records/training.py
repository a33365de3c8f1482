"""What training did. These are fields of result.json, which docs/formats.md describes."""

from msgspec import UNSET, Struct, UnsetType, field

from elastic_keras.records.error_rates import ErrorRates

Scores = dict[str, float | None]
"""A task's metrics, by their names."""


class Rung(Struct, kw_only=True):
    """A stage of the ladder that gave a head."""

    name: str
    seconds: float
    estimated_accuracy: float | None
    examples: int
    kept: bool


class Round(Struct, kw_only=True):
    """Some epochs of training behind a cut. One that diverged has no `steps` and no score."""

    cut: str
    tensors_behind_cut: int
    views: int
    cache_mb: float
    cache_on_disk: bool
    epochs: int
    steps: int | None
    learning_rate: float
    planned_seconds: float
    seconds: float
    validation_accuracy: float | None
    kept: bool


class Depth(Struct, kw_only=True):
    last_layer: str
    features: int
    accuracy_alone: float | None
    weight: float


class Selection(Struct, kw_only=True):
    """The tensors trained from one step on. `joined` has newcomers, with their mean square gradients."""

    round: int | UnsetType = UNSET
    step: int
    epoch: int
    reason: str
    positions: list[int]
    tensors: list[str]
    joined: list[tuple[int, float]] = []
    predicted_seconds: float | None = None
    measured_seconds: float | None = None


class Moment(Struct, kw_only=True, omit_defaults=True):
    """A row of the history. What was not measured at that moment is left out of the file."""

    round: int | None = None
    epoch: int | None = None
    seconds: float
    train_loss: float | None = None
    train_accuracy: float | None = None
    learning_rate: float | None = None
    validation_accuracy: float | None = None
    validation_loss: float | None = None
    test_accuracy: float | None = None
    test_loss: float | None = None


class Chosen(Struct, kw_only=True):
    """The settings that were used. Those that a recipe has no use for are left out of the file."""

    num_epochs: int | UnsetType = UNSET
    steps_per_epoch: int | UnsetType = UNSET
    batch_size: int | UnsetType = UNSET
    optimizer: str | UnsetType = UNSET
    learning_rate: float | UnsetType = UNSET
    weight_decay: float | UnsetType = UNSET
    precision: str | UnsetType = UNSET
    head_penalty: float | UnsetType | None = UNSET
    balanced: bool = False


class Candidate(Struct, kw_only=True):
    """A model and a size that had a trial on some of the training images."""

    model: str
    input_size: int
    examples: int
    accuracy: float
    loss: float | None = None


class Training(Struct, kw_only=True):
    """A recipe fills this in as it goes."""

    task: str = "multiclass"
    normal: str | None = None
    train_seconds: float = 0.0
    profile_seconds: float = 0.0
    rho_requested: float | None = None
    rho_achieved: float = 0.0
    yardstick_estimated: bool = False
    train_examples: int = 0
    validation_examples: int = 0
    estimated_accuracy: float | None = None
    estimated_accuracy_interval: list[float] | None = None
    estimated_scores: Scores = {}
    estimated_error_rates: ErrorRates | None = None
    validation_accuracy: float | None = None
    validation_accuracy_interval: list[float] | None = None
    validation_scores: Scores = {}
    validation_error_rates: ErrorRates | None = None
    head_validation_accuracy: float | None = None
    thresholds: list[float] | None = None
    backbone_tensors_trained: int = 0
    has_light_head: bool = False
    stop_reason: str = ""
    chosen: Chosen = field(default_factory=Chosen)
    pixel_ranges: dict[str, list[float]] = {}
    candidates: list[Candidate] = []
    latency_seconds: float | None = None
    rungs: list[Rung] = []
    depths: list[Depth] = []
    rounds: list[Round] = []
    selections: list[Selection] = []
    history: list[Moment] = []
    phases: dict[str, float] = {}
    planned_phases: dict[str, float] = {}

    def expect(self, phase: str, seconds: float) -> None:
        self.planned_phases[phase] = self.planned_phases.get(phase, 0) + seconds

    def trained_positions(self) -> set[int]:
        """The tensors of every selection, less those of rounds that were undone."""
        lasting = (s for s in self.selections if s.round is UNSET or self.rounds[s.round - 1].kept)
        return {position for selection in lasting for position in selection.positions}
