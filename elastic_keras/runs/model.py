"""From settings to the model that is to be trained."""

import math
from dataclasses import replace
from pathlib import Path

import keras
import tensorflow as tf

from elastic_keras.backbones.build import build_classifier
from elastic_keras.backbones.own import OwnModel, load_model
from elastic_keras.backbones.records import UNKNOWN_WEIGHTS
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.profiling.profiler import Profiler
from elastic_keras.recipes.assembly import examine
from elastic_keras.runs.results import MODEL, RESULT, FinishedRun
from elastic_keras.runs.settings import Settings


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
        path, class_names = earlier.model_file, earlier.result["class_names"]
        examples = earlier.result["train_examples"] + earlier.result["validation_examples"]
    keras.utils.set_random_seed(settings.seed)  # dropout layers draw their seeds as they load
    own = OwnModel(path, load_model(path), class_names, examples)
    return replace(settings, input_size=own.input_size(settings.input_size)), own


def build(
    settings: Settings, own: OwnModel | None, class_names: list[str], weights: str | None
) -> tuple[keras.Model, tf.TensorSpec, float]:
    """The classifier, one input of it, and how many examples its head has learnt these classes from."""
    keras.utils.set_random_seed(settings.seed)
    side, example = settings.side, tf.TensorSpec([settings.side, settings.side, 3])
    if own:
        model, head_is_trained = own.classifier(side, class_names)
        return model, example, own.examples if head_is_trained else 0
    return build_classifier(settings.record, weights, side, len(class_names)), example, 0


def examine_alone(settings: Settings, classes: int, weights: str | None) -> tuple[Anatomy, Profiler]:
    """For a profile or an estimate, which need no data."""
    model, example, _ = build(*open_own_model(settings), [str(number) for number in range(classes)], weights)
    return examine(model, example, settings)
