"""Faster equivalents of slow stock ops. They are swapped in only while a step is traced."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras

from elastic_keras.kernels.layers import layer_forms
from elastic_keras.kernels.updates import fused_updates
from elastic_keras.profiles import Forms


@contextmanager
def faster(model: keras.Model, optimizer: keras.Optimizer | None, forms: Forms | None) -> Iterator[None]:
    """Use `forms` for the model's layers, and fuse the optimizer's updates. None means all stock."""
    if forms is None:
        yield
        return
    with layer_forms(model, forms), fused_updates(optimizer):
        yield
