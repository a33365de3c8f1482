"""Follow a model into TensorFlow's graph, where subclassed, nested and shared layers all look alike."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from elastic_keras.graph.modes import all_layers, replaced


def specs_of(batch: Any) -> Any:
    return keras.tree.map_structure(lambda x: None if x is None else tf.type_spec_from_value(x), batch)


def with_batch_size(specs: Any, size: int | None) -> Any:
    return keras.tree.map_structure(lambda s: tf.TensorSpec([size, *s.shape[1:]], s.dtype), specs)


def compiled(function: Callable[..., Any], xla: bool = False) -> Any:
    """A tf.function as Keras makes them. AutoGraph leaves `function` alone, but not the user's layers."""
    plain = tf.autograph.experimental.do_not_convert(function)
    traced = tf.function(plain, jit_compile=xla, reduce_retracing=True)
    traced._omit_frequent_tracing_warning = True  # TensorFlow takes all our functions for one that retraces
    return traced


def parents(op: tf.Operation) -> list[tf.Operation]:
    return [tensor.op for tensor in op.inputs] + list(op.control_inputs)


def ancestors(graph: tf.Graph, tensors: Sequence[tf.Tensor]) -> list[tf.Operation]:
    """The ops that `tensors` need, parents first, and otherwise in the order they were made."""
    needed: dict[str, list[tf.Operation]] = {}
    stack = [tensor.op for tensor in tensors]
    while stack:
        op = stack.pop()
        if op.name not in needed:
            needed[op.name] = parents(op)
            stack += needed[op.name]

    # Differentiating a loop adds new inputs to the forward op, so the order of making is not quite enough.
    ordered: dict[str, tf.Operation] = {}
    stack = [op for op in reversed(graph.get_operations()) if op.name in needed]
    while stack:
        if waiting := [parent for parent in needed[stack[-1].name] if parent.name not in ordered]:
            stack += waiting
        else:
            op = stack.pop()
            ordered.setdefault(op.name, op)
    return list(ordered.values())


def needed_by(ops: list[tf.Operation], ends: Iterable[tuple[tf.Operation, int]]) -> dict[str, int]:
    """For each of `ops`, which come parents first: the union of the bits of the `ends` that need it."""
    needs = dict.fromkeys((op.name for op in ops), 0)
    for op, bits in ends:
        needs[op.name] |= bits
    for op in reversed(ops):
        for parent in (parent for parent in parents(op) if parent.name in needs):
            needs[parent.name] |= needs[op.name]
    return needs


class CallLog:
    """Which layer made each op of a trace, and its input shapes. A bare op counts toward the last layer."""

    def __init__(self) -> None:
        self.layers: list[keras.Layer] = []
        self.layer_of: dict[str, int] = {}
        self.inputs: list[tuple[keras.Layer, tuple[int, ...]]] = []

    @contextmanager
    def recording(self, model: keras.Model) -> Iterator[None]:
        graph = tf.compat.v1.get_default_graph()
        positions: dict[int, int] = {}
        current = 0

        def assign_new_ops() -> None:
            for op in graph.get_operations()[len(self.layer_of) :]:
                self.layer_of[op.name] = current

        def logged(layer: keras.Layer, call: Callable[..., Any]) -> Callable[..., Any]:
            def enter(*args: Any, **kwargs: Any) -> Any:
                nonlocal current
                if tf.compat.v1.get_default_graph() is graph:  # not inside the body of a loop
                    assign_new_ops()
                    current = positions.setdefault(id(layer), len(self.layers))
                    if current == len(self.layers):
                        self.layers.append(layer)
                    if args and isinstance(args[0], tf.Tensor) and args[0].shape.is_fully_defined():
                        self.inputs.append((layer, tuple(args[0].shape)))
                return call(*args, **kwargs)

            return enter

        with replaced("call", all_layers(model), logged):
            yield
        assign_new_ops()
