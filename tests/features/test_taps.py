"""Taps, and the pass through them. Stock Keras is the independent answer."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import convnet, text_model
from keras import layers

from elastic_keras.backbones import vit
from elastic_keras.backbones.build import build_classifier
from elastic_keras.backbones.records import find_record
from elastic_keras.features.tapped import TappedPass
from elastic_keras.graph.taps import Taps


def taps_of(model):
    return Taps(model, tf.TensorSpec(model.inputs[0].shape[1:], model.inputs[0].dtype))


def transformer():
    pixels = keras.Input((32, 32, 3))
    return keras.Model(pixels, layers.Dense(2)(vit.transformer(pixels, vit.PATCH, width=8, depth=2, heads=2)))


def depthwise():
    body = [layers.Conv2D(4, 3), layers.BatchNormalization(scale=False), layers.ReLU(6.0)]
    body += [layers.DepthwiseConv2D(3, 2, "same"), layers.BatchNormalization(), layers.ReLU()]
    body += [layers.Conv2D(4, 3, padding="same", use_bias=False), layers.BatchNormalization(center=False)]
    return keras.Sequential([keras.Input((8, 8, 3)), *body, layers.Flatten(), layers.Dense(2)])


def test_a_resnet_has_a_tap_after_each_block_and_a_shorter_model_drops_the_rest():
    taps = taps_of(build_classifier(find_record("resnet18", "none"), "none", 32, 3))
    assert taps.names == ["layer1.1.out", "layer2.1.out", "layer3.1.out", "layer4.0.out", "pool"]
    assert taps.widths == [[64] * 6, [128] * 4, [256] * 4, [512] * 2, [512]]
    short = taps.classifier([1], np.zeros((6 * 64 + 4 * 128, 3)), np.zeros(3))
    assert not any(layer.name.startswith("layer3") for layer in short.layers)
    assert short.layers[-1].kernel.shape == (4 * 128, 3)
    assert taps_of(short).names == ["layer1.1.out", "layer2.0.out", "layer2.1.out"]


def test_a_nested_models_taps_are_its_own_layers_outputs():
    model, x = convnet(), np.random.default_rng(0).normal(size=(3, 8, 8, 3)).astype("float32")
    base = model.get_layer("base")
    stem, block, last = keras.Model(
        base.input, [base.get_layer(n).output for n in ("stem", "block", "last")]
    )(x)
    pooled = [pool(y, axis=(1, 2)) for y in (stem, block) for pool in (np.mean, np.max)]
    found = TappedPass(taps_of(model), xla=False)(tf.constant(x), 2)
    np.testing.assert_allclose(found, np.hstack([*pooled, np.mean(last, axis=(1, 2))]), atol=1e-5)


@pytest.mark.parametrize("make", [transformer, depthwise, text_model])
def test_the_folded_pass_equals_the_saved_model(make):
    model, rng = make(), np.random.default_rng(0)
    for norm in (layer for layer in model.layers if isinstance(layer, layers.BatchNormalization)):
        norm.set_weights([rng.uniform(0.5, 2, w.shape) for w in norm.weights])
    taps, x = taps_of(model), rng.uniform(0, 3, (3, *model.inputs[0].shape[1:])).astype(model.inputs[0].dtype)
    features = TappedPass(taps, xla=False)(tf.constant(x), len(taps.depths)).numpy()
    kernel, bias = rng.normal(size=(features.shape[1], 2)), rng.normal(size=2)
    taps.classifier(list(range(len(taps.depths))), kernel, bias).save("tapped.keras")
    saved = keras.models.load_model("tapped.keras")
    assert len(taps.depths) > 1
    np.testing.assert_allclose(saved(x), features @ kernel + bias, atol=1e-3)
    assert taps_of(saved).widths == taps.widths  # so a run can start from another's model
