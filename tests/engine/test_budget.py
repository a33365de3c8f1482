"""ElasticModel(budget=...), on a clock that only steps, validation, profiling and callbacks move."""

from types import SimpleNamespace

import keras
import pytest
import tensorflow as tf
from helpers import LOSS, convnet, stripes

from elastic_keras import ElasticError, ElasticModel, ElasticWarning
from elastic_keras.engine import loop, timer
from elastic_keras.profiling.profiler import Profiler


@pytest.fixture
def time(instant_profile, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    clock.perf_counter = lambda: clock.now
    clock.spend = lambda seconds: setattr(clock, "now", clock.now + seconds)
    step, obtain = loop.Loop.step, Profiler.obtain
    monkeypatch.setattr(timer, "time", clock)
    monkeypatch.setattr(
        loop.Loop,
        "step",
        lambda s, data, reselect, journal: clock.spend(1 + 8 * reselect) or step(s, data, reselect, journal),
    )
    monkeypatch.setattr(Profiler, "obtain", lambda *arguments: clock.spend(1000) or obtain(*arguments))
    return clock


VALIDATIONS = {
    "none": dict,
    "arrays": lambda: {"validation_data": stripes(80)},
    "split": lambda: {"validation_split": 0.25},
    "of unknown length": lambda: {
        "validation_data": tf.data.Dataset.from_tensor_slices(stripes(80)).batch(8).filter(lambda *_: True)
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("budget", [35, 150])
@pytest.mark.parametrize("validation", VALIDATIONS)
def test_the_whole_fit_ends_on_time(time, validation, budget):
    elastic = ElasticModel(convnet(), 0.8, budget=budget, interval=1)
    elastic.compile("adam", LOSS)
    slow = keras.callbacks.LambdaCallback(on_test_batch_end=lambda batch, logs: time.spend(0.6))
    history = elastic.fit(*stripes(320), 8, 10**6, 0, [slow], **VALIDATIONS[validation]()).history
    assert 0.75 * budget <= time.now - 1000 <= budget
    assert validation == "none" or len(history["val_loss"]) == len(history["loss"])


def test_each_fit_has_the_budget_and_one_that_cannot_keep_it_says_so(time):
    elastic = ElasticModel(convnet(), 1, budget="30s")
    elastic.compile("adam", LOSS)
    for fits in (1, 2):
        assert len(elastic.fit(*stripes(40), 8, 2, 0).history["loss"]) == 2 and time.now == 18 * fits
    with pytest.warns(ElasticWarning, match="over its budget"):
        elastic.fit(
            *stripes(40), 8, 2, 0, [keras.callbacks.LambdaCallback(on_train_begin=lambda _: time.spend(40))]
        )
    with pytest.raises(ElasticError, match="positive duration"):
        ElasticModel(convnet(), budget="soon")
