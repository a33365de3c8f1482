"""What `adapt` returns, and how that becomes a run's folder."""

import os
from dataclasses import replace
from pathlib import Path

import keras
import msgspec
import tensorflow as tf

from elastic_keras.api import steps
from elastic_keras.api.finetuning import Finetuned
from elastic_keras.data import pixels
from elastic_keras.data.examples import Examples
from elastic_keras.data.known import path_of
from elastic_keras.errors import ElasticError, warn
from elastic_keras.features.traced import KerasClassifier
from elastic_keras.records.scores import Scorecard
from elastic_keras.runs.folder import claimed, plan_outputs
from elastic_keras.runs.photo_model import size_of, taking_photos
from elastic_keras.runs.recording import Recording
from elastic_keras.runs.results import Run
from elastic_keras.runs.saving import save_run
from elastic_keras.runs.settings import Settings
from elastic_keras.runs.trained import Trained

_USUAL_RANGES = ([0, 1], [-1, 1])


class Adapted(Finetuned):
    """What `adapt` did, and the `model` that it made.

    A classifier gives one output for each of `class_names`, and a model that looks at each place gives its
    outputs by name. The record holds on to the training data, which `save` needs.
    """

    __slots__ = ("_parent", "_record", "_settings", "_trained")
    model: keras.Model

    def __init__(self, trained: Trained, record: Recording, settings: Settings, parent: Run | None) -> None:
        super().__init__(**steps.fields_of(trained, record), model=trained.classifier.model)
        self._trained = trained
        self._record = record
        self._settings = settings
        self._parent = parent

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write a run's folder, as the command `train` does, for `load` and for the commands.

        The run's model takes RGB in 0..255, whatever the scale of the arrays that it has learnt from.

        Returns:
            The folder.

        Raises:
            ElasticError: If the folder has a run's files already, the inputs are no images of a shape that a
                run can take, or the model has layers that are not Keras's own.
        """
        if not os.fspath(folder) or Path(folder).suffix in (".keras", ".h5"):
            raise ElasticError(
                f"save writes a run's folder; got '{folder}'. For the model alone, use result.model.save."
            )
        trained = _with_photos(self._trained)
        settings = replace(self._settings, out=os.fspath(folder))
        outputs = plan_outputs(settings, Path())
        with claimed(outputs, settings):
            outputs.check_room(4 * self.model.count_params())
            outcome = trained.outcome(settings, Scorecard(), self._parent)
            train = trained.data.train
            outcome = replace(outcome, plan=None, sample=train if _are_arrays(train) else None)
            return save_run(outcome, self._record, outputs).folder


def _are_arrays(examples: Examples) -> bool:
    return path_of(examples, 0) is None


def _with_photos(trained: Trained) -> Trained:
    """With the model's input and any arrays in a run's form."""
    size = size_of(trained.classifier.model, needs_square=not trained.problem.task.method)
    train = trained.data.train
    own_range = pixels.own_range(train) if _are_arrays(train) else None
    training = trained.progress.training
    if own_range:
        training = msgspec.structs.replace(training, pixel_ranges={pixels.ARRAY: own_range})
    if own_range and own_range not in _USUAL_RANGES:
        warn(
            f"The arrays run from {own_range[0]:.3g} to {own_range[1]:.3g}, which the run takes for black "
            "and white. Its answers for arrays like them are exact. Image files may be scaled otherwise than "
            "your arrays were: for those, adapt to pixels in 0..255, with the scaling inside the backbone."
        )

    def as_photos(part: Examples) -> Examples:
        return pixels.as_known_photos(part, size, training.pixel_ranges) if _are_arrays(part) else part

    data = trained.data.map(as_photos)
    if data.validation:  # it may have been read apart, and the run's record of images has one ledger
        data.train.ledger.adopt(data.validation.ledger)
    model = taking_photos(trained.classifier.model, own_range)
    return replace(
        trained,
        data=data,
        classifier=KerasClassifier(model, tf.TensorSpec([1, *size, 3])),
        progress=replace(trained.progress, training=training),
    )
