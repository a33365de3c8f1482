"""`ElasticModel` on weights that were never trained. Stock Keras is the independent answer."""

import keras
import numpy as np
import pytest
from helpers import LOSS, changed, stripes, twin
from keras import layers

from elastic_keras import ElasticModel
from elastic_keras.engine.watch import StepWatch


def untrained():
    inputs = keras.Input((8, 8, 3))
    x = inputs
    for number in range(2):
        x = layers.Conv2D(8, 3, use_bias=False, name=f"conv{number}")(x)
        x = layers.ReLU()(layers.BatchNormalization(momentum=0.8, name=f"norm{number}")(x))
    return keras.Model(inputs, layers.Dense(3)(layers.GlobalAveragePooling2D()(x)), name="untrained")


def pixels(count, seed=0):
    """In 0..255, which a normalisation with a mean of 0 and a variance of 1 does nothing to tame."""
    x, y = stripes(count, seed)
    return 128 + 30 * x, y


def fit(trainer, epochs, **options):
    if not trainer.compiled:
        trainer.compile(keras.optimizers.SGD(0.05, 0.9), LOSS, metrics=["accuracy"])
    trainer.fit(*pixels(96), batch_size=16, epochs=epochs, shuffle=False, verbose=0, **options)


def assert_same_weights(ours, theirs):
    for a, b in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4)


def test_at_rho_1_it_trains_as_stock_keras_does_over_several_fits():
    model = untrained()
    stock = twin(model)
    for trainer in (ElasticModel(model, 1), stock):
        fit(trainer, 1)
        fit(trainer, 1)
    assert_same_weights(model, stock)


@pytest.mark.slow
@pytest.mark.parametrize("interval_steps", [2, 24])
def test_under_a_ceiling_it_learns(instant_profile, monkeypatch, interval_steps):
    monkeypatch.setattr(StepWatch, "observe", lambda *_: None)
    elastic = ElasticModel(untrained(), 0.95, interval_steps=interval_steps)
    fit(elastic, 20)
    assert elastic.evaluate(*pixels(150, seed=1), verbose=0)[1] > 0.85


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::elastic_keras.ElasticWarning")  # the floor depends on the machine
def test_only_the_statistics_that_were_never_set_move_and_profiling_moves_none(tmp_path):
    model = untrained()
    model.get_layer("norm0").moving_variance.assign([900] * 8)
    before = model.get_weights()
    stock = twin(model)
    stock.get_layer("norm0").trainable = False
    for trainer in (ElasticModel(model, 0.9, profile_dir=tmp_path), stock):
        trainer.compile(keras.optimizers.SGD(0.0), LOSS)
        fit(trainer, 1)
    assert changed(before, model) == {weight.path for weight in model.get_layer("norm1").weights[2:]}
    assert_same_weights(model, stock)


def test_the_statistics_go_on_learning_after_a_backup_is_restored():
    def cut(epoch, _):
        if epoch == 1:
            raise KeyboardInterrupt

    stock = untrained()
    first, second = twin(stock), twin(stock)
    with pytest.raises(KeyboardInterrupt):
        stop = keras.callbacks.LambdaCallback(on_epoch_begin=cut)
        fit(ElasticModel(first, 1), 2, callbacks=[keras.callbacks.BackupAndRestore("backup"), stop])
    fit(ElasticModel(second, 1), 2, callbacks=[keras.callbacks.BackupAndRestore("backup")])
    fit(stock, 2)
    assert_same_weights(second, stock)
