"""Score an update's model and its parent's on the same test images."""

from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.data.classes import mixture
from elastic_keras.data.examples import Examples
from elastic_keras.data.families import relations
from elastic_keras.data.known import TAUGHT, TEST, KnownImages
from elastic_keras.errors import some, warn
from elastic_keras.features.traced import KerasClassifier
from elastic_keras.runs.updating.data import UpdateData
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.task import Task

_BATCH_SIZE = 8
_NEVER = -1e4  # the logit of a class that a model does not have


@dataclass(frozen=True)
class Comparison:
    """Both models' logits, for the new run's outputs. `is_shared` marks those that the parent had too.

    The parent is judged only where that `is_fair`: it has not met the image's relations.
    """

    task: Task
    names: list[str]
    examples: Examples
    before: np.ndarray
    after: np.ndarray
    is_shared: np.ndarray
    is_fair: np.ndarray

    def by_output(self) -> tuple[list[float | None], list[float | None]]:
        labels = self.examples.labels
        if not len(labels):
            return [None] * len(self.names), [None] * len(self.names)
        before = self.task.by_output(self.before, labels)
        shared = [
            score if is_shared else None for score, is_shared in zip(before, self.is_shared, strict=True)
        ]
        return shared, self.task.by_output(self.after, labels)

    def overall(self) -> tuple[int, float | None, float | None]:
        """The number of images of the classes that both know, and the main metric before and after."""
        task = self.task
        shared = [name for name, is_shared in zip(self.names, self.is_shared, strict=True) if is_shared]
        narrow = task.renumbered(self.examples.labels, self.names, shared)
        rows = task.has_output(narrow) & self.is_fair
        if not rows.any():
            return 0, None, None
        labels = task.renumbered(narrow[rows], shared, self.names)
        before = task.summary(self.before[rows], labels)[task.main_metric]
        after = task.summary(self.after[rows], labels)[task.main_metric]
        return len(labels), before, after

    def warn_of_losses(self) -> None:
        task = self.task
        untested = [
            name for name, score in zip(self.names, self.by_output()[1], strict=True) if score is None
        ]
        if untested and len(self.examples):
            warn(
                f"There are no test images of {some(untested)}, so the test scores cover only the other "
                "classes."
            )
        count, before, after = self.overall()
        if before is None or after is None or task.number(before) == task.number(after):
            return
        if (after > before) == task.lower_is_better:
            warn(
                f"The new model is worse than its parent on the same {count} test images: its "
                f"{task.metrics[task.main_metric].lower()} is {task.number(after)}, and was "
                f"{task.number(before)}. Check the new labels, or keep using the earlier run."
            )


def inputs_of(model: keras.Model) -> tf.TensorSpec:
    return tf.TensorSpec([_BATCH_SIZE, *model.input_shape[1:]])


def compare(old_model: keras.Model, model: keras.Model, data: UpdateData, known: KnownImages) -> Comparison:
    """Where a model was trained on a test image, its left-out prediction stands in."""
    revision = data.revision
    examples = known.examples
    old_outputs = len(data.fates)
    logits = np.zeros((len(examples), old_outputs + len(data.names)), np.float32)
    is_taught = known.roles == TAUGHT
    was_taught = revision.before == TAUGHT
    to_read = np.flatnonzero(((known.roles == TEST) | is_taught) & revision.is_at_hand & ~was_taught)
    is_scored = is_taught & was_taught
    if len(to_read):
        with examples.ledger.lenient():
            classify = KerasClassifier(_side_by_side(old_model, model), inputs_of(model))
            indices, found = classify(examples.subset(to_read), "Testing")
        if len(indices):
            logits[to_read[indices]] = found
            is_scored[to_read[indices]] = True
    digests = examples.digests
    for index in np.flatnonzero(is_taught):
        logits[index, old_outputs:] = known.left_out[digests[index]]
        if was_taught[index]:
            logits[index, :old_outputs] = data.known.left_out[digests[index]]
    is_scored &= ~is_taught | known.fairly_taught(revision.is_at_hand)
    if gone := ((known.roles == TEST) & ~revision.is_at_hand).sum():
        warn(
            f"{gone} earlier test image(s) have been moved, changed or deleted, and are not scored. "
            "To score them again, give their whole collection from its new place."
        )

    groups = relations(examples)
    is_fair = was_taught | ~np.isin(groups, groups[was_taught])
    goes_into = mixture(data.fates, data.names)
    return Comparison(
        task=TASKS[data.given.task],
        names=data.names,
        examples=examples.where(is_scored),
        before=_in_new_outputs(logits[is_scored, :old_outputs], goes_into),
        after=logits[is_scored, old_outputs:],
        is_shared=np.asarray(goes_into.any(axis=0)),
        is_fair=is_fair[is_scored],
    )


def _side_by_side(old_model: keras.Model, model: keras.Model) -> keras.Model:
    """Both heads take the same features, so one pass gives the old logits and then the new."""
    old_layer = old_model.layers[-1]
    again = keras.layers.Dense(old_layer.units, name=f"{model.layers[-1].name}-before", dtype="float32")
    both = keras.layers.Concatenate()([again(model.layers[-1].input), model.output])
    again.set_weights(old_layer.get_weights())
    return keras.Model(model.input, both)


def _in_new_outputs(logits: np.ndarray, goes_into: np.ndarray) -> np.ndarray:
    """A merged class gets the highest logit of its parts."""
    found = np.full((len(logits), goes_into.shape[1]), _NEVER, np.float32)
    for output in np.flatnonzero(goes_into.any(axis=0)):
        found[:, output] = logits[:, goes_into[:, output]].max(axis=1)
    return found
