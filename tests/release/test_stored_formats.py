"""A file of each format of version 0.2.0 opens, and means what it meant. Its write_fixtures.py wrote them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same_predictions, run_json, train, write_digits

from elastic_keras import cli
from elastic_keras.data.known import TEST
from elastic_keras.runs.head_file import HeadFile
from elastic_keras.runs.images import known_images
from elastic_keras.runs.results import Run
from elastic_keras.session.checkpoints import Checkpoints

STORED = Path(__file__).parents[1] / "fixtures" / "release_0.2.0"
FLAGS = ["--dataset", "digits", "--max_per_class", 12, "--model", "own.keras"]


@pytest.fixture(autouse=True)
def _as_it_was_then():
    shutil.copy(STORED.parent / "small.keras", "own.keras")
    shutil.copytree(STORED / "run", "run")
    write_digits(Path("photos"))


def stored(name):
    return json.loads((STORED / name).read_text())


def test_result_6_keeps_every_field_and_its_plan_is_repeated(capsys):
    fields = stored("run/result.json")
    assert fields.pop("format_version") == 6
    found = Run.open("run").result.as_fields()
    assert set(fields) <= set(found) and found["test_accuracy"] == fields["test_accuracy"]
    assert_same_predictions(run_json(capsys, "predict", "run", "photos"), stored("predictions.json"))
    train(*FLAGS, "--plan", "run", "--out", "again")
    assert_same_predictions(run_json(capsys, "predict", "again", "photos"), stored("predictions.json"), 0.01)


def test_head_2_and_images_1_carry_an_update():
    run = Run.open("run")
    assert len(HeadFile.read(run).statistics.labels) == run.result.train_examples == 120
    assert len(known_images(run).having(TEST)) == run.result.test.examples == 120
    cli.main(["update", "run", "--dataset", "photos", "--out", "more"])
    more = Run.open("more").result
    assert more.train_examples > 120 and more.test.metrics["accuracy"] > 0.75


def test_about_2_lets_an_export_answer_as_its_run_did(capsys):
    assert stored("export/model.about.json")["format_version"] == 2
    found = run_json(capsys, "predict", STORED / "export" / "model.tflite", "photos")
    assert_same_predictions(found, stored("predictions.json"), 1e-3)


def test_evaluation_2_keeps_its_fields(capsys):
    expected = stored("evaluation.json")
    found = run_json(capsys, "evaluate", "run", "--dataset", "photos")
    assert expected["format_version"] == 2 and set(expected) <= set(found)
    for name in ("accuracy", "examples", "confusion", "class_names", "seen_examples"):
        assert found[name] == expected[name]


def test_checkpoint_4_goes_on_from_inside_its_round(instant_profile, capsys):
    shutil.copytree(STORED / "killed", "killed")
    assert Checkpoints(Path("killed/checkpoints")).read().version == 4
    train(*FLAGS, "--budget", "1h", "--num_epochs", 2, "--out", "killed", "--resume")
    printed, resumed = capsys.readouterr().err, Run.open("killed").result
    assert "Resuming" in printed and "One pass:" not in printed
    first = stored("run/result.json")["rungs"][0]
    assert np.isclose(resumed.rungs[0].estimated_accuracy, first["estimated_accuracy"])
    assert resumed.rounds[0].steps > 1
