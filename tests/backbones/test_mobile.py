"""A mobile backbone in the folded pass and in LiteRT. Stock Keras is the independent answer."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from elastic_keras import interpreter
from elastic_keras.backbones.build import build_classifier
from elastic_keras.backbones.records import find_record
from elastic_keras.features.tapped import TappedPass
from elastic_keras.graph.taps import Taps
from elastic_keras.kernels import litert
from elastic_keras.kernels.folding import folded


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mobilenetv3_small", "mobilenetv4_small", "efficientnet_b0"])
def test_its_features_are_the_same_folded_and_in_litert(name, hub):
    hub(name)
    taps = Taps(build_classifier(find_record(name, "hub"), "hub", 64, 2), tf.TensorSpec([64, 64, 3]))
    depths = list(range(len(taps.depths)))
    model = keras.Model(taps.input, taps.features(depths))
    x = np.random.default_rng(0).uniform(90, 160, (1, 64, 64, 3)).astype("float32")
    expected = model(x).numpy()
    tolerance = 1e-4 * np.abs(expected).max()

    calls = [call for depth in depths for call in folded(taps.stretch(depth)[1])]
    on_maps = [call.operation for call in calls if len(call.outputs[0].shape) == 4]
    assert on_maps and not any(isinstance(layer, keras.layers.BatchNormalization) for layer in on_maps)
    np.testing.assert_allclose(TappedPass(taps, False)(tf.constant(x), len(depths)), expected, atol=tolerance)

    litert.write_saved_model(model, lambda x: {"y": model(x)}, tf.TensorSpec(x.shape), Path("saved"))
    run = interpreter.runner(litert.convert(Path("saved")))  # which allows only built-in operators
    np.testing.assert_allclose(run(x)["y"], expected, atol=tolerance)
