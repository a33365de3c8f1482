"""A named backbone that runs from its stored files. TensorFlow is loaded only to train or to convert it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from elastic_keras.backbones.records import Record
from elastic_keras.features.classifier import Classifier
from elastic_keras.features.extractor import Extractor
from elastic_keras.features.passes import Pass
from elastic_keras.features.places import PlaceExtractor, PlaceTaps
from elastic_keras.heads.linear import Linear, one_thread
from elastic_keras.heads.scaling import columns_of
from elastic_keras.heads.tuning import Tuning
from elastic_keras.networks import store
from elastic_keras.networks.engine import Engine, is_light
from elastic_keras.networks.model_file import write_model
from elastic_keras.networks.network import Network, Outline
from elastic_keras.planning import profiles
from elastic_keras.planning.profiles import Profile
from elastic_keras.records.conditions import Conditions

if TYPE_CHECKING:
    import keras

    from elastic_keras.networks.in_keras import KerasNetwork

# Rough guesses, which serve only until there is a profile.
_LIGHT_SLOWDOWN = 2.5
_HEAVY_SLOWDOWN = 1.1
_LEAST_LIGHT_BATCH = 32  # all the cores wait at the end of each


class StoredNetwork(Network):
    """`build` makes the same model in Keras, with its own `outputs` and for the batches of `batch_size`."""

    def __init__(
        self,
        backbone: store.StoredBackbone,
        record: Record,
        build: Callable[[], "KerasNetwork"],
        *,
        outputs: int,
        batch_size: int,
        profile_dir: str | None,
        device_name: str | None,
    ) -> None:
        self.backbone = backbone
        self.record = record
        self.is_light = is_light(4 * backbone.about.outline.weights)
        self.slowdown_in_keras = _LIGHT_SLOWDOWN if self.is_light else _HEAVY_SLOWDOWN
        self._build = build
        self._outputs = outputs
        self._profile_dir = profile_dir
        self._device_name = device_name
        # Otherwise the model's fingerprint is not the stored one.
        self._is_as_stored = (
            batch_size == backbone.about.outline.batch_size and outputs <= profiles.NARROW_HEAD
        )

    @cached_property
    def outline(self) -> Outline:
        if self._is_as_stored:
            return self.backbone.about.outline.with_outputs(self._outputs)
        return self.in_keras.outline

    @cached_property
    def in_keras(self) -> "KerasNetwork":
        return self._build()

    @property
    def seconds_to_keras(self) -> float:
        return 0.0 if "in_keras" in vars(self) else self.backbone.about.seconds_to_keras

    @property
    def seconds_to_make(self) -> float:
        return self.backbone.about.seconds_to_make

    def extractor(self, batch_size: int, seed: int) -> Extractor:
        return _StoredExtractor(self, batch_size, seed)

    def place_extractor(self, taps: PlaceTaps, batch_size: int) -> PlaceExtractor:
        """Its backbone must have been stored for these very taps."""
        flat = _StoredExtractor(self, batch_size, 0)
        return PlaceExtractor(flat, self.backbone.about.shapes).over(taps.tiles)

    def stored_beside(self, *key: object) -> Path | None:
        return store.path_beside(self.backbone, key)

    def checksum(self) -> int:
        return self.backbone.about.checksum

    def conditions(self, yardstick_batch_size: int) -> Conditions:
        if not self._is_as_stored:
            return self.in_keras.conditions(yardstick_batch_size)
        then = replace(self.backbone.about.conditions, yardstick_batch_size=yardstick_batch_size)
        return profiles.on_this_device(then, self._device_name)

    def stored_profile(self, yardstick_batch_size: int) -> Profile | None:
        conditions = self.conditions(yardstick_batch_size)
        found = profiles.find(profiles.directory(self._profile_dir), self.outline.name, conditions)
        return found[1] if found else None


class _StoredExtractor(Extractor):
    """It always has the pretrained weights."""

    def __init__(self, network: StoredNetwork, batch_size: int, seed: int) -> None:
        about = network.backbone.about
        batch_size = max(batch_size, _LEAST_LIGHT_BATCH if network.is_light and not about.shapes else 1)
        whole_batches = -(-batch_size // about.batch_size) * about.batch_size
        super().__init__(about.names, about.widths, whole_batches, seed)
        self.network = network
        self._engine: Engine | None = None

    def features(self, images: np.ndarray, depths: int) -> np.ndarray:
        if self._engine is None:
            backbone = self.network.backbone
            self._engine = Engine(backbone.archive.read(store.EXTRACTOR), backbone.about.batch_size)
        return self._engine.features(images, depths)

    def _new_pass(self, depths: int) -> Pass:
        return Pass(partial(self.features, depths=depths), self.batch_size, self.seed)

    def rest(self) -> None:
        self._engine = None

    def classifier(self, head: Linear, tuning: Tuning) -> Classifier:
        return _StoredClassifier(self, head, tuning)


class _StoredClassifier(Classifier):
    def __init__(self, extractor: _StoredExtractor, head: Linear, tuning: Tuning) -> None:
        super().__init__(Pass(self._outputs, extractor.batch_size))
        self._extractor = extractor
        self._whole_head = head
        self._tuning = tuning
        self._columns = columns_of(extractor.widths, tuning.used)
        self._head = Linear(head.kernel[self._columns].astype(np.float32), head.bias.astype(np.float32))

    def _outputs(self, images: np.ndarray) -> np.ndarray:
        features = self._extractor.features(images, self._tuning.used.stop)
        with one_thread():
            return self._head(features[:, self._columns])

    @cached_property
    def model(self) -> "keras.Model":
        extractor = self._extractor
        in_keras = extractor.network.in_keras.extractor(extractor.batch_size, extractor.seed)
        return in_keras.classifier(self._whole_head, self._tuning).model

    def save(self, path: Path) -> None:
        self._extractor.rest()
        write_model(self._extractor.network.backbone, self._tuning.used, self._head, path)
