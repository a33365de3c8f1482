"""Which task a user's own model and labels make up together."""

from dataclasses import replace

import numpy as np

from elastic_keras.data.arrays import labelled
from elastic_keras.data.examples import Dataset
from elastic_keras.errors import ElasticError
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.graph.head import final_activation, head_layer, not_a_classifier
from elastic_keras.tasks.choice import suggested_by
from elastic_keras.tasks.multiclass import MULTICLASS
from elastic_keras.tasks.multilabel import Binary, Multilabel
from elastic_keras.tasks.regression import REGRESSION, Regression
from elastic_keras.tasks.task import Task


def suited_to(anatomy: Anatomy, data: Dataset, stated: str | None) -> tuple[Dataset, Task]:
    """The data, with its labels in the task's form and with names for them."""
    layer, activation, given = head_layer(anatomy), final_activation(anatomy), data.train.labels
    outputs, squashed = layer.kernel.shape[-1], activation == "sigmoid"
    name = stated or (data.task if data.class_names else suggested_by(given))
    if outputs == 1 and name == "multiclass" and not np.isin(given, (0, 1)).all():
        if stated or data.class_names or squashed:
            raise ElasticError(
                "The model has one output, which tells two classes apart, numbered 0 and 1. Give it one "
                "output per class. To learn a number, give it no activation and state task='regression'."
            )
        name = "regression"
    if name == "multiclass" and outputs > 1 and not squashed:
        return _named(labelled(data, MULTICLASS), outputs), MULTICLASS
    if activation == "softmax" or (squashed and name == "regression"):
        fix = "no activation" if name == "regression" else "a sigmoid, or no activation"
        kind = "two classes from one output" if name == "multiclass" else f"the task {name}"
        raise ElasticError(f"A {activation} at the model's end does not suit {kind}. End it in {fix}.")
    if activation is None:
        raise not_a_classifier()
    if name == "regression":
        data = labelled(data, REGRESSION)
        return _named(data, outputs), Regression.of(data.train.labels, layer.use_bias)
    if name == "multiclass" and outputs == 1:
        return _named(labelled(data, Binary()), 2), Binary(squashed)
    if name == "multiclass":  # a sigmoid for each class
        data = labelled(data, MULTICLASS)
        for part in data.splits.values():
            MULTICLASS.check_outputs(part.labels, outputs)
        data = data.map(lambda part: replace(part, labels=MULTICLASS.encoded(part.labels, outputs)))
    return _named(labelled(data, Multilabel()), outputs), Multilabel(squashed)


def _named(data: Dataset, count: int) -> Dataset:
    return replace(data, class_names=data.class_names or [str(number) for number in range(count)])
