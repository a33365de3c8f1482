"""Faster equivalents of slow stock ops. They are swapped in only while a step is traced or applied."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras

from elastic_keras.graph.modes import apply_gradients
from elastic_keras.kernels.layers import layer_forms
from elastic_keras.kernels.updates import fused_updates, own_rates
from elastic_keras.planning.profiles import Forms


def faster(model: keras.Model, forms: Forms | None) -> AbstractContextManager[None]:
    """Use `forms` for the model's layers. None means all stock."""
    return nullcontext() if forms is None else layer_forms(model, forms)


def update(
    optimizer: keras.Optimizer, found: Sequence[Any], tensors: Sequence[keras.Variable], forms: Forms | None
) -> None:
    """Apply the gradients, with fused updates unless `forms` is None."""
    with fused_updates(None if forms is None else optimizer), own_rates(optimizer):
        apply_gradients(optimizer, found, tensors)
