"""The model that the server and every board hold a copy of."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from elastic_keras.data.examples import Examples
from elastic_keras.data.known import by_digest
from elastic_keras.features.classifier import Classifier
from elastic_keras.features.extractor import Extractor
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.messages import Finish, Weights
from elastic_keras.federation.sent_head import check_linear, check_tuning
from elastic_keras.federation.wire import ANY_FINITE, Refusal, checked
from elastic_keras.graph.modes import restore, snapshot
from elastic_keras.heads.linear import Linear
from elastic_keras.heads.scaling import width_of
from elastic_keras.heads.tuning import Tuning
from elastic_keras.networks.in_keras import KerasNetwork
from elastic_keras.networks.network import Network
from elastic_keras.runs.head_file import HeadFile
from elastic_keras.runs.images import known_images
from elastic_keras.runs.places_file import PlacesFile
from elastic_keras.runs.pretrained import Pretrained
from elastic_keras.runs.settings import Settings


def tensor_key(position: int) -> str:
    return f"tensor-{position}"


class SharedModel(ABC):
    """Its own last layer is never used. `digest` stands for all its other weights, as they came.

    If it is an earlier run's model, it has `met` that run's images. `pace` is in seconds per image.
    """

    network: Network
    digest: str

    def __init__(self, settings: Settings, pretrained: Pretrained) -> None:
        self.settings = settings
        self.met = known_images(pretrained.parent).met if pretrained.parent else by_digest([])
        self.pace = 0.0

    @abstractmethod
    def use(self, weights: Weights) -> None:
        """What follows is about the model with these."""

    @abstractmethod
    def row_shape(self, agreement: Agreement) -> tuple[int, ...]:
        """Of one image's logits."""

    @abstractmethod
    def classifier(self, head: Linear | None, tuning: Tuning | None, agreement: Agreement) -> Classifier: ...

    @abstractmethod
    def head_file(self, finish: Finish, agreement: Agreement) -> HeadFile | PlacesFile:
        """What an update starts from."""


class Backbone(SharedModel):
    """For a head on pooled features."""

    network: KerasNetwork

    def __init__(self, settings: Settings) -> None:
        pretrained = Pretrained.open(settings)
        super().__init__(replace(settings, input_size=pretrained.side), pretrained)
        self.network = pretrained.in_keras(options=self.settings)
        self.anatomy = self.network.anatomy
        self.profiler = self.network.profiler
        self.taps = self.network.taps()
        self.width = width_of(self.taps.widths)
        head = {id(self.anatomy.tensors[position]) for position in np.flatnonzero(self.anatomy.head)}
        digest = hashlib.sha256(repr(self.taps.widths).encode())
        for weight in (weight for weight in self.anatomy.model.weights if id(weight) not in head):
            digest.update(weight.numpy().tobytes())
        self.digest = digest.hexdigest()
        self._pretrained = snapshot(self.anatomy.tensors)

    def pretrained(self, position: int) -> np.ndarray:
        return self._pretrained[position][1].numpy()

    def use(self, weights: Weights) -> None:
        """The pretrained weights, but for the trained tensors among these."""
        restore(self._pretrained)
        for position, tensor in enumerate(self.anatomy.tensors):
            if (key := tensor_key(position)) in weights.arrays:
                tensor.assign(checked(weights.arrays[key], key, tuple(tensor.shape), ANY_FINITE))

    def extractor(self) -> Extractor:
        """With the present weights, and in float32, or rounding would tell the boards' photos apart."""
        return self.network.extractor(max(self.anatomy.batch_size, 8), self.settings.seed, self.taps)

    def features(self, examples: Examples) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        every_depth = self.extractor().through()
        for batch in every_depth.batches(examples, np.arange(len(examples))):
            self.pace = every_depth.pace
            yield batch

    def row_shape(self, agreement: Agreement) -> tuple[int, ...]:
        return (agreement.outputs,)

    def classifier(self, head: Linear | None, tuning: Tuning | None, agreement: Agreement) -> Classifier:
        if head is None or tuning is None:
            raise Refusal("it has sent no head")
        check_tuning(tuning, len(self.taps.depths))
        check_linear(head, self.width, agreement.outputs)
        return self.extractor().classifier(head.then(*agreement.task.units), tuning)

    def head_file(self, finish: Finish, agreement: Agreement) -> HeadFile:
        assert finish.head
        return finish.head.as_file(self.taps.widths, agreement)
