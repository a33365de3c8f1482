"""Class probabilities for image files, with the preprocessing of training."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.backbones.own import load_model
from elastic_keras.common import console
from elastic_keras.data.decode import ImageFile
from elastic_keras.data.examples import Examples, Ledger
from elastic_keras.data.readers.walk import images_under
from elastic_keras.errors import ElasticError
from elastic_keras.features.classifier import Classifier
from elastic_keras.runs.results import FinishedRun
from elastic_keras.tasks.multiclass import MULTICLASS

_BATCH_SIZE = 8


def load_classifier(run: FinishedRun) -> keras.Model:
    model = load_model(run.model_file)
    side, classes = run.result["settings"].get("input_size"), len(run.result["class_names"])
    if (model.input_shape, model.output_shape) != ((None, side, side, 3), (None, classes)):
        raise ElasticError(f"{run.model_file} is not the model that {run.folder} trained. Put that one back.")
    return model


def unlabelled(paths: Sequence[str], run: FinishedRun) -> Examples:
    """A folder stands for the images in and under it. Any share of them may be unreadable."""
    given = [Path(path).expanduser() for path in paths]
    files = [file for path in given for file in (images_under(path) if path.is_dir() else [path])]
    if not files:
        raise ElasticError(f"Found no images in {', '.join(paths)}.")
    side, ranges = run.result["settings"]["input_size"], run.result["pixel_ranges"]
    loaders = [ImageFile(file, side, None, ranges) for file in files]
    return Examples(list(map(str, files)), loaders, np.zeros(len(files), int), Ledger(total=sys.maxsize))


def logits_of(model: keras.Model, examples: Examples, label: str) -> tuple[np.ndarray, np.ndarray]:
    inputs = tf.TensorSpec([min(_BATCH_SIZE, len(examples)), *model.input_shape[1:]])
    with console.verbosity(len(examples) > 10 * _BATCH_SIZE):
        return Classifier(model, inputs, None, False)(examples, label)


def predict(run: FinishedRun, paths: Sequence[str], top: int) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """For each readable file, its likeliest classes; and for each of the others, why it is not."""
    model, names = load_classifier(run), run.result["class_names"]
    examples = unlabelled(paths, run)
    indices, logits = logits_of(model, examples, "Predicting")
    predictions = [
        {
            "file": examples.names[index],
            "top": [{"class": names[c], "probability": float(row[c])} for c in np.argsort(-row)[:top]],
        }
        for index, row in zip(indices, MULTICLASS.probabilities(logits), strict=True)
    ]
    return predictions, examples.ledger.skipped
