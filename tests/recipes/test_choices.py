"""--augment, the race of backbones, and --max_latency."""

from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from helpers import convnet, fails, train, weights_of, write_stripes
from keras import layers

from elastic_keras import ElasticError, adapt, finetune
from elastic_keras.backbones import records
from elastic_keras.common import clock
from elastic_keras.features import passes
from elastic_keras.heads.symmetry import mirroring_matters
from elastic_keras.profiling import latency
from elastic_keras.recipes import local, race
from elastic_keras.recipes.cached import CachedModel
from elastic_keras.runs import model as run_model
from elastic_keras.runs.results import read_result

pytestmark = pytest.mark.usefixtures("instant_profile")


def ramps(count, sideways, seed=0):
    """Brighter to one side or to the other, or else to the top or to the bottom."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 2
    x = rng.normal(size=(count, 8, 8, 3)) + np.linspace(-1, 1, 8)[:, None] * (2 * y - 1)[:, None, None, None]
    return (x if sideways else x.transpose(0, 2, 1, 3)).astype("float32"), y


@pytest.mark.parametrize(
    ("augment", "sideways", "views"),
    [
        ("auto", True, {0, 2, 4, 6}),
        ("auto", False, {0, 1, 2, 3}),
        ("mirror", True, {0, 1, 2, 3}),
        ("none", False, {0}),
    ],
)
def test_rounds_mirror_only_where_that_keeps_the_label(augment, sideways, views, monkeypatch):
    used, fill = {0}, CachedModel.fill
    monkeypatch.setattr(
        CachedModel, "fill", lambda self, views, *more: used.update(views) or fill(self, views, *more)
    )
    monkeypatch.setattr(local.ThisDevice, "_find_reason_to_stop_at_head", lambda _: "")
    finetune(convnet(), ramps(200, sideways), budget="1h", epochs=24, augment=augment, verbose=False)
    assert used <= views and len(used) >= min(len(views), 2) and (1 in used) == (1 in views)


def test_the_check_finds_two_swapped_classes_among_ten_and_seldom_cries_wolf():
    rng, y = np.random.default_rng(0), np.arange(120) % 10

    def verdict(swap):
        common, sided = (
            5 * rng.normal(size=(120, 200)) + rng.normal(size=(10, 200))[y],
            rng.normal(size=(120, 200)),
        )
        sided += swap * rng.normal(size=200) * np.select([y == 0, y == 1], [1, -1])[:, None] + 0.5
        return mirroring_matters(common + sided, common - sided, y)

    assert all(verdict(0.5) for _ in range(20)) and not any(verdict(0) for _ in range(50))


def test_the_ladders_views_follow_the_flag():
    def names(**arguments):
        return [row["name"] for row in adapt(convnet(), ramps(60, False), verbose=False, **arguments).rungs]

    assert names(augment="mirror") == ["one pass", "mirrored images"]
    assert not any("images" in name for name in names(augment="none", budget="1h"))


def features(x, model):
    """'sharp' sees the stripes at any size, and 'blind' sees only the mean colour."""
    x = layers.Resizing(8, 8, "bilinear")(x) if model == "sharp" else layers.AveragePooling2D(x.shape[1])(x)
    x = layers.Conv2D(24, 2, padding="same", activation="relu")(x)
    return layers.GlobalAveragePooling2D()(layers.Conv2D(24, 2, padding="same", activation="relu")(x))


@pytest.fixture
def contestants(monkeypatch):
    """A batch takes a second at 64 pixels, and more at larger sizes. Nothing else takes any time."""
    made = [
        records.Record(name, "hub", name, (128,) * 3, (40,) * 3, 0.01, 0.01, architecture=__name__)
        for name in ("blind", "sharp")
    ]
    monkeypatch.setattr(records, "RECORDS", [*records.RECORDS, *made])
    monkeypatch.setattr(run_model, "RACED", ("blind", "sharp"))
    time, run = SimpleNamespace(now=0.0), passes.Pass._run
    time.perf_counter = lambda: time.now

    def slow(self, x):
        time.now += len(x) / 8 * (x.shape[1] / 64) ** 2
        return run(self, x)

    monkeypatch.setattr(passes.Pass, "_run", slow)
    monkeypatch.setattr(race.estimates, "forward_seconds", lambda billions: billions / 6.5)
    monkeypatch.setattr(race, "_OVERHEAD", 0)
    for module in (clock, passes, race):
        monkeypatch.setattr(module, "time", time)
    return ["--dataset", write_stripes(Path("stripes"), 600), "--weights", "none", "--augment", "none"]


def test_the_race_finds_the_better_model_and_the_largest_size_inside_the_budget(contestants, monkeypatch):
    monkeypatch.setattr(local.ThisDevice, "_reason_against_rounds", lambda _: "no")
    flags = [*contestants, "--model", "auto", "--input_size", "auto", "--budget", 300]
    train(*flags, "--out", "run")
    result = read_result(Path("run"))
    assert (result["settings"]["model"], result["settings"]["input_size"]) == ("sharp", 96)
    assert keras.models.load_model("run/model.keras").input_shape == (None, 96, 96, 3)
    assert result["train_seconds"] <= 300 and result["phases"]["choosing the model"] >= 64
    assert result["train_examples"] > 480 and not any("Time ran out" in w for w in result["warnings"])
    train(*flags, "--out", "run", "--resume")
    train(*flags, "--plan", "run", "--out", "again")
    assert weights_of("again") == weights_of("run")


def test_the_race_leaves_out_weights_that_cannot_be_fetched(contestants, monkeypatch, capsys):
    def download(record):
        if record.model in missing:
            raise ElasticError(f"Could not download {record.location}")

    monkeypatch.setattr(race, "download", download)
    monkeypatch.setattr("elastic_keras.backbones.build.download", lambda _: None)
    flags, missing = [*contestants, "--weights", "hub", "--model", "auto", "--input_size", 32], ["sharp"]
    train(*flags, "--out", "run")
    result = read_result(Path("run"))
    assert result["settings"]["model"] == "blind" and "sharp is left out" in result["warnings"][0]
    missing.append("blind")
    assert "Could not download" in fails(capsys, lambda argv: train(*argv), *flags)


def test_max_latency_bounds_the_depth(small, monkeypatch, capsys):
    train(*small, "--max_latency", "10s", "--out", "whole")
    whole = read_result(Path("whole"))
    assert 0 < whole["latency_seconds"] < 10 and len(whole["depths"]) > 1
    monkeypatch.setattr(
        latency, "latency", lambda taps, depths, _: sum(taps.work[:depths]) / sum(taps.work[:1]) / 1000
    )
    train(*small, "--max_latency", "1.1ms", "--out", "short")
    assert len(read_result(Path("short"))["depths"]) < len(whole["depths"])
    assert "last" not in [layer.name for layer in keras.models.load_model("short/model.keras").layers]
    assert "takes 1ms in LiteRT" in fails(capsys, lambda argv: train(*argv), *small, "--max_latency", "0.5ms")
