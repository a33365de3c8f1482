"""What `adapt` and `finetune` do alike: read the arguments and the data, train, and say what was done."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from elastic_keras.common import console
from elastic_keras.common.files import plain
from elastic_keras.common.units import parse_duration, parse_share, parse_size
from elastic_keras.data.arrays import as_splits
from elastic_keras.data.examples import Dataset
from elastic_keras.data.targets import check_labels
from elastic_keras.device.memory import Limit
from elastic_keras.features.cache import Storage
from elastic_keras.graph.head import not_a_classifier
from elastic_keras.recipes import assembly
from elastic_keras.recipes.options import Options
from elastic_keras.recipes.problem import Problem
from elastic_keras.runs.recording import Recording, recording
from elastic_keras.runs.trained import Trained
from elastic_keras.session.session import Session


def options_of(
    *,
    budget: str | float | timedelta | None,
    memory_limit: str | float | None,
    profile_dir: str | Path | None,
    cache_dir: str | Path | None,
    false_alarms: str | float | None = None,
    miss_rate: str | float | None = None,
    **as_they_are: Any,
) -> Options:
    return Options(
        budget=None if budget is None else parse_duration(budget),
        memory_limit=parse_size(memory_limit) if isinstance(memory_limit, str) else memory_limit,
        profile_dir=os.fspath(profile_dir) if profile_dir else None,
        cache_dir=os.fspath(cache_dir) if cache_dir else None,
        false_alarms=None if false_alarms is None else parse_share(false_alarms, "false_alarms"),
        miss_rate=None if miss_rate is None else parse_share(miss_rate, "miss_rate"),
        **as_they_are,
    )


def declared_input(model: keras.Model) -> tf.TensorSpec | None:
    """None for a model that learns its input's shape from the data."""
    inputs = getattr(model, "inputs", None)
    if inputs and (len(inputs) > 1 or len(model.outputs) > 1):
        raise not_a_classifier()
    return tf.TensorSpec(inputs[0].shape, inputs[0].dtype) if inputs else None


@contextmanager
def session_for(options: Options, verbose: bool) -> Iterator[tuple[Session, Recording]]:
    """It writes no checkpoints."""
    with console.verbosity(verbose), recording(options.cache_dir) as record:
        session = Session(record.clock)
        session.limit = Limit(options.memory_limit)
        yield session, record


def read(
    train: Any, validation: Any, declared: tf.TensorSpec | None, options: Options, session: Session
) -> tuple[Dataset, tf.TensorSpec]:
    """The data with its labels as they were given, and a description of one input."""
    with session.clock.during("reading"):
        storage = Storage(options.cache_dir, session.limit)
        data = as_splits(train, validation, declared, storage.allocate, options.task)
        _, [first] = next(data.train.batches(range(len(data.train)), 1))
        _ = data.train.reading_seconds  # timed now, on the clock
    is_numeric = first.ndim == 3 or first.dtype.kind == "f"
    dtype = "float32" if is_numeric else first.dtype
    return data, tf.TensorSpec(first.shape, declared.dtype if declared else dtype)


def solve(problem: Problem, data: Dataset) -> Trained:
    problem.task.check_outputs(data.train.labels, problem.outputs)
    check_labels(data)
    solved = assembly.train(problem)
    trained = Trained(solved.problem, data, solved.classifier, solved.progress)
    trained.warn_of_data()
    return trained


def fields_of(trained: Trained, record: Recording) -> dict[str, Any]:
    """As result.json has them."""
    return {
        **plain(trained.progress.training),
        "class_names": trained.data.class_names,
        "normal": trained.data.normal,
        "telemetry": plain(record.monitor.summary()),
        "warnings": list(record.warnings),
    }
