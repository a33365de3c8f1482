"""Call a model's layers again on symbolic tensors, with nested models opened up."""

from functools import partial
from typing import Any, NamedTuple

import keras


class Call(NamedTuple):
    """`arguments` are the positional and the named ones, and `inputs` are the tensors among them."""

    operation: Any
    inputs: list[keras.KerasTensor]
    outputs: list[keras.KerasTensor]
    arguments: tuple[tuple[Any, ...], dict[str, Any]]


def replay(calls: list[Call], operation: Any, *args: Any, **kwargs: Any) -> Any:
    """The outputs of `operation`. Each call that it takes is added to `calls`."""
    graph = graph_of(operation)
    if graph is not None and len(args) == 1 and kwargs.get("mask") is None:
        return graph._run_through_graph(args[0], operation_fn=lambda inner: partial(replay, calls, inner))
    outputs = operation(*args, **kwargs)
    calls.append(Call(operation, symbolic((args, kwargs)), symbolic(outputs), (args, kwargs)))
    return outputs


def graph_of(operation: Any) -> Any:
    if isinstance(operation, keras.Sequential):
        return operation._functional
    is_graph = isinstance(operation, keras.Model) and isinstance(operation, keras.Function)
    # A subclass that builds a graph but overrides `call` does more than its graph says.
    return operation if is_graph and type(operation).call.__module__.startswith("keras.") else None


def symbolic(structure: Any) -> list[keras.KerasTensor]:
    return [x for x in keras.tree.flatten(structure) if isinstance(x, keras.KerasTensor)]


def makers(calls: list[Call]) -> dict[int, Call]:
    """The call that made each tensor, by the tensor's id."""
    return {id(tensor): call for call in calls for tensor in call.outputs}


def is_masked(tensor: keras.KerasTensor) -> bool:
    return getattr(tensor, "_keras_mask", None) is not None


def make_names_unique(calls: list[Call], taken: set[str]) -> None:
    """Layers of nested models may share a name, which they cannot do side by side in one model."""
    for operation in {id(call.operation): call.operation for call in calls}.values():
        while operation.name in taken:
            operation.name += "_"
        taken = taken | {operation.name}


def leading_to(calls: list[Call], tensor: keras.KerasTensor) -> list[Call]:
    """Those of `calls` that `tensor` depends on."""
    needed = {id(tensor)}
    found = []
    for call in reversed(calls):
        if needed & set(map(id, call.outputs)):
            needed.update(map(id, call.inputs))
            found.append(call)
    return found[::-1]


def bottlenecks(calls: list[Call], ends: list[keras.KerasTensor]) -> list[keras.KerasTensor | None]:
    """After each call: the one tensor that carries everything on toward `ends`, if there is only one.

    It must also be something that can be stored: floats of a known shape, without a mask.
    """
    last_use = {id(tensor): position for position, call in enumerate(calls) for tensor in call.inputs}
    last_use.update({id(tensor): len(calls) for tensor in ends})
    live = calls[0].inputs[:1] if calls else []
    found = []
    for position, call in enumerate(calls):
        live = [tensor for tensor in live + call.outputs if last_use.get(id(tensor), -1) > position]
        found.append(live[0] if len(live) == 1 and _storable(live[0]) else None)
    return found


def _storable(tensor: keras.KerasTensor) -> bool:
    known_shape = tensor.shape[0] is None and None not in tensor.shape[1:]
    return "float" in tensor.dtype and known_shape and not is_masked(tensor)
