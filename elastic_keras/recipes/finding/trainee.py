"""The model that rounds train, which is the backbone with a light head, and where it can be cut."""

import math
from dataclasses import dataclass, replace

import keras
import numpy as np

from elastic_keras.common.clock import PROFILING
from elastic_keras.common.geometry import Size
from elastic_keras.common.tiles import Tiles
from elastic_keras.data.examples import Examples
from elastic_keras.features.places import PlaceHead, PlaceTaps
from elastic_keras.graph.anatomy import dissect
from elastic_keras.graph.replay import Call, bottlenecks, leading_to, makers, replay
from elastic_keras.heads.finding.finder import Finder
from elastic_keras.kernels.folding import folded_copy
from elastic_keras.kernels.updates import hasten
from elastic_keras.networks.in_keras import KerasNetwork
from elastic_keras.networks.place_model import PlaceModel
from elastic_keras.recipes.finding import light_head
from elastic_keras.recipes.finding.windows import Windows
from elastic_keras.recipes.problem import Problem
from elastic_keras.tasks.detection.maps import SHAPE

# The head's peak rates for a batch of 4. The backbone's are a share of that, which grows with its record's.
_ADAM_RATE = 1e-3
_SGD_RATE = 1.7e-3
_RECORD_RATE_FOR_ALL = 3e-4  # the backbone of a record with this rate gets the whole of the head's
_VECTOR_FACTOR = 4.0


@dataclass(frozen=True, eq=False)
class Cut:
    """Its `tensors` are a block's output and any earlier levels. The first `behind` weights follow it."""

    name: str
    tensors: list[keras.KerasTensor]
    behind: int
    layers_ahead: frozenset[int]

    @property
    def values(self) -> int:
        return sum(math.prod(tensor.shape[1:]) for tensor in self.tensors)


class _FinderNetwork(KerasNetwork):
    @property
    def _outputs(self) -> int:
        return self.anatomy.model.output_shape[-1] - SHAPE


class Trainee:
    """Its normalisations are folded into its convolutions, which takes a third off a step.

    `problem` has it for a network. `cuts` go from the input to the one that only the head is behind.
    """

    def __init__(self, problem: Problem, taps: PlaceTaps, images: Examples) -> None:
        pretrained = problem.network.in_keras
        inputs = pretrained.anatomy.inputs
        self.taps = taps
        tiles = taps.tiles or Tiles(Size(*inputs.shape[1:3]))
        images.expect_many_reads()
        self.windows = Windows(images, tiles, problem.session.plan.flips or [], problem.options.seed)
        rows = np.linspace(0, len(self.windows) - 1, pretrained.anatomy.batch_size).astype(int)
        _, sample = next(self.windows.examples(rows, 0 * rows).batches(range(len(rows)), len(rows)))
        with problem.session.clock.during(PROFILING):
            pixels, levels = pretrained.place_maps(taps)
            backbone, self._gains = folded_copy(keras.Model(pixels, levels, name=pretrained.outline.name))
            self.model = light_head.with_light_head(backbone, sample, problem.outputs, problem.options.seed)
            anatomy = dissect(self.model, inputs)
            in_backbone = set(map(id, backbone.weights))
            self.anatomy = replace(
                anatomy, head=np.array([id(x) not in in_backbone for x in anatomy.tensors])
            )
            self.problem = replace(
                problem, network=_FinderNetwork(self.anatomy, pretrained.profiler, pretrained.record)
            )
            self.extractor = self.problem.network.place_extractor(taps, problem.pass_batch_size())
            self._pixels = keras.Input(inputs.shape[1:])
            self._calls: list[Call] = []
            self._output = replay(self._calls, self.model, self._pixels)
            self.cuts = self._cuts(backbone.output_names[-1])

    def finder(self) -> Finder:
        return light_head.last_layer(self.model)

    def model_with(self, head: PlaceHead) -> PlaceModel:
        return PlaceModel(self.problem.network, self.taps, self.extractor, head, self.problem.task)

    def prefix(self, cut: Cut) -> keras.Model:
        return keras.Model(self._pixels, cut.tensors)

    def suffix(self, cut: Cut) -> keras.Model:
        return keras.Model(cut.tensors, self._output)

    def _cuts(self, last_level: str) -> list[Cut]:
        """Only where the cache would be much smaller than the pixels, and one for each set of weights."""
        [top] = next(call.outputs for call in self._calls if call.operation.name == last_level)
        trunk = leading_to(self._calls, top)
        made_by = makers(self._calls)
        count = len(self.anatomy.tensors)
        position_of = {id(tensor): position for position, tensor in enumerate(self.anatomy.tensors)}
        cuts = {count: Cut("the input", [self._pixels], count, frozenset())}
        most = cuts[count].values / 2
        ahead: set[int] = set()
        for call, narrow in zip(trunk, bottlenecks(trunk, [top]), strict=True):
            ahead.add(id(call.operation))
            weights = getattr(call.operation, "weights", [])
            count = min([count, *(position_of[id(x)] for x in weights if id(x) in position_of)])
            if narrow is None or count == len(position_of):
                continue
            later = (other for other in self._calls if id(other.operation) not in ahead)
            needed = {id(x): x for other in later for x in other.inputs if id(x) in made_by}
            crossing = [x for key, x in needed.items() if id(made_by[key].operation) in ahead]
            cut = Cut(call.operation.name, crossing, count, frozenset(ahead))
            is_last = call is trunk[-1]
            if is_last or cut.values <= (cuts[count].values if count in cuts else most):
                cuts[count] = cut
        return list(cuts.values())

    @property
    def usual_rate(self) -> float:
        usual = _SGD_RATE if self.problem.options.optimizer == "sgd" else _ADAM_RATE
        return usual * math.sqrt(self.anatomy.batch_size / 4)

    @property
    def rate(self) -> float:
        return self.problem.options.learning_rate or self.usual_rate

    def optimizer(self) -> keras.Optimizer:
        """Its rate is left for a schedule to set. Adam moves a folded kernel as it would the unfolded one."""
        options = self.problem.options
        decay = options.weight_decay or None
        if options.optimizer == "sgd":
            return keras.optimizers.SGD(0.0, momentum=0.9, weight_decay=decay, clipnorm=1.0)
        share = min(self.problem.network.record.adam_rate / _RECORD_RATE_FOR_ALL, 1)
        factors = {}
        for tensor, owner, is_head in zip(
            self.anatomy.tensors, self.anatomy.owners, self.anatomy.head, strict=True
        ):
            own = self._gains.get(owner.name, 1) if len(tensor.shape) > 1 else _VECTOR_FACTOR
            factors[id(tensor.value.handle)] = 1 if is_head else share * own
        optimizer = keras.optimizers.Adam(0.0, weight_decay=decay)
        hasten(optimizer, lambda variable: factors[id(variable.handle)])
        return optimizer
