"""What a user may ask of a recipe."""

import math
import numbers
from dataclasses import dataclass
from typing import Literal, get_args

from elastic_keras.backbones.records import Record
from elastic_keras.common.declared import check_declared, count_up_to, or_zero, setting
from elastic_keras.common.units import (
    check_positive,
    check_rho,
    parse_duration,
    parse_energy,
    parse_latency,
    parse_share,
    parse_size,
)
from elastic_keras.errors import ElasticError
from elastic_keras.planning.schemes import DEFAULT_SCHEME, SCHEMES, find_scheme
from elastic_keras.tasks import DEFAULT_TASK, INSPECTION_TASK, TASKS

PAPER_EPOCHS = 12
PAPER_BATCH_SIZE = 4
PAPER_RHO = 0.533
PAPER_WEIGHT_DECAY = 5e-4
FAST_RHO = 0.25
MAX_INPUT_SIZE = 8192
OPTIMIZERS = ("sgd", "adam")

Balance = Literal["auto", "on", "off"]
Augment = Literal["auto", "none", "mirror"]


def check_one_rate(miss_rate: float | None, false_alarms: float | None) -> None:
    if miss_rate and false_alarms:
        raise ElasticError("One threshold cannot set both miss_rate and false_alarms. Give one of them.")


def _check_seed(name: str, seed: object) -> None:
    if not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < 2**31:
        raise ElasticError(f"{name} must lie between 0 and {2**31 - 1}; got {seed!r}.")


@dataclass(frozen=True)
class Options:
    """None leaves a choice to the recipe. Units are seconds, watt-hours and bytes."""

    recipe: str = setting(
        "fast",
        group="model",
        choices=("fast", "paper"),
        help="fast runs the model once over the images; paper is ElasticTrainer's (default: %(default)s)",
    )
    train_type: str = setting(
        DEFAULT_SCHEME,
        group="training",
        metavar="SCHEME",
        check=lambda _, name: find_scheme(name),
        help=f"which weights to train: {', '.join(SCHEMES)} (default: the first)",
    )
    rho: float | None = setting(
        None,
        group="ceilings",
        metavar="SHARE",
        check=lambda _, rho: check_rho(rho),
        help=f"on training time, as a share of full training's (default: fast one pass, paper {PAPER_RHO})",
    )
    budget: float | None = setting(
        None,
        group="ceilings",
        metavar="TIME",
        parse=parse_duration,
        check=check_positive,
        help="on training time, such as 90s, 10m or 2h",
    )
    energy_budget: float | None = setting(
        None,
        group="ceilings",
        metavar="ENERGY",
        parse=parse_energy,
        check=check_positive,
        help="on training's energy, such as 5Wh; needs a power sensor or --watts",
    )
    num_epochs: int | None = setting(
        None,
        group="training",
        metavar="N",
        check=count_up_to(10**9),
        help=f"default: paper {PAPER_EPOCHS}; fast plans them",
    )
    batch_size: int | None = setting(
        None,
        group="model",
        metavar="N",
        check=count_up_to(2**16),
        help=f"default: {PAPER_BATCH_SIZE}; the fast recipe takes up to 32 for small images",
    )
    optimizer: str | None = setting(
        None, group="training", choices=OPTIMIZERS, help="default: fast adam, paper sgd"
    )
    learning_rate: float | None = setting(
        None,
        group="training",
        metavar="RATE",
        check=check_positive,
        help="default: by the weights; 1e-4 for Keras's with sgd",
    )
    weight_decay: float | None = setting(
        None,
        group="training",
        metavar="RATE",
        check=or_zero(check_positive),
        help=f"decoupled (default: fast 0, paper {PAPER_WEIGHT_DECAY})",
    )
    interval: float = setting(
        4.0,
        group="training",
        metavar="EPOCHS",
        check=check_positive,
        help="between selections of the weights to train (default: %(default)g)",
    )
    interval_steps: int | None = setting(
        None,
        group="training",
        metavar="N",
        check=count_up_to(),
        help="steps between selections; overrides --interval",
    )
    seed: int = setting(0, group="training", metavar="N", check=_check_seed, help="default: %(default)s")
    cache_dir: str | None = setting(
        None,
        group="training",
        metavar="DIR",
        on_resume="no effect",
        help="for large temporary files (default: the run's folder)",
    )
    memory_limit: float | None = setting(
        None,
        group="device",
        metavar="SIZE",
        parse=parse_size,
        check=check_positive,
        on_resume="no effect",  # what it allowed is in the plan
        help="plan to stay within this, such as 1.5GB (default: what is available)",
    )
    kernels: str = setting(
        "measured",
        group="device",
        choices=("measured", "stock"),
        help="stock turns off the faster convolutions and fused updates (default: %(default)s)",
    )
    profile_dir: str | None = setting(
        None,
        group="device",
        metavar="DIR",
        on_resume="no effect",
        help="for this device's timings (default: ./profiles if it exists, else the user's cache folder)",
    )
    device_name: str | None = setting(
        None,
        group="device",
        metavar="NAME",
        on_resume="may change",
        help="this device's folder there (default: after the hardware)",
    )
    balance: Balance = setting(
        "auto",
        group="learning from the data",
        choices=get_args(Balance),
        help="make every class count the same (default: auto, when they are very unequal)",
    )
    augment: Augment = setting(
        "auto",
        group="learning from the data",
        choices=get_args(Augment),
        help="altered views of the images (default: auto, those that keep the labels)",
    )
    task: str | None = setting(
        None,
        group="learning from the data",
        choices=TASKS,
        help="default: read from the data; numbers are classes",
    )
    max_latency: float | None = setting(
        None,
        group="ceilings",
        metavar="TIME",
        parse=parse_latency,
        check=check_positive,
        help="on the time that one image takes in LiteRT on this device, such as 20ms",
    )
    normal: str | None = setting(
        None,
        group="inspection",
        metavar="CLASS",
        help="the class of good parts; every other is a fault (default: the only one, or one like 'good')",
    )
    false_alarms: float | None = setting(
        None,
        group="inspection",
        metavar="SHARE",
        parse=parse_share,
        help="of good parts that may raise an alarm (default: 5%%)",
    )
    miss_rate: float | None = setting(
        None,
        group="inspection",
        metavar="SHARE",
        parse=parse_share,
        help="of faults that may be missed, in place of --false_alarms; needs faults to train on",
    )

    def __post_init__(self) -> None:
        check_declared(self)
        check_one_rate(self.miss_rate, self.false_alarms)
        if self.normal is not None or self.miss_rate or self.false_alarms:
            if self.task not in (None, DEFAULT_TASK, INSPECTION_TASK):
                raise ElasticError(
                    f"normal, false_alarms and miss_rate are for good and faulty parts, and the task is "
                    f"{self.task}. Leave them out."
                )
            object.__setattr__(self, "task", INSPECTION_TASK)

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

    def round_rate(self, record: Record, batch_size: int) -> float:
        """The peak rate of the fast recipe's rounds. A record's are for a batch of 32."""
        usual = 8 * record.sgd_rate if self.optimizer == "sgd" else record.adam_rate
        return self.learning_rate or usual * math.sqrt(batch_size / 32)
