"""`finetune`: the fast recipe for a model and data of the user's own."""

import os
from datetime import timedelta
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from elastic_keras.common import console
from elastic_keras.common.clock import PROFILING, Clock
from elastic_keras.common.units import parse_duration, parse_size
from elastic_keras.data.arrays import as_splits
from elastic_keras.device.memory import Limit
from elastic_keras.device.monitor import Monitor
from elastic_keras.errors import ElasticError
from elastic_keras.features.cache import Storage
from elastic_keras.graph.head import not_a_classifier
from elastic_keras.recipes import assembly
from elastic_keras.recipes.options import Options, Variant
from elastic_keras.recipes.state import Result
from elastic_keras.session.session import Session
from elastic_keras.tasks.multiclass import MULTICLASS


def finetune(
    model: keras.Model,
    train: Any,
    validation: Any = None,
    *,
    budget: str | float | timedelta | None = None,
    rho: float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    profile_dir: str | Path | None = None,
    device_name: str | None = None,
    cache_dir: str | Path | None = None,
    memory_limit: str | float | None = None,
    verbose: bool = True,
) -> Result:
    """Fine-tune a classifier in place, within a time budget, and leave it at its best on validation data.

    Args:
        model: A model with one input that ends in a Dense layer with one output per class.
        train: `(inputs, labels)` arrays, a finite `tf.data.Dataset` of such pairs (batched or not), a
            folder with one subfolder of images per class, or a CSV file of paths and labels. Labels are
            class numbers or one-hot. The data is read once, so random augmentation in it is drawn once.
            Image files reach the model as RGB in 0..255, and their classes are numbered in sorted order.
        validation: The same. By default about a tenth of `train` is held out.
        budget: A ceiling on training time: seconds, or a duration such as "90s", "10m" or "2h".
        rho: A ceiling as a share of the time of full training, for `epochs` (12) epochs. The tighter wins.
            With neither, rho is 0.25 and training goes past the head only if a cheap trial favours it.
        epochs: The most epochs to train for behind the cache. By default they are planned.
        batch_size: By default from 4 to 32, by the size of the input.
        learning_rate: Adam's peak rate.
        seed: Seeds the validation split, the views and the order of examples.
        profile_dir: As for `ElasticModel`.
        device_name: As for `ElasticModel`.
        cache_dir: Where a cache goes that is too large for memory. By default the user's cache folder.
        memory_limit: What the whole process should stay within: bytes, or a size such as "1.5GB". By
            default, what is available.
        verbose: Whether to print the plan and the progress.

    Returns:
        A record with `train_seconds`, `rho_achieved`, `validation_accuracy`, `history` and more.
    """
    if not isinstance(model, keras.Model):
        raise ElasticError(f"model must be a Keras 3 model; got a {type(model).__name__}.")
    options = Options(
        rho=rho,
        budget=None if budget is None else parse_duration(budget),
        num_epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        seed=seed,
        cache_dir=os.fspath(cache_dir) if cache_dir else None,
        profile_dir=os.fspath(profile_dir) if profile_dir else None,
        device_name=device_name,
        memory_limit=parse_size(memory_limit) if isinstance(memory_limit, str) else memory_limit,
    )
    declared = _declared_input(model)
    with console.verbosity(verbose), Monitor() as monitor:
        session = Session(Clock("reading", monitor.enter))
        session.limit = Limit(options.memory_limit)
        data = as_splits(train, validation, declared, Storage(cache_dir, session.limit).allocate, MULTICLASS)
        examples = data[0]
        [sample] = next(examples.batches(range(len(examples)), 1))[1]
        _ = examples.reading_seconds  # timed now, on the clock

        session.clock.enter(PROFILING)
        numeric = "float32" if sample.ndim == 3 or sample.dtype.kind == "f" else sample.dtype
        example = tf.TensorSpec(sample.shape, declared.dtype if declared else numeric)
        _, result = assembly.train(
            assembly.prepare(model, example, data, MULTICLASS, options, session, variant=Variant(taps=False))
        )
    result.telemetry = monitor.summary()
    monitor.warn_of_trouble()
    examples.ledger.warn_of_skipped()
    return result


def _declared_input(model: keras.Model) -> tf.TensorSpec | None:
    """None for a model that learns its input's shape from the data."""
    inputs = getattr(model, "inputs", None)
    if inputs and (len(inputs) > 1 or len(model.outputs) > 1):
        raise not_a_classifier()
    return tf.TensorSpec(inputs[0].shape, inputs[0].dtype) if inputs else None
