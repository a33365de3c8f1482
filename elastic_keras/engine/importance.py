"""How much each tensor is worth training. Probing leaves no trace in the model or the optimizer."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras import kernels
from elastic_keras.engine import slots
from elastic_keras.errors import DivergedError
from elastic_keras.graph.modes import dense, frozen_statistics, gradients, preserved
from elastic_keras.kernels.updates import rate_factor
from elastic_keras.planning.profiles import Forms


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
        self.forget()

    def score(self, metric: str, batches: Sequence[Any], among: np.ndarray) -> Scores:
        """The mean score over `batches` of the tensors in the mask `among`.

        'loss_drop' is the first-order drop in loss, `-sum(gradient * update)`: the update is one real
        optimizer step on all probed tensors, and the gradient is taken again after it.
        """
        if (among & ~self._probed).any() or metric != self._metric:
            self._trace(among, metric)
        totals = np.zeros((2, len(self._tensors)))
        for batch in batches:
            totals[:, self._probed] += self._score_batch(metric, batch)
        if not np.isfinite(totals).all():
            raise DivergedError(
                "The importance scores are NaN or infinite. Check the inputs and labels for NaN, "
                "check that the loss suits the model's output, or lower the learning rate."
            )
        return Scores(*totals / len(batches))

    def forget(self) -> None:
        """Let go of the trace. The next score makes another."""
        self._probed, self._metric = np.zeros(len(self._tensors), dtype=bool), ""
        self._gradients: Any = None

    def _trace(self, among: np.ndarray, metric: str) -> None:
        self._probed, self._metric = among, metric
        self._variables = variables = [self._tensors[i] for i in np.flatnonzero(among)]

        def scored(
            batch: Any, before: list[tf.Tensor], copies: tf.Tensor
        ) -> tuple[tf.Tensor, list[tf.Tensor]]:
            """Each tensor's score and squared gradient; and none or one of `copies` of the gradients.

            A gradient that is not asked for is freed as soon as it is summed.
            """
            with frozen_statistics(self._model), kernels.faster(self._model, self._forms):
                found = dense(gradients(lambda: self._loss_of(batch), variables), variables)
            if metric == "loss_drop":
                terms = map(_drop, found, before, variables)
                kept = [tf.tile(g[None], [copies] + [1] * len(g.shape)) for g in found]
            else:
                terms, kept = map(tf.abs, before if metric == "weight" else found), []
            squares = _sums(2 * tf.nn.l2_loss(tf.cast(g, tf.float32)) for g in found)
            return tf.stack([_sums(terms), squares]), kept

        self._gradients = self._compile(scored)

    def _score_batch(self, metric: str, batch: Any) -> np.ndarray:
        # Restoring the dropout seeds after each pass also gives both gradients the same dropout mask.
        state = [*self._model.non_trainable_variables, *self._model.metrics_variables]
        before = [variable.value.read_value() for variable in self._variables]
        with preserved(state):
            sums, found = self._gradients(batch, before, tf.constant(1))
        scores, squares = sums.numpy().astype(float)
        if metric == "gradient":
            scores *= [rate_factor(self._optimizer, variable) for variable in self._variables]
        elif metric == "loss_drop":
            assert self._optimizer is not None
            with preserved([*state, *self._model.trainable_variables]):
                # Not traced, since a trace would keep slots for every probed tensor alive. A loss-scaling
                # optimizer divides by its scale; for the others, scale_loss is the identity.
                with preserved(self._optimizer.variables), slots.borrowed(self._optimizer):
                    found = [self._optimizer.scale_loss(tf.squeeze(g, 0)) for g in found]
                    kernels.update(self._optimizer, found, self._variables, self._forms)
                del found
                scores = self._gradients(batch, before, tf.constant(0))[0][0].numpy()
            if not scores.any():  # nothing moved, as at the start of a warm-up: rank by a plain gradient step
                scores = squares
        return np.stack([scores, squares / [np.prod(variable.shape) for variable in self._variables]])


def _drop(gradient: tf.Tensor, old: tf.Tensor, new: keras.Variable) -> tf.Tensor:
    with tf.control_dependencies([gradient]):  # or every tensor's change would be computed first, and wait
        return gradient * (old - new.value)


def _sums(tensors: Iterable[tf.Tensor]) -> tf.Tensor:
    return tf.stack([tf.reduce_sum(tf.cast(tensor, tf.float32)) for tensor in tensors])
