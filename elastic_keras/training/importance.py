"""How much each tensor is worth training. Probing leaves no trace in the model or the optimizer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras import kernels
from elastic_keras.errors import ElasticError
from elastic_keras.graph.modes import dense, frozen_statistics, gradients, preserved
from elastic_keras.kernels.updates import rate_factor
from elastic_keras.profiles import Forms
from elastic_keras.training import slots


@dataclass(frozen=True)
class Scores:
    """One value per tensor; zero for those that were not probed."""

    importance: np.ndarray
    mean_square_gradient: np.ndarray


class Probe:
    """Scores `tensors` of `model`. `loss_of` maps a batch to its loss; `compile_step` makes a tf.function."""

    def __init__(
        self,
        model: keras.Model,
        tensors: list[keras.Variable],
        loss_of: Callable[[Any], tf.Tensor],
        optimizer: keras.Optimizer | None,
        forms: Forms | None,
        compile_step: Callable[[Callable[..., Any]], Any],
    ) -> None:
        self._model, self._tensors, self._loss_of = model, tensors, loss_of
        self._optimizer, self._forms, self._compile = optimizer, forms, compile_step
        self._probed = np.zeros(len(tensors), dtype=bool)

    def score(self, metric: str, batches: Sequence[Any], among: np.ndarray) -> Scores:
        """The mean score over `batches` of the tensors in the mask `among`.

        'loss_drop' is the first-order drop in loss, `-sum(gradient * update)`: the update is one real
        optimizer step on all probed tensors, and the gradient is taken again after it.
        """
        if (among & ~self._probed).any():
            self._trace(among)
        totals = np.zeros((2, len(self._tensors)))
        for batch in batches:
            totals[:, self._probed] += self._score_batch(metric, batch)
        if not np.isfinite(totals).all():
            raise ElasticError(
                "The importance scores are NaN or infinite. Check the inputs and labels for NaN, "
                "check that the loss suits the model's output, or lower the learning rate."
            )
        return Scores(*totals / len(batches))

    def _trace(self, among: np.ndarray) -> None:
        self._probed = among
        self._variables = variables = [self._tensors[i] for i in np.flatnonzero(among)]

        def dense_gradients(batch: Any) -> list[tf.Tensor]:
            with frozen_statistics(self._model), kernels.faster(self._model, self._forms):
                found = gradients(lambda: self._loss_of(batch), variables)
            return dense(found, variables)

        self._gradients = self._compile(dense_gradients)

    def _score_batch(self, metric: str, batch: Any) -> np.ndarray:
        # Restoring the dropout seeds after each pass also gives both gradients the same dropout mask.
        state = [*self._model.non_trainable_variables, *self._model.metrics_variables]
        with preserved(state):
            found = self._gradients(batch)
        squares = _sums(tf.square(g) for g in found)
        if metric == "weight":
            scores = _sums(tf.abs(variable.value) for variable in self._variables)
        elif metric == "gradient":
            scores = _sums(tf.abs(g) for g in found) * [
                rate_factor(self._optimizer, v) for v in self._variables
            ]
        else:
            assert self._optimizer is not None
            with preserved([*state, *self._model.trainable_variables]):
                before = [variable.value.read_value() for variable in self._variables]
                # Not traced, since a trace would keep slots for every probed tensor alive. A loss-scaling
                # optimizer divides by its scale; for the others, scale_loss is the identity.
                with preserved(self._optimizer.variables), slots.borrowed(self._optimizer):
                    found = list(map(self._optimizer.scale_loss, found))
                    kernels.update(self._optimizer, found, self._variables, self._forms)
                del found
                after = zip(self._gradients(batch), before, self._variables, strict=True)
                scores = _sums(g * (old - new.value) for g, old, new in after)
            if not scores.any():  # nothing moved, as at the start of a warm-up: rank by a plain gradient step
                scores = squares
        return np.stack([scores, squares / [np.prod(variable.shape) for variable in self._variables]])


def _sums(tensors: Any) -> np.ndarray:
    return np.array([float(tf.reduce_sum(tf.cast(tensor, tf.float32))) for tensor in tensors])
