import json
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import anatomy_of, changed, convnet, every_layer_as, made_up_profile, text_model
from keras import layers

from elastic_keras import ElasticError
from elastic_keras.device import boards
from elastic_keras.planning import profiles
from elastic_keras.profiling import profiler as profiling
from elastic_keras.profiling.profiler import Profiler
from elastic_keras.profiling.stopwatch import Parts, time_parts
from elastic_keras.recipes import examining
from elastic_keras.recipes.options import Options


@pytest.mark.parametrize("make", [convnet, text_model])
def test_everything_has_a_price_and_the_model_is_left_alone(make, tmp_path):
    model = make()
    before = [v.numpy() for v in model.variables]
    anatomy = anatomy_of(model)
    profile = Profiler(tmp_path, "bench").obtain(anatomy)

    assert all(np.array_equal(v.numpy(), old) for v, old in zip(model.variables, before, strict=True))
    assert len(profile.tensors) == len(model.trainable_weights)
    assert all(
        t.gradient > 0 for t in profile.tensors if "gru" not in t.name
    )  # one loop yields all of a GRU's
    reach = [t.reach for t in profile.tensors]
    assert reach == sorted(reach) and reach[-1] > reach[0]
    assert sum(layer.input_gradient for layer in profile.layers) == pytest.approx(reach[-1], rel=1e-3)
    priced = {id(x): cost for x, cost in zip(anatomy.layers, profile.layers, strict=True)}
    assert all(priced[id(owner)].forward > 0 for owner in anatomy.owners if id(owner) in priced)
    [path] = (tmp_path / "bench").glob("*.json")
    assert profiles.load(path) == profile


@pytest.mark.parametrize("fence", [False, True])
def test_time_is_charged_to_the_tensors_beyond_the_layer_that_spends_it(fence):
    """The sleep is a lower bound on the time, so this does not depend on the machine's speed."""

    def sleep(x):
        import time

        return tf.ensure_shape(tf.numpy_function(lambda a: (time.sleep(0.05), a)[1], [x], x.dtype), x.shape)

    class SlowBackward(layers.Layer):
        def call(self, x):
            return tf.custom_gradient(lambda y: (y * 2, sleep))(x)

    model = keras.Sequential(
        [keras.Input((3,)), layers.Dense(3), SlowBackward(name="slow"), layers.Dense(3), layers.Dense(2)]
    )
    anatomy = anatomy_of(model)
    parts = time_parts(anatomy, None, rounds=3, fence=fence)
    assert parts.reach[4] - parts.reach[3] >= 0.05


@pytest.mark.parametrize("form", ["stock", "matmul"])
def test_input_gradients_are_charged_to_their_own_layers(form):
    anatomy = anatomy_of(convnet())
    forms = every_layer_as(form, anatomy)
    parts = time_parts(anatomy, forms, rounds=1, fence=False)
    charged = {x.name for x, seconds in zip(anatomy.layers, parts.input_gradient, strict=True) if seconds}
    assert charged >= {"head", "pool", "last", "branch", "stem", "norm"}
    assert parts.reach[-1] == pytest.approx(parts.input_gradient.sum())


def test_calibration_recovers_known_factors():
    n = 40
    parts = Parts(np.array([1.0]), np.array([1.0]), np.arange(n) / n, np.full(n, 1 / n))
    masks = profiling._calibration_masks(np.arange(n) < 1)
    measured = [0.6 + 0.9 * parts.reach[m].max() + 0.7 * parts.gradient[m].sum() for m in masks]
    np.testing.assert_allclose(
        profiling._scales(parts, np.zeros(n), masks, np.array(measured)), [0.6, 0.9, 0.7], rtol=0.05
    )


@pytest.fixture
def stored(tmp_path, monkeypatch):
    measured = []

    def measure(anatomy, conditions, *_):
        measured.append(conditions)
        return replace(made_up_profile(anatomy), conditions=conditions)

    monkeypatch.setattr(profiling, "measure", measure)
    profiler = Profiler(tmp_path)
    return profiler, profiler.save(made_up_profile(anatomy_of(convnet()))), measured


def test_a_profile_is_reused_across_class_counts(stored):
    profiler, _, measured = stored
    profiler.obtain(anatomy_of(convnet(classes=9)))
    assert not measured


def test_a_stale_profile_is_passed_over_with_the_reason(stored, capsys, monkeypatch):
    profiler, path, measured = stored
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "7")
    profiler.obtain(anatomy_of(convnet()))
    assert len(measured) == 1
    assert f"{path}: onednn was default, is now 7." in capsys.readouterr().err


@pytest.mark.parametrize(
    "damage",
    [
        lambda p: p.pop("tensors"),
        lambda p: p["tensors"].pop(),
        lambda p: p["tensors"][1].update(reach=float("nan")),
        lambda p: p["tensors"][1].update(gradient="slow"),
        lambda p: p["steps"][0].update(seconds=[]),
        lambda p: p.update(forms={"x": {"forward": "magic"}}),
        lambda p: p.pop("format_version"),
    ],
)
def test_a_damaged_profile_is_named_with_the_fix(stored, damage):
    profiler, path, _ = stored
    content = json.loads(path.read_text())
    damage(content)
    path.write_text(json.dumps(content))
    with pytest.raises(ElasticError, match=f"{path.name} is damaged.*Delete it"):
        profiler.obtain(anatomy_of(convnet()))


def test_a_truncated_deeply_nested_or_newer_profile_gives_our_error(stored):
    _, path, _ = stored
    text = path.read_text()
    cuts = np.random.default_rng(0).integers(0, len(text) - 2, 30)
    for broken in [*(text[:n] for n in cuts), "[" * 100_000, "[]", text.replace("null", "[" * 20 + "]" * 20)]:
        path.write_text(broken)
        with pytest.raises(ElasticError, match="damaged"):
            profiles.load(path)
    path.write_text(text.replace(f'"format_version": {profiles.FORMAT_VERSION}', '"format_version": 99'))
    with pytest.raises(ElasticError, match="Upgrade"):
        profiles.load(path)


def test_the_committed_profiles_open_and_lie_where_they_are_looked_for():
    root = Path(__file__).parents[2] / "profiles"
    paths = sorted(root.glob("*/*.json"))
    assert paths
    for path in paths:
        profile = profiles.load(path)
        assert profiles.path_for(root, profile.model, profile.conditions) == path


def test_a_board_is_named_after_its_device_tree(tmp_path):
    tree = tmp_path / "proc/device-tree"
    tree.mkdir(parents=True)
    (tree / "model").write_bytes(b"Raspberry Pi 4 Model B Rev 1.4\0")
    (tree / "serial-number").write_bytes(b"10000000a1b2c3d4\0")
    assert boards.default_device_name(tmp_path) == "raspberry-pi-4-model-b-rev-1.4-b2c3d4"


def test_profiling_converts_nothing_and_an_earlier_timing_of_litert_is_kept(stored, monkeypatch, tmp_path):
    profiler, path, _ = stored
    timed = profiles.LiteRT(2.0, 0.5)
    profiles.save(replace(profiles.load(path), litert=timed), path)
    monkeypatch.setattr(tf.lite, "TFLiteConverter", None)
    model = convnet()
    anatomy, before = anatomy_of(model), model.get_weights()
    assert profiler.obtain(anatomy).litert == timed
    assert Profiler(tmp_path / "new").obtain(anatomy).litert is None
    assert not changed(before, model)


def test_a_gpu_gets_xla_only_where_keras_would_use_it_and_its_compiling_is_priced(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: ["GPU"])
    monkeypatch.setattr(examining, "seconds_of", lambda first_call: first_call().shape[0] * 100.0)
    model, example = convnet(), tf.TensorSpec([8, 8, 3])
    network = examining.examine(model, example, Options(batch_size=2))
    assert network.profiler.xla and network.anatomy.trace_seconds == 200
    model.get_layer("base").get_layer("first").supports_jit = False
    network = examining.examine(model, example, Options())
    assert not network.profiler.xla and network.anatomy.trace_seconds < 100
