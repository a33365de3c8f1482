"""Temporary changes to how a model runs. Each leaves the user's objects as it found them."""

import io
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import IO, Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.common.files import chosen_scratch, scratch_folder

_MOST_IN_MEMORY = 2**24
_learning: ContextVar[frozenset[int]] = ContextVar("learning", default=frozenset())


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """The model and every layer inside it, each once."""
    return list(model._flatten_layers())


@contextmanager
def replaced(method: str, objects: Iterable[Any], wrap: Callable[[Any, Any], Any]) -> Iterator[None]:
    """Replace `method` on each object by `wrap(object, original)`, out of sight of Keras's tracking."""
    before = [(item, vars(item).get(method)) for item in objects]
    try:
        for item, _ in before:
            vars(item)[method] = wrap(item, getattr(item, method))
        yield
    finally:
        for item, own in before:
            vars(item).pop(method, None)
            if own is not None:
                vars(item)[method] = own


def unset_norms(model: keras.Layer) -> list[keras.Layer]:
    """The trainable batch normalisations that have never seen data, as in a model with untrained weights."""
    return [
        norm
        for norm in _trainable_norms(model)
        if norm.built and not np.any(norm.moving_mean.numpy()) and np.all(norm.moving_variance.numpy() == 1)
    ]


def statistics_of(norms: Iterable[keras.Layer]) -> list[keras.Variable]:
    return [variable for norm in norms for variable in (norm.moving_mean, norm.moving_variance)]


@contextmanager
def learning_statistics(norms: Iterable[keras.Layer]) -> Iterator[None]:
    """In whatever is traced inside, these normalisations train as in stock Keras, and are never frozen."""
    token = _learning.set(frozenset(map(id, norms)))
    try:
        yield
    finally:
        _learning.reset(token)


def _trainable_norms(model: keras.Layer) -> list[keras.Layer]:
    return [x for x in all_layers(model) if isinstance(x, keras.layers.BatchNormalization) and x.trainable]


@contextmanager
def frozen_statistics(model: keras.Layer) -> Iterator[None]:
    """Batch normalisation uses its stored statistics, while its scale and offset stay trainable.

    Calling the base with `training=False` will not do: depending on the Keras release, that is either
    overridden or leaks into later layers and turns their dropout off.
    """
    norms = [norm for norm in _trainable_norms(model) if id(norm) not in _learning.get()]
    flags = [(variable, variable.trainable) for norm in norms for variable in norm.weights]

    def set_mode(trainable: bool) -> None:
        for norm in norms:
            norm.trainable = trainable
        for variable, flag in flags:
            variable.trainable = flag

    set_mode(False)
    try:
        yield
    finally:
        set_mode(True)


def snapshot(variables: Iterable[keras.Variable]) -> list[tuple[keras.Variable, tf.Tensor]]:
    """The present values. TensorFlow copies a buffer only if its variable is then written to."""
    return [(variable, variable.value.read_value()) for variable in variables]


def restore(values: Iterable[tuple[keras.Variable, tf.Tensor]]) -> None:
    for variable, value in values:
        variable.value.assign(value)


@contextmanager
def preserved(variables: Iterable[keras.Variable]) -> Iterator[None]:
    """Whatever happens inside, the variables come out bit for bit as they went in."""
    values = snapshot(variables)
    try:
        yield
    finally:
        restore(values)


@contextmanager
def set_aside(variables: Sequence[keras.Variable]) -> Iterator[Callable[[], Iterator[np.ndarray]]]:
    """As `preserved`, but many values wait on the disk. Yields a function that reads them one by one."""
    with _file_of(variables) as file:

        def values() -> Iterator[np.ndarray]:
            file.seek(0)
            for variable in variables:
                kind = np.dtype(variable.value.dtype.as_numpy_dtype)
                size = kind.itemsize * math.prod(variable.shape)
                yield np.frombuffer(file.read(size), kind).reshape(variable.shape)

        try:
            yield values
        finally:
            for variable, value in zip(variables, values(), strict=True):
                variable.value.assign(value)


def _file_of(variables: Sequence[keras.Variable]) -> IO[bytes]:
    """In memory, if the disk is full."""
    folder = scratch_folder(chosen_scratch())
    file = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY, dir=str(folder))  # noqa: SIM115
    try:
        for variable in variables:
            file.write(variable.numpy().tobytes())
        file.flush()
    except OSError:
        with suppress(OSError):
            file.close()
        return io.BytesIO(b"".join(variable.numpy().tobytes() for variable in variables))
    return file


def random_state(model: keras.Layer) -> list[keras.Variable]:
    """The seeds of dropout and its like."""
    weights = {id(weight) for weight in model.weights}
    return [variable for variable in model.variables if id(variable) not in weights]


def gradients(loss_of: Callable[[], tf.Tensor], variables: Sequence[keras.Variable]) -> list[Any]:
    """Gradients for `variables` alone; None for one that the loss does not depend on.

    Nothing ahead of the deepest variable is recorded, and the gradient ops of the tensors in between feed
    no output, so TensorFlow prunes them from the traced function.
    """
    values = [variable.value for variable in variables]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(values)
        loss = loss_of()
    return tape.gradient(loss, values)


def dense(grads: Sequence[Any], variables: Sequence[keras.Variable]) -> list[tf.Tensor]:
    """Plain tensors in place of sparse gradients, and zeros in place of missing ones."""
    pairs = zip(grads, variables, strict=True)
    return [tf.zeros(v.shape, v.dtype) if g is None else tf.convert_to_tensor(g) for g, v in pairs]


def apply_gradients(optimizer: keras.Optimizer, grads: Sequence[Any], variables: Sequence[Any]) -> None:
    pairs = [(g, variable) for g, variable in zip(grads, variables, strict=True) if g is not None]
    if pairs:
        optimizer.apply_gradients(pairs)
