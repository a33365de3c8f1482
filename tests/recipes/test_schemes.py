"""The simple rules of selection, and the short error path."""

from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from helpers import LOSS, anatomy_of, convnet, made_up_profile, stripes, train, weights_of, write_stripes
from keras import layers

from elastic_keras import ElasticModel
from elastic_keras.common import clock
from elastic_keras.engine.loop import Loop
from elastic_keras.graph import modes
from elastic_keras.graph.anatomy import dissect
from elastic_keras.graph.taps import Taps
from elastic_keras.heads.ridge import Search
from elastic_keras.heads.scaling import Scaling
from elastic_keras.planning.planner import Costs
from elastic_keras.recipes import short_path
from elastic_keras.runs.results import read_result


@pytest.mark.parametrize("seed", range(20))
def test_the_rules_fill_the_step_and_stay_within_it(seed):
    rng, head = np.random.default_rng(seed), np.arange(30) < 2
    reach, update, seconds = np.sort(rng.random(30)), rng.random(30) / 10, 1 + rng.uniform(0.4, 1.5)
    last, drawn = (
        Costs(1, reach, update, head, 25, rule).choose(rng.random(30), seconds)
        for rule in ("last_k", "random")
    )

    def fits(mask):
        return 1 + reach[mask].max() + update[mask].sum() <= seconds and not mask[25:].any()

    assert last.tolist() == (np.arange(30) < max(k for k in range(2, 31) if fits(np.arange(30) < k))).tolist()
    assert fits(drawn) and not any(fits(drawn | (np.arange(30) == other)) for other in np.flatnonzero(~drawn))


@pytest.mark.parametrize("steps", [3, 16])
def test_random_sets_are_drawn_again_and_adam_knows_each_newcomers_gradients(
    steps, instant_profile, monkeypatch
):
    monkeypatch.setattr("elastic_keras.engine.watch.StepWatch.observe", lambda *_: None)
    elastic = ElasticModel(convnet(), 0.75, scheme="random_training", interval_steps=steps)
    elastic.compile(keras.optimizers.Adam(1e-3), LOSS)
    elastic.fit(*stripes(4 * 80), batch_size=4, verbose=0)
    drawn = [made for made in elastic.selections if made["reason"] == "random"]
    assert len(drawn) == -(-80 // steps) and len({tuple(made["positions"]) for made in drawn}) > 2
    assert all(size > 0 for made in drawn for _, size in made["joined"])


def test_last_k_needs_no_probe(instant_profile, monkeypatch):
    monkeypatch.delattr("elastic_keras.engine.importance.Probe.score")
    elastic = ElasticModel(convnet(), 0.75, scheme="last_k_training", interval_steps=2)
    elastic.compile("sgd", LOSS)
    elastic.fit(*stripes(16), batch_size=4, verbose=0)
    assert 2 < len(positions := elastic.selections[0]["positions"]) < 10 and positions == list(
        range(len(positions))
    )


def spoilt():
    """Its last two blocks lose nearly all that the first ones have found."""
    x = layers.Rescaling(1 / 40, -3.2)(pixels := keras.Input((8, 8, 3)))
    for name, filters in (("a", 8), ("b", 16), ("narrow", 1), ("top", 4)):
        x = layers.Conv2D(filters, 3, padding="same", activation="relu", name=name)(x)
    return keras.Model(
        pixels, layers.Dense(3, name="head")(layers.GlobalAveragePooling2D()(x)), name="spoilt"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", ["--recipe paper --rho 0.7 --num_epochs 4 --optimizer adam", "--budget 1h --num_epochs 6"]
)
def test_a_short_path_trains_the_middle_and_can_be_repeated(flags, instant_profile, monkeypatch, tmp_path):
    monkeypatch.setattr(Search, "depths_needed", lambda _: 2)
    (model := spoilt()).save("spoilt.keras")
    words = ["--dataset", write_stripes(tmp_path / "stripes", 450), "--model", "spoilt.keras", *flags.split()]
    words += [
        "--train_type",
        "elastic_training_auto",
        "--learning_rate",
        0.01,
        "--batch_size",
        8,
        "--augment",
        "none",
    ]
    train(*words, "--out", "run")
    result, trained = read_result(Path("run")), keras.models.load_model("run/model.keras")
    assert not {"narrow", "top"} & {layer.name for layer in trained.layers} and result["test_accuracy"] > 0.9
    assert not np.array_equal(trained.get_layer("b").kernel, model.get_layer("b").kernel)
    for selection in result["selections"]:
        assert [result["tensor_names"][p] for p in selection["positions"][2:]] == selection["tensors"][2:]
    train(*words, "--plan", "run", "--out", "again")
    assert weights_of("again") == weights_of("run")


def test_the_data_decides_where_the_path_ends(instant_profile, tmp_path):
    spoilt().save("spoilt.keras")
    flags = ["--recipe", "paper", "--num_epochs", 1, "--train_type", "elastic_training_auto"]
    train(
        "--dataset",
        write_stripes(tmp_path / "stripes", 330),
        "--model",
        "spoilt.keras",
        *flags,
        "--out",
        "run",
    )
    assert "top/kernel" not in read_result(Path("run"))["tensor_names"]


def test_a_short_models_profile_leaves_out_the_layers_above():
    whole = anatomy_of(spoilt())
    model = short_path.with_exit(
        Taps(whole.model, whole.example), 1, Scaling([[32]], np.zeros(32), np.ones(32)), 3
    )
    profile = short_path._profile_of(dissect(model, whole.inputs), whole, made_up_profile(whole, 30))
    assert [tensor.name for tensor in profile.tensors[2:]] == ["b/bias", "b/kernel", "a/bias", "a/kernel"]
    assert [tensor.reach for tensor in profile.tensors] == pytest.approx([0, 0, 0, 1, 2, 3])
    assert (profile.yardstick(), profile.measured("inference")) == pytest.approx(
        (30, 10 * 3 / len(whole.layers))
    )


def test_a_budget_ends_the_paper_recipe_with_its_rate_near_zero(small, monkeypatch):
    now, step = SimpleNamespace(seconds=0.0), Loop.step

    def slow(*arguments):
        now.seconds += 1
        return step(*arguments)

    monkeypatch.setattr(clock, "time", SimpleNamespace(perf_counter=lambda: now.seconds))
    monkeypatch.setattr(Loop, "step", slow)
    train(*small, "--recipe", "paper", "--num_epochs", 100, "--budget", "50s", "--out", "run")
    result = read_result(Path("run"))
    assert result["stop_reason"] == "the budget was spent" and 45 < result["train_seconds"] <= 50
    assert result["history"][-1]["learning_rate"] < 0.001 < result["history"][0]["learning_rate"]


@pytest.mark.slow
def test_a_budget_of_less_than_an_epoch_is_pointed_out_and_a_plan_ignores_one(small):
    flags = [*small, "--recipe", "paper", "--num_epochs", 1]
    train(*flags, "--budget", "0.001s", "--out", "hurried")
    assert any("hardly learnt" in warning for warning in read_result(Path("hurried"))["warnings"])
    train(*flags, "--out", "run")
    train(*flags, "--plan", "run", "--budget", "0.001s", "--out", "again")
    assert weights_of("again") == weights_of("run")


def test_weights_that_are_set_aside_come_back_though_the_disk_is_full(monkeypatch):
    monkeypatch.setattr(modes.tempfile, "SpooledTemporaryFile", lambda *_, **__: open("/dev/full", "w+b"))  # noqa: SIM115
    variable = keras.Variable([1.0, 2.0])
    with modes.set_aside([variable]):
        variable.assign([3.0, 4.0])
    assert variable.numpy().tolist() == [1, 2]
