"""What a user may ask of a recipe."""

from dataclasses import dataclass

from elastic_keras.common.units import LARGEST, check_positive, check_rho
from elastic_keras.errors import ElasticError
from elastic_keras.planning.schemes import DEFAULT_SCHEME, find_scheme

PAPER_EPOCHS = 12
PAPER_BATCH_SIZE = 4
PAPER_RHO = 0.533
PAPER_WEIGHT_DECAY = 5e-4
FAST_RHO = 0.25
MAX_INPUT_SIZE = 8192
OPTIMIZERS = ("sgd", "adam")
BALANCES = ("auto", "on", "off")
AUGMENTS = ("auto", "none", "mirror")
TASK_NAMES = ("multiclass", "multilabel", "regression")


@dataclass(frozen=True)
class Options:
    """None leaves a choice to the recipe. Units are seconds, watt-hours and bytes."""

    recipe: str = "fast"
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
    kernels: str = "measured"
    profile_dir: str | None = None
    device_name: str | None = None
    balance: str = "auto"
    augment: str = "auto"
    task: str | None = None
    max_latency: float | None = None

    def __post_init__(self) -> None:
        find_scheme(self.train_type)
        if self.rho is not None:
            check_rho(self.rho)
        for name in ("budget", "energy_budget", "memory_limit", "learning_rate", "interval", "max_latency"):
            check_positive(name, getattr(self, name))
        for name, most in (("num_epochs", 10**9), ("batch_size", 2**16), ("interval_steps", LARGEST)):
            check_positive(name, getattr(self, name), whole=True, most=most)
        check_positive("weight_decay", self.weight_decay or None)
        if self.optimizer not in (None, *OPTIMIZERS):
            raise ElasticError(f"optimizer must be {' or '.join(OPTIMIZERS)}; got {self.optimizer!r}.")
        if self.balance not in BALANCES:
            raise ElasticError(f"balance must be 'auto', 'on' or 'off'; got {self.balance!r}.")
        if self.augment not in AUGMENTS:
            raise ElasticError(f"augment must be 'auto', 'none' or 'mirror'; got {self.augment!r}.")
        if self.task not in (None, *TASK_NAMES):
            raise ElasticError(f"task must be 'multiclass', 'multilabel' or 'regression'; got {self.task!r}.")
        if not 0 <= self.seed < 2**31:
            raise ElasticError(f"seed must lie between 0 and {2**31 - 1}; got {self.seed}.")

    @property
    def has_ceiling(self) -> bool:
        """Whether the user named a ceiling on time or energy."""
        return any(ceiling is not None for ceiling in (self.rho, self.budget, self.energy_budget))

    @property
    def yardstick_batch_size(self) -> int:
        return self.batch_size or PAPER_BATCH_SIZE

    def training_batch_size(self, values_per_example: int) -> int:
        """In the fast recipe, a power of two from 4 to 32 with about the pixels of four 224-pixel images."""
        if self.batch_size or self.recipe == "paper":
            return self.yardstick_batch_size
        fitting = max(1, 4 * 224 * 224 * 3 // values_per_example)
        return min(max(1 << (fitting.bit_length() - 1), 4), 32)


@dataclass(frozen=True)
class Techniques:
    """The recipes' techniques, for a benchmark to take out.

    Without `taps`, the fast recipe trains the model in place, as `finetune` needs.
    """

    taps: bool = True
    cache: bool = True
    fitted_head: bool = True
    tuned_adam: bool = True
    bfloat16: bool = True
    augmentation: bool = True  # the paper recipe's


EVERY_TECHNIQUE = Techniques()
