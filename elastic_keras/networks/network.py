"""What a recipe needs of a model. All but `in_keras` can be had without TensorFlow."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from elastic_keras.backbones.records import Record
from elastic_keras.features.extractor import Extractor
from elastic_keras.features.places import PlaceExtractor, PlaceTaps
from elastic_keras.planning.profiles import Profile
from elastic_keras.records.conditions import Conditions

if TYPE_CHECKING:
    from elastic_keras.networks.in_keras import KerasNetwork


class Tensor(Struct, frozen=True, array_like=True):
    name: str
    shape: tuple[int, ...]
    is_head: bool


class Outline(Struct, frozen=True, kw_only=True):
    """A model in numbers. `example` is the shape of one input, and `batch_size` is that of training.

    `weights` counts its values, and the trainable ones are in `tensors`, output-most first. One forward pass
    takes `trace_seconds` to trace, and needs `forward_bytes`.
    """

    name: str
    example: tuple[int, ...]
    batch_size: int
    takes_images: bool
    outputs: int
    weights: int
    tensors: list[Tensor]
    trace_seconds: float
    forward_bytes: int

    def with_outputs(self, outputs: int) -> "Outline":
        def widened(tensor: Tensor) -> Tensor:
            return Tensor(tensor.name, (*tensor.shape[:-1], outputs), True) if tensor.is_head else tensor

        return msgspec.structs.replace(self, outputs=outputs, tensors=list(map(widened, self.tensors)))


class Network(ABC):
    """A model with one output for each class, ready to be trained."""

    record: Record
    """It has the default rates for the model's weights."""
    head_examples: float = 0
    """How many examples the model's own head has learnt these classes from; infinity if that is not known."""
    in_place: bool = False
    """Whether the model must keep its shape. The ladder then has one tap, the input of its last layer."""
    places: PlaceTaps | None = None
    """Its maps, where they were chosen for the data."""
    slowdown_in_keras: float = 1.0
    """About how many times as long its pass takes once it is `in_keras`."""

    @property
    @abstractmethod
    def outline(self) -> Outline: ...

    @property
    @abstractmethod
    def in_keras(self) -> "KerasNetwork":
        """The same model, in the form that can be trained. Asking for it may load TensorFlow."""

    @property
    @abstractmethod
    def seconds_to_keras(self) -> float:
        """About how long asking for `in_keras` would take now."""

    @property
    @abstractmethod
    def seconds_to_make(self) -> float:
        """About how long it took to make this network from its weights, on this device."""

    @abstractmethod
    def extractor(self, batch_size: int, seed: int) -> Extractor:
        """With all its taps."""

    @abstractmethod
    def place_extractor(self, taps: PlaceTaps, batch_size: int) -> PlaceExtractor: ...

    @abstractmethod
    def checksum(self) -> int:
        """Of all the weights but the head's."""

    @abstractmethod
    def conditions(self, yardstick_batch_size: int) -> Conditions: ...

    @abstractmethod
    def stored_profile(self, yardstick_batch_size: int) -> Profile | None: ...

    def stored_beside(self, *key: object) -> Path | None:
        """Where to keep a file that depends only on the pretrained weights and the `key`, if anywhere."""
        return None

    def may_use_bfloat16(self) -> bool:
        return False

    def may_move_to_litert(self) -> bool:
        return False
