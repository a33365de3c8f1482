"""The model and the size that a run chooses for itself, and what a budget buys."""

import json
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from helpers import fails, train, weights_of
from keras import layers
from PIL import Image

from elastic_keras import ElasticError
from elastic_keras.backbones import build, records
from elastic_keras.cli import flags
from elastic_keras.common import clock
from elastic_keras.device import memory
from elastic_keras.features import passes
from elastic_keras.networks.in_keras import KerasNetwork
from elastic_keras.planning import estimates
from elastic_keras.recipes import local, problem, upgrades
from elastic_keras.recipes.leeway import first_side
from elastic_keras.recipes.options import Options
from elastic_keras.runs import identity, settings
from elastic_keras.runs.results import read_result
from elastic_keras.session.session import Session

pytestmark = pytest.mark.usefixtures("instant_profile")

EFFORTS = {"blind": 1, "sharp": 4, "sharper": 8}


def parsed(words):
    parser = flags.Parser()
    flags.add_training(parser)
    return settings.Settings.from_flags(vars(parser.parse_args(["--dataset", "d", *words.split()])))


@pytest.mark.parametrize(
    ("words", "model", "size"),
    [
        ("", None, None),
        ("--budget 1m --weights hub", None, None),
        ("--input_size 96", None, 96),
        ("--model auto", None, 224),
        ("--model resnet18", "resnet18", 224),
        ("--model resnet18 --input_size auto", "resnet18", None),
        ("--recipe paper", "resnet50", 224),
        ("--train_type full_training", "resnet50", 224),
        ("--weights keras", "resnet50", 224),
    ],
)
def test_what_the_flags_leave_to_the_run(words, model, size):
    found = parsed(words)
    assert (None if found.auto_model else found.model) == model
    assert (None if found.auto_size else found.input_size) == size


def test_a_run_with_the_earlier_default_resumes_under_the_same_command_and_another_does_not():
    assert identity.setting_differences(parsed("--model resnet50").recorded(), parsed("")) == []
    assert identity.setting_differences(parsed("--model resnet18").recorded(), parsed("")) == [
        "--model was resnet18, is now auto"
    ]
    assert identity.setting_differences(parsed("").recorded(), parsed("--input_size 224")) == [
        "--input_size was auto, is now 224"
    ]


@pytest.mark.parametrize(("photo", "side"), [(8, 64), (64, 128), (100, 160), (160, 160), (3000, 224)])
def test_the_first_size_follows_the_photos(photo, side):
    assert first_side("mobilenetv3_large", photo, 1000, Options()) == side


def test_a_short_budget_or_latency_lowers_the_first_size(monkeypatch):
    monkeypatch.setattr(estimates, "forward_seconds", lambda billions: billions)
    at_128 = records.find_record("resnet18", None).effort * (128 / 224) ** 2
    assert first_side("resnet18", 500, 100, Options(budget=2.1 * 100 * at_128)) == 128
    assert first_side("resnet18", 500, 100, Options(max_latency=1.1 * at_128)) == 128
    assert first_side("resnet18", 500, 100, Options(budget=0.001)) == 64


def features(x, model):
    """'blind' sees only the mean colour. 'sharp' sees one small patch, at the size it is given."""
    x = layers.AveragePooling2D(x.shape[1])(x) if model == "blind" else x[:, 8:16, 8:16]
    x = layers.Conv2D(24, 2, padding="same", activation="relu")(x)
    return layers.GlobalAveragePooling2D()(layers.Conv2D(24, 2, padding="same", activation="relu")(x))


def write_lines(folder, side, width, count):
    """Two classes: lines across and lines down, of that width, in noise."""
    rng = np.random.default_rng(0)
    lines = np.tile(np.arange(side) // width % 2 - 0.5, (side, 1))
    for number in range(count):
        pattern = lines.T if number % 2 else lines
        pixels = 128 + 50 * pattern + 25 * rng.normal(size=(side // 8, side // 8)).repeat(8, 0).repeat(8, 1)
        (folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(folder / "ab"[number % 2] / f"{number}.png")
    return folder


@pytest.fixture
def contestants(monkeypatch):
    """An image takes 'blind' a tenth of a second at 64 pixels. Nothing else takes any time."""
    made = [
        records.Record(
            name, "hub", name, (128,) * 3, (40,) * 3, 0.01, 0.01, architecture=__name__, effort=effort
        )
        for name, effort in EFFORTS.items()
    ]
    monkeypatch.setattr(records, "RECORDS", [*records.RECORDS, *made])
    monkeypatch.setattr(settings, "MOBILE_MODEL", "blind")
    monkeypatch.setattr(upgrades, "LARGER_MODELS", ("sharp",))
    monkeypatch.setattr(local.ThisDevice, "_reason_against_rounds", lambda _: "no")
    time = SimpleNamespace(now=0.0)
    time.perf_counter = lambda: time.now
    extractor = KerasNetwork.extractor
    run = passes.Pass.__call__

    def with_its_cost(network, *arguments):
        found = extractor(network, *arguments)
        through = found.through

        def costly(depths=None):
            running = through(depths)
            running.effort = network.record.effort
            return running

        found.through = costly
        return found

    def slow(self, x):
        time.now += len(x) / 10 * getattr(self, "effort", 0) * (x.shape[1] / 64) ** 2
        return run(self, x)

    monkeypatch.setattr(KerasNetwork, "extractor", with_its_cost)
    monkeypatch.setattr(passes.Pass, "__call__", slow)
    for module in (clock, passes):
        monkeypatch.setattr(module, "time", time)
    return ["--weights", "none", "--augment", "none"]


@pytest.fixture
def coarse(contestants):
    return [*contestants, "--dataset", write_lines(Path("lines"), 32, 1, 400), "--input_size", 64]


def test_a_budget_buys_a_larger_model_only_if_its_pass_fits(coarse):
    train(*coarse, "--budget", 100, "--out", "short")
    train(*coarse, "--budget", 300, "--out", "long")
    short = read_result(Path("short"))
    long = read_result(Path("long"))
    assert (short["settings"]["model"], short["candidates"]) == ("blind", [])
    assert long["settings"]["model"] == "sharp"
    assert [(rung["name"], rung["kept"]) for rung in long["rungs"]][1:] == [("sharp at 64 px", True)]
    assert short["test_accuracy"] < 0.75 and long["test_accuracy"] > 0.95
    assert short["train_seconds"] <= 100 and long["train_seconds"] <= 300
    assert long["train_examples"] == short["train_examples"] and not long["warnings"]

    train(*coarse, "--budget", 300, "--out", "long", "--resume")
    train(*coarse, "--budget", 1, "--plan", "long", "--out", "again")
    assert weights_of("again") == weights_of("long")
    train(*coarse, "--model", "blind", "--plan", "long", "--out", "from-its-start")
    assert weights_of("from-its-start") == weights_of("long")


@pytest.mark.parametrize(
    ("losses", "budget", "passes"),
    [
        ({"blind": 1, "sharp": 1.05}, 215, ["sharp"]),
        ({"blind": 1, "sharp": 1.2}, 215, []),
        ({"blind": 1, "sharp": 1.05}, 300, []),  # rounds could use that time
        ({"blind": 1, "sharp": 0.5, "sharper": 0.52}, 540, ["sharp", "sharper"]),
        ({"blind": 1, "sharp": 0.5, "sharper": 0.52}, 430, ["sharper"]),
    ],
)
def test_time_that_would_go_unspent_gives_a_close_runner_up_a_pass(
    coarse, monkeypatch, losses, budget, passes
):
    """The passes take about 34, 136 and 272 seconds, and the trials a fifth of that. Rounds need six
    passes.
    """
    measured = upgrades.Upgrades._loss
    monkeypatch.setattr(upgrades.Upgrades, "_loss", lambda self, b: measured(self, b) and losses[b.model])
    monkeypatch.setattr(upgrades.Upgrades, "_is_wanted", lambda _: True)
    monkeypatch.setattr(upgrades, "LARGER_MODELS", tuple(losses)[1:])
    monkeypatch.setattr(problem, "PILOT", 64)
    monkeypatch.setattr("elastic_keras.recipes.budget._ROUND_PASSES", 5)
    train(*coarse, "--budget", budget, "--out", "run")
    result = read_result(Path("run"))
    assert [trial["model"] for trial in result["candidates"]] == list(losses)
    assert [rung["name"].split()[0] for rung in result["rungs"][1:]] == passes
    assert result["train_seconds"] <= budget and (result["test_accuracy"] > 0.95) == bool(passes)


def test_the_check_of_mirroring_is_not_begun_where_it_would_overrun_the_budget(contestants):
    """The pass takes five seconds, and a view as many, but the check takes ten."""
    data = write_lines(Path("lines"), 32, 1, 60)
    words = ["--dataset", data, "--model", "blind", "--input_size", 64, "--weights", "none"]
    train(*words, "--budget", 12, "--out", "run")
    assert read_result(Path("run"))["train_seconds"] <= 12


def test_a_named_model_no_budget_and_little_memory_each_rule_out_a_larger_one(coarse):
    train(*coarse, "--budget", 300, "--memory_limit", f"{memory.used() // 10**6 + 1000}MB", "--out", "small")
    train(*coarse, "--model", "blind", "--budget", 300, "--out", "named")
    train(*coarse, "--out", "unasked")
    for run in ("small", "named", "unasked"):
        assert [rung["name"] for rung in read_result(Path(run))["rungs"]] == ["one pass"]


@pytest.mark.parametrize("stop_at", [60, 130, "testing"])
def test_a_run_stopped_in_an_upgrade_ends_with_the_same_model(coarse, stop_at, monkeypatch, capsys):
    words = [*coarse, "--budget", 400]
    train(*words, "--out", "whole")
    safe_point = Session.safe_point
    save = Session.save

    def stopping(session):
        session.stop_signal = 2 if stop_at != "testing" and session.clock() > stop_at else None
        safe_point(session)

    def stopping_at_the_end(session, phase="checkpoints"):
        session.stop_signal = 2 if phase == stop_at else session.stop_signal
        save(session, phase)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Session, "safe_point", stopping)
        patch.setattr(Session, "save", stopping_at_the_end)
        train(*words, "--out", "cut")
    train(*words, "--out", "cut", "--resume")
    assert "Resuming" in capsys.readouterr().err
    assert weights_of("cut") == weights_of("whole")


def test_fine_detail_gets_more_pixels_without_a_budget(contestants, monkeypatch):
    """Lines of one pixel in 320 are lost at the first size."""
    monkeypatch.setattr("elastic_keras.runs.run.first_side", lambda *_: 160)
    monkeypatch.setattr(upgrades, "SIDES", (160, 320))
    data = write_lines(Path("lines"), 320, 1, 120)
    train(*contestants, "--dataset", data, "--model", "sharp", "--input_size", "auto", "--out", "run")
    result = json.loads(Path("run/result.json").read_text())
    assert [trial["input_size"] for trial in result["candidates"]] == [160, 320]
    assert result["settings"]["input_size"] == 320 and result["test_accuracy"] > 0.95
    assert keras.models.load_model("run/model.keras").input_shape == (None, 320, 320, 3)


def test_a_larger_model_that_cannot_be_fetched_is_left_out(coarse, monkeypatch, capsys):
    missing = ["sharp"]
    build_classifier = build.build_classifier

    def fetching(record, *arguments):
        if record.model in missing:
            raise ElasticError(f"Could not download {record.location}")
        return build_classifier(record, *arguments)

    monkeypatch.setattr(build, "build_classifier", fetching)
    train(*coarse, "--budget", 300, "--out", "run")
    result = read_result(Path("run"))
    assert result["settings"]["model"] == "blind" and "sharp at 64 px is left out" in result["warnings"][0]
    missing.append("blind")
    assert "Could not download" in fails(capsys, lambda argv: train(*argv), *coarse)
