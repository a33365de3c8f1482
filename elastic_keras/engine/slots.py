"""Optimizer state for the tensors in training, and for no others.

Keras makes slots for every variable at once: a copy of the weights for momentum, and two for Adam. For the
stock optimizers we make each slot on first use, and drop it when its tensor leaves the selection.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from elastic_keras.graph.modes import replaced
from elastic_keras.kernels.updates import can_fuse


class _OnDemand(list):
    """Stands in for one of an optimizer's lists of slots. Indexing it makes the slot."""

    def __init__(self, optimizer: keras.Optimizer, name: str, tensors: Sequence[keras.Variable]) -> None:
        super().__init__([None] * len(tensors))
        self._tensors = tensors
        self._optimizer = optimizer
        self._name = name

    def __getitem__(self, index: Any) -> Any:
        if super().__getitem__(index) is None:
            with tf.init_scope():
                tensor = self._tensors[index]
                self[index] = self._optimizer.add_variable_from_reference(tensor, self._name.strip("_"))
        return super().__getitem__(index)

    def made(self) -> set[int]:
        return {index for index, slot in enumerate(self) if slot is not None}

    def drop_all_but(self, indices: set[int]) -> None:
        for index in self.made() - indices:
            self._optimizer._tracker.untrack(self[index])
            self[index] = None


def _names(optimizer: keras.Optimizer) -> tuple[str, ...]:
    if isinstance(optimizer, keras.optimizers.Adam):
        return "_momentums", "_velocities"
    return ("momentums",) if isinstance(optimizer, keras.optimizers.SGD) and optimizer.momentum else ()


def _on_demand(optimizer: keras.Optimizer) -> list[_OnDemand]:
    return [value for value in vars(optimizer).values() if isinstance(value, _OnDemand)]


def _is_plain(optimizer: keras.Optimizer) -> bool:
    return can_fuse(optimizer) and not optimizer.use_ema and not optimizer.gradient_accumulation_steps


def updates_apart(optimizer: keras.Optimizer) -> bool:
    """Whether a tensor's update is the same without the others'."""
    return _is_plain(optimizer) and not optimizer.global_clipnorm


def kind_of(optimizer: keras.Optimizer) -> str:
    return " ".join([type(optimizer).__name__, *_names(optimizer)])


def other_variables(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """All of a built optimizer's state but the slots that may come and go."""
    lists = [getattr(optimizer, name) for name in _names(optimizer)] if _is_plain(optimizer) else []
    fleeting = {id(slot) for listed in lists for slot in listed}
    return [variable for variable in optimizer.variables if id(variable) not in fleeting]


def build(optimizer: keras.Optimizer, variables: Sequence[keras.Variable]) -> None:
    if optimizer.built:
        return
    if not _is_plain(optimizer):
        optimizer.build(variables)
        return

    def no_slot(*_: Any, **__: Any) -> None:
        return None

    with replaced("add_variable_from_reference", [optimizer], lambda *_: no_slot):
        optimizer.build(variables)
    for name in _names(optimizer):
        # Out of sight of Keras, which would copy it.
        vars(optimizer)[name] = _OnDemand(optimizer, name, variables)


def of(optimizer: keras.Optimizer, tensor: keras.Variable) -> list[keras.Variable]:
    """The momentum, and under Adam the second moment. Empty for optimizers of other families."""
    return [getattr(optimizer, name)[optimizer._get_variable_index(tensor)] for name in _names(optimizer)]


def keep_only(optimizer: keras.Optimizer, tensors: Sequence[keras.Variable]) -> None:
    for listed in _on_demand(optimizer):
        listed.drop_all_but({optimizer._get_variable_index(tensor) for tensor in tensors})


@contextmanager
def borrowed(optimizer: keras.Optimizer) -> Iterator[None]:
    """Slots that are made inside are dropped afterwards."""
    before = [(listed, listed.made()) for listed in _on_demand(optimizer)]
    try:
        yield
    finally:
        for listed, indices in before:
            listed.drop_all_but(indices)


def admit(optimizer: keras.Optimizer, tensor: keras.Variable, mean_square_gradient: float) -> None:
    """Prepare the optimizer's state for a tensor that joins, or rejoins, in the middle of training.

    Momentum from its last turn is stale. And Adam's step count is global, so it would not correct for the
    newcomer's empty second moment, and would take steps several times too large.
    """
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    found = of(optimizer, tensor)
    for momentum in found[:1]:
        momentum.assign(tf.zeros_like(momentum.value))
    for velocity in found[1:]:
        settled = (1 - optimizer.beta_2 ** int(optimizer.iterations)) * mean_square_gradient
        velocity.assign(tf.maximum(velocity.value, settled))
