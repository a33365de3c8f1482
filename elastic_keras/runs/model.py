"""From settings to the model that is to be trained."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from elastic_keras.backbones.build import build_classifier
from elastic_keras.backbones.own import OwnModel, load_model
from elastic_keras.backbones.records import RACED, UNKNOWN_WEIGHTS, find_record
from elastic_keras.data.examples import Dataset
from elastic_keras.errors import ElasticError
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.profiling.profiler import Profiler
from elastic_keras.recipes.assembly import examine
from elastic_keras.recipes.fast.race import SIZES, Race
from elastic_keras.runs.results import MODEL, RESULT, FinishedRun
from elastic_keras.runs.settings import Settings
from elastic_keras.session.session import Session
from elastic_keras.tasks.task import Task


def parent_run(settings: Settings) -> FinishedRun | None:
    """The earlier run that --model names, if it names one."""
    path = Path(settings.model).expanduser()
    is_run = path.is_dir() or (path.name == MODEL and path.with_name(RESULT).exists())
    return FinishedRun.open(path) if settings.record is UNKNOWN_WEIGHTS and is_run else None


def open_own_model(settings: Settings) -> tuple[Settings, OwnModel | None]:
    """The model in a file or an earlier run, if --model names one; and the settings with its input size."""
    if settings.record is not UNKNOWN_WEIGHTS:
        return settings, None
    path, class_names, examples = Path(settings.model).expanduser(), None, math.inf
    if earlier := parent_run(settings):
        path, class_names = (
            earlier.model_file,
            earlier.result["class_names"] * (earlier.result["task"] == "multiclass"),
        )
        examples = earlier.result["train_examples"] + earlier.result["validation_examples"]
    keras.utils.set_random_seed(settings.seed)  # dropout layers draw their seeds as they load
    own = OwnModel(path, load_model(path), class_names, examples)
    return replace(settings, input_size=own.input_size(settings.input_size)), own


def build(
    settings: Settings,
    own: OwnModel | None,
    class_names: list[str],
    weights: str | None,
    task: str = "multiclass",
) -> tuple[keras.Model, tf.TensorSpec, float]:
    """The classifier, one input of it, and how many examples its head has learnt these classes from."""
    keras.utils.set_random_seed(settings.seed)
    side, example = settings.side, tf.TensorSpec([settings.side, settings.side, 3])
    if own:
        model, head_is_trained = own.classifier(side, class_names, task == "multiclass")
        return model, example, own.examples if head_is_trained else 0
    return build_classifier(settings.record, weights, side, len(class_names)), example, 0


def choose(
    settings: Settings, data: Dataset, task: Task, session: Session
) -> tuple[Settings, list[dict[str, Any]]]:
    """With any 'auto' for the model or the input size settled by a race; and that race's trials."""
    if not (settings.auto_model or settings.auto_size):
        return settings, []
    records = [find_record(name, None) for name in RACED] if settings.auto_model else [settings.record]
    race = Race(data.train, task, len(data.class_names), settings.weights, settings, session)
    found = session.choices.decide(
        "race", lambda: race.run(records, SIZES if settings.auto_size else (settings.side,))
    )
    return replace(settings, model=found["model"], input_size=found["input_size"]), found["trials"]


def load_classifier(run: FinishedRun) -> keras.Model:
    model = load_model(run.model_file)
    side, classes = run.result["settings"].get("input_size"), len(run.result["class_names"])
    if (model.input_shape, model.output_shape) != ((None, side, side, 3), (None, classes)):
        raise ElasticError(f"{run.model_file} is not the model that {run.folder} trained. Put that one back.")
    return model


def examine_alone(settings: Settings, classes: int, weights: str | None) -> tuple[Anatomy, Profiler]:
    """For a profile or an estimate, which need no data."""
    model, example, _ = build(*open_own_model(settings), [str(number) for number in range(classes)], weights)
    return examine(model, example, settings)
