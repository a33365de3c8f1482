import os
from pathlib import Path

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
    from elastic_keras.models.build import download
    from elastic_keras.models.records import find_record

    def fetch(model):
        try:
            return download(find_record(model, "hub"))
        except ElasticError as error:
            unavailable(str(error))

    return fetch
