"""A model's trainable tensors in backward order, what each one is, and a fingerprint of the whole."""

import hashlib
import math
import time
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.errors import ElasticError
from elastic_keras.graph.footprint import Footprint
from elastic_keras.graph.modes import all_layers, frozen_statistics
from elastic_keras.graph.trace import CallLog, ancestors, compiled
from elastic_keras.planning.profiles import NARROW_HEAD

_NORMALISERS = (
    keras.layers.BatchNormalization,
    keras.layers.LayerNormalization,
    keras.layers.GroupNormalization,
    keras.layers.RMSNormalization,
)


@dataclass(frozen=True, eq=False)
class Anatomy:
    """`tensors` are output-most first, and `owners` and `head` line up with them."""

    model: keras.Model
    inputs: Any
    layers: list[keras.Layer]
    tensors: list[keras.Variable]
    owners: list[keras.Layer]
    head: np.ndarray
    layer_inputs: list[tuple[keras.Layer, tuple[int, ...]]]
    fingerprint: str
    trace_seconds: float
    footprint: Footprint

    @property
    def batch_size(self) -> int:
        return int(keras.tree.flatten(self.inputs)[0].shape[0])

    @property
    def example(self) -> tf.TensorSpec:
        """Of a model with one input: that input, without its batch axis."""
        return tf.TensorSpec(self.inputs.shape[1:], self.inputs.dtype)

    @property
    def takes_images(self) -> bool:
        shape = self.inputs.shape if isinstance(self.inputs, tf.TensorSpec) else []
        return len(shape) == 4 and shape[-1] <= 4

    @property
    def everything(self) -> np.ndarray:
        return np.ones_like(self.head)

    @property
    def biases_and_norms(self) -> np.ndarray:
        return np.array(
            [
                isinstance(owner, _NORMALISERS) or tensor is getattr(owner, "bias", None)
                for tensor, owner in zip(self.tensors, self.owners, strict=True)
            ]
        )


def dissect(model: keras.Model, inputs: Any) -> Anatomy:
    """Trace one training-mode forward pass on `inputs`, a structure of fully known TensorSpecs."""
    if not model.built:
        model(keras.tree.map_structure(lambda spec: tf.zeros(spec.shape, spec.dtype), inputs))
    log = CallLog()
    start = time.perf_counter()

    def forward(x: Any) -> Any:
        with frozen_statistics(model), log.recording(model):
            outputs = model(x, training=True)
        return [y for y in keras.tree.flatten(outputs) if y is not None], list(model.losses)

    function = compiled(forward).get_concrete_function(inputs)
    graph = function.graph
    ops = ancestors(graph, graph.outputs)
    trainable = {id(variable.value.handle): variable for variable in model.trainable_weights}
    handles = {
        inner.op.name: trainable[id(outer)] for outer, inner in graph.captures if id(outer) in trainable
    }
    outermost_first = sorted(all_layers(model), key=lambda layer: -len(layer.weights))
    owner_of = {id(weight): layer for layer in outermost_first for weight in layer.weights}

    # A shared tensor sits at its first use, which is as deep as the error signal must go for it.
    first_use = {t.op.name: handles[t.op.name] for op in ops for t in op.inputs if t.op.name in handles}
    tensors = list(first_use.values())[::-1]
    if not tensors:
        raise ElasticError(
            f"The model '{model.name}' has no trainable weights. Set trainable = True on the layers to train."
        )
    owners = [owner_of[id(tensor)] for tensor in tensors]
    bits = {name: 1 << position for position, name in enumerate(reversed(first_use))}
    normalisers = sum(1 << i for i, owner in enumerate(owners) if isinstance(owner, _NORMALISERS))
    siblings = [sum(1 << j for j, other in enumerate(owners) if other is owner) for owner in owners]

    data = {tensor.op.name for tensor in graph.inputs[: len(keras.tree.flatten(inputs))]}
    upstream, buried = _lineage(ops, bits, data, normalisers, siblings)
    head = 0
    for output in graph.outputs[: len(function.structured_outputs[0])]:
        head |= upstream[output.op.name] & ~buried[output.op.name]
    head_mask = np.array([bool(head >> i & 1) for i in range(len(tensors))])

    narrow = all(
        max(t.shape[-1:], default=1) <= NARROW_HEAD for t, h in zip(tensors, head_mask, strict=True) if h
    )
    outline = [
        (op.type, op.name in handles, [(t.dtype.name, str(t.shape)) for t in op.outputs])
        for op in ops
        if not (narrow and upstream[op.name] & head)
    ]
    fingerprint = hashlib.sha256(repr((outline, len(tensors), len(log.layers))).encode()).hexdigest()[:16]
    seconds = time.perf_counter() - start
    sizes = [math.prod(tensor.shape) * tf.as_dtype(tensor.dtype).size for tensor in tensors]
    footprint = Footprint.of(ops, data, upstream, sizes)
    return Anatomy(
        model, inputs, log.layers, tensors, owners, head_mask, log.inputs, fingerprint, seconds, footprint
    )


def _lineage(
    ops: list[tf.Operation], bits: dict[str, int], data: set[str], normalisers: int, siblings: list[int]
) -> tuple[dict[str, int], dict[str, int]]:
    """For each op, as bit sets: the tensors that feed it, and those with another layer's weights in between.

    What feeds an output without being buried is its head. A normalisation buries nothing, so a model that
    ends in Dense and BatchNormalization has both for a head.
    """
    upstream: dict[str, int] = {}
    buried: dict[str, int] = {}
    for op in ops:
        from_data = 0
        from_weights = 0
        below = 0
        for name in (tensor.op.name for tensor in op.inputs):
            below |= buried[name]
            if name in data:
                data.add(op.name)
                from_data |= upstream[name]
            else:
                from_weights |= upstream[name]
        if applied := from_weights & ~normalisers:
            below |= from_data & ~siblings[applied.bit_length() - 1]
        upstream[op.name] = bits.get(op.name, 0) | from_data | from_weights
        buried[op.name] = below
    return upstream, buried
