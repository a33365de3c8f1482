"""Which task a program's labels call for, where it states none."""

import numpy as np

from elastic_keras.tasks import TASKS
from elastic_keras.tasks.detection.boxes import are_boxes
from elastic_keras.tasks.forms import LastLayer
from elastic_keras.tasks.task import Task


def suggested_by(given: np.ndarray) -> str:
    """Whole numbers are classes, and so are rows that add up to 1."""
    if are_boxes(given):
        return "detection"
    if given.dtype.kind not in "biuf" or given.ndim > 2 or not np.isfinite(given).all():
        return "multiclass"
    if given.size == len(given):
        return "regression" if (given % 1).any() else "multiclass"
    if np.allclose(given.sum(axis=1), 1, atol=1e-3):
        return "multiclass"
    return "multilabel" if np.isin(given, (0, 1)).all() else "regression"


def suited_to(
    outputs: int, activation: str | None, has_bias: bool, labels: np.ndarray, stated: str | None
) -> Task:
    """The task of a user's own model that ends so, ready for training. Its `labels` converts theirs."""
    name = stated or suggested_by(labels)
    is_one_number = outputs == 1 and activation != "sigmoid" and not np.isin(labels, (0, 1)).all()
    if is_one_number and not stated and name == "multiclass":
        name = "regression"
    return TASKS[name].for_last_layer(LastLayer(outputs, activation, has_bias), labels)
