"""Whole training steps on made-up data: ours for any selection, and stock Keras's."""

from functools import partial
from typing import Any

import keras
import numpy as np

from elastic_keras import kernels
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.graph.modes import frozen_statistics, gradients
from elastic_keras.graph.trace import compiled, with_batch_size
from elastic_keras.planning.profiles import Forms
from elastic_keras.profiling.timing import made_up_batch, stand_in_loss
from elastic_keras.profiling.updates import reference_optimizer


class WholeSteps:
    """Each method returns a call that runs one step. They share one SGD optimizer, to spare memory."""

    def __init__(self, anatomy: Anatomy, forms: Forms | None, xla: bool) -> None:
        self._anatomy = anatomy
        self._forms = forms
        self._xla = xla
        self._optimizer = reference_optimizer("sgd")
        self._optimizer.build(anatomy.tensors)

    def stock(self, batch_size: int) -> partial:
        """Every tensor, with Keras's own ops and updates: what `fit` runs, less the metrics."""
        return self._step(self._anatomy.tensors, None, batch_size)

    def elastic(self, mask: np.ndarray) -> partial:
        tensors = [self._anatomy.tensors[i] for i in np.flatnonzero(mask)]
        return self._step(tensors, self._forms, self._anatomy.batch_size)

    def inference(self) -> partial:
        return partial(
            inference(self._anatomy.model, self._forms, self._xla), made_up_batch(self._anatomy.inputs)
        )

    def _step(self, tensors: list[keras.Variable], forms: Forms | None, batch_size: int) -> partial:
        model = self._anatomy.model

        def step(x: Any) -> None:
            with frozen_statistics(model), kernels.faster(model, forms):
                found = gradients(lambda: stand_in_loss(model, model(x, training=True)), tensors)
                kernels.update(self._optimizer, found, tensors, forms)

        return partial(
            compiled(step, self._xla), made_up_batch(with_batch_size(self._anatomy.inputs, batch_size))
        )


def inference(model: keras.Model, forms: Forms | None, xla: bool) -> Any:
    def forward(x: Any) -> Any:
        with kernels.faster(model, forms):
            return model(x, training=False)

    return compiled(forward, xla)
