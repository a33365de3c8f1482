"""Inspection from the command line, on real parts at a small size."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import fails, run_json, train
from PIL import Image
from sklearn.metrics import roc_auc_score

from elastic_keras import cli
from elastic_keras.recipes.places import batches
from elastic_keras.session.session import Session

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.ElasticWarning")
SMALL = "--input_size", 96


def result_of(run):
    return json.loads(Path(run, "result.json").read_text())


@pytest.fixture
def bottles(shared_data, hub):
    """They are made twice as wide as they are high."""
    hub("mobilenetv3_large")
    for folder, count in {"train/good": 36, "test/good": 8, "test/broken_large": 8}.items():
        Path("d", folder).mkdir(parents=True)
        for file in sorted((shared_data / "bottle" / folder).iterdir())[:count]:
            Image.open(file).resize((192, 96)).save(Path("d", folder, file.name))
    return Path("d")


def test_a_run_is_what_stock_keras_computes_and_its_threshold_can_move(bottles, capsys):
    train("--dataset", bottles, *SMALL, "--out", "run")
    result = result_of("run")
    assert (result["task"], result["normal"], result["settings"]["input_shape"]) == (
        "anomaly",
        "good",
        [64, 128],
    )
    files = sorted(bottles.glob("test/*/*"))
    pixels = [Image.open(file).resize((128, 64), Image.Resampling.BILINEAR) for file in files]
    scores = np.array(keras.models.load_model("run/model.keras")(np.float32(pixels))["score"])[:, 0]
    is_fault = np.array([file.parent.name != "good" for file in files])
    [threshold] = result["thresholds"]
    assert result["test_auroc"] == roc_auc_score(is_fault, scores) > 0.9
    assert result["test_miss_rate"] == np.mean(scores[is_fault] <= threshold)
    assert result["test_false_alarm_rate"] == np.mean(scores[~is_fault] > threshold)

    shutil.rmtree(bottles / "train")
    update = "update", "run", "--false_alarms", "80%", "--out", "loose"
    code = f"import sys; from elastic_keras import cli; cli.main({update}); assert 'keras' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    [lower] = result_of("loose")["thresholds"]
    answers = run_json(capsys, "predict", "loose", *files)["predictions"]
    np.testing.assert_allclose([answer["fault_score"] for answer in answers], scores, atol=0.02, rtol=1e-3)
    assert (
        [answer["fault"] for answer in answers] == (scores > lower).tolist() != (scores > threshold).tolist()
    )
    assert "needs known faults" in fails(
        capsys, cli.main, "update", "run", "--miss_rate", "5%", "--out", "no"
    )

    (bottles / "test/broken_large").rename(bottles / "test/a new kind")
    (bottles / "test/good").rename(bottles / "test/as new")
    evaluation = run_json(capsys, "evaluate", "run", "--dataset", bottles / "test", "--normal", "as new")
    assert (evaluation["examples"], evaluation["auroc"]) == (16, result["test_auroc"])


def test_an_update_mends_a_false_alarm_and_learns_faults(bottles, shared_data, capsys):
    train("--dataset", bottles, *SMALL, "--max_latency", "0.001ms", "--out", "run")
    assert any("more than --max_latency" in text for text in result_of("run")["warnings"])
    shutil.rmtree(bottles / "train")
    Path("more/good").mkdir(parents=True)
    stickered = Image.open(shared_data / "bottle/train/good/100.jpg")
    stickered.paste("red", (60, 60, 200, 200))
    stickered.save("more/good/sticker.png")
    shutil.copytree(shared_data / "bottle/test/contamination", "more/dirt")
    assert run_json(capsys, "predict", "run", "more/good")["predictions"][0]["fault"]

    cli.main(["update", "run", "--dataset", "more", "--out", "mended"])
    [sticker, *broken] = run_json(capsys, "predict", "mended", "more/good", "d/test/broken_large")[
        "predictions"
    ]
    assert (sticker["fault"], sticker["top"][0]["class"]) == (False, "good")
    assert sum(answer["fault"] for answer in broken) >= 6
    assert result_of("mended")["class_names"] == ["broken_large", "good", "dirt"]


def test_a_suspect_is_learnt_only_on_its_own_and_a_faults_label_can_be_corrected(
    bottles, shared_data, capsys
):
    def raises_alarm(run):
        return run_json(capsys, "predict", run, "sticker.png")["predictions"][0]["fault"]

    def updated(run, folder, out):
        Path(folder).mkdir(parents=True, exist_ok=True)
        shutil.copy("sticker.png", folder)
        cli.main(["update", run, "--dataset", folder, "--out", out])
        return out

    stickered = Image.open(shared_data / "bottle/train/good/100.jpg")
    stickered.paste("red", (60, 60, 300, 300))
    stickered.save("sticker.png")
    shutil.copy("sticker.png", bottles / "train/good")
    train("--dataset", bottles, *SMALL, "--out", "run")
    shutil.copy(shared_data / "bottle/train/good/101.jpg", bottles / "train/good")
    assert raises_alarm(updated("run", "d/train/good", "whole"))
    assert any("still not learnt from" in text for text in result_of("whole")["warnings"])

    capsys.readouterr()
    alone = updated("whole", "more/OK", "alone")
    assert "Data: good parts (good)," in "".join(capsys.readouterr())
    assert not raises_alarm(alone)
    assert raises_alarm(updated("whole", "more/dent", "as a fault"))
    assert not raises_alarm(updated("as a fault", "more/OK", "and back"))


def test_a_stopped_run_resumes_to_the_same_model(bottles, monkeypatch):
    monkeypatch.setattr(batches, "_MOST_IN_A_BATCH", 16)
    train("--dataset", bottles, *SMALL, "--out", "whole")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Session, "check_memory", lambda session: setattr(session, "stop_signal", 15))
        train("--dataset", bottles, *SMALL, "--out", "cut")
    assert not Path("cut/result.json").exists()
    train("--dataset", bottles, *SMALL, "--out", "cut", "--resume")
    for field in ("thresholds", "test_loss", "train_examples"):
        assert result_of("cut")[field] == result_of("whole")[field]


def test_a_budget_ends_the_pass(bottles, a_second_per_batch):
    train("--dataset", bottles, *SMALL, "--budget", "4s", "--out", "run")
    result = result_of("run")
    assert 16 <= result["train_examples"] < 36
    assert result["train_seconds"] <= 4
    assert any("Time ran out" in text for text in result["warnings"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--miss_rate", "5%"], "needs known faults"),
        (["--miss_rate", "5%", "--false_alarms", "5%"], "Give one of them"),
        (["--max_per_class", 2], "at least 3"),
        (["--recipe", "paper"], "needs the fast recipe"),
    ],
)
def test_refusals(bottles, capsys, flags, words):
    assert words in fails(capsys, cli.main, "train", "--dataset", bottles, *SMALL, *flags)
