"""Models from files: a user's own, and the one that a finished run has."""

from pathlib import Path

import keras

from elastic_keras.backbones.own import OwnModel, load_model
from elastic_keras.errors import ElasticError
from elastic_keras.migrations.models import with_recorded_taps
from elastic_keras.runs.head_file import read_widths
from elastic_keras.runs.results import Run
from elastic_keras.runs.settings import Settings
from elastic_keras.tasks import TASKS


def own_model(settings: Settings, parent: Run | None) -> OwnModel:
    keras.utils.set_random_seed(settings.seed)  # dropout layers draw their seeds as they load
    if parent is None:
        path = Path(settings.model).expanduser()
        return OwnModel(path, with_recorded_taps(load_model(path)), None)
    result = parent.result
    # No output has the empty name, so a head for another kind of label is never carried over.
    names = result.class_names if TASKS[result.task].can_keep_columns else [""] * len(result.class_names)
    examples = result.train_examples + result.validation_examples
    return OwnModel(parent.model_file, _model_of(parent), names, examples)


def load_classifier(run: Run) -> keras.Model:
    model = _model_of(run)
    expected = ((None, *run.settings.size, 3), (None, len(run.result.class_names)))
    if (model.input_shape, model.output_shape) != expected:
        raise ElasticError(f"{run.model_file} is not the model that {run.folder} trained. Put that one back.")
    return model


def _model_of(run: Run) -> keras.Model:
    return with_recorded_taps(load_model(run.model_file), read_widths(run.folder))
