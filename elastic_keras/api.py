"""`adapt` and `finetune`: the fast recipe for a model and data of the user's own."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.backbones.build import build_classifier
from elastic_keras.backbones.records import (
    DEFAULT_INPUT_SIZE,
    MIN_INPUT_SIZE,
    UNKNOWN_WEIGHTS,
    find_record,
    model_names,
)
from elastic_keras.common import console
from elastic_keras.common.clock import START_UP, Clock
from elastic_keras.common.files import scratch_in
from elastic_keras.common.units import check_positive, parse_duration, parse_size
from elastic_keras.data.arrays import as_splits, labelled
from elastic_keras.data.examples import Dataset
from elastic_keras.data.survey import warn_of_near_duplicates
from elastic_keras.device.memory import Limit
from elastic_keras.device.monitor import Monitor
from elastic_keras.errors import ElasticError, warn
from elastic_keras.features.cache import Storage
from elastic_keras.graph.head import not_a_classifier
from elastic_keras.graph.surgery import copied, with_new_head
from elastic_keras.recipes import assembly
from elastic_keras.recipes.in_place.suiting import suited_to
from elastic_keras.recipes.options import MAX_INPUT_SIZE, Options, Techniques
from elastic_keras.recipes.problem import Problem
from elastic_keras.recipes.state import Result
from elastic_keras.session.session import Session
from elastic_keras.tasks.choice import TASKS, suggested_by
from elastic_keras.tasks.multiclass import MULTICLASS

_MOST_UNSEEN_CLASSES = 1000


@dataclass(kw_only=True)
class Finetuned(Result):
    """What `finetune` did. `class_names` name the classes, labels or targets, in the model's order."""

    class_names: list[str]


@dataclass(kw_only=True)
class Adapted(Finetuned):
    """What `adapt` did, and the `model` that it made, which gives one output for each of `class_names`."""

    model: keras.Model


def adapt(
    backbone: keras.Model | str,
    train: Any,
    validation: Any = None,
    *,
    budget: str | float | timedelta | None = None,
    rho: float | None = None,
    task: str | None = None,
    balance: str = "auto",
    augment: str = "auto",
    input_size: int | None = None,
    seed: int = 0,
    profile_dir: str | Path | None = None,
    device_name: str | None = None,
    cache_dir: str | Path | None = None,
    memory_limit: str | float | None = None,
    verbose: bool = True,
) -> Adapted:
    """Make a new classifier from a pretrained backbone, in one pass over the data or within a budget.

    Args:
        backbone: A Keras model with one input and one output, with or without a head; or a name such as
            "resnet50", whose model takes RGB in 0..255. It is not changed.
        train: As for `finetune`.
        validation: The same. It is only scored, as `validation_accuracy`.
        budget: A ceiling on training time: seconds, or a duration such as "90s", "10m" or "2h".
        rho: A ceiling as a share of the time of 12 epochs of full training. With neither ceiling, training
            ends after one pass.
        task: "multiclass", "multilabel" or "regression". By default the labels decide, and whole numbers
            are classes.
        balance: Whether every class counts the same, however rare: "on", "off", or "auto" for when one has
            five times the examples of another.
        augment: As for `finetune`.
        input_size: The side in pixels that image files are resized to. By default the backbone's, or 224.
        seed: Seeds the order of examples, the views and the rounds.
        profile_dir: As for `ElasticModel`.
        device_name: As for `ElasticModel`.
        cache_dir: As for `finetune`.
        memory_limit: As for `finetune`.
        verbose: Whether to print the plan and the progress.

    Returns:
        A record with the `model`, its `class_names`, `estimated_accuracy`, `train_seconds` and more.
    """
    options = _options(budget, rho, seed, profile_dir, device_name, cache_dir, memory_limit)
    options = replace(options, balance=balance, augment=augment, task=task)
    if isinstance(backbone, keras.Model):
        record, declared = UNKNOWN_WEIGHTS, _declared_input(backbone)
    elif isinstance(backbone, str) and backbone in model_names():
        record, declared = find_record(backbone, None), tf.TensorSpec([None, None, None, 3])
    else:
        raise ElasticError(
            f"backbone must be a Keras 3 model or one of {', '.join(model_names())}; got {backbone!r:.60}."
        )

    def prepare(data: Dataset, example: tf.TensorSpec, session: Session) -> tuple[Problem, list[str]]:
        name = task or (data.task if data.class_names else suggested_by(data.train.labels))
        data = labelled(data, TASKS[name])
        names = _output_names(data)
        classes, side = len(names), example.shape[0] if example.shape.rank else 0
        if input_size not in (None, side):
            raise ElasticError(
                f"input_size is for files; these arrays have shape {example.shape}. Leave out input_size."
            )
        if isinstance(backbone, keras.Model):
            inputs = keras.Input(example.shape, dtype=example.dtype.name, name="pixels")
            model, _ = with_new_head(copied(backbone, inputs), inputs, inputs, classes, "The backbone")
        elif example.shape == (side, side, 3) and side >= MIN_INPUT_SIZE:
            model = build_classifier(record, None, side, classes)
            if next(data.train.batches(range(len(data.train)), 16))[1].max() <= 1:
                warn(f"{backbone} takes RGB in 0..255, and these images are in 0..1. Multiply them by 255.")
        else:
            raise ElasticError(
                f"{backbone} needs square RGB images of {MIN_INPUT_SIZE} pixels or more; got {example.shape}."
            )
        splits, kind = (data.train, data.validation), assembly.task_for(name, data.train, options, session)
        return assembly.prepare(model, example, splits, kind, options, session, record=record), names

    model, result = _train(train, validation, _sized(declared, input_size, train), options, verbose, prepare)
    return Adapted(**vars(result), model=model)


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
    task: str | None = None,
    augment: str = "auto",
    seed: int = 0,
    profile_dir: str | Path | None = None,
    device_name: str | None = None,
    cache_dir: str | Path | None = None,
    memory_limit: str | float | None = None,
    verbose: bool = True,
) -> Finetuned:
    """Fine-tune a model in place, within a time budget, and leave it at its best on validation data.

    Args:
        model: A model with one input that ends in a Dense layer, with no activation, a softmax or a sigmoid.
        train: `(inputs, labels)` arrays, a finite `tf.data.Dataset` of such pairs (batched or not), a
            folder with one subfolder of images per class, or a CSV file of paths and labels. Labels are
            class numbers, one-hot, rows of 0 and 1, or numeric targets. The data is read once, so random
            augmentation in it is drawn once.
            Image files reach the model as RGB in 0..255, and their classes are numbered in sorted order.
        validation: The same. By default about a tenth of `train` is held out.
        budget: A ceiling on training time: seconds, or a duration such as "90s", "10m" or "2h".
        rho: A ceiling as a share of the time of full training, for `epochs` (12) epochs. The tighter wins.
            With neither, rho is 0.25 and training goes past the head only if a cheap trial favours it.
        epochs: The most epochs to train for behind the cache. By default they are planned.
        batch_size: By default from 4 to 32, by the size of the input.
        learning_rate: Adam's peak rate.
        task: "multiclass", "multilabel" or "regression". By default the model and the labels decide.
        augment: "none" to train only on the images as they are, "mirror" to mirror and shift them, or "auto"
            to mirror them only if the data shows that this keeps their labels.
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
    options = replace(
        _options(budget, rho, seed, profile_dir, device_name, cache_dir, memory_limit),
        num_epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        task=task,
        augment=augment,
    )

    def prepare(data: Dataset, example: tf.TensorSpec, session: Session) -> tuple[Problem, list[str]]:
        splits, in_place = (data.train, data.validation), Techniques(taps=False)
        problem = assembly.prepare(model, example, splits, MULTICLASS, options, session, variant=in_place)
        data, kind = suited_to(problem.anatomy, data, task)
        return replace(problem, train=data.train, validation=data.validation, task=kind), data.class_names

    return _train(train, validation, _declared_input(model), options, verbose, prepare)[1]


def _options(
    budget: str | float | timedelta | None,
    rho: float | None,
    seed: int,
    profile_dir: str | Path | None,
    device_name: str | None,
    cache_dir: str | Path | None,
    memory_limit: str | float | None,
) -> Options:
    return Options(
        rho=rho,
        budget=None if budget is None else parse_duration(budget),
        seed=seed,
        cache_dir=os.fspath(cache_dir) if cache_dir else None,
        profile_dir=os.fspath(profile_dir) if profile_dir else None,
        device_name=device_name,
        memory_limit=parse_size(memory_limit) if isinstance(memory_limit, str) else memory_limit,
    )


def _train(
    train: Any,
    validation: Any,
    declared: tf.TensorSpec | None,
    options: Options,
    verbose: bool,
    prepare: Callable[[Dataset, tf.TensorSpec, Session], tuple[Problem, list[str]]],
) -> tuple[keras.Model, Finetuned]:
    with console.verbosity(verbose), Monitor() as monitor, scratch_in(options.cache_dir):
        session = Session(Clock("reading", monitor.enter))
        session.limit = Limit(options.memory_limit)
        storage = Storage(options.cache_dir, session.limit)
        data = as_splits(train, validation, declared, storage.allocate, options.task)
        [sample] = next(data.train.batches(range(len(data.train)), 1))[1]
        _ = data.train.reading_seconds  # timed now, on the clock

        session.clock.enter(START_UP)
        numeric = "float32" if sample.ndim == 3 or sample.dtype.kind == "f" else sample.dtype
        example = tf.TensorSpec(sample.shape, declared.dtype if declared else numeric)
        problem, names = prepare(data, example, session)
        model, state = assembly.train(problem)
    state.result.telemetry = monitor.summary()
    if problem.anatomy.takes_images:
        warn_of_near_duplicates(replace(data, train=problem.train, validation=problem.validation))
    monitor.warn_of_trouble()
    data.train.ledger.warn_of_skipped()
    return model, Finetuned(**vars(state.result), class_names=names)


def _output_names(data: Dataset) -> list[str]:
    labels = data.train.labels
    if len(np.unique(labels, axis=0)) < 2:
        raise ElasticError("train has examples of only one class or value. Add some that differ.")
    if labels.ndim > 1:
        return data.class_names or [str(column) for column in range(labels.shape[1])]
    if not data.class_names and labels.max() >= max(len(labels), _MOST_UNSEEN_CLASSES):
        raise ElasticError(
            f"The labels of {len(labels)} examples go up to {labels.max()}. Number the classes from 0."
        )
    return data.class_names or [str(label) for label in range(labels.max() + 1)]


def _sized(declared: tf.TensorSpec | None, side: int | None, train: Any) -> tf.TensorSpec | None:
    """The input of a backbone that may take images of any size. Arrays bring their own."""
    check_positive("input_size", side, whole=True, most=MAX_INPUT_SIZE)
    from_files = isinstance(train, str | os.PathLike)
    if not from_files or (not side and declared and declared.shape[1:].is_fully_defined()):
        return declared
    square = tf.TensorShape([None, *[side or DEFAULT_INPUT_SIZE] * 2, 3])
    if declared and not declared.shape.is_compatible_with(square):
        raise ElasticError(
            f"The backbone takes inputs of shape {declared.shape[1:]}, not {square[1:]}. "
            "Leave out input_size, or pass arrays."
        )
    return tf.TensorSpec(square, declared.dtype if declared else "float32")


def _declared_input(model: keras.Model) -> tf.TensorSpec | None:
    """None for a model that learns its input's shape from the data."""
    inputs = getattr(model, "inputs", None)
    if inputs and (len(inputs) > 1 or len(model.outputs) > 1):
        raise not_a_classifier()
    return tf.TensorSpec(inputs[0].shape, inputs[0].dtype) if inputs else None
