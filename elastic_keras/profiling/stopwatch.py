"""Time every part of a full backward pass where it runs, by putting clocks into its graph.

Who pays for an op follows from what needs it. An op that the loss needs is forward work. One that only a
single layer's gradients need belongs to those tensors. The rest carry the error signal, and are charged to
the reach of the first tensor that needs them. So every op has a price, whatever kind of layer made it.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from elastic_keras import kernels
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.graph.modes import frozen_statistics, gradients
from elastic_keras.graph.trace import CallLog, ancestors, compiled, needed_by
from elastic_keras.planning.profiles import Forms
from elastic_keras.profiling.timing import made_up_batch, stand_in_loss

_FREE = ("Const", "Placeholder")
_HOST = "/device:CPU:0"


@dataclass(frozen=True)
class Parts:
    """Seconds per layer (`forward`, `input_gradient`) and per tensor (`reach`, `gradient`)."""

    forward: np.ndarray
    input_gradient: np.ndarray
    reach: np.ndarray
    gradient: np.ndarray


def time_parts(anatomy: Anatomy, forms: Forms | None, rounds: int, fence: bool) -> Parts:
    """With `fence`, each clock first waits for the GPU to finish what it was given."""
    model = anatomy.model
    log = CallLog()

    def backward(x: Any) -> Any:
        losses = []

        def loss_of() -> tf.Tensor:
            with log.recording(model):
                losses.append(stand_in_loss(model, model(x, training=True)))
            return losses[0]

        with frozen_statistics(model), kernels.faster(model, forms):
            found = gradients(loss_of, anatomy.tensors)
        values = {i: g.values if isinstance(g, tf.IndexedSlices) else g for i, g in enumerate(found)}
        ends.update({i: g for i, g in values.items() if g is not None})
        ends[-1] = losses[0]
        return losses[0]

    ends: dict[int, tf.Tensor] = {}
    function = compiled(backward).get_concrete_function(anatomy.inputs)
    ops = ancestors(function.graph, list(ends.values()))
    accounts = _accounts(ops, ends, log)
    timed = [op for op in ops if op.type not in _FREE]
    runs = [(key, list(group)) for key, group in itertools.groupby(timed, lambda op: accounts[op.name])]

    run = _clocked(function, ops, [group for _, group in runs], list(ends.values()), fence)
    batch = tf.nest.flatten(made_up_batch(anatomy.inputs))
    samples = [np.diff(run(*batch)[0].numpy()) for _ in range(rounds + 1)][1:]
    seconds = np.maximum(np.median(samples, axis=0), 1e-7)  # the clock ticks in microseconds

    layers = len(anatomy.layers)
    tensors = len(anatomy.tensors)
    parts = Parts(np.zeros(layers), np.zeros(layers), np.zeros(tensors), np.zeros(tensors))
    for ((layer, needs), _), spent in zip(runs, seconds, strict=True):
        payers = [i for i in range(tensors) if needs >> i & 1]
        if not payers:
            parts.forward[layer] += spent
        elif len(payers) == 1 or (
            payers[-1] < tensors - 1 and len({id(anatomy.owners[i]) for i in payers}) == 1
        ):
            parts.gradient[payers] += spent / len(payers)
        else:
            parts.input_gradient[layer] += spent
            parts.reach[payers[0] :] += spent
    return parts


def _accounts(
    ops: list[tf.Operation], ends: dict[int, tf.Tensor], log: CallLog
) -> dict[str, tuple[int, int]]:
    """For each op: its layer, and the tensors that need it as a bit set, which is empty for forward work."""
    needs = needed_by(ops, ((end.op, 1 << (i + 1)) for i, end in ends.items()))  # the loss has the lowest bit

    # TensorFlow files a gradient op under the scope of the op that it differentiates.
    scopes = {name.rpartition("/")[0]: layer for name, layer in log.layer_of.items() if "/" in name}
    accounts = {}
    layer = 0
    for op in ops:
        scope = op.name.removeprefix("gradient_tape/")
        while scope and scope not in scopes:
            scope = scope.rpartition("/")[0]
        layer = log.layer_of.get(op.name, scopes.get(scope, layer))
        accounts[op.name] = layer, 0 if needs[op.name] & 1 else needs[op.name] >> 1
    return accounts


def _clocked(
    function: Any, ops: list[tf.Operation], runs: list[list[tf.Operation]], ends: list[tf.Tensor], fence: bool
) -> Any:
    """A copy of `function` that does one run of ops at a time, and returns the time before and after each."""
    source = function.graph.as_graph_def()
    copy = tf.compat.v1.GraphDef(library=source.library, versions=source.versions)
    kept = {op.name for op in ops} | {tensor.op.name for tensor in function.graph.inputs}
    copy.node.extend(node for node in source.node if node.name in kept)
    nodes = {node.name: node for node in copy.node}

    def add(name: str, op: str, inputs: list[str], device: str = "", **types: tf.DType) -> Any:
        node = copy.node.add(name=f"stopwatch/{name}", op=op, input=inputs, device=device)
        for attribute, dtype in types.items():
            node.attr[attribute].type = dtype.as_datatype_enum
        return node

    scalar = add("scalar", "Const", [], dtype=tf.int32)
    scalar.attr["value"].tensor.CopyFrom(tf.make_tensor_proto([], tf.int32, [0]))
    clocks = []
    fences = []
    for index, finished in enumerate([[], *runs]):
        after = [f"^{op.name}" for op in finished]
        if fence:
            # The GPU runs its kernels in order, so a value drawn there reaches the host only after them.
            drawn = add(f"draw{index}", "RandomUniform", [scalar.name, *after], T=tf.int32, dtype=tf.float32)
            fences.append(add(f"fence{index}", "Neg", [drawn.name], _HOST, T=tf.float32).name)
            after = [f"^{fences[-1]}"]
        clocks.append(add(f"clock{index}", "Timestamp", after, _HOST).name)
    for clock, run in zip(clocks, runs, strict=False):
        for op in run:
            nodes[op.name].input.append(f"^{clock}")

    def body(*batch: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        captured = [tf.compat.v1.get_default_graph().capture(outer) for outer in function.captured_inputs]
        fed = dict(zip((t.name for t in function.graph.inputs), [*batch, *captured], strict=True))
        wanted = [f"{name}:0" for name in clocks + fences] + [tensor.name for tensor in ends]
        found = tf.graph_util.import_graph_def(copy, fed, wanted, name="")
        return tf.stack(found[: len(clocks)]), found[len(clocks) :]

    return tf.compat.v1.wrap_function(body, tf.nest.flatten(function.structured_input_signature))
