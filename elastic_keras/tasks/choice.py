"""Which task some labels call for."""

import numpy as np

from elastic_keras.tasks.balanced import for_counts
from elastic_keras.tasks.multiclass import MULTICLASS
from elastic_keras.tasks.multilabel import MULTILABEL
from elastic_keras.tasks.regression import REGRESSION, Regression
from elastic_keras.tasks.task import Task

TASKS: dict[str, Task] = {task.name: task for task in (MULTICLASS, MULTILABEL, REGRESSION)}
"""Each as it applies to a finished model."""


def for_training(name: str, labels: np.ndarray, balance: str) -> Task:
    if name == "multiclass":
        return for_counts(np.unique(labels, return_counts=True)[1], balance)
    return Regression.of(labels) if name == "regression" else TASKS[name]


def suggested_by(given: np.ndarray) -> str:
    """For a program's array of labels. Whole numbers are classes, and so are rows that add up to 1."""
    if given.dtype.kind not in "biuf" or given.ndim > 2 or not np.isfinite(given).all():
        return "multiclass"
    if given.size == len(given):
        return "regression" if (given % 1).any() else "multiclass"
    if np.allclose(given.sum(axis=1), 1, atol=1e-3):
        return "multiclass"
    return "multilabel" if np.isin(given, (0, 1)).all() else "regression"
