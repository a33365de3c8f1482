"""Every choice of a run that depends on the clock, the profile or the processor's rounding.

A choice that is None has not been made yet. A resumed or repeated run starts from the top, and finds its
choices here. So it arrives where the earlier one did.
"""

from msgspec import Struct, field

from elastic_keras.records.training import Candidate


class MadeFor(Struct, kw_only=True):
    """What a run that follows the plan must share. `outline` is a checksum of the tensors' shapes."""

    recipe: str
    train_type: str
    optimizer: str | None
    input_size: int
    num_epochs: int | None
    batch_size: int
    images: int
    outline: int


class Backbone(Struct, frozen=True):
    """A named model, for images of one size."""

    model: str
    input_size: int

    @property
    def name(self) -> str:
        return f"{self.model} at {self.input_size} px"


class Latency(Struct, kw_only=True):
    """How many depths a limit on latency allows, and the time of one image through them."""

    depths: int
    seconds: float


class PassPlan(Struct, kw_only=True):
    """One pass and its head. `ends` is the position in the order at which the deadline stopped it."""

    latency: Latency | None = None
    in_bfloat16: bool | None = None
    in_litert: bool | None = None
    depths: int | None = None
    scores_alone: list[float] = []
    ends: int | None = None
    weights: list[float] | None = None
    penalty: float = 0.0
    tries_logistic: bool | None = None
    keeps_logistic: bool | None = None


class Upgrade(Struct):
    """Another pass over all the examples, with more pixels or a larger model."""

    backbone: Backbone
    one_pass: PassPlan


class RoundPlan(Struct, kw_only=True):
    """`phases` are the seconds that each should take. `ends` is the list of a `DeadlineSchedule`.

    A round that finds objects takes up to so many `steps`, on so many different `windows` onto the images.
    """

    cut: int
    views: int
    epochs: int
    positions: list[int]
    interval: int
    rate: float
    step_seconds: float
    phases: dict[str, float]
    in_litert: bool | None = None
    views_filled: int | None = None
    ends: list[list[int]] = []
    diverged: bool = False
    steps: int = 0
    windows: int = 0
    windows_filled: int | None = None


class Plan(Struct, kw_only=True):
    """Only the `version` of this package that made it repeats it bit for bit."""

    version: str = ""
    made_for: MadeFor | None = None
    split_by_position: bool = False
    """As the first release split its data, which its checkpoints must keep."""
    split_without_bursts: bool = False
    """As later ones did, up to this one."""
    start: Backbone | None = None
    """None for a model from a file."""
    forms: dict[str, dict[str, str]] | None = None
    """The forms of the convolutions differ in their rounding."""
    rho: float | None = None
    trainable_depth: int | None = None
    exit: int | None = None
    """The depth that training ends the model at. -1 is the last."""

    # The paper's recipe
    interval: int | None = None
    ends: list[list[int]] | None = None

    # The ladder
    pass_batch_size: int | None = None
    first_pass: PassPlan = field(default_factory=PassPlan)
    trials: list[Candidate] = []
    upgrades: list[Upgrade] = []
    upgrades_are_over: bool = False
    stop_at_head: str | None = None
    """The reason, or '' to go on."""
    may_mirror: bool | None = None
    flips: list[int] | None = None
    """The axes along which an image may be flipped without changing what its objects are."""
    views: list[int] = []
    views_are_over: bool = False
    rounds_in_bfloat16: bool | None = None
    rounds: list[RoundPlan] = []
    stop_after_rounds: str = ""
    last_pass: PassPlan = field(default_factory=PassPlan)
    kept: dict[str, bool] = {}
    """For each rung and round, by its name."""
