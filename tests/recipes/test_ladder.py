"""`adapt`, and the rungs of the fast recipe."""

import re
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import convnet, made_up_profile, stripes, train, write_images, write_stripes
from keras import layers

from elastic_keras import ElasticError, ElasticWarning, adapt
from elastic_keras.common import clock
from elastic_keras.device import memory
from elastic_keras.heads import ridge, streaming
from elastic_keras.heads.head import HeldOut
from elastic_keras.kernels import litert
from elastic_keras.planning import estimates
from elastic_keras.profiling import profiler
from elastic_keras.recipes import budget, ladder, one_pass, short_path
from elastic_keras.recipes.image_rounds import ImageRounds
from elastic_keras.runs.results import read_result

pytestmark = pytest.mark.usefixtures("instant_profile")


def accuracy(model, x, y):
    return np.mean(np.argmax(model(x), axis=1) == y)


def sides(count, seed=0):
    """A faint bright patch, on the left or on the right."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 2
    x = rng.normal(size=(count, 16, 16, 3)).astype("float32")
    x[y == 0, :, :8] += 0.15
    x[y == 1, :, 8:] += 0.15
    return x, y


def test_one_pass_needs_no_profile_changes_nothing_and_knows_its_accuracy(monkeypatch):
    monkeypatch.setattr(profiler, "measure", None)
    backbone, validation = convnet(classes=7), stripes(1500, seed=1)
    before, names = backbone.get_weights(), [layer.name for layer in backbone._flatten_layers()]
    result = adapt(backbone, stripes(900), validation, profile_dir="none", verbose=False)
    assert result.class_names == ["0", "1", "2"] and (result.train_examples, result.validation_examples) == (
        900,
        1500,
    )
    assert result.validation_accuracy == pytest.approx(accuracy(result.model, *validation), abs=0.002)
    assert result.estimated_accuracy == pytest.approx(result.validation_accuracy, abs=0.05)
    assert result.validation_accuracy > 0.5 and [row["name"] for row in result.rungs] == ["one pass"]
    assert result.yardstick_estimated and sum(depth["weight"] for depth in result.depths) == pytest.approx(1)
    assert not {id(w) for w in backbone.weights} & {id(w) for w in result.model.weights}
    assert all(map(np.array_equal, before, backbone.get_weights()))
    assert names == [layer.name for layer in backbone._flatten_layers()]


def test_layers_that_add_nothing_are_skipped_and_dropped():
    blind = layers.Dense(4, kernel_initializer="zeros", name="blind")
    backbone = keras.Sequential([keras.Input((8, 8, 3)), convnet().get_layer("base"), blind])
    result = adapt(backbone, stripes(400), verbose=False)
    assert "blind" not in [layer.name for layer in result.model.layers] and result.depths[-1]["weight"] == 0
    assert accuracy(result.model, *stripes(600, seed=1)) > 0.45


def test_a_light_network_drops_depths_only_for_rounds_or_for_want_of_time(a_second_per_batch, monkeypatch):
    monkeypatch.setattr(budget.Budget, "is_light", True)
    monkeypatch.setattr(ridge.Search, "depths_needed", lambda _: 1)
    exits = []
    monkeypatch.setattr(short_path, "exit_for", lambda _, needed: exits.append(needed))
    backbone, data = convnet(), stripes(20 * 32)
    assert adapt(backbone, data, verbose=False).depths[-1]["weight"] > 0
    assert adapt(backbone, data, budget=24, verbose=False).depths[-1]["weight"] == 0
    monkeypatch.setattr(ImageRounds, "plan", lambda _: "no")
    deeper = adapt(backbone, data, budget="1h", augment="none", verbose=False)
    assert deeper.depths[-1]["weight"] > 0 and exits == [1]


def test_a_budget_climbs_to_rounds_that_beat_the_first_rung(small):
    write_stripes(Path("many/train"), 390)
    write_stripes(Path("many/test"), 300, seed=1)
    train(*small, "--dataset", "many", "--out", "first")
    train(*small, "--dataset", "many", "--budget", "1h", "--num_epochs", 6, "--out", "climbed")
    first, climbed = read_result(Path("first")), read_result(Path("climbed"))
    assert (climbed["rungs"][-1]["name"], climbed["rungs"][-1]["kept"]) == ("elastic rounds", True)
    assert climbed["test_accuracy"] > first["test_accuracy"] + 0.1 and climbed["backbone_tensors_trained"]
    assert first["yardstick_estimated"] > climbed["yardstick_estimated"]
    page = Path("climbed/report.html").read_text()
    assert "What each depth contributes" in page and climbed["depths"][0]["last_layer"] in page


def test_the_first_rungs_model_is_the_floor(monkeypatch):
    monkeypatch.setattr(HeldOut, "beats", lambda *_: False)
    monkeypatch.setattr(ladder._Judge, "keeps_round", lambda *_: True)
    monkeypatch.setattr(ImageRounds, "_reason_to_stop", lambda self: "done" if self._number > 1 else "")
    backbone, data = convnet(), stripes(120)
    first, climbed = (adapt(backbone, data, budget=given, verbose=False) for given in (None, "1h"))
    assert [row["kept"] for row in climbed.rungs] == [True, False, False, False]
    assert [done["kept"] for done in climbed.rounds] == [False] and not climbed.backbone_tensors_trained
    assert np.array_equal(first.model(data[0]), climbed.model(data[0]))


def test_a_mirrored_view_that_changes_the_class_is_not_learnt_from():
    backbone = keras.Sequential([keras.Input((16, 16, 3)), layers.AveragePooling2D(4), layers.Flatten()])
    result = adapt(backbone, sides(200), budget="1h", verbose=False)
    assert len(result.rungs) > 1 and not any("mirrored" in row["name"] for row in result.rungs)
    assert accuracy(result.model, *sides(500, seed=1)) > 0.85 and "frozen" in result.stop_reason


def test_past_a_few_thousand_it_keeps_sums_and_is_as_good(monkeypatch):
    backbone, data, test = convnet(), stripes(900), stripes(900, seed=1)
    monkeypatch.setattr(one_pass, "_TUNED", 512)
    rows = adapt(backbone, data, verbose=False)
    monkeypatch.setattr(streaming, "MOST_ROWS", 600)
    sums = adapt(backbone, data, verbose=False)
    assert (rows.rungs[0]["examples"], sums.rungs[0]["examples"], sums.train_examples) == (900, 512, 900)
    assert np.mean(np.argmax(rows.model(test[0]), 1) == np.argmax(sums.model(test[0]), 1)) > 0.98


def test_a_binding_budget_is_kept_and_a_hopeless_one_names_one_that_works(a_second_per_batch):
    backbone, data = convnet(), stripes(20 * 32)
    with pytest.raises(ElasticError, match="too short for one pass") as refusal:
        adapt(backbone, data, budget=5, verbose=False)
    shortest = re.search(r"shortest that works is (\d+)s", str(refusal.value)).group(1)
    whole = adapt(backbone, data, budget=shortest, verbose=False)
    assert whole.train_examples == 640 and whole.train_seconds <= int(shortest)
    with pytest.warns(ElasticWarning, match=r"fitted on \d+ of 640"):
        short = adapt(backbone, data, budget=15, verbose=False)
    assert 13 <= short.train_seconds <= 15 and 380 < short.train_examples < 450


def test_a_long_pass_reserves_only_the_time_that_its_sums_need(a_second_per_batch, monkeypatch):
    monkeypatch.setattr(estimates, "_seconds_per_operation", lambda: 1e-9)
    assert adapt(convnet(), stripes(160 * 32), budget=175, verbose=False).train_examples == 160 * 32


def test_a_long_pass_moves_to_litert_and_a_stored_profile_gives_the_yardstick(monkeypatch):
    backbone, data, converted, accelerated = convnet(), stripes(400), [], litert.accelerated
    monkeypatch.setattr(litert, "accelerated", lambda *a: converted.append(accelerated(*a)) or converted[-1])
    usual = adapt(backbone, data, verbose=False)
    assert not converted
    monkeypatch.setattr(budget, "_LONG_PASS_SECONDS", 0)
    monkeypatch.setattr(budget, "_LONG_PASS_TRACES", 0)
    monkeypatch.setattr(profiler.Profiler, "find", lambda _, anatomy, size: made_up_profile(anatomy, 1, size))
    result = adapt(backbone, data, verbose=False)
    assert len(converted) == 1 and converted[0] and not result.yardstick_estimated
    np.testing.assert_allclose(result.model(data[0]), usual.model(data[0]), atol=0.02)


def test_many_classes_answer_to_the_deadline_and_to_the_limit(a_second_per_batch, monkeypatch):
    scores = ridge.Search._trial

    def slow(*arguments):
        clock.time.now += 5
        return scores(*arguments)

    monkeypatch.setattr(ridge.Search, "_trial", slow)
    monkeypatch.setattr(estimates, "solve_seconds", lambda *_: 12)
    x, y = stripes(640)[0], np.arange(640) // 2
    result = adapt(convnet(), (x, y), budget=45, verbose=False)
    assert result.train_seconds <= 45 and result.train_examples == 640
    monkeypatch.setattr(memory, "used", lambda: 0)
    with pytest.raises(ElasticError, match=r"head for 2000 classes needs .* limit is 200MB"):
        adapt(convnet(), (stripes(4000)[0], np.arange(4000) // 2), memory_limit="200MB", verbose=False)


def test_a_model_that_cannot_be_opened_has_one_tap():
    class Table(keras.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.hidden = layers.Dense(40, activation="tanh")

        def call(self, x):
            return self.hidden(x)

    x, backbone = np.random.default_rng(0).normal(size=(300, 5)), Table()
    backbone(x)
    result = adapt(backbone, (x, x[:, 0] > 0), verbose=False)
    assert [depth["features"] for depth in result.depths] == [40] and accuracy(
        result.model, x, x[:, 0] > 0
    ) > 0.93


def test_a_named_backbone_on_a_folder(hub, tmp_path):
    hub("resnet18")
    result = adapt("resnet18", write_images(tmp_path / "photos", 6), input_size=32, verbose=False)
    red = np.full((1, 32, 32, 3), (195, 45, 45), "float32")
    assert result.class_names[np.argmax(result.model(red))] == "red" and result.estimated_accuracy == 1


def test_images_in_0_to_1_are_refused_and_dim_ones_get_an_estimate_that_holds(hub):
    hub("resnet18")
    (x, y), (new, truth) = stripes(90, size=32), stripes(90, seed=1, size=32)
    x, new = (x / 6 + 0.5).clip(0, 1), (new / 6 + 0.5).clip(0, 1)
    with pytest.raises(ElasticError, match="takes RGB in 0..255.*Multiply them by 255"):
        adapt("resnet18", (x, y), (new, truth), verbose=False)
    result = adapt("resnet18", (2 * x, y), (2 * new, truth), verbose=False)
    assert result.validation_accuracy == pytest.approx(result.estimated_accuracy, abs=0.15)


def test_an_earlier_runs_head_stays_only_against_far_fewer_images(small):
    train(*small, "--dataset", write_stripes(Path("many"), 900), "--out", "first")
    for name, count in (("few", 60), ("more", 990)):
        train("--model", "first", "--dataset", write_stripes(Path(name), count), "--out", f"from-{name}")
    few, more = read_result(Path("from-few")), read_result(Path("from-more"))
    assert "own head is better" in few["stop_reason"] and not few["depths"] and more["depths"]
    assert few["validation_accuracy"] is few["estimated_accuracy"] is None  # it has seen such images


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backbone": "resnet5"}, "one of resnet18"),
        ({"backbone": "resnet18"}, "32 pixels or more"),
        ({"task": "ranking"}, "must be 'multiclass'"),
        ({"input_size": 64}, "Leave out input_size"),
        ({"validation": (stripes(6)[0], [7] * 6)}, "labels go up to 7"),
        ({"train": (stripes(6)[0], [0] * 6)}, "only one class"),
        ({"train": (stripes(6)[0], [0, 1, 10**9] * 2)}, "Number the classes from 0"),
        ({"train": (stripes(6)[0] * np.nan, [0, 1] * 3)}, "example . hold NaN"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ElasticError, match=message):
        adapt(**{"backbone": convnet(), "train": stripes(6), "verbose": False, **change})
