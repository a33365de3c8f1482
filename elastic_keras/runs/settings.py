"""Everything that defines a run. It is checked here, before TensorFlow loads."""

from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from elastic_keras.backbones.records import (
    DEFAULT_INPUT_SIZE,
    MIN_INPUT_SIZE,
    MOBILE_MODEL,
    UNKNOWN_WEIGHTS,
    Record,
    find_record,
    model_names,
)
from elastic_keras.common.crop import Crop
from elastic_keras.common.declared import count_up_to, or_zero, setting
from elastic_keras.common.geometry import Size
from elastic_keras.common.units import check_positive, parse_duration, parse_truth
from elastic_keras.errors import ElasticError
from elastic_keras.planning.schemes import find_scheme
from elastic_keras.recipes.options import MAX_INPUT_SIZE, Options
from elastic_keras.tasks import TASKS

Given = TypeVar("Given", bound="Settings")

AUTO = "auto"
_CHOSEN_WEIGHTS = (None, "hub", "none")  # what --weights may be where the run chooses the model


def _size_or_auto(word: str, name: str) -> int | str:
    try:
        return word if word == AUTO else int(word)
    except ValueError:
        raise ElasticError(f"{name} must be a number of pixels or auto; got '{word}'.") from None


def _check_run_name(_: str, name: str) -> None:
    if name in (".", "..") or set(name) & set("/\\"):
        raise ElasticError(f"--run_name must be a plain name; got '{name}'. For a path, use --out.")


def _column(help: str) -> Any:
    return setting(None, group="data", metavar="TITLE", help=f"a table's column of {help}")


@dataclass(frozen=True)
class Settings(Options):
    """The last six fields have no flag. `original` selects the habits of main.py over those of `train`.

    `auto_model` and `auto_size` stand for the value 'auto' of `model` and `input_size`. `input_shape` has the
    height and the width of an input that is not square, for which `input_size` only says how large it is.
    A model that looks at each place has maps at those `strides`, and may take so many rows and columns of
    `tiles`.
    """

    dataset: str = setting(
        "",
        group="data",
        alias="dataset_name",
        help="a folder, a zip or tar file, a CSV file, digits, or a tensorflow-datasets name",
    )
    data_dir: str | None = setting(
        None,
        group="data",
        metavar="DIR",
        on_resume="may change",
        help="a tensorflow-datasets directory, an extracted archive, or a CSV's images",
    )
    path_column: str | None = _column("paths: title or number")
    label_column: str | None = _column("labels: title or number")
    split_column: str | None = _column("splits: title or number, or none")
    group_column: str | None = _column("groups: title or number, or none")
    model: str = setting(
        "resnet50",
        group="model",
        metavar="NAME",
        alias="model_name",
        help=f"{', '.join(model_names())}, a .keras file, or an earlier run's folder; "
        "in training also auto (default: %(default)s)",
    )
    weights: str | None = setting(
        None,
        group="model",
        metavar="SOURCE",
        help="hub, keras, none or a file (default: hub, or for the original scripts keras, if it has them)",
    )
    input_size: int | None = setting(
        None,
        group="model",
        metavar="N",
        parse=_size_or_auto,
        check=count_up_to(MAX_INPUT_SIZE),
        help=f"the side of the images in pixels; in training also auto (default: {DEFAULT_INPUT_SIZE} for a "
        "named model, a model file's own, and auto where the model is left to train)",
    )
    num_classes: int | None = setting(
        None,
        group="model",
        metavar="N",
        check=count_up_to(10**5),
        on_resume="no effect",
        help="never needed: the data decides, and profiles serve any count",
    )
    crop: Crop | None = setting(
        None,
        group="learning from the data",
        metavar="L,T,R,B",
        parse=Crop.parse,
        help="the part of each image to look at, in pixels or shares; the model remembers it "
        "(default: that of an earlier run given as --model, or else all)",
    )
    max_per_class: int | None = setting(
        None,
        group="learning from the data",
        metavar="N",
        check=count_up_to(),
        help="thin every split, for a quick run",
    )
    test_every: int = setting(
        0,
        group="output",
        metavar="N",
        check=or_zero(count_up_to()),
        on_resume="may change",
        help="epochs between tests in the paper recipe; 0 tests only at the end (default: %(default)s)",
    )
    out: str | None = setting(
        None,
        group="output",
        metavar="DIR",
        on_resume="may change",
        help="for the model, the result and the report (default: runs/<run_name>, or main.py's in logs/)",
    )
    run_name: str | None = setting(
        None,
        group="output",
        metavar="NAME",
        check=_check_run_name,
        on_resume="may change",
        help="TensorBoard logs go to logs/NAME/ (default: auto, the model and the time)",
    )
    save_model: bool = setting(
        False,
        group="output",
        metavar="True|False",
        parse=parse_truth,
        on_resume="no effect",
        help="write saved_models/<run_name>.keras",
    )
    save_txt: bool = setting(
        False,
        group="output",
        metavar="True|False",
        parse=parse_truth,
        on_resume="may change",
        help="write the hours and the accuracy to logs/<run_name>.txt",
    )
    checkpoint_every: float = setting(
        300.0,
        group="stopping and repeating",
        metavar="TIME",
        parse=parse_duration,
        on_resume="no effect",
        help="training time between checkpoints (default: %(default)gs)",
    )
    resume: bool = setting(
        False,
        group="stopping and repeating",
        on_resume="no effect",
        help="carry on from the last checkpoint, if there is one",
    )
    plan: str | None = setting(
        None,
        group="stopping and repeating",
        metavar="RUN",
        help="repeat that run's plan and selections, whatever the clock says",
    )
    watts: float | None = setting(
        None,
        group="device",
        metavar="W",
        check=check_positive,
        on_resume="no effect",
        help="the power under load, read off a meter; replaces any sensor",
    )
    original: bool = False
    auto_model: bool = False
    auto_size: bool = False
    input_shape: list[int] | None = None
    strides: list[int] | None = None
    tiles: list[int] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.record is not UNKNOWN_WEIGHTS:  # a model in a file has a size of its own
            object.__setattr__(self, "input_size", self.side)
            if self.side < MIN_INPUT_SIZE:
                raise ElasticError(f"input_size must be at least {MIN_INPUT_SIZE}; got {self.side}.")
        if _needs_paper_recipe(self.train_type, self.task):
            object.__setattr__(self, "recipe", "paper")
        self._check_combinations()

    def _check_combinations(self) -> None:
        only_when_fast = {
            "--energy_budget": self.energy_budget,
            "--model auto": self.auto_model,
            "--input_size auto": self.auto_size,
            "--max_latency": self.max_latency,
            "--balance on": self.balance == "on",
        }
        for flag, is_given in only_when_fast.items():
            if is_given and self.recipe != "fast":
                raise ElasticError(f"{flag} needs the fast recipe and an elastic --train_type. Use those.")
        if self.auto_size and self.record is UNKNOWN_WEIGHTS:
            raise ElasticError(
                "--input_size auto needs one of the named models. Give a number, or leave it out."
            )
        if self.auto_model and self.weights not in _CHOSEN_WEIGHTS:
            raise ElasticError("--model auto chooses among the hub's weights. Leave out --weights.")

    @classmethod
    def from_flags(cls, flags: dict[str, Any]) -> "Settings":
        """Flags that are no settings are passed over. A `model` of None is left to the run, with its size."""
        values = {field.name: flags[field.name] for field in fields(cls) if field.name in flags}
        if values.get("model", "") is None:
            values.update(_for_unnamed_model(values))
        if values.get("model") == AUTO:
            values.update(model=MOBILE_MODEL, auto_model=True)
        if values.get("input_size") == AUTO:
            values.update(input_size=None, auto_size=True)
        return cls(**values)

    @property
    def side(self) -> int:
        return self.input_size or DEFAULT_INPUT_SIZE

    @property
    def size(self) -> Size:
        return Size(*self.input_shape) if self.input_shape else Size.of(self.side)

    def for_input(self: Given, side: int, size: Size) -> Given:
        return replace(self, input_size=side, input_shape=None if size == Size.of(side) else list(size))

    def recorded(self) -> dict[str, Any]:
        """As JSON, with the source of the weights filled in."""
        plan = self.plan and str(Path(self.plan).expanduser().resolve())
        crop = self.crop and list(self.crop)
        return {**asdict(self), "weights": self.weights or self.record.source, "plan": plan, "crop": crop}

    @property
    def record(self) -> Record:
        return find_record(self.model, self.weights, prefer="keras" if self.original else "hub")


def _needs_paper_recipe(train_type: str, task: str | None) -> bool:
    """A baseline scheme has no other, unless the task is stated to be one that has rounds of its own."""
    return bool(find_scheme(train_type).trains) and not (task and TASKS[task].has_boxes)


def _for_unnamed_model(values: dict[str, Any]) -> dict[str, Any]:
    """The paper's recipe, and weights from Keras or from a file, go with the paper's model."""
    is_fast = values.get("recipe", "fast") == "fast"
    is_baseline = _needs_paper_recipe(values.get("train_type", Settings.train_type), values.get("task"))
    if is_baseline or not is_fast or values.get("weights") not in _CHOSEN_WEIGHTS:
        return {"model": Settings.model}
    size = values.get("input_size")
    return {"model": AUTO, "input_size": AUTO if size is None else size}


@dataclass(frozen=True)
class RecordedSettings(Settings):
    """A finished run's. `weights` names their source, and the model and its size are those that were used."""

    def __post_init__(self) -> None:
        """They were checked when the run began, and the files that they name may be gone by now."""
