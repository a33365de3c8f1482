"""The flags of every command. Nothing here may import TensorFlow or NumPy: `--help` has to be instant."""

import argparse
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from elastic_keras.backbones.records import model_names
from elastic_keras.common.units import parse_duration, parse_energy, parse_latency, parse_size
from elastic_keras.errors import ElasticError
from elastic_keras.planning.schemes import DEFAULT_SCHEME, SCHEMES
from elastic_keras.recipes.options import AUGMENTS, BALANCES, OPTIMIZERS, PAPER_RHO, TASK_NAMES


class Parser(argparse.ArgumentParser):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # An abbreviation that works today would break when a later release adds a flag.
        super().__init__(*args, **{**kwargs, "allow_abbrev": False})

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See '{self.prog} --help'.\n")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Dashes in a flag's name count as underscores."""

        def spelled(word: str) -> str:
            name, equals, value = word.partition("=")
            return "--" + name[2:].replace("-", "_") + equals + value if word.startswith("--") else word

        return super().parse_known_args(
            [spelled(w) for w in (sys.argv[1:] if args is None else args)], namespace
        )


def _truth(word: str) -> bool:
    if word.lower() not in ("true", "t", "yes", "y", "1", "false", "f", "no", "n", "0"):
        raise argparse.ArgumentTypeError(f"must be True or False; got '{word}'")
    return word.lower()[0] in "ty1"


def parsed_by(parse: Callable[[str, str], float]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            return parse(text, "it")
        except ElasticError as error:
            raise argparse.ArgumentTypeError(str(error).rstrip(".")) from error

    return convert


def add_device(parser: argparse.ArgumentParser) -> Callable[..., Any]:
    """Returns the group's add_argument."""
    add = parser.add_argument_group("device").add_argument
    add("--profile_dir", metavar="DIR", help="default: ./profiles if it exists, else the user's cache folder")
    add("--device_name", metavar="NAME", help="this device's folder there (default: after the hardware)")
    add(
        "--watts", type=float, metavar="W", help="the power under load, read off a meter; replaces any sensor"
    )
    return add


def _size_or_auto(word: str) -> int | str:
    try:
        return word if word == "auto" else int(word)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a number of pixels or auto; got '{word}'") from None


def _add_model(parser: argparse.ArgumentParser, original: bool, trains: bool = False) -> None:
    add = parser.add_argument_group("model").add_argument
    add(
        "--model",
        "--model_name",
        default="resnet50",
        metavar="NAME",
        help=f"{', '.join(model_names() + ['auto'] * trains)}, a .keras file, or an earlier run's folder "
        "(default: resnet50)",
    )
    first = "keras" if original else "hub"
    add(
        "--weights",
        metavar="SOURCE",
        help=f"hub, keras, none or a file (default: {first}, where the model has it)",
    )
    add(
        "--input_size",
        type=_size_or_auto if trains else int,
        metavar="N",
        help=f"the side of the images in pixels{', or auto' * trains} (default: 224, or a model file's own)",
    )
    if trains:
        add(
            "--max_latency",
            type=parsed_by(parse_latency),
            metavar="TIME",
            help="the most that one image may take in LiteRT on this device, such as 20ms",
        )
    add(
        "--batch_size",
        type=int,
        metavar="N",
        help="default: 4; the fast recipe takes up to 32 for small images",
    )
    add(
        "--num_classes",
        type=int,
        metavar="N",
        help="never needed: the data decides, and profiles serve any count",
    )
    add(
        "--recipe",
        choices=("fast", "paper"),
        default="paper" if original else "fast",
        help="fast starts with one pass; paper is ElasticTrainer's (default: %(default)s)",
    )

    add = add_device(parser)
    add(
        "--kernels",
        choices=("measured", "stock"),
        default="measured",
        help="stock turns off the faster convolutions and fused updates (default: measured)",
    )
    add(
        "--memory_limit",
        type=parsed_by(parse_size),
        metavar="SIZE",
        help="plan to stay within this, such as 1.5GB (default: what is available)",
    )
    parser.set_defaults(original=original)


def add_profiling(parser: argparse.ArgumentParser, original: bool = False) -> None:
    _add_model(parser, original)
    parser.add_argument(
        "--samples", type=int, metavar="N", help="timings of each whole step; use 100 to compare boards"
    )


def add_data(parser: argparse.ArgumentParser, original: bool = False) -> Callable[..., Any]:
    """Returns the group's add_argument."""
    add = parser.add_argument_group("data").add_argument
    add(
        "--dataset",
        "--dataset_name",
        required=not original,
        default="caltech_birds2011",
        help="a folder, a zip or tar file, a CSV file, digits, or a tensorflow-datasets name"
        + " (default: %(default)s)" * original,
    )
    add(
        "--data_dir",
        metavar="DIR",
        help="a tensorflow-datasets directory, an extracted archive, or a CSV's images",
    )
    for role in ("path", "label", "split", "group"):
        or_none = ", or none" * (role in ("split", "group"))
        add(
            f"--{role}_column", metavar="TITLE", help=f"a table's column of {role}s: title or number{or_none}"
        )
    return add


def add_training(parser: argparse.ArgumentParser, original: bool = False) -> None:
    add = add_data(parser, original)
    add("--max_per_class", type=int, metavar="N", help="thin every split, for a quick run")
    add("--task", choices=TASK_NAMES, help="default: read from the data; numbers are classes")
    add(
        "--augment",
        choices=AUGMENTS,
        default="auto",
        help="altered views of the images (default: auto, those that keep the labels)",
    )
    add(
        "--balance",
        choices=BALANCES,
        default="auto",
        help="make every class count the same (default: auto, when they are very unequal)",
    )

    add = parser.add_argument_group("time").add_argument
    add(
        "--budget",
        type=parsed_by(parse_duration),
        metavar="TIME",
        help="a ceiling on training time, such as 90s, 10m or 2h",
    )
    add(
        "--energy_budget",
        type=parsed_by(parse_energy),
        metavar="ENERGY",
        help="a ceiling on training's energy, such as 5Wh; needs a power sensor or --watts",
    )
    add(
        "--rho",
        type=float,
        help=f"a ceiling as a share of full training's (default: fast makes one pass, paper {PAPER_RHO})",
    )

    _add_model(parser, original, trains=True)

    add = parser.add_argument_group("training").add_argument
    add(
        "--train_type",
        default=DEFAULT_SCHEME,
        metavar="SCHEME",
        help=f"{', '.join(SCHEMES)} (default: the first)",
    )
    add("--num_epochs", type=int, metavar="N", help="default: paper 12; fast plans them")
    add("--optimizer", choices=OPTIMIZERS, help="default: fast adam, paper sgd")
    add(
        "--learning_rate",
        type=float,
        metavar="RATE",
        help="default: by the weights; 1e-4 for Keras's with sgd",
    )
    add("--weight_decay", type=float, metavar="RATE", help="decoupled (default: fast 0, paper 5e-4)")
    add("--interval", type=float, default=4.0, metavar="EPOCHS", help="between selections (default: 4)")
    add("--interval_steps", type=int, metavar="N", help="steps between selections; overrides --interval")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add(
        "--cache_dir",
        metavar="DIR",
        help="for cached features (default: the run's folder)",
    )

    add = parser.add_argument_group("stopping and repeating").add_argument
    add(
        "--checkpoint_every",
        type=parsed_by(parse_duration),
        default=300.0,
        metavar="TIME",
        help="training time between checkpoints (default: 5m)",
    )
    add("--resume", action="store_true", help="carry on from the last checkpoint, if there is one")
    add("--plan", metavar="RUN", help="repeat that run's plan and selections, whatever the clock says")

    add = parser.add_argument_group("output").add_argument
    add(
        "--out",
        metavar="DIR",
        help="for the model, the result and the report" + " (default: runs/<run_name>)" * (not original),
    )
    add(
        "--run_name",
        metavar="NAME",
        help="TensorBoard logs go to logs/NAME/ (default: auto, the model and the time)",
    )
    words: dict[str, Any] = {
        "type": _truth,
        "nargs": "?",
        "const": True,
        "default": False,
        "metavar": "True|False",
    }
    add("--save_model", **words, help="write saved_models/<run_name>.keras")
    add("--save_txt", **words, help="write the hours and the accuracy to logs/<run_name>.txt")
    add(
        "--test_every",
        type=int,
        default=int(original),
        metavar="N",
        help="epochs between tests in the paper recipe; 0 tests only at the end (default: %(default)s)",
    )
