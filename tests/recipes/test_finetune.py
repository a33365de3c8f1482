import re
from dataclasses import replace
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import LOSS, changed, convnet, made_up_profile, stripes, twin, write_images
from keras import layers

from elastic_keras import ElasticError, ElasticModel, ElasticWarning, finetune
from elastic_keras.common import clock
from elastic_keras.data.examples import Examples
from elastic_keras.device.memory import Limit
from elastic_keras.engine.loop import Loop
from elastic_keras.features.cache import Cache, Storage
from elastic_keras.kernels import litert
from elastic_keras.planning.deadline import DeadlineSchedule
from elastic_keras.planning.schemes import SCHEMES
from elastic_keras.profiling.profiler import Profiler
from elastic_keras.recipes import assembly, budget, image_rounds, short_path
from elastic_keras.recipes.cached import CachedModel
from elastic_keras.recipes.examining import examine
from elastic_keras.recipes.image_rounds import ImageRounds
from elastic_keras.recipes.options import Options
from elastic_keras.session.session import Session
from elastic_keras.tasks import TASKS


@pytest.fixture(autouse=True)
def _slow_device_profile(monkeypatch):
    """A full step of a second: any real machine beats that, so these plans never run out of time."""
    monkeypatch.setattr(Profiler, "find", lambda _, anatomy, size: made_up_profile(anatomy, 1.0, size))


def accuracy(model, x, y):
    return np.mean(np.argmax(model(x), axis=1) == y)


def test_training_behind_a_float32_cache_equals_training_without_one():
    model = convnet()
    whole, (x, y) = twin(model), stripes(14)
    data, options = (Examples.from_arrays(x, y), None), Options(batch_size=4, kernels="stock")
    network = replace(examine(model, tf.TensorSpec([8, 8, 3]), options), in_place=True)
    problem = assembly.prepare(network, data, TASKS["multiclass"], options, Session(clock.Clock()))
    cached = CachedModel(problem, np.arange(10), np.arange(10, 14))
    cache = cached.cache = Cache(
        cached.storage, [((14, *cut.shape), np.dtype("float32")) for cut in cached.cuts]
    )
    cache.open([cut.name for cut in cached.cuts].index("stem"), "test")
    cached.fill([0], False, lambda: False)
    for name in ("first", "norm"):
        whole.get_layer("base").get_layer(name).trainable = False
    for trainer, inputs in (
        (ElasticModel(cached.suffix, 1), cache.view(0).read(np.arange(14))),
        (whole, x),
    ):
        trainer.compile(keras.optimizers.SGD(0.1, 0.9), LOSS)
        trainer.fit(inputs, y, batch_size=4, epochs=2, shuffle=False, verbose=0)
    for ours, theirs in zip(model.get_weights(), whole.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_large_cache_goes_to_disk_leaves_no_file_and_survives_large_values(tmp_path):
    storage = Storage(tmp_path / "cache", Limit())
    storage.memory = 100
    cache = Cache(storage, [((4, 10), np.dtype("float16"))])
    cache.open(0, "test")
    values = np.geomspace(1, 1e7, 40, dtype="float32").reshape(4, 10)
    for view in range(2):
        for i in range(4):
            cache.view(view).write(np.array([i]), values[i : i + 1])
    assert [(v.mapped, v.values.dtype) for v in cache.views] == [(False, "float16"), (True, "float16")]
    np.testing.assert_allclose(cache.view(1).read(np.arange(4)), values, rtol=2e-3)
    assert not list((tmp_path / "cache").iterdir())


def test_training_deeper_beats_the_head_and_the_result_describes_the_model():
    model, validation = convnet(), stripes(150, seed=1)
    before = model.get_weights()
    result = finetune(model, stripes(300), validation, budget="1h", learning_rate=0.02, verbose=False)
    assert result.validation_accuracy > result.head_validation_accuracy + 0.1
    assert accuracy(model, *validation) == pytest.approx(result.validation_accuracy, abs=0.02)
    assert len(changed(before, model)) == result.backbone_tensors_trained + 2 > 2
    assert result.train_seconds < 1800 and "time left" not in result.stop_reason


def test_a_class_whose_only_image_judged_the_rounds_is_learnt_too():
    model, (x, y) = convnet(classes=4), stripes(300)
    x[0], y[0] = 255 * np.eye(8)[..., None] * [1, 0, 0], 3
    result = finetune(model, (x, y), budget="1h", epochs=6, learning_rate=0.02, balance="off", verbose=False)
    assert result.backbone_tensors_trained and result.train_examples == 300
    assert np.argmax(model(x[:1])) == 3


def test_a_trained_backbone_is_shown_beside_the_first_heads_score_on_the_same_images(capsys):
    finetune(convnet(), stripes(300), budget="1h", epochs=6, learning_rate=0.02)
    line = r"Elastic rounds: ([\d.]+)% on (\d+) held-out images, against ([\d.]+)% before; kept"
    [(after, count, before)] = re.findall(line, "".join(capsys.readouterr()))
    right_before = float(before) / 100 * int(count)
    assert float(after) > float(before) and right_before == pytest.approx(round(right_before), abs=0.04)


def test_a_round_that_harms_validation_is_undone():
    model, validation = convnet(), stripes(150, seed=1)
    before = model.get_weights()
    result = finetune(model, stripes(300), validation, rho=1, learning_rate=3.0, verbose=False)
    assert [r["kept"] for r in result.rounds] == [False]
    assert changed(before, model) == {"head/kernel", "head/bias"}
    assert accuracy(model, *validation) == pytest.approx(result.validation_accuracy, abs=0.01)
    assert result.estimated_accuracy == [r for r in result.rungs if r["kept"]][-1]["estimated_accuracy"]


def test_without_a_budget_it_stops_at_a_head_that_suffices(tmp_path):
    model = convnet(classes=2, size=16)
    result = finetune(model, write_images(tmp_path / "photos", 20), verbose=False)
    assert (result.rounds, result.rho_requested, result.validation_accuracy) == ([], 0.25, 1)
    assert (result.train_examples, result.validation_examples) == (40, 0)


@pytest.mark.parametrize(("frozen", "limit", "views"), [(0, None, False), (0, "1h", True), (1, None, True)])
def test_without_a_budget_views_give_way_to_rounds(monkeypatch, frozen, limit, views):
    monkeypatch.setattr(ImageRounds, "plan", lambda _: "a round was next")
    model = convnet()
    model.get_layer("base").trainable = not frozen
    result = finetune(model, stripes(120), budget=limit, verbose=False)
    assert (len(result.rungs) > 1) == views and ("a round was next" in result.stop_reason) != frozen


@pytest.mark.parametrize("form", ["batched", "unbatched", "one_hot"])
def test_forms_of_data_give_the_same_model(form):
    x, y = stripes(40)
    slices = tf.data.Dataset.from_tensor_slices((x, y))
    data = {"batched": slices.batch(7), "unbatched": slices, "one_hot": (x, np.eye(3)[y])}[form]
    model = convnet()
    other = twin(model)
    with pytest.warns(ElasticWarning, match=r"floor of 0\.0\d+.*head alone"):
        for trained, given in ((model, (x, y)), (other, data)):
            finetune(trained, given, rho=1e-6, verbose=False)
    np.testing.assert_allclose(model(x), other(x), atol=1e-4)


def test_a_subclassed_softmax_model_on_a_table():
    class Table(keras.Model):
        def __init__(self):
            super().__init__()
            self.hidden, self.out = layers.Dense(8, activation="tanh"), layers.Dense(2, activation="softmax")

        def call(self, x):
            return self.out(self.hidden(x))

    x = np.random.default_rng(0).normal(size=(600, 30))
    result = finetune(Table(), (x, x[:, 0] > 0), budget=3600, learning_rate=0.05, epochs=6, verbose=False)
    assert result.validation_accuracy > max(0.9, result.head_validation_accuracy)


def test_a_budget_too_short_is_refused_and_the_one_it_names_is_not(a_second_per_batch):
    model = convnet()
    before = model.get_weights()
    with pytest.raises(ElasticError, match="too short for one pass") as refusal:
        finetune(model, stripes(3200), budget="5s", verbose=False)
    assert not changed(before, model)
    shortest = re.search(r"shortest that works is (\d+s)", str(refusal.value)).group(1)
    assert finetune(model, stripes(3200), budget=shortest, epochs=1, verbose=False).train_examples > 2800


def test_a_first_pass_that_runs_out_of_time_fits_the_head_on_what_it_has(monkeypatch):
    checks = iter(range(10**6))
    monkeypatch.setattr(budget.Budget, "_is_late", lambda *_: next(checks) >= 3)
    with pytest.warns(ElasticWarning, match="fitted on 96 of 300"):
        result = finetune(convnet(), stripes(300), budget="1h", verbose=False)
    assert result.train_examples + result.validation_examples == 96 and not result.rounds


def test_the_rate_reaches_zero_at_the_deadline_when_the_device_slows_down():
    now, rates, ends = 0, [], []
    pace = DeadlineSchedule(1.0, 100, ends, lambda: 100.5 - now)
    while (rate := pace.rate(len(rates))) is not None:
        rates.append(rate)
        now += 1 if now < 50 else 3
    assert 95 < now <= 100.5 and max(rates) > 0.9 and rates[-1] < 0.02
    repeated = DeadlineSchedule(1.0, 100, ends, None)
    assert [repeated.rate(step) for step in range(len(rates) + 1)] == [*rates, None]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda x, y: (x, y + 5), "labels go up to 7"),
        (lambda x, y: (x, y + 0.5), "1 column.*3 output"),
        (lambda x, y: (x, y - 1), "class numbers"),
        (lambda x, y: (x[:, :4], y), "takes inputs of shape"),
        (lambda x, y: (x * np.nan, y), "NaN"),
        (lambda x, y: (x[:0], y[:0]), "empty"),
        (lambda x, y: tf.data.Dataset.from_tensor_slices((x, y)).repeat(), "repeat"),
    ],
)
def test_bad_data(data, message):
    model = keras.Sequential([keras.Input((8, 8, 3)), layers.Flatten(), layers.Dense(4), layers.Dense(3)])
    with pytest.raises(ElasticError, match=message):
        finetune(model, data(*stripes(12)), budget="1h", verbose=False)


def test_the_cut_moves_forward_when_early_tensors_stop_mattering(monkeypatch):
    def probe(self, depth):
        return [1.0 if self._number == 1 or position < 4 else 0.0 for position in range(10)]

    monkeypatch.setattr(ImageRounds, "_probe", probe)
    monkeypatch.setitem(SCHEMES, "elastic_training_auto", SCHEMES["elastic_training_grad_magnitude"])
    monkeypatch.setattr(image_rounds, "_FIRST_ROUND_EPOCHS", 2)
    model, validation = convnet(), stripes(150, seed=1)
    result = finetune(model, stripes(300), validation, budget="1h", learning_rate=0.01, verbose=False)
    first, second = result.rounds[:2]
    assert first["tensors_behind_cut"] > second["tensors_behind_cut"] == 4
    # The second cache came from the layers as the first round left them.
    assert accuracy(model, *validation) == pytest.approx(result.validation_accuracy, abs=0.02)


@pytest.mark.parametrize(("reach", "stated", "factor"), [(10, None, 1), (4, None, 2), (4, 0.01, 1)])
def test_the_rate_rises_when_only_the_last_layers_train_unless_it_is_stated(
    monkeypatch, reach, stated, factor
):
    scores = [1.0] * reach + [0.0] * (10 - reach)
    monkeypatch.setattr(ImageRounds, "_by_rule", lambda *_: scores)
    result = finetune(convnet(), stripes(60), budget="1h", epochs=1, learning_rate=stated, verbose=False)
    assert result.rounds[0]["learning_rate"] == pytest.approx(factor * result.chosen["learning_rate"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("long_pass", "conversion_bytes", "conversions"), [(0, 0, 3), (60, 0, 0), (0, 10**15, 0)]
)
def test_litert_runs_the_frozen_layers_only_where_it_pays(
    monkeypatch, long_pass, conversion_bytes, conversions
):
    converted, accelerated = [], litert.accelerated
    monkeypatch.setattr(litert, "accelerated", lambda *a: converted.append(accelerated(*a)) or converted[-1])
    monkeypatch.setattr(litert, "conversion_bytes", lambda _: conversion_bytes)
    monkeypatch.setattr(budget, "_LONG_PASS_SECONDS", long_pass)
    monkeypatch.setattr(budget, "_LONG_PASS_TRACES", 0)
    monkeypatch.setattr(budget.Budget, "has_room_for_view", lambda *_: False)
    model, validation = convnet(), stripes(150, seed=1)
    model.get_layer("base").get_layer("first").trainable = model.get_layer("base").get_layer(
        "norm"
    ).trainable = False
    result = finetune(
        model,
        stripes(300),
        validation,
        budget="1h",
        epochs=6,
        learning_rate=0.02,
        verbose=False,
    )
    assert len(converted) == conversions and all(converted)
    assert result.rounds[0]["kept"]
    assert accuracy(model, *validation) == pytest.approx(result.validation_accuracy, abs=0.02)


def test_a_frozen_base_is_given_as_the_reason_to_stop():
    model = convnet()
    model.get_layer("base").trainable = False
    assert "frozen" in finetune(model, stripes(60), budget="1h", verbose=False).stop_reason


def test_a_round_ends_at_a_deadline_that_binds(monkeypatch):
    now, step = SimpleNamespace(seconds=0.0), Loop.step

    def slow(*arguments):
        now.seconds += 4  # four times the profile's full step
        return step(*arguments)

    monkeypatch.setattr(clock, "time", SimpleNamespace(perf_counter=lambda: now.seconds))
    monkeypatch.setattr(Loop, "step", slow)
    result = finetune(convnet(), stripes(320), budget=100, epochs=12, verbose=False)
    assert 80 < result.train_seconds <= 100 and result.rounds[0]["steps"] < 8 * result.rounds[0]["epochs"]


def test_rare_classes_count_as_much_in_the_head_and_in_a_round(monkeypatch):
    (x, y), weights, step = stripes(900), [], Loop.step
    keep = (y < 2) | (np.arange(900) < 90)
    monkeypatch.setattr(
        Loop, "step", lambda self, data, *more: weights.append(data[1:]) or step(self, data, *more)
    )
    model, (new, truth) = convnet(), stripes(600, seed=1)
    result = finetune(model, (x[keep], y[keep]), budget="1h", epochs=2, learning_rate=0.01, verbose=False)
    targets, each = (np.concatenate(part) for part in zip(*weights, strict=True))
    totals = np.bincount(targets.argmax(axis=1), each)
    assert result.chosen["balanced"] and totals.max() < 1.25 * totals.min()
    assert accuracy(model, new[truth == 2], 2) > 0.4


def test_a_last_layer_without_a_bias_is_solved_too():
    x = np.random.default_rng(0).normal(size=(400, 5)).astype("float32")
    body = [keras.Input((5,)), layers.Dense(60, activation="relu"), layers.Dense(2, use_bias=False)]
    model, y = keras.Sequential(body), (x[:, 0] > 0.6).astype(int)
    with pytest.warns(ElasticWarning, match="head alone"):
        finetune(model, (x, y), rho=1e-6, verbose=False)
    assert accuracy(model, x, y) > 0.92


@pytest.mark.parametrize(("earlier", "suits"), [(0.6, True), (0.9, False)])
def test_a_trial_tells_whether_the_last_layers_suit_the_data(monkeypatch, earlier, suits):
    monkeypatch.setattr(short_path, "_ROOM_TO_IMPROVE", 1)
    monkeypatch.setattr(short_path.Search, "scores_alone", lambda _: [earlier, 0.9])
    model = convnet()
    names = [layer.name for layer in model.get_layer("base").layers]
    result = finetune(model, stripes(300), verbose=False)
    assert ("already suit" in result.stop_reason) == suits
    assert names == [layer.name for layer in model.get_layer("base").layers]
