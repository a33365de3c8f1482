"""Write a small file of each of today's formats into a new folder, for tests/fixtures.

    PYTHONPATH=tests:tests/federation python tests/release/write_fixtures.py FOLDER

A release that changes a format adds such a folder, and keeps the earlier ones as they are.
"""

import contextlib
import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import boards
from helpers import write_digits, write_stripes

from elastic_keras import cli
from elastic_keras.engine.loop import Loop
from elastic_keras.federation import wire

MODEL = Path(__file__).resolve().parents[1] / "fixtures" / "small.keras"
TRAIN = (
    "train --dataset digits --max_per_class 12 --model own.keras --profile_dir profiles --device_name board"
)


def command(words, printed=os.devnull):
    with open(printed, "w") as file, contextlib.redirect_stdout(file):
        cli.main(words.split())


def write_run(folder):
    write_digits(Path("photos"))
    command(f"{TRAIN} --out run")
    command("predict run photos --format json", folder / "predictions.json")
    command("evaluate run --dataset photos --format json", folder / "evaluation.json")
    shutil.copytree("run", folder / "run", ignore=shutil.ignore_patterns("*.html"))

    command("export run --out export/model.tflite --unknown")
    about = Path("export/model.about.json")
    about.write_text(json.dumps(json.loads(about.read_text()) | {"run": "/moved/run"}))
    shutil.copytree("export", folder / "export")


def write_checkpoint(folder):
    """From inside the first round."""
    step = Loop.step

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGTERM)
        return step(*arguments)

    with mock.patch.object(Loop, "step", interrupted), contextlib.suppress(SystemExit):
        command(f"{TRAIN} --budget 1h --num_epochs 2 --out killed")
    shutil.copytree("killed", folder / "killed", ignore=shutil.ignore_patterns("cached-features"))


def write_messages(folder):
    """All that passes between a server and its one board, in order."""
    write = wire.write
    (folder / "messages").mkdir()

    def copied(path, message):
        number = len(list((folder / "messages").iterdir()))
        write(folder / "messages" / f"{number:02}-{type(message).__name__.lower()}.safetensors", message)
        return write(path, message)

    _, members = boards.dealt(write_stripes(Path("stripes")), 1)
    with mock.patch.object(wire, "write", copied):
        boards.federate(members, out="federated", device_name="server")


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        shutil.copy(MODEL, "own.keras")
        write_run(target)
        write_checkpoint(target)
        write_messages(target)
