"""Models from files: a user's own, and the one that a finished run has."""

from pathlib import Path

import keras
import tensorflow as tf

from elastic_keras.backbones.own import OwnModel, load_model
from elastic_keras.common.tiles import Tiles
from elastic_keras.errors import ElasticError
from elastic_keras.features.places import PlaceTaps
from elastic_keras.graph.places import place_maps
from elastic_keras.migrations.models import with_recorded_taps
from elastic_keras.networks.in_keras import KerasNetwork
from elastic_keras.recipes.examining import examine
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
    if TASKS[result.task].method:
        raise ElasticError(
            f"{parent.folder} is a model of the task {result.task}, which train cannot carry on from. Use "
            "update, or leave out --model."
        )
    # No output has the empty name, so a head for another kind of label is never carried over.
    names = result.class_names if TASKS[result.task].can_keep_columns else [""] * len(result.class_names)
    examples = result.train_examples + result.validation_examples
    return OwnModel(parent.model_file, _model_of(parent), names, examples)


def load_classifier(run: Run) -> keras.Model:
    model = _model_of(run)
    if TASKS[run.result.task].method:
        is_as_trained = isinstance(model.output, dict)
    else:
        is_as_trained = model.output_shape == (None, len(run.result.class_names))
    size = Tiles.of_image(run.settings.size, *run.settings.tiles or (1, 1)).tile
    if not is_as_trained or model.input_shape != (None, *size, 3):
        raise ElasticError(f"{run.model_file} is not the model that {run.folder} trained. Put that one back.")
    return model


def backbone_of_places(run: Run, taps: PlaceTaps, settings: Settings) -> KerasNetwork:
    """The layers ahead of a run's maps. A network needs a last layer, so it gets one that is never used."""
    model = load_classifier(run)
    pixels, maps = place_maps(model, taps.strides, taps.most_channels)
    pooled = keras.ops.concatenate([keras.layers.GlobalAveragePooling2D()(x) for x in maps], axis=-1)
    backbone = keras.Model(pixels, keras.layers.Dense(2)(pooled), name=model.name)
    network = examine(backbone, tf.TensorSpec(model.input_shape[1:]), settings)
    network.places = taps
    return network


def _model_of(run: Run) -> keras.Model:
    return with_recorded_taps(load_model(run.model_file), read_widths(run.folder))
