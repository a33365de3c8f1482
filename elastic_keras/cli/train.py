"""`train`: fine-tune a pretrained model on a set of images."""

import argparse
from pathlib import Path
from typing import Any

from elastic_keras.cli import flags
from elastic_keras.runs.results import RESULT
from elastic_keras.runs.settings import Settings

WHEN_MAIN_IS_WANTED = (
    "This is the quick way to a model for your own photos. To repeat the ElasticTrainer paper's method with "
    "its own defaults and files, use main.py in this project's repository."
)
WHEN_TRAIN_IS_WANTED = (
    "This is for repeating the paper's method. To get a good model for your own photos in far less time, "
    "use 'python train.py', which is the same as 'elastic-keras train'."
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.description = f"{parser.description or ''} {WHEN_MAIN_IS_WANTED}"
    flags.add_training(parser)


def command(given: dict[str, Any]) -> None:
    from elastic_keras.teach.notes import Notes

    notes = Notes() if given["original"] else Notes.beside(Path(given["dataset"]).expanduser())
    unstated = {name: value for name, value in notes.flags(given["task"]).items() if given[name] is None}
    train_and_summarise(Settings.from_flags(given | unstated), Path())


def train_and_summarise(settings: Settings, root: Path) -> None:
    """`root` gets the folders runs/, logs/ and saved_models/."""
    from elastic_keras.cli.summary import summarise
    from elastic_keras.device import memory
    from elastic_keras.runs.finished import reopen
    from elastic_keras.runs.folder import claimed, plan_outputs

    outputs = plan_outputs(settings, root)
    with claimed(outputs, settings):
        if (outputs.folder / RESULT).exists():
            finished = reopen(settings, outputs)
        else:
            memory.keep_freed()  # before any thread has a heap of its own
            from elastic_keras.runs.run import run

            finished = run(settings, outputs)
    summarise(finished, outputs.models)
