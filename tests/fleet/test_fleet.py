"""`fleet`, on made-up profiles, against SciPy and values worked by hand."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import anatomy_of, convnet, fails, made_up_profile
from scipy import stats

from elastic_keras import cli
from elastic_keras.fleet import statistics
from elastic_keras.planning import profiles
from elastic_keras.profiling import profiler
from elastic_keras.profiling.profiler import Profiler


@pytest.fixture
def board():
    anatomy, rng = anatomy_of(convnet()), np.random.default_rng(0)

    def write(name, seconds, noise=0.02, watts=None, **conditions):
        profile = made_up_profile(anatomy, seconds)
        steps = [
            replace(s, seconds=(s.seconds[0] * rng.normal(1, noise, 100)).tolist()) for s in profile.steps
        ]
        readings = [{"phase": profiles.TIMING_PHASE, "watts": w} for w in rng.normal(watts or 0, 0.1, 30)]
        profile = replace(
            profile,
            steps=steps,
            conditions=replace(profile.conditions, device=name, **conditions),
            telemetry=watts and {"power_stated": False, "samples": readings},
        )
        return Profiler("boards").save(profile)

    return write


def compared():
    cli.main(["fleet", "compare", "boards", "--out", "fleet"])
    return json.loads(Path("fleet/fleet.json").read_text())


def test_the_effect_size_by_hand():
    # Trimmed means 3 and 8. Winsorised: 2 2 3 4 4 and 6 6 8 10 10, whose squared deviations sum to 4 and 16.
    a, b = np.array([1, 2, 3, 4, 90.0]), np.array([0, 6, 8, 10, 11.0])
    assert statistics.effect_size(a, b) == pytest.approx(0.642 * -5 / (20 / 8) ** 0.5)
    assert (
        statistics.effect_size(np.ones(5), np.ones(5)) == 0 < statistics.effect_size(np.ones(5), np.zeros(5))
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_tests_equal_scipys_and_a_small_difference_is_no_outlier(board):
    paths = [board(name, seconds) for name, seconds in (("a", 1), ("b", 1), ("c", 1.04))]
    samples = [profiles.load(path).steps[0].seconds for path in paths]
    fleet = compared()
    found = fleet["settings"][0]["runtime"]
    assert found["anderson_darling"]["statistic"] == pytest.approx(stats.anderson_ksamp(samples).statistic)
    assert found["pairs"][0]["ks_p"] == pytest.approx(stats.ks_2samp(*samples[:2]).pvalue)
    assert found["ks_rejected"]["1%"] == found["effect_at_least"]["large"] == pytest.approx(2 / 3)
    assert fleet["outliers"] == [] and fleet["settings"][0]["power"] is None


@pytest.mark.parametrize(
    ("times", "noise", "outliers"),
    [
        ([1, 1.02, 0.99, 1.25], 0.02, "d"),
        ([1, 1.7], 0.02, "b"),
        ([1.8, 1, 1.75], 0.02, "ac"),
        ([1, 1, 0.7, 1, 1], 0.02, "c"),
        ([1, 1, 1, 1.2], 0.25, ""),
    ],
)
def test_outliers_need_a_real_percentage_and_a_real_effect(board, times, noise, outliers):
    for name, seconds in zip("abcde", times, strict=False):
        board(name, seconds, noise)
    assert compared()["outliers"] == list(outliers)


def test_settings_are_compared_one_by_one_and_power_counts(board):
    for name, watts in (("a", 10), ("b", 10), ("<c>", 13)):
        board(name, 1, watts=watts, clocks="cpu 2000 MHz pinned")
        board(name, 3 if name == "b" else 2, clocks="cpu 1000 MHz pinned")
    assert [setting["outliers"] for setting in compared()["settings"]] == [["b"], ["<c>"]]
    assert "&lt;c&gt;" in Path("fleet/fleet.html").read_text()


def test_what_cannot_be_compared_is_refused(board, capsys):
    first = board("a", 1)
    for other, message in (
        (first, "two devices or more"),
        ("absent.json", "no profile"),
        (board("b", 1, batch_size=8), "the batch size is 4 in one and 8 in the other"),
        (board("c", 1, fingerprint="0"), "the model is convnet"),
        (board("d", 1, power_mode="2"), "clock setting"),
    ):
        assert message in fails(capsys, cli.main, "fleet", "compare", first, other, "--out", "fleet")
        assert message in fails(capsys, cli.main, "fleet", "pool", first, other, "--out", "pool")


def test_a_pool_plans_for_a_slow_board_and_serves_a_sibling_alone(board, monkeypatch):
    for name, seconds in zip("abc", (1, 2, 3), strict=True):
        board(name, seconds, noise=0)
    cli.main(["fleet", "pool", "boards", "--out", "boards", "--quantile", "0.75"])
    monkeypatch.setattr(profiler, "measure", lambda anatomy, *_: made_up_profile(anatomy, 9))
    anatomy = anatomy_of(convnet())
    pooled = Profiler("boards", "sibling").obtain(anatomy)
    assert pooled.conditions.device == "sibling" and pooled.pool.step_seconds == {"a": 1, "b": 2, "c": 3}
    assert (pooled.measured("stock"), sum(x.forward for x in pooled.layers)) == pytest.approx((2.5, 2.5 / 3))
    assert pooled.full_training_seconds(4, 1) == pytest.approx(2)
    # A stock step is off by 1.5, 0, 1.5 when pooled, and by 1.5, 1, 1.5 alone; inference by a third.
    scale = ((1 + 1 / 9) / 2) ** 0.5
    assert pooled.pool.rmse == pytest.approx({"pooled": scale, "single_board": 4 / 3 * scale})

    assert Profiler("boards", "a").obtain(anatomy).measured("stock") == 1
    assert Profiler("boards", "sibling", kernels="stock").obtain(anatomy).measured("stock") == 9
