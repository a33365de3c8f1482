"""Everything that defines a run. It is checked here, before TensorFlow loads."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from elastic_keras.backbones.records import (
    DEFAULT_INPUT_SIZE,
    MIN_INPUT_SIZE,
    UNKNOWN_WEIGHTS,
    Record,
    find_record,
)
from elastic_keras.common.units import LARGEST, check_positive
from elastic_keras.errors import ElasticError
from elastic_keras.planning.schemes import find_scheme
from elastic_keras.recipes.options import MAX_INPUT_SIZE, Options


@dataclass(frozen=True)
class Settings(Options):
    """The fields are the flags. `original` selects the habits of main.py over those of `train`.

    `auto_model` and `auto_size` stand for the value 'auto' of `model` and `input_size`, which a race sets.
    """

    dataset: str = ""
    data_dir: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    model: str = "resnet50"
    weights: str | None = None
    input_size: int | None = None
    num_classes: int | None = None
    max_per_class: int | None = None
    test_every: int = 0
    out: str | None = None
    run_name: str | None = None
    save_model: bool = False
    save_txt: bool = False
    checkpoint_every: float = 300.0
    resume: bool = False
    plan: str | None = None
    watts: float | None = None
    original: bool = False
    auto_model: bool = False
    auto_size: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, most in (
            ("num_classes", 10**5),
            ("max_per_class", LARGEST),
            ("input_size", MAX_INPUT_SIZE),
        ):
            check_positive(name, getattr(self, name), whole=True, most=most)
        check_positive("test_every", self.test_every or None, whole=True)
        check_positive("watts", self.watts)
        if self.record is not UNKNOWN_WEIGHTS:  # a model in a file has a size of its own
            object.__setattr__(self, "input_size", self.side)
            if self.side < MIN_INPUT_SIZE:
                raise ElasticError(f"input_size must be at least {MIN_INPUT_SIZE}; got {self.side}.")
        if find_scheme(self.train_type).trains:
            object.__setattr__(self, "recipe", "paper")  # the baselines have no other
        for flag, given in (
            ("--energy_budget", self.energy_budget),
            ("--model auto", self.auto_model),
            ("--input_size auto", self.auto_size),
            ("--max_latency", self.max_latency),
        ):
            if given and self.recipe != "fast":
                raise ElasticError(f"{flag} needs the fast recipe and an elastic --train_type. Use those.")
        if self.auto_size and self.record is UNKNOWN_WEIGHTS:
            raise ElasticError(
                "--input_size auto needs one of the named models. Give a number, or leave it out."
            )
        if self.auto_model and self.weights not in (None, "hub", "none"):
            raise ElasticError("--model auto chooses among the hub's weights. Leave out --weights.")
        if self.balance == "on" and self.recipe != "fast":
            raise ElasticError("--balance on needs the fast recipe and an elastic --train_type. Use those.")
        if self.run_name and (self.run_name in (".", "..") or set(self.run_name) & set("/\\")):
            raise ElasticError(
                f"--run_name must be a plain name; got '{self.run_name}'. For a path, use --out."
            )

    @classmethod
    def from_flags(cls, flags: dict[str, Any]) -> "Settings":
        if flags.get("model") == "auto":
            flags = {**flags, "model": cls.model, "auto_model": True}
        if flags.get("input_size") == "auto":
            flags = {**flags, "input_size": None, "auto_size": True}
        return cls(**{field.name: flags[field.name] for field in fields(cls) if field.name in flags})

    @property
    def side(self) -> int:
        return self.input_size or DEFAULT_INPUT_SIZE

    def recorded(self) -> dict[str, Any]:
        """As JSON, with the source of the weights filled in."""
        plan = self.plan and str(Path(self.plan).expanduser().resolve())
        return {**asdict(self), "weights": self.weights or self.record.source, "plan": plan}

    @property
    def record(self) -> Record:
        return find_record(self.model, self.weights, prefer="keras" if self.original else "hub")


@dataclass(frozen=True)
class RecordedSettings(Settings):
    """A finished run's. `weights` names their source, and the model and its size are those that were used."""

    def __post_init__(self) -> None:
        """They were checked when the run began, and the files that they name may be gone by now."""
