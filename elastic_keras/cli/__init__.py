"""The commands: parse, call, print. The only place that exits."""

from collections.abc import Sequence

from elastic_keras import __version__
from elastic_keras.cli import (
    bench,
    doctor,
    evaluate,
    export,
    federate,
    flags,
    fleet,
    predict,
    profile,
    report,
    teach,
    train,
    update,
    watch,
)
from elastic_keras.cli.guard import guarded

# Each module has `add_flags(parser)` and `command(given)`.
_COMMANDS = {
    "train": (train, "Fine-tune a pretrained model on a set of images."),
    "profile": (profile, "Measure a model's training step on this device."),
    "update": (update, "Add photos or classes to a run, without its old photos."),
    "evaluate": (evaluate, "Score a run or an export on labelled images."),
    "predict": (predict, "Give the answers of a run or an export for images."),
    "teach": (teach, "Label photos in a browser, with a model that learns from each label."),
    "watch": (watch, "Run a model on a camera, a stream, a video or a folder."),
    "export": (export, "Convert a run's model for deployment, and check it."),
    "report": (report, "Write one HTML page about one or more runs."),
    "federate": (federate, "Train one model on the photos of many boards."),
    "fleet": (fleet, "Compare or pool the profiles of several boards."),
    "bench": (bench, "Benchmark this device from loading to serving."),
    "doctor": (doctor, "Check this device and this installation."),
}


def main(argv: Sequence[str] | None = None) -> None:
    """`elastic-keras`."""
    parser = flags.Parser("elastic-keras", description="Fine-tune a Keras model within a time budget.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subcommands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, (module, summary) in _COMMANDS.items():
        subparser = subcommands.add_parser(name, help=summary, description=summary)
        module.add_flags(subparser)
        subparser.set_defaults(command=module.command)
    arguments = vars(parser.parse_args(argv))
    guarded(lambda: arguments["command"](arguments))


def original_main(argv: Sequence[str] | None = None) -> None:
    """`main.py`."""
    summary = "Train with ElasticTrainer's recipe, flags and defaults."
    parser = flags.Parser("main.py", description=f"{summary} {train.WHEN_TRAIN_IS_WANTED}")
    flags.add_training(parser, original=True)
    arguments = vars(parser.parse_args(argv))
    guarded(lambda: train.command(arguments))


def original_profiler(argv: Sequence[str] | None = None) -> None:
    """`profiler.py`."""
    parser = flags.Parser("profiler.py", description="Measure a model on this device, for main.py.")
    profile.add_flags(parser, original=True)
    arguments = vars(parser.parse_args(argv))
    guarded(lambda: profile.command(arguments))
