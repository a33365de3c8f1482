"""From settings to the model that is to be trained."""

from dataclasses import replace
from pathlib import Path

import keras
import tensorflow as tf

from elastic_keras.graph.anatomy import Anatomy, dissect
from elastic_keras.models.build import build_classifier
from elastic_keras.models.own import OwnModel, load_model
from elastic_keras.models.records import UNKNOWN_WEIGHTS
from elastic_keras.profiling.profiler import Profiler, default_xla
from elastic_keras.runs.results import MODEL, RESULT, FinishedRun
from elastic_keras.runs.settings import Settings


def profiler_for(settings: Settings) -> Profiler:
    return Profiler(
        settings.profile_dir,
        settings.device_name,
        default_xla(),
        settings.kernels,
        settings.memory_limit,
        litert=settings.recipe == "fast",
    )


def open_own_model(settings: Settings) -> tuple[Settings, OwnModel | None]:
    """The model in a file or an earlier run, if --model names one; and the settings with its input size."""
    if settings.record is not UNKNOWN_WEIGHTS:
        return settings, None
    path, class_names = Path(settings.model).expanduser(), None
    if path.is_dir() or (path.name == MODEL and path.with_name(RESULT).exists()):
        earlier = FinishedRun.open(path)
        path, class_names = earlier.model_file, earlier.result["class_names"]
    keras.utils.set_random_seed(settings.seed)  # dropout layers draw their seeds as they load
    own = OwnModel(path, load_model(path), class_names)
    return replace(settings, input_size=own.input_size(settings.input_size)), own


def build(
    settings: Settings, own: OwnModel | None, class_names: list[str], weights: str | None
) -> tuple[Anatomy, bool]:
    """The classifier, and whether its head is already trained for these classes."""
    keras.utils.set_random_seed(settings.seed)
    side = settings.side
    if own:
        model, head_is_trained = own.classifier(side, class_names)
    else:
        model, head_is_trained = build_classifier(settings.record, weights, side, len(class_names)), False
    return dissect(model, tf.TensorSpec([settings.training_batch_size, side, side, 3])), head_is_trained


def build_alone(settings: Settings, classes: int, weights: str | None) -> Anatomy:
    """For a profile or an estimate, which need no data."""
    return build(*open_own_model(settings), [str(number) for number in range(classes)], weights)[0]
