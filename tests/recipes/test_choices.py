"""--augment and --max_latency."""

from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import convnet, fails, train

from elastic_keras import adapt, finetune
from elastic_keras.heads.symmetry import mirroring_matters
from elastic_keras.profiling import latency
from elastic_keras.recipes import local
from elastic_keras.recipes.cached import CachedModel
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
