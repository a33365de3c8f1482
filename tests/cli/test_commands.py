"""The commands as a user types them, on a stand-in profile so that they are quick."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import fails, write_images
from PIL import Image
from results import read_result
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from elastic_keras import cli
from elastic_keras.cli import flags
from elastic_keras.planning import profiles
from elastic_keras.runs.settings import Settings

TINY = ["--model", "resnet18", "--weights", "none", "--input-size", "32", "--profile_dir", "profiles"]


@pytest.fixture
def photos(tmp_path, instant_profile):
    return str(write_images(tmp_path / "photos", 12))


def test_train_writes_a_model_that_loads_without_us_and_a_result(photos, capsys):
    Path(photos, "red", "broken.jpg").write_bytes(b"\xff\xd8 not a photo")
    cli.main(["train", "--dataset", photos, *TINY, "--out", "run"])
    result, printed = read_result(Path("run")), capsys.readouterr()
    assert (
        printed.err.index("Plan:") < printed.err.index("Features") and "Skipped 1 unreadable" in printed.err
    )
    assert "Test accuracy  100.0%" in printed.out
    assert result["class_names"] == ["blue", "red"] and result["settings"]["resize"] == "bilinear"
    assert result["train_examples"] + result["validation_examples"] + result["test_examples"] == 24
    assert [Path(name).name for name in result["skipped_files"]] == ["broken.jpg"]
    assert (
        result["yardstick_estimated"]
        and "which was estimated" in printed.out
        and not Path("profiles").exists()
    )

    model = keras.models.load_model("run/model.keras")
    assert all(type(op).__module__.startswith("keras.") for op in model.operations)
    pixels = np.stack([Image.open(f"{photos}/{name}/0.png") for name in ("blue", "red")]).astype("float32")
    assert np.argmax(model(pixels), axis=1).tolist() == [0, 1]
    assert "earlier run" in fails(capsys, cli.main, "train", "--dataset", photos, *TINY, "--out", "run")


def test_main_writes_the_originals_files(photos, capsys):
    more = [
        "--num_epochs",
        "2",
        "--num_classes",
        "200",
        "--run_name",
        "r",
        "--save_txt",
        "True",
        "--save_model",
        "true",
    ]
    cli.original_main(["--dataset_name", photos, *TINY, *more, "--interval", "1", "--rho", "0.5"])
    assert "the data has 2 classes" in capsys.readouterr().err
    result = read_result(Path("logs/r"))
    epoch = math.ceil(result["train_examples"] / 4)
    assert [s["step"] for s in result["selections"] if s["reason"] == "importance"] == [0, epoch]
    assert result["validation_examples"] == 0 and result["history"][-1]["learning_rate"] == pytest.approx(0)
    hours, percent = map(float, Path("logs/r.txt").read_text().splitlines())
    assert (hours * 3600, percent) == pytest.approx(
        (result["train_seconds"], 100 * result["history"][-1]["test_accuracy"])
    )
    assert keras.models.load_model("saved_models/r.keras").output_shape == (None, 2)

    events = EventAccumulator("logs/r", {"tensors": 0}).Reload()
    for tag in (
        "train/accuracy",
        "train/classification_loss",
        "test/accuracy",
        "test/classification_loss",
        "train/learning_rate",
    ):
        assert [event.step for event in events.Tensors(tag)] == [1, 2]


def test_the_originals_defaults():
    parser = flags.Parser()
    flags.add_training(parser, original=True)
    settings = Settings.from_flags(vars(parser.parse_args(["--save_model", "false"])))
    assert (settings.dataset, settings.model, settings.recipe) == ("caltech_birds2011", "resnet50", "paper")
    assert (settings.record.source, settings.record.sgd_rate, settings.training_batch_size(1)) == (
        "keras",
        1e-4,
        4,
    )
    assert (settings.input_size, settings.interval, settings.save_model) == (224, 4, False)


def test_training_uses_what_the_profile_command_wrote(photos, capsys):
    cli.main(["profile", *TINY, "--device_name", "Bench 1"])
    [path] = Path("profiles/bench-1").glob("*.json")
    assert profiles.load(path).conditions.batch_size == 32
    path.write_text(path.read_text()[:500])
    error = fails(capsys, cli.main, "train", "--dataset", photos, *TINY, "--device_name", "Bench 1")
    assert f"{path} is damaged" in error and not Path("runs").exists()


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["--model", "resnet5"], "Did you mean 'resnet50'"),
        (["--rho", "0"], "(0, 1]"),
        (["--rho", "nan"], "(0, 1]"),
        (["--budget", "soon"], "90s"),
        (["--energy_budget", "1Wh", "--recipe", "paper"], "fast recipe"),
        (["--train_type", "ful_training"], "Did you mean 'full_training'"),
        (["--weights", "missing.safetensors"], "not a file"),
        (["--model", "vgg16", "--weights", "hub"], "--weights keras"),
        (["--batch_size", "0"], "positive whole number"),
        (["--save_txt", "maybe"], "True or False"),
        (["--data_dir", "nowhere"], "not a folder"),
        ([*TINY, "--budget", "0.01s"], "shortest that works"),
        ([*TINY, "--train_type", "full_training", "--learning_rate", "1e20"], "Lower the learning rate"),
    ],
)
def test_bad_input_gets_one_message(photos, capsys, argv, message):
    assert message in fails(capsys, cli.main, "train", "--dataset", photos, *argv)


def test_start_up_is_quiet():
    script = Path(__file__).parents[2] / "train.py"
    environment = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    done = subprocess.run(
        [sys.executable, script, "--dataset", "./absent"], capture_output=True, text=True, env=environment
    )
    assert (
        done.returncode == 1
        and done.stderr.startswith("error: Unknown data set")
        and done.stderr.count("\n") == 1
    )


@pytest.mark.slow
def test_real_weights_learn_real_images(shared_data, hub, tmp_path):
    hub("resnet18")
    data = [
        "--dataset",
        "oxford_iiit_pet",
        "--data_dir",
        str(shared_data / "oxford_iiit_pet"),
        "--max_per_class",
        "8",
    ]
    cli.main(
        [
            "train",
            *data,
            "--model",
            "resnet18",
            "--input_size",
            "160",
            "--batch_size",
            "4",
            "--rho",
            "0.001",
            "--out",
            "run",
        ]
    )
    assert json.loads(Path("run/result.json").read_text())["test_accuracy"] > 0.7
