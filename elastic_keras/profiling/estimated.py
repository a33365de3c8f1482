"""A profile for a budget that cannot pay for a measured one. Only the forward pass is timed.

Its time is shared among the layers by their arithmetic, and going back through a layer is taken to cost the
same again. Training watches its steps and its deadline, so a wrong estimate costs accuracy and not time.
"""

import math
from dataclasses import dataclass
from functools import partial

import keras
import numpy as np

from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.planning import estimates
from elastic_keras.planning.profiles import (
    UPDATE_KINDS,
    Conditions,
    LayerCost,
    Profile,
    StepSamples,
    TensorCost,
)
from elastic_keras.profiling.steps import inference
from elastic_keras.profiling.timing import interleaved, made_up_batch

_PRODUCTS_PER_VALUE = 30  # take as long as moving one value through memory


@dataclass(frozen=True)
class EstimatedProfile(Profile):
    """It is never stored."""

    @property
    def is_estimate(self) -> bool:
        return True


def estimated_profile(anatomy: Anatomy, conditions: Conditions) -> EstimatedProfile:
    one_batch = partial(inference(anatomy.model, None, conditions.xla), made_up_batch(anatomy.inputs))
    forward = min(interleaved([one_batch], rounds=2)[0])
    work = _work(anatomy)
    seconds = forward * work / work.sum()
    behind = forward - np.cumsum(seconds)
    place_of = {id(layer): place for place, layer in enumerate(anatomy.layers)}

    tensors = []
    reach = 0.0
    for tensor, owner, is_head in zip(anatomy.tensors, anatomy.owners, anatomy.head, strict=True):
        place = place_of.get(id(owner))
        reach = reach if place is None else max(reach, float(behind[place]))
        gradient = 0.0 if place is None else float(seconds[place]) / (1 if len(tensor.shape) > 1 else 4)
        update = dict.fromkeys(UPDATE_KINDS, estimates.update_seconds(math.prod(tensor.shape)))
        tensors.append(TensorCost(tensor.path, list(tensor.shape), bool(is_head), reach, gradient, update))

    weights = sum(math.prod(tensor.shape) for tensor in anatomy.tensors)
    stock = estimates.stock_step_seconds(
        forward * conditions.yardstick_batch_size / anatomy.batch_size, weights
    )
    return EstimatedProfile(
        model=anatomy.model.name,
        conditions=conditions,
        profile_seconds=0.0,
        steps=[
            StepSamples("stock", list(range(len(tensors))), [stock]),
            StepSamples("inference", [], [forward]),
        ],
        forms={},
        layers=[
            LayerCost(layer.name, s, s) for layer, s in zip(anatomy.layers, seconds.tolist(), strict=True)
        ],
        tensors=tensors,
    )


def _work(anatomy: Anatomy) -> np.ndarray:
    """Of each layer, in products. One that only holds other layers has next to none."""
    work = dict.fromkeys(map(id, anatomy.layers), 1.0)
    for layer, shape in anatomy.layer_inputs:
        if isinstance(layer, keras.Model):
            continue
        kernel = getattr(layer, "kernel", None)
        places = math.prod(shape[:-1]) / np.prod(getattr(layer, "strides", 1))
        products = 0 if kernel is None else places * math.prod(kernel.shape)
        work[id(layer)] += products + _PRODUCTS_PER_VALUE * math.prod(shape)
    return np.array(list(work.values()))
