"""The model that a run starts from. A named one is converted once, and then needs no TensorFlow."""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from elastic_keras import runtime
from elastic_keras.backbones.records import UNKNOWN_WEIGHTS, Record, find_record
from elastic_keras.common import console
from elastic_keras.common.files import check_writable
from elastic_keras.common.geometry import Size
from elastic_keras.device import memory
from elastic_keras.errors import ElasticError, brief, warn
from elastic_keras.features.places import PlaceTaps
from elastic_keras.networks import store
from elastic_keras.networks.network import Network
from elastic_keras.networks.stored import StoredNetwork
from elastic_keras.recipes.options import Options
from elastic_keras.records.plan import Backbone
from elastic_keras.runs.results import Run, parent_of
from elastic_keras.runs.settings import Settings

if TYPE_CHECKING:
    from elastic_keras.backbones.own import OwnModel
    from elastic_keras.networks.in_keras import KerasNetwork

_ANY_TWO = ["", " "]  # no model knows a class by these names


@dataclass(frozen=True, kw_only=True)
class Pretrained:
    """What --model and --weights name, for images of `side` pixels, or about as large and of that `shape`.

    A model from a file or from a `parent` run is `own`. A named one is built only when it is needed.
    With `places`, it is stored to give those maps, and not pooled features.
    """

    name: str
    record: Record
    weights: str | None
    side: int
    seed: int
    shape: Size | None = None
    places: PlaceTaps | None = None
    own: "OwnModel | None" = None
    parent: Run | None = None

    @classmethod
    def open(cls, settings: Settings) -> "Pretrained":
        parent = parent_of(settings)
        own = None
        if settings.record is UNKNOWN_WEIGHTS:
            runtime.start_quietly()
            from elastic_keras.runs.model import own_model

            own = own_model(settings, parent)
        return cls(
            name=settings.model,
            record=settings.record,
            weights=settings.weights,
            side=own.input_size(settings.input_size) if own else settings.side,
            seed=settings.seed,
            own=own,
            parent=parent,
        )

    @property
    def size(self) -> Size:
        return self.shape or Size.of(self.side)

    @property
    def image_size(self) -> Size:
        """What images are resized to. It is larger than the model's `size` where they are cut into tiles."""
        return self.places.tiles.image if self.places and self.places.tiles else self.size

    def as_backbone(self, backbone: Backbone) -> "Pretrained":
        record = self.record if backbone.model == self.name else find_record(backbone.model, None)
        return replace(self, name=backbone.model, record=record, side=backbone.input_size)

    def network(self, class_names: list[str], options: Options, may_keep_head: bool = False) -> Network:
        """In the form in which its pass is quickest."""
        build = partial(self.in_keras, class_names, options, may_keep_head)
        backbone = self._stored(options) if self._suits_litert(options) else None
        network: Network
        if backbone is None:
            network = build()
        else:
            network = StoredNetwork(
                backbone,
                self.record,
                build,
                outputs=len(class_names),
                batch_size=options.training_batch_size(3 * self.size.pixels),
                profile_dir=options.profile_dir,
                device_name=options.device_name,
            )
        network.places = self.places
        return network

    def in_keras(
        self, class_names: list[str] = _ANY_TWO, options: Options | None = None, may_keep_head: bool = False
    ) -> "KerasNetwork":
        """With `may_keep_head`, a model's own last layer goes on serving the classes that it knows."""
        runtime.start_quietly()
        import keras
        import tensorflow as tf

        from elastic_keras.backbones.build import build_classifier
        from elastic_keras.recipes.examining import examine

        keras.utils.set_random_seed(self.seed)
        head_examples: float = 0
        if self.own:
            model, head_is_kept = self.own.classifier(self.size, class_names, may_keep_head)
            head_examples = self.own.examples if head_is_kept else 0
        else:
            model = build_classifier(self.record, self.weights, self.size, len(class_names))
        memory.release()  # the checkpoint that the weights were read from
        network = examine(model, tf.TensorSpec([*self.size, 3]), options or Options(), self.record)
        return replace(network, head_examples=head_examples)

    @property
    def is_stored(self) -> bool:
        return (
            self.weights != "none"
            and store.path_for(self.record, self.weights, self.size, self.places).exists()
        )

    def _suits_litert(self, options: Options) -> bool:
        is_pretrained = self.own is None and self.weights != "none"
        wants_speed = options.recipe == "fast" and options.kernels == "measured"
        return is_pretrained and wants_speed and not runtime.has_gpu()

    def _download(self) -> float:
        """Fetches the hub's weights. Returns the seconds of that, which later runs must not plan on."""
        runtime.start_quietly()
        from elastic_keras.backbones.build import download

        start = time.perf_counter()
        if self.record.source == "hub" and self.weights in (None, "hub"):
            download(self.record)
        return time.perf_counter() - start

    def _stored(self, options: Options) -> store.StoredBackbone | None:
        """It is converted if need be. None where that cannot be done, and TensorFlow must do the work."""
        path = store.path_for(self.record, self.weights, self.size, self.places)
        if found := store.find(path):
            return found
        console.say(f"Converting {self.name} for {self.size} px, once, so that it runs faster.")
        start = time.perf_counter()
        downloading = self._download()
        network = self.in_keras(options=Options(memory_limit=options.memory_limit))
        if not network.may_move_to_litert():
            console.say("There is not enough memory for that, so it runs in TensorFlow.")
            return None
        from elastic_keras.networks.conversion import convert

        try:
            check_writable(path.parent)
            convert(network, path, time.perf_counter() - start - downloading, self.places)
        except (ElasticError, OSError) as error:
            warn(f"{self.name} runs in TensorFlow, since it could not be stored for LiteRT: {brief(error)}")
            return None
        del network
        memory.release()
        return store.find(path)
