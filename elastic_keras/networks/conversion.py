"""Convert a named backbone for LiteRT, and store it with all that its classifiers' files will need."""

import json
import math
import tempfile
import time
import zipfile
from itertools import combinations
from pathlib import Path
from typing import Any

import keras
import msgspec
import numpy as np
import tensorflow as tf

from elastic_keras.common.files import chosen_scratch, replacing, scratch_folder
from elastic_keras.features.places import PlaceTaps
from elastic_keras.features.tapped import TappedPass
from elastic_keras.graph.places import flat_taps
from elastic_keras.graph.taps import Taps
from elastic_keras.heads.scaling import width_of
from elastic_keras.kernels import litert
from elastic_keras.networks import store
from elastic_keras.networks.engine import Engine, is_light
from elastic_keras.networks.in_keras import KerasNetwork
from elastic_keras.runtime import silenced

# A heavy model's weights do not fit into a processor's cache, so each reading of them must serve many pixels.
_HEAVY_BATCH_PIXELS = 2 * 224**2
_MOST_BATCH = 8
_TOLERANCE = 1e-2  # of the features' norm


def convert(
    network: KerasNetwork, path: Path, seconds_to_keras: float, places: PlaceTaps | None = None
) -> None:
    """Raises NotConvertibleError, or OSError. `seconds_to_keras` is what making the `network` took."""
    start = time.perf_counter()
    outline = network.outline
    pixels, maps = network.place_maps(places) if places else (None, [])
    taps = flat_taps(pixels, maps) if maps else network.taps()
    heavy_batch = int(np.clip(_HEAVY_BATCH_PIXELS // math.prod(outline.example[:2]), 1, _MOST_BATCH))
    batch_size = 1 if is_light(4 * outline.weights) else heavy_batch
    with (
        replacing(path) as unfinished,
        zipfile.ZipFile(unfinished, "w", strict_timestamps=False) as archive,
        tempfile.TemporaryDirectory(dir=scratch_folder(chosen_scratch())) as scratch,
    ):
        archive.writestr(store.EXTRACTOR, _extractor(network, taps, batch_size, Path(scratch, "extractor")))
        if not maps:
            _add_classifiers(taps, archive, Path(scratch, "classifier"))
        about = store.About(
            outline=outline,
            conditions=network.conditions(outline.batch_size),
            checksum=network.checksum(),
            names=taps.names,
            widths=taps.widths,
            batch_size=batch_size,
            seconds_to_keras=seconds_to_keras,
            seconds_to_make=seconds_to_keras + time.perf_counter() - start,
            shapes=[x.shape[1:] for x in maps],
        )
        archive.writestr(store.ABOUT, msgspec.json.encode(about))
    store.make_room(path)


def _extractor(network: KerasNetwork, taps: Taps, batch_size: int, folder: Path) -> bytes:
    """Checked against TensorFlow, on noise."""
    pixels = (
        np.random.default_rng(0).uniform(0, 255, (batch_size, *network.outline.example)).astype(np.float32)
    )
    tapped = TappedPass(taps, xla=False)
    signatures = {}
    expected = []
    x = tf.constant(pixels)
    for depth in range(len(taps.depths)):
        function = _with_names(tapped.stretch(depth)).get_concrete_function(tf.TensorSpec(x.shape, name="x"))
        signatures[store.signature_name(depth)] = function
        outputs = function(x)
        x = outputs["onward"]
        expected.append(outputs["features"].numpy())

    holder = tf.Module()
    holder.weights = [variable.value for variable in network.anatomy.model.variables]
    with silenced():
        tf.saved_model.save(holder, str(folder), signatures)
    content = litert.convert(folder, list(signatures))
    features = np.hstack(expected)
    try:
        found = Engine(content, batch_size).features(pixels, len(taps.depths))
    except (RuntimeError, ValueError) as error:
        raise litert.NotConvertibleError(str(error)) from error
    if not np.linalg.norm(found - features) <= _TOLERANCE * np.linalg.norm(features):
        raise litert.NotConvertibleError("it computes other features there")
    return content


def _with_names(stretch: Any) -> Any:
    def named(x: tf.Tensor) -> dict[str, tf.Tensor]:
        onward, features = stretch(x)
        return {"onward": onward, "features": features}

    return tf.function(named, autograph=False)


def _add_classifiers(taps: Taps, archive: zipfile.ZipFile, folder: Path) -> None:
    """The weights of the one that has every depth, and the configuration of each."""

    def classifier(depths: range) -> keras.Model:
        kernel = np.zeros((width_of(taps.widths[: depths.stop]), 2), np.float32)
        return taps.classifier(list(depths), kernel, np.zeros(2, np.float32))

    count = len(taps.depths)
    keras.saving.save_model(classifier(range(count)), str(folder), zipped=False)
    for name in (store.WEIGHTS, store.METADATA):
        archive.write(folder / name, name)
    for start, stop in combinations(range(count + 1), 2):
        config = keras.saving.serialize_keras_object(classifier(range(start, stop)))
        archive.writestr(store.config_name(range(start, stop)), json.dumps(config), zipfile.ZIP_DEFLATED)
