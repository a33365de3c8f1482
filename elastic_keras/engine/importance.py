"""How much each tensor is worth training. Probing leaves no trace in the model or the optimizer."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras import kernels
from elastic_keras.device import memory
from elastic_keras.engine import slots
from elastic_keras.errors import DivergedError
from elastic_keras.graph.modes import dense, frozen_statistics, gradients, preserved, set_aside
from elastic_keras.kernels.updates import rate_factor
from elastic_keras.planning.profiles import Forms

_PIECE = 2**21  # weights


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
        self._model = model
        self._tensors = tensors
        self._loss_of = loss_of
        self._optimizer = optimizer
        self._forms = forms
        self._compile = compile_step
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
        self._probed = np.zeros(len(self._tensors), dtype=bool)
        self._metric = ""
        self._gradients: Any = None

    def _trace(self, among: np.ndarray, metric: str) -> None:
        self._probed = among
        self._metric = metric
        variables = [self._tensors[i] for i in np.flatnonzero(among)]
        self._variables = variables

        def scored(batch: Any) -> tuple[tf.Tensor, list[tf.Tensor]]:
            """Each tensor's score and squared gradient. A gradient that is not needed is freed early."""
            with frozen_statistics(self._model), kernels.faster(self._model, self._forms):
                found = dense(gradients(lambda: self._loss_of(batch), variables), variables)
            terms = [variable.value for variable in variables] if metric == "weight" else found
            squares = _sums(2 * tf.nn.l2_loss(tf.cast(g, tf.float32)) for g in found)
            if metric == "loss_drop":
                return tf.stack([squares, squares]), found
            return tf.stack([_sums(map(tf.abs, terms)), squares]), []

        self._gradients = self._compile(scored)

    def _pass(self, batch: Any) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The gaps that it leaves in the heap are given back, since what follows would not fit into them."""
        memory.trim()
        found = self._gradients(batch)
        memory.trim()
        return found

    def _score_batch(self, metric: str, batch: Any) -> np.ndarray:
        # Restoring the dropout seeds after each pass also gives both gradients the same dropout mask.
        state = [*self._model.non_trainable_variables, *self._model.metrics_variables]
        with preserved(state):
            sums, found = self._pass(batch)
        scores, squares = sums.numpy().astype(float)
        if metric == "gradient":
            scores *= [rate_factor(self._optimizer, variable) for variable in self._variables]
        elif metric == "loss_drop":
            with preserved(state), set_aside(self._variables) as old_values:
                self._step(found)
                pairs = zip(self._pass(batch)[1], old_values(), self._variables, strict=True)
                drops = _sums(gradient * (old - new.value) for gradient, old, new in pairs).numpy()
            # Where nothing moved, as at the start of a warm-up, the squares rank by a plain gradient step.
            scores = drops if drops.any() else squares
        return np.stack([scores, squares / [np.prod(variable.shape) for variable in self._variables]])

    def _step(self, found: list[Any]) -> None:
        """One optimizer step that leaves no state. It uses the gradients up, a few tensors at a time."""
        optimizer = self._optimizer
        variables = self._variables
        assert optimizer is not None
        ends = np.cumsum([np.prod(variable.shape) for variable in variables])
        pieces = ends // _PIECE if slots.updates_apart(optimizer) else np.zeros_like(ends)
        probed = set(map(id, variables))
        with preserved(v for v in self._model.trainable_variables if id(v) not in probed):
            for piece in np.unique(pieces):
                # Not traced, since a trace would keep the slots alive. A loss-scaling optimizer divides by
                # its scale; for the others, scale_loss is the identity.
                with preserved(optimizer.variables), slots.borrowed(optimizer):
                    taken = [variables[i] for i in np.flatnonzero(pieces == piece)]
                    scaled = [optimizer.scale_loss(found.pop(0)) for _ in taken]
                    kernels.update(optimizer, scaled, taken, self._forms)


def _sums(tensors: Iterable[tf.Tensor]) -> tf.Tensor:
    return tf.stack([tf.reduce_sum(tf.cast(tensor, tf.float32)) for tensor in tensors])
