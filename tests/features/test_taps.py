"""Taps, and the pass through them. Stock Keras is the independent answer."""

from pathlib import Path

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
from elastic_keras.migrations.models import with_recorded_taps


def taps_of(model):
    return Taps(model, tf.TensorSpec(model.inputs[0].shape[1:], model.inputs[0].dtype))


def transformer():
    pixels = keras.Input((32, 32, 3))
    return keras.Model(pixels, layers.Dense(2)(vit.transformer(pixels, vit.PATCH, width=8, depth=2, heads=2)))


def inverted():
    """A depth of it ends behind its last tap, which lies inside a shortcut."""
    pixels = keras.Input((8, 8, 3))
    x = pixels
    for narrow in (4, 4, 5, 5):
        y = layers.Activation("hard_silu")(layers.BatchNormalization()(layers.Conv2D(12, 1)(x)))
        y = layers.ReLU()(layers.BatchNormalization()(layers.DepthwiseConv2D(3, padding="same")(y)))
        y = layers.Multiply()([y, layers.GlobalAveragePooling2D(keepdims=True)(layers.Softmax()(y))])
        y = layers.BatchNormalization()(layers.Conv2D(narrow, 1)(y))
        x = layers.Add()([x, y]) if x.shape == y.shape else y
    return keras.Model(pixels, layers.Dense(2)(layers.GlobalAveragePooling2D()(layers.Conv2D(6, 1)(x))))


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


@pytest.mark.parametrize(
    ("name", "widths"),
    [
        ("mobilenetv3_large", "16 16 64 72 72 120 120 240 200 184 184 480 672 672 960 960 960 1280"),
        ("mobilenetv4_small", "32 32 32 96 64 192 192 192 192 192 384 576 512 512 384 512 512 960 1280"),
    ],
)
def test_a_mobile_block_is_tapped_once_where_it_is_wide(name, widths):
    """The widths are those of the papers' tables."""
    taps = taps_of(build_classifier(find_record(name, "none"), "none", 32, 3))
    assert [tap.shape[-1] for depth in taps.depths for tap in depth] == list(map(int, widths.split()))


def test_a_narrowing_layer_with_an_activation_or_in_a_transformer_ends_no_mobile_block():
    assert [tap.shape[-1] for depth in taps_of(transformer()).depths for tap in depth] == [8] * 6
    stack = [layers.Conv2D(8, 3), layers.Conv2D(2, 1, activation="relu"), layers.Conv2D(4, 1)]
    model = keras.Sequential([keras.Input((3, 3, 3)), *stack, layers.Flatten(), layers.Dense(2)])
    assert taps_of(model).widths == [[8, 8], [2, 2], [4]]


def test_a_nested_models_taps_are_its_own_layers_outputs():
    model, x = convnet(), np.random.default_rng(0).normal(size=(3, 8, 8, 3)).astype("float32")
    base = model.get_layer("base")
    stem, block, last = keras.Model(
        base.input, [base.get_layer(n).output for n in ("stem", "block", "last")]
    )(x)
    pooled = [pool(y, axis=(1, 2)) for y in (stem, block) for pool in (np.mean, np.max)]
    found = TappedPass(taps_of(model), xla=False)(tf.constant(x), 2)
    np.testing.assert_allclose(found, np.hstack([*pooled, np.mean(last, axis=(1, 2))]), atol=1e-5)


@pytest.mark.parametrize("make", [transformer, depthwise, inverted, text_model])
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


@pytest.mark.parametrize("depths", [[0], [1, 3], [0, 2, 4], [4]])
def test_a_saved_model_records_the_taps_and_depths_that_its_head_takes(depths):
    blocks = [layers.Conv2D(width, 3, padding="same", activation="relu") for width in (2, 2, 3, 4)]
    top = [layers.Flatten(), layers.Dense(5), layers.Dense(6), layers.Dense(2)]
    taps = taps_of(keras.Sequential([keras.Input((4, 4, 3)), *blocks, layers.Conv2D(4, 1), *top]))
    rng = np.random.default_rng(0)
    kernel = rng.normal(size=(sum(map(sum, taps.widths)), 2))
    taps.classifier(depths, kernel, np.zeros(2)).save("tapped.keras")
    saved = keras.models.load_model("tapped.keras")
    assert with_recorded_taps(saved) is saved

    recorded = Taps(saved, tf.TensorSpec([4, 4, 3]), only_recorded=True)
    assert recorded.widths == [taps.widths[depth] for depth in depths]
    assert recorded.names == [taps.names[depth] for depth in depths]
    x = rng.normal(size=(3, 4, 4, 3)).astype("float32")
    features = TappedPass(recorded, xla=False)(tf.constant(x), len(depths)).numpy()
    np.testing.assert_allclose(saved(x), features @ saved.layers[-1].kernel.numpy(), atol=1e-4)


def test_an_ordinary_head_takes_one_tap():
    assert Taps(depthwise(), tf.TensorSpec([8, 8, 3]), only_recorded=True).widths == [[36]]


def test_a_model_of_an_earlier_release_gains_its_record_and_answers_the_same():
    """Its head takes four of five depths: two taps, one, a pooled vector, and a hidden layer."""
    file = Path(__file__).parents[1] / "fixtures" / "one_pass_v1.keras"
    widths = [[2, 2, 2, 2], [4, 4], [4], [5]]
    example = tf.TensorSpec([4, 4, 3])
    x = np.random.default_rng(0).normal(size=(3, 4, 4, 3)).astype("float32")
    old = keras.models.load_model(file)
    new = with_recorded_taps(old, widths)
    np.testing.assert_array_equal(new(x), old(x))
    recorded = Taps(new, example, only_recorded=True)
    assert (recorded.widths, recorded.names) == (widths, ["conv1", "conv3", "pool", "hidden"])

    bare = with_recorded_taps(keras.models.load_model(file))
    assert taps_of(bare).names == ["conv1", "conv2", "conv3", "pool", "hidden"]
