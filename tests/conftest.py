import gc
import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from elastic_keras import runtime

runtime.start_quietly()

SHARED_DATA = Path(os.environ.get("ELASTIC_KERAS_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(autouse=True)
def _isolated(tmp_path, tmp_path_factory, monkeypatch):
    """Each test has its own working folder. Profiles go to one temporary cache, and so are shared."""
    import huggingface_hub.constants
    import keras

    monkeypatch.setenv("HF_HOME", huggingface_hub.constants.HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)
    # A run collects its garbage several times, and need not walk what all the earlier tests have left.
    gc.collect()
    gc.freeze()


@pytest.fixture
def instant_profile(monkeypatch):
    """Profiling gives a made-up slow device, so that plans do not depend on this machine's timing."""
    from helpers import made_up_profile

    from elastic_keras.profiling import profiler

    def measure(anatomy, conditions, *_):
        return replace(made_up_profile(anatomy), conditions=conditions)

    monkeypatch.setattr(profiler, "measure", measure)


@pytest.fixture
def small(instant_profile, tmp_path):
    """The flags of a run that takes a few seconds."""
    from helpers import write_model, write_stripes

    data, model = write_stripes(tmp_path / "stripes"), write_model(tmp_path / "own.keras")
    return ["--dataset", data, "--model", model, "--batch_size", 8, "--learning_rate", 0.02]


@pytest.fixture
def restless(monkeypatch):
    """Selections are drawn at random, so that tensors join and leave. Every rung is kept."""
    import numpy as np

    from elastic_keras.engine.watch import StepWatch
    from elastic_keras.heads.head import HeldOut
    from elastic_keras.planning.planner import Costs

    monkeypatch.setattr(HeldOut, "beats", lambda *_: True)
    rng = np.random.default_rng(0)
    monkeypatch.setattr(Costs, "choose", lambda self, *_: self.head | (rng.random(len(self.head)) < 0.7))
    monkeypatch.setattr(StepWatch, "observe", lambda *_: None)


@pytest.fixture
def a_second_per_batch(monkeypatch):
    """Time passes only while a pass runs the model."""
    from elastic_keras.common import clock
    from elastic_keras.features import passes

    time, run = SimpleNamespace(now=0.0), passes.Pass.__call__
    time.perf_counter = lambda: time.now

    def slow(*arguments):
        time.now += 1
        return run(*arguments)

    monkeypatch.setattr(passes.Pass, "__call__", slow)
    for module in (clock, passes):
        monkeypatch.setattr(module, "time", time)


def unavailable(reason):
    """In CI, a test that cannot get its data fails; elsewhere it is skipped."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture
def shared_data():
    if not (SHARED_DATA / "eurosat").is_dir():
        unavailable(f"no real images in {SHARED_DATA}; set ELASTIC_KERAS_TEST_DATA")
    return SHARED_DATA


@pytest.fixture
def hub():
    """A function from a model's name to its downloaded checkpoint."""
    from elastic_keras import ElasticError
    from elastic_keras.backbones.build import download
    from elastic_keras.backbones.records import find_record

    def fetch(model):
        try:
            return download(find_record(model, "hub"))
        except ElasticError as error:
            unavailable(str(error))

    return fetch
