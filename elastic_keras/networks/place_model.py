"""A finished model that looks at each place: a backbone's maps, and a head on them."""

import io
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import h5py
import numpy as np

from elastic_keras.common.files import replacing
from elastic_keras.data.examples import Examples
from elastic_keras.features.classifier import Classifier
from elastic_keras.features.passes import Pass
from elastic_keras.features.places import PlaceExtractor, PlaceHead, PlaceTaps
from elastic_keras.heads.head import HeldOut
from elastic_keras.heads.linear import one_thread
from elastic_keras.networks import store
from elastic_keras.networks.network import Network
from elastic_keras.tasks.heat import Heat
from elastic_keras.tasks.task import Task

if TYPE_CHECKING:
    import keras

_TOLERANCE = 1e-4


class PlaceModel(Classifier):
    """Its Keras model gives the head's outputs by name."""

    def __init__(
        self, network: Network, taps: PlaceTaps, extractor: PlaceExtractor, head: PlaceHead, task: Task
    ) -> None:
        super().__init__(Pass(lambda x: task.from_outputs(self.outputs(x)), extractor.batch_size))
        self.extractor = extractor
        self.head = head
        self._network = network
        self._taps = taps
        self._task = task

    def outputs(self, images: np.ndarray) -> dict[str, np.ndarray]:
        maps = self.extractor.maps(images)
        with one_thread():
            return self.head(maps)

    def with_maps(self, examples: Examples, label: str) -> tuple[np.ndarray, np.ndarray, list[Heat]]:
        maps: list[Heat] = []

        def forward(images: np.ndarray) -> np.ndarray:
            outputs = self.outputs(images)
            maps.extend(self._task.maps_in(outputs))
            return self._task.from_outputs(outputs)

        running = Pass(forward, self.extractor.batch_size)
        return *running.read(examples, np.arange(len(examples)), label), maps

    def held_out(self, examples: Examples) -> HeldOut:
        """Its logits for examples that it has not met, which go by their digests."""
        indices, logits = self(examples, "Validating")
        return HeldOut(np.array(examples.digests)[indices], logits, examples.labels[indices])

    def _without_head_weights(self) -> "keras.Model":
        backbone = self._network.in_keras
        import keras

        pixels, maps = backbone.place_maps(self._taps)
        return keras.Model(pixels, self.head.layers(maps), name=self._network.outline.name)

    @cached_property
    def model(self) -> "keras.Model":
        model = self._without_head_weights()
        give_weights(model, self.head)
        return model

    def save(self, path: Path) -> None:
        """A stored backbone keeps a model without the head's weights, so that this needs no TensorFlow."""
        self.extractor.flat.rest()
        weights = self.head.weights()
        shapes = [(name, [array.shape for array in arrays]) for name, arrays in weights.items()]
        blank = self._network.stored_beside(type(self.head).__name__, shapes)
        if blank and not store.is_whole(blank):
            with suppress(OSError):  # on a full or read-only cache, Keras writes the model
                _save(self._without_head_weights(), blank)
        if blank and store.is_whole(blank):
            _fill_in(blank, weights, path)
        else:
            _save(self.model, path)


def give_weights(model: "keras.Model", head: PlaceHead) -> None:
    """To the head's layers in that model."""
    for name, arrays in head.weights().items():
        layer = model.get_layer(name)
        layer.set_weights(arrays)
        if hasattr(layer, "finalize_state"):  # a Normalization layer keeps copies
            layer.finalize_state()


def has_head(path: Path, head: PlaceHead) -> bool:
    """Whether that .keras file has the head's weights, to within another processor's rounding."""
    try:
        with zipfile.ZipFile(path) as archive, h5py.File(io.BytesIO(archive.read(store.WEIGHTS))) as file:
            by_name = _by_layer(file)
            return all(
                _are_alike(by_name[name][str(number)][...], array)
                for name, arrays in head.weights().items()
                for number, array in enumerate(arrays)
            )
    except store.DAMAGE:
        return False


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape:
        return False
    return bool(np.linalg.norm(first - second) <= _TOLERANCE * np.linalg.norm(first))


def _by_layer(weights: h5py.File) -> dict[str, h5py.Group]:
    return {group["vars"].attrs["name"]: group["vars"] for group in weights["layers"].values()}


def _save(model: "keras.Model", path: Path) -> None:
    from elastic_keras.features.traced import save_model

    save_model(model, path)


def _fill_in(blank: Path, weights: Mapping[str, list[np.ndarray]], path: Path) -> None:
    with zipfile.ZipFile(blank) as source:
        members = {name: source.read(name) for name in source.namelist()}
    content = io.BytesIO(members[store.WEIGHTS])
    with h5py.File(content, "r+") as file:
        by_name = _by_layer(file)
        for name, arrays in weights.items():
            for number, array in enumerate(arrays):
                by_name[name][str(number)][...] = array
    members[store.WEIGHTS] = content.getvalue()
    with replacing(path) as unfinished, zipfile.ZipFile(unfinished, "w", strict_timestamps=False) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
