import json
import re
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import LOSS
from safetensors.numpy import load_file, save_file

from elastic_keras import ElasticError
from elastic_keras.backbones.build import build_classifier, download
from elastic_keras.backbones.records import RECORDS, find_record
from elastic_keras.data.decode import decode
from elastic_keras.graph.modes import gradients

REFERENCE = json.loads((Path(__file__).parents[1] / "fixtures" / "reference_logits.json").read_text())
MOBILE = ["mobilenetv3_small", "mobilenetv3_large", "mobilenetv4_small", "efficientnet_b0"]


def pattern(size):
    y, x = np.mgrid[:size, :size]
    planes = [127.5 + 127.5 * np.sin(x / 7 + y / 13), (x * y) % 256, 255 * ((x // 16 + y // 24) % 2)]
    return np.stack(planes, axis=-1)[None].astype("float32")


def build(model, weights, size=32, classes=5):
    return build_classifier(find_record(model, weights), weights, size, classes)


@pytest.mark.parametrize(("name", "head"), [("resnet18", "fc"), ("resnet50", "fc"), ("vit", "classifier")])
def test_logits_equal_an_independent_implementations(name, head, hub):
    checkpoint = load_file(hub(name))
    model = build(name, "hub", 224, 1000)
    model.get_layer("head").set_weights([checkpoint[f"{head}.weight"].T, checkpoint[f"{head}.bias"]])
    np.testing.assert_allclose(model(pattern(224))[0, ::10], REFERENCE[name], atol=2e-3)


@pytest.mark.parametrize("size", [pytest.param(224, marks=pytest.mark.slow), 75])
@pytest.mark.parametrize("name", MOBILE)
def test_a_mobile_models_logits_equal_timms(name, size, hub):
    checkpoint = load_file(hub(name))
    model = build(name, "hub", size, 1000)
    model.get_layer("head").set_weights([checkpoint["classifier.weight"].T, checkpoint["classifier.bias"]])
    np.testing.assert_allclose(model(pattern(size))[0, ::10], REFERENCE[name][str(size)], atol=2e-3)


def test_every_hub_model_is_fetched_at_a_commit_and_a_cached_one_needs_no_network(hub, monkeypatch):
    assert all(re.fullmatch("[0-9a-f]{40}", x.revision) for x in RECORDS if x.source == "hub")
    record = find_record("mobilenetv3_small", "hub")
    file = hub(record.model)
    assert file.parent.name == record.revision
    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    assert download(record) == file
    with pytest.raises(ElasticError, match="/resolve/0{40}/"):
        download(replace(record, revision="0" * 40))


@pytest.mark.parametrize(
    ("name", "module", "constructor"),
    [
        ("resnet50", "resnet50", "ResNet50"),
        ("vgg16", "vgg16", "VGG16"),
        ("mobilenetv2", "mobilenet_v2", "MobileNetV2"),
    ],
)
def test_keras_weights_load_from_a_file_with_their_own_preprocessing(name, module, constructor):
    stock = getattr(keras.applications, constructor)(include_top=False, weights=None, input_shape=(32, 32, 3))
    stock.save_weights("notop.weights.h5")
    model = build(name, "notop.weights.h5")
    expected = np.mean(stock(getattr(keras.applications, module).preprocess_input(pattern(32))), axis=(1, 2))
    found = keras.Model(model.input, model.get_layer("pool").output)(pattern(32))
    assert np.abs(expected).max() > 0
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


def test_a_wrong_checkpoint_is_refused(hub):
    Path("junk.safetensors").write_bytes(b"<html>")
    save_file({"conv1.weight": np.zeros((64, 3, 7, 7), "float32")}, "part.safetensors")
    for file in ("junk.safetensors", "part.safetensors", str(hub("resnet50"))):
        with pytest.raises(ElasticError, match="not a resnet18 checkpoint"):
            build("resnet18", file)


def refuse(*_, **__):
    raise ConnectionError("no route to host")


def test_a_failed_hub_download_says_how_to_supply_the_file(monkeypatch):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(ElasticError, match=r"(?s)no route to host.*--weights FILE"):
        build("resnet18", "hub")


def test_a_failed_keras_download_never_falls_back_to_random_weights(monkeypatch):
    monkeypatch.setattr("keras.src.utils.file_utils.get_file", refuse)
    with pytest.raises(ElasticError, match=r"(?s)no route to host.*--weights FILE.*--weights hub"):
        build("vgg16", None)


def test_a_new_head_starts_near_the_loss_of_guessing(hub, shared_data):
    """A head that starts with large errors teaches the backbone to give it nothing."""
    hub("resnet18")
    files = sorted((shared_data / "oxford_iiit_pet/images").iterdir())[::200]
    x = np.stack([decode(file, 64) for file in files]).astype("float32")
    logits = build("resnet18", "hub", 64, len(files))(x, training=False)
    assert LOSS(np.arange(len(files)), logits) < np.log(len(files)) + 0.1


def test_no_early_kernel_of_a_hub_resnet_has_a_gradient_that_swamps_the_heads(hub, shared_data):
    hub("resnet50")
    files = sorted((shared_data / "oxford_iiit_pet/images").iterdir())[::1000]
    x = np.stack([decode(file, 96) for file in files]).astype("float32")
    model = build("resnet50", "hub", 96, len(files))
    head = model.get_layer("head").kernel
    head.assign(head / find_record("resnet50", "hub").head_scale)  # about as large as training makes it
    found = gradients(lambda: LOSS(np.arange(len(files)), model(x, training=False)), model.trainable_weights)
    norms = [np.linalg.norm(g) for g in found if len(g.shape) > 1]
    assert max(norms[:-1]) < 0.6 * norms[-1]


@pytest.mark.parametrize("size", [224, 98])
def test_dinov2s_features_equal_its_own_implementations(size, hub):
    hub("dinov2_small")
    model = build("dinov2_small", "hub", size)
    found = keras.Model(model.input, model.get_layer("layernorm").output)(pattern(size))
    np.testing.assert_allclose(found[0, ::4], REFERENCE["dinov2_small"][str(size)], atol=2e-3)
