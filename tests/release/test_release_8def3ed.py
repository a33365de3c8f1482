"""What release 8def3ed wrote: a run with its predictions, and its default command, finished and killed.

That command named no model, and so trained ResNet50 at 224 px. Its large files are left out.
"""

import json
import shutil
from pathlib import Path

import pytest
from helpers import assert_same_predictions, run_json, train, write_digits

from elastic_keras import cli
from elastic_keras.runs.results import Run

STORED = Path(__file__).parents[1] / "fixtures" / "release_8def3ed"
PREDICTIONS = json.loads((STORED / "predictions.json").read_text())
OWN = ["--dataset", "digits", "--max_per_class", 12, "--model", STORED.parent / "small.keras"]
DEFAULT = ["--dataset", "digits", "--max_per_class", 3]


@pytest.fixture
def finished():
    write_digits(Path("photos"))
    return Run.open(shutil.copytree(STORED / "finished", "finished"))


def test_its_run_predicts_the_same_and_so_does_an_export(finished, capsys):
    assert_same_predictions(run_json(capsys, "predict", "finished", "photos"), PREDICTIONS)
    cli.main(["export", "finished", "--out", "model.tflite", "--unknown"])
    assert_same_predictions(run_json(capsys, "predict", "model.tflite", "photos"), PREDICTIONS, 1e-3)


def test_its_run_is_updated_and_reported(finished, capsys):
    cli.main(["update", "finished", "--dataset", "photos", "--out", "more"])
    assert Run.open("more").result.train_examples > finished.result.train_examples
    scores = run_json(capsys, "evaluate", "more", "--dataset", "digits")
    assert scores["accuracy"] > 0.7
    cli.main(["report", "finished"])
    assert "85.0%" in Path("finished/report.html").read_text()


def test_its_run_counts_as_finished_and_gives_its_plan(finished, capsys):
    train(*OWN, "--out", "finished", "--resume")
    assert "already finished" in capsys.readouterr().err
    train(*OWN, "--plan", "finished", "--out", "again")
    again = Run.open("again").result
    assert [depth.weight for depth in again.depths] == [depth.weight for depth in finished.result.depths]
    assert again.test.metrics["accuracy"] == pytest.approx(finished.result.test.metrics["accuracy"], abs=0.03)


def assert_ends_like_the_default_run(folder):
    ours, theirs = Run.open(folder), Run.open(STORED / "default")
    assert (ours.settings.model, ours.settings.input_size) == ("resnet50", 224)
    assert ours.result.test.examples == theirs.result.test.examples
    assert ours.result.test.metrics["accuracy"] > theirs.result.test.metrics["accuracy"] - 0.1


@pytest.mark.slow
def test_its_default_command_goes_on_with_its_default_model(hub, capsys):
    hub("resnet50")
    shutil.copytree(STORED / "default_killed", "runs/killed")
    train(*DEFAULT, "--resume")
    assert "Resuming" in capsys.readouterr().err
    assert_ends_like_the_default_run("runs/killed")
    train(*DEFAULT, "--out", "runs/killed", "--resume")
    assert "already finished" in capsys.readouterr().err
    train(*DEFAULT, "--plan", STORED / "default", "--out", "planned")
    assert_ends_like_the_default_run("planned")
