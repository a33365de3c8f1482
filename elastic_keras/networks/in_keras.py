"""A network that is a Keras model."""

from dataclasses import dataclass
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.backbones.records import UNKNOWN_WEIGHTS, Record
from elastic_keras.device import memory
from elastic_keras.engine.policies import depth_within
from elastic_keras.features.keras_extractors import InPlaceExtractor, KerasExtractor, TapExtractor
from elastic_keras.features.places import PlaceExtractor, PlaceTaps
from elastic_keras.features.traced import KerasClassifier
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.graph.head import head_layer
from elastic_keras.graph.modes import unset_norms
from elastic_keras.graph.places import flat_taps, place_maps
from elastic_keras.graph.taps import Taps
from elastic_keras.kernels import bfloat16, litert
from elastic_keras.networks.network import Network, Outline, Tensor
from elastic_keras.planning.profiles import Profile
from elastic_keras.profiling.profiler import Profiler, forms_of
from elastic_keras.records.conditions import Conditions
from elastic_keras.session.checkpoints import checksum

_LEAST_BFLOAT16_WEIGHTS = 10**6  # a smaller model's time does not go into its products
_TRACES_TO_MAKE = 10


@dataclass(eq=False)
class KerasNetwork(Network):
    """With `only_recorded_taps`, it has just the taps that its head takes. `profile` is kept once found."""

    anatomy: Anatomy
    profiler: Profiler
    record: Record = UNKNOWN_WEIGHTS
    head_examples: float = 0
    in_place: bool = False
    only_recorded_taps: bool = False
    profile: Profile | None = None

    @cached_property
    def outline(self) -> Outline:
        anatomy = self.anatomy
        return Outline(
            name=anatomy.model.name,
            example=tuple(anatomy.example.shape),
            batch_size=anatomy.batch_size,
            takes_images=anatomy.takes_images,
            outputs=self._outputs,
            weights=anatomy.model.count_params(),
            tensors=[
                Tensor(tensor.path, tuple(tensor.shape), bool(is_head))
                for tensor, is_head in zip(anatomy.tensors, anatomy.head, strict=True)
            ],
            trace_seconds=anatomy.trace_seconds,
            forward_bytes=anatomy.footprint.forward,
        )

    @property
    def _outputs(self) -> int:
        return head_layer(self.anatomy).kernel.shape[-1]

    @property
    def in_keras(self) -> "KerasNetwork":
        return self

    @property
    def seconds_to_keras(self) -> float:
        return 0.0

    @property
    def seconds_to_make(self) -> float:
        return _TRACES_TO_MAKE * self.anatomy.trace_seconds

    @cached_property
    def classifier(self) -> KerasClassifier:
        """The model as it is, with its own last layer."""
        forms = forms_of(self.profile) if self.profile else None
        return KerasClassifier(self.anatomy.model, self.anatomy.inputs, forms, self.profiler.xla)

    @cached_property
    def unset_norms(self) -> list[keras.Layer]:
        """The normalisations that had no statistics when this was first asked."""
        return unset_norms(self.anatomy.model)

    @property
    def head_has_bias(self) -> bool:
        return head_layer(self.anatomy).use_bias

    def depth_within(self, room: int) -> int:
        """How many of its tensors can be trained in so many bytes."""
        return depth_within(self.anatomy, room)

    def taps(self) -> Taps:
        return Taps(self.anatomy.model, self.anatomy.example, only_recorded=self.only_recorded_taps)

    def extractor(self, batch_size: int, seed: int, taps: Taps | None = None) -> KerasExtractor:
        """On the model's present weights. Given `taps` stand in for its own."""
        example = self.anatomy.example
        inputs = tf.TensorSpec([batch_size, *example.shape], example.dtype)
        if self.in_place and taps is None:
            return InPlaceExtractor(self.anatomy, inputs, self.profiler.xla, seed)
        fold = self.profiler.kernels == "measured"
        return TapExtractor(taps or self.taps(), inputs, self.profiler.xla, fold, seed)

    def place_maps(self, taps: PlaceTaps) -> tuple[keras.KerasTensor, list[keras.KerasTensor]]:
        """An input, and a map for each stride. They share the model's layers."""
        return place_maps(self.anatomy.model, taps.strides, taps.most_channels, taps.most_blocks)

    def place_extractor(self, taps: PlaceTaps, batch_size: int) -> PlaceExtractor:
        pixels, maps = self.place_maps(taps)
        flat = self.extractor(batch_size, 0, flat_taps(pixels, maps))
        return PlaceExtractor(flat, [x.shape[1:] for x in maps]).over(taps.tiles)

    def checksum(self) -> int:
        head = set(map(id, head_layer(self.anatomy).weights))
        others = [weight for weight in self.anatomy.model.weights if id(weight) not in head]
        return checksum(np.array([checksum(weight.numpy()) for weight in others]))

    def conditions(self, yardstick_batch_size: int) -> Conditions:
        return self.profiler.conditions(self.anatomy, yardstick_batch_size)

    def stored_profile(self, yardstick_batch_size: int) -> Profile | None:
        return self.profiler.find(self.anatomy, yardstick_batch_size)

    def may_use_bfloat16(self) -> bool:
        is_heavy = self.outline.takes_images and self.outline.weights >= _LEAST_BFLOAT16_WEIGHTS
        return self._has_our_kernels_on_cpu() and bfloat16.is_native() and is_heavy

    def may_move_to_litert(self) -> bool:
        room = memory.Limit(self.profiler.memory_limit).room()
        return self._has_our_kernels_on_cpu() and litert.conversion_bytes(self.anatomy.model) <= room

    def _has_our_kernels_on_cpu(self) -> bool:
        on_cpu = not (self.profiler.xla or tf.config.get_visible_devices("GPU"))
        return on_cpu and self.profiler.kernels == "measured"
