"""Write a small file of each format that has changed into a new folder, for tests/fixtures.

    PYTHONPATH=tests python tests/release/write_fixtures.py FOLDER

A release that changes a format adds such a folder, and keeps the earlier ones as they are.
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import keras
import plates

from elastic_keras import cli


def command(words, printed=os.devnull):
    with open(printed, "w") as file, contextlib.redirect_stdout(file):
        cli.main(words.split())


def write_run(folder, flags, photos):
    """With its export, and its answers for the `photos`."""
    folder.mkdir()
    command(f"train {flags} --model own.keras --device_name board --out run")
    command(f"predict run {photos} --format json", folder / "predictions.json")
    shutil.copytree("run", folder / "run", ignore=shutil.ignore_patterns("*.html"))

    command("export run --out export/model.tflite")
    about = Path("export/model.about.json")
    about.write_text(json.dumps(json.loads(about.read_text()) | {"run": "/moved/run"}))
    shutil.copytree("export", folder / "export")


def write_inspection(folder):
    keras.utils.set_random_seed(0)
    plates.backbone().save("own.keras")
    plates.write("data/train/good", plates.plates(20, 0))
    plates.write("data/test/good", plates.plates(2, 1))
    plates.write("data/test/burn", plates.plates(2, 2, "burn"))
    write_run(folder, "--dataset data --crop 0,0,96,60", "data/test")


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_inspection(target / "inspection")
