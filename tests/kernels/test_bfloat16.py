from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import anatomy_of, convnet, made_up_profile, stripes

from elastic_keras import finetune
from elastic_keras.kernels import bfloat16
from elastic_keras.planning import profiles
from elastic_keras.planning.planner import Costs
from elastic_keras.planning.profiles import BFloat16
from elastic_keras.profiling.profiler import Profiler

native = pytest.mark.skipif(not bfloat16.is_native(), reason="this CPU has no bfloat16 instructions")


def train(monkeypatch, model, shares):
    def obtain(self, anatomy, size, within):
        return replace(made_up_profile(anatomy, 1.0, size), bfloat16=shares)

    monkeypatch.setattr(Profiler, "obtain", obtain)
    x, y = stripes(150, seed=1)
    result = finetune(model, stripes(300), (x, y), budget="1h", epochs=6, learning_rate=0.02, verbose=False)
    assert not bfloat16.is_on() and {weight.dtype for weight in model.weights} == {"float32"}
    assert np.mean(np.argmax(model(x), axis=1) == y) == pytest.approx(result.validation_accuracy, abs=0.03)
    return result


@native
def test_one_trace_serves_both_precisions():
    function, x = tf.function(convnet()), tf.constant(stripes(8)[0])
    exact = function(x).numpy()
    with bfloat16.turned(True):
        rough = function(x).numpy()
    assert 0 < np.abs(rough - exact).max() < 0.05 * np.abs(exact).max()
    assert np.array_equal(function(x), exact)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shares", "precision"),
    [(BFloat16(0.5, 0.6), "bfloat16"), (BFloat16(0.5, 1.1), "float32"), (None, "float32")],
)
def test_the_fast_recipe_uses_it_only_where_it_pays(monkeypatch, shares, precision):
    result = train(monkeypatch, convnet(), shares)
    assert result.chosen["precision"] == precision and result.rounds[0]["kept"]


@native
def test_a_model_that_needs_its_digits_stays_in_float32(monkeypatch):
    shift, back = keras.layers.Rescaling(1, 1000.0), keras.layers.Rescaling(1, -1000.0)
    copy = keras.layers.Conv2D(3, 1, use_bias=False, trainable=False)
    model = keras.Sequential([keras.Input((8, 8, 3)), shift, copy, back, convnet()])
    copy.set_weights([np.eye(3)[None, None]])
    assert train(monkeypatch, model, BFloat16(0.5, 0.6)).chosen["precision"] == "float32"


def test_it_reprices_our_steps_and_not_the_yardstick():
    profile = replace(made_up_profile(anatomy_of(convnet())), bfloat16=BFloat16(0.5, 0.5))
    mixed = profile.in_bfloat16()
    assert mixed.yardstick() == pytest.approx(profile.yardstick())
    assert mixed.measured("inference") == pytest.approx(profile.measured("inference") / 2)
    assert Costs.of(mixed, ("sgd",)).full == pytest.approx(Costs.of(profile, ("sgd",)).full / 2)


@pytest.mark.slow
def test_it_is_timed_for_images_on_a_cpu_that_has_it(monkeypatch, tmp_path):
    monkeypatch.setattr(bfloat16, "is_native", lambda: True)
    shares = Profiler(tmp_path).obtain(anatomy_of(convnet())).bfloat16
    assert shares.step > 0 and profiles.load(next(tmp_path.glob("*/*.json"))).bfloat16 == shares


def test_after_falling_back_the_plan_uses_float32s_timings(monkeypatch):
    monkeypatch.setattr(bfloat16, "agrees", lambda _: False)
    fallen_back, never = (train(monkeypatch, convnet(), shares) for shares in (BFloat16(0.2, 0.2), None))
    assert fallen_back.planned_phases["training"] == pytest.approx(never.planned_phases["training"], rel=0.2)
