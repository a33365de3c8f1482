"""A backbone is one module and one record, and a scheme is one record. This file is that module."""

import keras
import numpy as np
from helpers import train, write_images
from keras import layers
from safetensors.numpy import save_file

from elastic_keras.backbones import records
from elastic_keras.planning.schemes import SCHEMES, Scheme
from elastic_keras.runs.results import Run
from reproduction import figures


def features(x, model):
    return layers.GlobalAveragePooling2D()(layers.Conv2D(4, 3, activation="relu", name="only")(x))


def convert(backbone, checkpoint):
    yield backbone.get_layer("only"), [checkpoint["kernel"], checkpoint["bias"]]


def test_a_backbone_and_a_scheme_from_outside(instant_profile, monkeypatch, tmp_path):
    record = records.Record("tiny", "hub", "none", (128,) * 3, (64,) * 3, 0.05, 0.01, architecture=__name__)
    monkeypatch.setattr(records, "RECORDS", [*records.RECORDS, record])
    vectors = Scheme("Vectors", trains=lambda anatomy: np.array([len(t.shape) == 1 for t in anatomy.tensors]))
    monkeypatch.setitem(SCHEMES, "vectors", vectors)
    kernel = np.random.default_rng(0).normal(size=(3, 3, 3, 4)).astype("float32")
    save_file({"kernel": kernel, "bias": np.zeros(4, "float32")}, "tiny.safetensors")

    model = ["--model", "tiny", "--weights", "tiny.safetensors", "--input_size", 32, "--num_epochs", 1]
    train(
        "--dataset", write_images(tmp_path / "photos", 8), *model, "--train_type", "vectors", "--out", "run"
    )
    run = Run.open("run")
    assert run.result.selections[0].tensors == ["head/bias", "only/bias"]
    trained_kernel, bias = keras.models.load_model("run/model.keras").get_layer("only").get_weights()
    assert np.array_equal(trained_kernel, kernel) and bias.any()
    assert figures.accuracy_curves([run]).axes[0].get_legend_handles_labels()[1] == ["Vectors"]
