"""Profile a model whose full step does not fit in memory, one stretch between two cuts at a time."""

from collections.abc import Callable
from dataclasses import astuple, replace

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.common import console
from elastic_keras.device import memory
from elastic_keras.graph.anatomy import Anatomy, dissect
from elastic_keras.graph.cuts import Cut, Sections
from elastic_keras.planning.profiles import BFloat16, LayerCost, Profile, StepSamples, TensorCost


class _Entrance(keras.layers.Layer):
    """Adds a trainable number, so that a piece carries the error signal through to its input."""

    def build(self, _: object) -> None:
        self.offset = self.add_weight((), "zeros")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return x + self.offset


def boundaries(anatomy: Anatomy, cuts: list[Cut], room: int) -> list[Cut]:
    """The cuts where pieces start, input-most first. Each piece is as long as `room` allows."""
    starts = cuts[:1]
    for cut, following in zip(cuts[1:], [*(c.behind for c in cuts[2:]), 0], strict=False):
        if anatomy.footprint.between(following, starts[-1].behind).profiling > room:
            starts.append(cut)
    return starts


def measure_in_pieces(
    anatomy: Anatomy, sections: Sections, starts: list[Cut], measure: Callable[[Anatomy], Profile]
) -> Profile:
    """The pieces' times, added up as those of one model."""
    layers: dict[int, LayerCost] = {}
    tensors: dict[int, TensorCost] = {}
    profiles = []
    reach_so_far = 0.0
    pairs = list(zip(starts, [*starts[1:], None], strict=True))
    with console.progress("Profiling", len(pairs), "piece") as bar:
        for start, end in reversed(pairs):
            piece = _piece(anatomy, sections, start, end)
            with console.verbosity(False):
                profiles.append(profile := measure(piece))
            layers.update(zip(map(id, piece.layers), profile.layers, strict=True))
            for tensor, cost in zip(piece.tensors, profile.tensors, strict=True):
                # A tensor that several pieces use has a gradient in each.
                gradient = cost.gradient + (tensors[id(tensor)].gradient if id(tensor) in tensors else 0)
                tensors[id(tensor)] = replace(cost, reach=reach_so_far + cost.reach, gradient=gradient)
            reach_so_far += max(cost.reach for cost in profile.tensors)
            del piece
            memory.release()
            bar.update()

    rounds = min(len(profile.steps[0].seconds) for profile in profiles)
    stock, inference = np.sum([[step.seconds[:rounds] for step in p.steps[:2]] for p in profiles], axis=0)
    shares = [astuple(profile.bfloat16) for profile in profiles if profile.bfloat16]
    weights = [profile.measured("inference") for profile in profiles]
    return replace(
        profiles[0],
        model=anatomy.model.name,
        profile_seconds=round(sum(profile.profile_seconds for profile in profiles), 2),
        steps=[
            StepSamples("stock", list(range(len(anatomy.tensors))), stock.round(6).tolist()),
            StepSamples("inference", [], inference.round(6).tolist()),
        ],
        forms={signature: choice for profile in profiles for signature, choice in profile.forms.items()},
        layers=[layers.get(id(layer), LayerCost(layer.name, 0, 0)) for layer in anatomy.layers],
        tensors=[
            replace(tensors[id(tensor)], head=bool(head))
            for tensor, head in zip(anatomy.tensors, anatomy.head, strict=True)
        ],
        pieces=len(profiles),
        bfloat16=BFloat16(*np.average(shares, 0, weights).round(3).tolist()) if shares else None,
    )


def _piece(anatomy: Anatomy, sections: Sections, start: Cut, end: Cut | None) -> Anatomy:
    model = sections.between(start, end)
    inputs = anatomy.inputs
    if start.tensor is not None:
        model = keras.Sequential([keras.Input(start.shape, dtype=start.tensor.dtype), _Entrance(), model])
        inputs = tf.TensorSpec([anatomy.batch_size, *start.shape], start.tensor.dtype)
    return dissect(model, inputs)
