"""Call a model's layers again on symbolic tensors, with nested models opened up."""

from functools import partial
from typing import Any

import keras

Call = tuple[Any, list[keras.KerasTensor], list[keras.KerasTensor]]
"""An operation, its inputs and its outputs."""


def replay(calls: list[Call], operation: Any, *args: Any, **kwargs: Any) -> Any:
    """The outputs of `operation`. Each call that it takes is added to `calls`."""
    graph = graph_of(operation)
    if graph is not None and len(args) == 1 and kwargs.get("mask") is None:
        return graph._run_through_graph(args[0], operation_fn=lambda inner: partial(replay, calls, inner))
    outputs = operation(*args, **kwargs)
    calls.append((operation, symbolic((args, kwargs)), symbolic(outputs)))
    return outputs


def graph_of(operation: Any) -> Any:
    if isinstance(operation, keras.Sequential):
        return operation._functional
    is_graph = isinstance(operation, keras.Model) and isinstance(operation, keras.Function)
    # A subclass that builds a graph but overrides `call` does more than its graph says.
    return operation if is_graph and type(operation).call.__module__.startswith("keras.") else None


def symbolic(structure: Any) -> list[keras.KerasTensor]:
    return [x for x in keras.tree.flatten(structure) if isinstance(x, keras.KerasTensor)]
