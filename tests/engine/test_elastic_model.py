import re
import shutil
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import LOSS, anatomy_of, changed, made_up_profile, stripes, twin
from keras import layers
from pretrained import convnet

from elastic_keras import ElasticError, ElasticModel, ElasticWarning
from elastic_keras.engine import loop, step
from elastic_keras.engine.importance import Probe, Scores
from elastic_keras.engine.policies import ElasticPolicy, make_policy
from elastic_keras.engine.watch import StepWatch
from elastic_keras.graph.trace import compiled
from elastic_keras.planning.planner import Costs
from elastic_keras.planning.schemes import SCHEMES
from elastic_keras.profiling.profiler import Profiler


@pytest.fixture
def even_profile(monkeypatch):
    monkeypatch.setattr(Profiler, "obtain", lambda self, anatomy: made_up_profile(anatomy))


@pytest.fixture
def unwatched(even_profile, monkeypatch):
    monkeypatch.setattr(StepWatch, "observe", lambda *_: None)


def fitted(model, data=None, rho=0.7, optimizer="adam", loss=LOSS, epochs=1, fit=None, **options):
    elastic = ElasticModel(model, rho, **options)
    elastic.compile(optimizer, loss)
    data = stripes(16) if data is None else data
    data = (*data, 4) if isinstance(data, tuple) else (data,)
    elastic.fit(*data, epochs=epochs, verbose=0, **fit or {})
    return elastic


def test_only_selected_tensors_change_and_selections_keep_to_rho(unwatched):
    model = convnet()
    before = model.get_weights()
    elastic = fitted(model, epochs=3, interval=1)
    assert [s["step"] for s in elastic.selections] == [0, 4, 8]
    assert all(s["predicted_seconds"] <= 0.7 and s["positions"][:2] == [0, 1] for s in elastic.selections)
    assert changed(before, model) == {name for s in elastic.selections for name in s["tensors"]}
    assert 2 < len(changed(before, model)) < len(model.trainable_weights)
    assert int(elastic.optimizer.iterations) == 12


def test_intervals_in_fractions_of_an_epoch_and_for_data_of_unknown_length(unwatched):
    assert [s["step"] for s in fitted(convnet(), epochs=2, interval=0.5).selections] == [0, 2, 4, 6]
    unknown = tf.data.Dataset.from_tensor_slices(stripes(12)).filter(lambda x, y: True).batch(4)
    assert [s["step"] for s in fitted(convnet(), unknown, epochs=5, interval=2).selections] == [0, 6, 12]


@pytest.mark.parametrize("make", [keras.optimizers.Adam, keras.optimizers.RMSprop])
def test_a_set_that_changes_at_every_step_needs_one_trace_and_trains_the_same(unwatched, monkeypatch, make):
    def train(model):
        rng = np.random.default_rng(0)
        monkeypatch.setattr(ElasticPolicy, "choose", lambda self: setattr(self, "mask", rng.random(10) < 0.6))
        monkeypatch.setattr(Probe, "score", lambda *_: Scores(np.ones(10), np.zeros(10)))
        monkeypatch.setattr(loop, "_NEW_GRADIENTS_WEIGHT", 0)
        elastic = ElasticModel(model, 0.99, interval_steps=1)
        elastic.compile(make(0.01), LOSS, run_eagerly=model is reference)
        elastic.fit(*stripes(18), batch_size=4, epochs=4, shuffle=False, verbose=0)  # the last batch is short
        return elastic

    model, traces, gated = convnet(), [], step.gated
    reference = twin(model)
    monkeypatch.setattr(step, "gated", lambda *args: (traces.append(1), gated(*args))[1])
    assert len({tuple(s["positions"]) for s in train(model).selections}) > 15 and traces == [1]
    train(reference)
    for ours, theirs in zip(model.get_weights(), reference.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("interval_steps", [1, 16])
def test_the_optimizer_has_slots_only_for_the_tensors_in_training(unwatched, interval_steps):
    model, optimizer = convnet(), keras.optimizers.Adam()
    elastic = fitted(model, optimizer=optimizer, epochs=9, interval_steps=interval_steps)
    shapes = {w.path: tuple(w.shape) for w in model.weights}
    expected = [shapes[name] for name in elastic.selections[-1]["tensors"]]
    assert sorted(tuple(v.shape) for v in optimizer.variables if v.ndim) == sorted(2 * expected)
    assert len(expected) < len(model.trainable_weights)

    before = model.get_weights()
    model.compile(optimizer, LOSS)  # stock Keras can carry on with it
    model.fit(*stripes(8), verbose=0)
    assert changed(before, model) == set(shapes)


def test_frozen_layers_stay_frozen_and_rho_1_trains_all_the_rest():
    model = convnet()
    model.get_layer("base").get_layer("branch").trainable = False
    before = model.get_weights()
    fitted(model, rho=1)
    assert changed(before, model) == {w.path for w in model.trainable_weights}
    assert "branch/kernel" not in changed(before, model)


def test_a_rho_below_the_floor_trains_the_head_and_names_the_floor(unwatched):
    model = convnet()
    before = model.get_weights()
    with pytest.warns(ElasticWarning, match=r"floor of 0\.43"):
        fitted(model, rho=0.2)
    assert changed(before, model) == {"head/kernel", "head/bias"}


def test_several_named_inputs_and_outputs_with_weights_match_stock_fit():
    a, b = keras.Input((3,), name="a"), keras.Input((2,), name="b")
    trunk = layers.Dense(5, activity_regularizer="l2", kernel_regularizer="l1")(layers.Concatenate()([a, b]))
    model = keras.Model(
        {"a": a, "b": b}, [layers.Dense(1, name="size")(trunk), layers.Dense(3, name="kind")(trunk)]
    )
    stock, rng = twin(model), np.random.default_rng(0)
    x, y = (
        {"a": rng.random((12, 3)), "b": rng.random((12, 2))},
        [rng.random((12, 1)), rng.integers(3, size=12)],
    )
    weights, histories = rng.random(12), []
    for trainer in (ElasticModel(model, 1), stock):
        losses = {"size": "mse", "kind": LOSS}
        trainer.compile("adam", losses, loss_weights={"size": 0.3, "kind": 1}, metrics={"kind": ["accuracy"]})
        options = {"sample_weight": weights, "validation_data": (x, y), "shuffle": False, "verbose": 0}
        histories.append(trainer.fit(x, y, batch_size=4, epochs=2, **options).history)
    assert histories[0] == {key: pytest.approx(values, rel=1e-5) for key, values in histories[1].items()}


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = [layers.Dense(16, activation="tanh") for _ in range(3)], layers.Dense(1)

    def call(self, x):
        for layer in self.hidden:
            x = layer(x)
        return self.out(x)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make", [Subclassed, lambda: keras.Sequential([*Subclassed().hidden, layers.Dense(1)])]
)
def test_unbuilt_models_learn_a_regression(unwatched, make):
    x = np.random.default_rng(0).normal(size=(64, 4)).astype("float32")
    y = x @ [1, -1, 0.5, 0]
    elastic = fitted(make(), (x, y), 0.95, keras.optimizers.Adam(0.02), "mse", epochs=10)
    assert elastic.evaluate(x, y, verbose=0) < 0.2 * y.var()


@pytest.mark.filterwarnings("ignore::elastic_keras.ElasticWarning")  # the floor depends on the machine
def test_the_first_fit_profiles_the_device_and_the_next_reuses_the_profile(tmp_path, capsys):
    for announcements in (1, 0):
        model = convnet()
        before = model.get_weights()
        fitted(model, rho=0.9, profile_dir=tmp_path)
        assert capsys.readouterr().err.count("Profiling convnet") == announcements
        assert "head/kernel" in changed(before, model)
    assert len(list(tmp_path.glob("*/*.json"))) == 1


@pytest.mark.parametrize(
    "options", [{"run_eagerly": True}, {"jit_compile": True}, {"steps_per_execution": 3}]
)
def test_compile_options(unwatched, options):
    elastic = ElasticModel(convnet(), 0.7)
    elastic.compile("adam", LOSS, **options)
    elastic.fit(*stripes(16), batch_size=4, verbose=0)
    assert int(elastic.optimizer.iterations) == 4


def test_callbacks_work_and_checkpoints_hold_the_users_own_model(unwatched):
    model = convnet()
    callbacks = [
        keras.callbacks.ModelCheckpoint("last.keras"),
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 * (epoch == 0)),
        keras.callbacks.EarlyStopping(patience=1, restore_best_weights=True),
    ]
    elastic = fitted(model, epochs=9, interval=1, fit={"callbacks": callbacks, "validation_data": stripes(6)})
    assert elastic.history.epoch == [0, 1]
    saved = keras.models.load_model("last.keras")
    assert saved.name == "convnet" and not changed(saved.get_weights(), model)


def test_a_nan_loss_is_an_error_unless_the_user_handles_it():
    x, _ = stripes(8)
    with pytest.raises(ElasticError, match="loss became nan.*learning rate"):
        fitted(convnet(), (x, np.full((8, 3), np.nan)), rho=1, loss="mse")
    elastic = fitted(
        convnet(),
        (x, np.full((8, 3), np.nan)),
        1,
        loss="mse",
        epochs=3,
        fit={"callbacks": [keras.callbacks.TerminateOnNaN()]},
    )
    assert len(elastic.history.epoch) < 3


@pytest.mark.parametrize(
    "options", [{"rho": 0}, {"rho": 1.2}, {"rho": np.nan}, {"interval_steps": 0}, {"scheme": "x"}]
)
def test_bad_arguments(options):
    with pytest.raises(ElasticError, match=next(iter(options))):
        ElasticModel(convnet(), **options)


def simulate(backward_factor, device_factor):
    """300 steps on a device whose true times are known; returns the last step's true share of a full step."""
    anatomy = anatomy_of(convnet())
    profile = made_up_profile(anatomy)
    policy = make_policy(SCHEMES["elastic_training"], anatomy, 0.8, keras.optimizers.SGD(), profile)
    policy.importance = np.ones(10)
    policy.choose()
    truth, watch = Costs.of(profile, ("sgd",)).with_backward_times(backward_factor), StepWatch(1 / 3)
    for _ in range(300):
        seconds = device_factor * truth.step(policy.mask)
        measured = watch.observe(seconds, policy.costs.step(policy.mask), lambda: device_factor / 3)
        if measured is not None and policy.correct(measured):
            watch.restart()
    return truth.step(policy.mask), int(policy.mask.sum())


@pytest.mark.parametrize("rho", [0.5, 0.55, 0.6, 0.7, 0.9])
def test_a_step_keeps_to_rho_when_the_yardstick_was_timed_a_tenth_too_long(rho):
    anatomy = anatomy_of(convnet())
    profile = made_up_profile(anatomy)
    policy = make_policy(SCHEMES["elastic_training"], anatomy, rho, keras.optimizers.SGD(), profile)
    mask = policy.costs.choose(np.ones(10), policy.step_seconds)
    assert policy.costs.step(mask) <= rho * profile.yardstick() / 1.1


def test_a_wrong_profile_is_corrected_but_a_slow_device_is_not_mistaken_for_one():
    _, planned = simulate(1, 1)
    assert simulate(1, 3)[1] == planned
    share, tensors = simulate(2, 1)
    assert share <= 0.8 and 2 < tensors < planned
    share, tensors = simulate(0.5, 2)
    assert share <= 0.8 and tensors > planned


def test_fit_acts_on_what_the_watch_finds(even_profile, monkeypatch):
    monkeypatch.setattr(StepWatch, "observe", lambda self, seconds, predicted, timer: 50.0 + timer())
    first, corrected = fitted(convnet(), rho=0.9).selections
    assert corrected["reason"] == "correction" and corrected["positions"] == [0, 1] != first["positions"]


def test_a_selection_of_the_head_alone_names_a_rho_that_does_more(unwatched, monkeypatch):
    monkeypatch.setattr(Probe, "score", lambda *a: Scores(np.ones(len(a[-1])), np.ones(len(a[-1]))))
    with pytest.warns(ElasticWarning, match="No other tensor fits rho. Training the head alone") as caught:
        elastic = fitted(convnet(), rho=0.47)
    elastic.rho = float(re.search(r"Use rho ([\d.]+)", str(caught[0].message))[1])
    elastic.fit(*stripes(16), 4, verbose=0)
    assert [len(s["positions"]) > 2 for s in elastic.selections] == [False, True] and elastic.rho < 0.7
    elastic.rho = 1
    elastic.fit(*stripes(16), 4, verbose=0)
    assert len(elastic.selections[-1]["positions"]) == len(elastic.trainable_weights)
    elastic.rho = 7
    with pytest.raises(ElasticError, match="must lie in"):
        elastic.fit(*stripes(16), 4, verbose=0)


def test_our_traces_are_not_reported_as_retracing(caplog):
    caplog.set_level("WARNING", "tensorflow")
    for _ in range(7):
        compiled(lambda x: x + 1)(tf.constant(1))
    assert "retracing" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer",
    [
        keras.optimizers.Adam,
        keras.optimizers.RMSprop,
        partial(keras.optimizers.Adam, gradient_accumulation_steps=3),
    ],
)
def test_backup_and_restore_carries_on_as_an_unbroken_fit_does(unwatched, optimizer):
    def cut(epoch, _):
        if epoch == 3:
            raise KeyboardInterrupt

    def fit(model, *more):
        rate = keras.optimizers.schedules.CosineDecay(0.02, 20)
        callbacks = [keras.callbacks.BackupAndRestore("backup"), *more]
        fitted(
            model,
            optimizer=optimizer(rate),
            epochs=5,
            interval=9,
            fit={"callbacks": callbacks, "shuffle": False},
        )
        return model.get_weights()

    start = convnet()
    unbroken = fit(twin(start))
    with pytest.raises(KeyboardInterrupt):
        fit(twin(start), keras.callbacks.LambdaCallback(on_epoch_begin=cut))
    with pytest.raises(ElasticError, match="from another optimizer"):
        other = keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.02, 20), 0.9)
        fitted(twin(start), optimizer=other, fit={"callbacks": keras.callbacks.BackupAndRestore("backup")})
    for ours, expected in zip(fit(twin(start)), unbroken, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-6)


def test_a_version_1_backup_carries_on(unwatched):
    """It is from after two epochs of four steps."""
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "backup_v1", "backup")
    elastic = fitted(convnet(), epochs=3, fit={"callbacks": keras.callbacks.BackupAndRestore("backup")})
    assert int(elastic.optimizer.iterations) == 12 and [s["reason"] for s in elastic.selections] == [
        "restored"
    ]
