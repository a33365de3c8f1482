"""A named backbone that is converted once and run in LiteRT. Stock Keras is the independent answer."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from helpers import train, write_images
from plates import plates, write

import elastic_keras as ek
from elastic_keras import ElasticWarning
from elastic_keras.backbones import build
from elastic_keras.data.examples import Examples
from elastic_keras.heads.linear import Linear
from elastic_keras.heads.scaling import width_of
from elastic_keras.heads.tuning import Tuning
from elastic_keras.networks import conversion, store
from elastic_keras.networks.stored import StoredNetwork
from elastic_keras.recipes.options import Options
from elastic_keras.runs.pretrained import Pretrained
from elastic_keras.runs.results import read_result
from elastic_keras.runs.settings import Settings

SIDE = 64
NAMES = ["a", "b", "c"]


def pretrained(model, side=SIDE):
    return Pretrained.open(Settings(model=model, input_size=side))


def photos(count, side=SIDE):
    x = np.random.default_rng(0).integers(60, 200, (count, side, side, 3), np.uint8)
    return x, Examples.from_arrays(x, np.zeros(count, int))


@pytest.mark.parametrize("model", ["mobilenetv3_large", pytest.param("dinov2_small", marks=pytest.mark.slow)])
def test_the_file_that_is_written_without_keras_agrees_with_the_pass(model, hub):
    hub(model)
    network = pretrained(model).network(NAMES, Options())
    assert isinstance(network, StoredNetwork)
    extractor = network.extractor(8, 0)
    x, examples = photos(11)
    rng = np.random.default_rng(0)
    count = len(extractor.widths)
    for weights in ([0, 1, 1], [1] * count):
        width = width_of(extractor.widths[: len(weights)])
        head = Linear(rng.normal(size=(width, 3)).astype("float32") / width, np.float32([1, 2, 3]))
        classifier = extractor.classifier(head, Tuning.of(weights))
        _, ours = classifier(examples, "")
        classifier.save(Path("model.keras"))
        for stock in (keras.saving.load_model("model.keras"), classifier.model):
            np.testing.assert_allclose(stock(x.astype("float32")), ours, atol=2e-3 * np.ptp(ours - head.bias))
    assert network.outline.tensors == network.in_keras.outline.tensors
    assert network.checksum() == network.in_keras.checksum()
    assert network.conditions(4) == network.in_keras.conditions(4)


def test_a_later_default_run_loads_no_tensorflow_and_can_be_updated(hub):
    hub("mobilenetv3_large")
    pretrained("mobilenetv3_large").network(NAMES, Options())
    data = write_images(Path("photos"), 12)
    program = "import sys; from elastic_keras.cli import main; main(); assert 'tensorflow' not in sys.modules"
    words = [sys.executable, "-c", program, "train", "--dataset", data, "--out", "run"]
    subprocess.run(words, check=True, env={**os.environ, "PYTHONPATH": str(Path(ek.__file__).parents[1])})
    result = read_result(Path("run"))
    assert (result["settings"]["model"], result["settings"]["input_size"]) == ("mobilenetv3_large", SIDE)
    assert result["test_accuracy"] == 1

    more = write_images(Path("more-photos"), 12, ("blue", "red", "green"))
    updated = ek.load("run").update(more, "run-2", verbose=False)
    assert set(updated.class_names) == {"blue", "red", "green"}
    answers = updated.predict(sorted(more.glob("*/0.png")))
    assert [row["top"][0]["class"] for row in answers] == ["blue", "green", "red"]


@pytest.mark.slow
def test_an_inspection_run_is_served_without_tensorflow_or_else_from_its_keras_file(hub):
    hub("mobilenetv3_small")
    ek.adapt("mobilenetv3_small", plates(20, 0), task="anomaly", verbose=False).save("run")
    images = np.concatenate([plates(2, 1), plates(2, 2, "burn")])
    expected = np.ravel(keras.models.load_model("run/model.keras")(images.astype("float32"))["score"])
    program = """
import sys, elastic_keras as ek
print(*(row["fault_score"] for row in ek.load("run").predict(sys.argv[1])))
assert "tensorflow" not in sys.modules
"""
    done = subprocess.run(
        [sys.executable, "-c", program, write("new", images)], capture_output=True, check=True
    )
    assert list(map(float, done.stdout.split())) == pytest.approx(expected, rel=0.01, abs=0.02)

    other = ek.load("run").update(plates(20, 3, "burn"), "other", verbose=False)
    Path(other.path, "places.npz").replace("run/places.npz")
    found = [row["fault_score"] for row in ek.load("run").predict(images)]
    assert found == pytest.approx(expected, rel=0.01, abs=0.02)


def test_the_download_is_no_part_of_the_time_that_later_runs_plan_on(monkeypatch, tmp_path):
    seconds = {}

    def download(_):
        seconds.setdefault("download", 100)

    def in_keras(self, **_):
        download(self.record)
        seconds["building"] = 3
        return SimpleNamespace(may_move_to_litert=lambda: True)

    noted = []
    clock = SimpleNamespace(perf_counter=lambda: sum(seconds.values()))
    monkeypatch.setattr("elastic_keras.runs.pretrained.time", clock)
    monkeypatch.setattr(store, "path_for", lambda *_: tmp_path / "stored.zip")
    monkeypatch.setattr(build, "download", download)
    monkeypatch.setattr(Pretrained, "in_keras", in_keras)
    monkeypatch.setattr(conversion, "convert", lambda network, path, seconds, places: noted.append(seconds))
    pretrained("mobilenetv3_large")._stored(Options())
    assert noted == [3]


def test_a_damaged_file_is_no_backbone(hub, tmp_path):
    hub("mobilenetv3_large")
    source = pretrained("mobilenetv3_large")
    source.network(NAMES, Options())
    whole = store.path_for(source.record, None, SIDE).read_bytes()
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for content, is_whole in ((whole, True), (whole[:middle], False), (flipped, False), (b"", False)):
        (tmp_path / "copy.zip").write_bytes(content)
        assert (store.find(tmp_path / "copy.zip") is not None) == is_whole


def test_tensorflow_does_the_work_where_nothing_can_be_stored(hub, monkeypatch):
    def no_room(*_):
        raise OSError(28, "No space left on device")

    hub("mobilenetv3_small")
    monkeypatch.setattr(conversion, "convert", no_room)
    with pytest.warns(ElasticWarning, match="runs in TensorFlow.*No space"):
        network = pretrained("mobilenetv3_small", 32).network(NAMES, Options())
    assert network.in_keras is network and network.outline.outputs == 3


def test_the_store_keeps_the_most_recently_used_within_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_MOST_BYTES", 25)
    for age, name in enumerate(["new", "recent", "old", ".abandoned"]):
        (tmp_path / f"{name}.zip").write_bytes(bytes(10))
        os.utime(tmp_path / f"{name}.zip", (100 - age, 100 - age))
    store.make_room(tmp_path / "new.zip")
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["new", "recent"]


@pytest.mark.slow
def test_rounds_on_a_stored_backbone_end_in_the_saved_model(hub, instant_profile, restless, monkeypatch):
    hub("mobilenetv3_large")
    monkeypatch.setattr("elastic_keras.recipes.local.ThisDevice._find_reason_to_stop_at_head", lambda _: "")
    data = write_images(Path("photos"), 25)
    flags = "--model mobilenetv3_large --input_size 64 --budget 1h --num_epochs 1 --augment none --out run"
    train("--dataset", data, *flags.split())
    result = read_result(Path("run"))
    assert result["backbone_tensors_trained"] > 0
    saved = {weight.path: weight.numpy() for weight in keras.saving.load_model("run/model.keras").weights}
    before = pretrained("mobilenetv3_large").in_keras().anatomy.model.weights
    changed = [w.path for w in before if w.path in saved and not np.array_equal(saved[w.path], w.numpy())]
    in_backbone = [path for path in changed if not path.startswith("head")]
    assert 0 < len(in_backbone) <= result["backbone_tensors_trained"]  # the head may not need the last layers
    assert result["test_accuracy"] == 1
