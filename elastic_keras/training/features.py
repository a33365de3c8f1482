"""Passes over the data through the frozen part of the model. They skip rows that are already there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras import console, kernels, memory
from elastic_keras.data.examples import Examples
from elastic_keras.data.pipeline import run_padded, view
from elastic_keras.errors import ElasticError
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.graph.cuts import Cut, Sections
from elastic_keras.graph.modes import replaced
from elastic_keras.graph.trace import compiled
from elastic_keras.kernels import bfloat16, litert
from elastic_keras.kernels.litert import Forward
from elastic_keras.profiles import Forms, Profile
from elastic_keras.profiling.profiler import forms_of
from elastic_keras.training.cache import Cache, Storage
from elastic_keras.training.head import not_a_classifier
from elastic_keras.training.session import Session

BFLOAT16_AGREES = "bfloat16 agrees"


@dataclass(frozen=True, eq=False)
class Features:
    """One row per example; `seen` marks those that were read. `earlier` is pooled from inside the model."""

    final: np.ndarray
    earlier: np.ndarray | None
    seen: np.ndarray
    softmax_output: bool


@dataclass(frozen=True, eq=False)
class Passes:
    anatomy: Anatomy
    sections: Sections
    examples: Examples
    profile: Profile
    storage: Storage
    session: Session

    @property
    def forms(self) -> Forms | None:
        return forms_of(self.profile)

    @property
    def xla(self) -> bool:
        return self.profile.conditions.xla

    def share_ahead(self, cut: Cut) -> float:
        """The share of the forward pass that lies ahead of `cut`."""
        pairs = list(zip(self.anatomy.layers, self.profile.layers, strict=True))
        ahead = sum(cost.forward for layer, cost in pairs if id(layer) in cut.layers_ahead)
        return ahead / sum(cost.forward for _, cost in pairs)

    def _fastest(self, name: str, model: keras.Model, forward: Forward, examples: float) -> Forward:
        """`forward` in LiteRT, if that pays for the work of so many `examples`; else in TensorFlow."""

        def pays() -> bool:
            seconds = examples / self.anatomy.batch_size * self.profile.measured("inference")
            if not (self.profile.litert and self.profile.litert.pays_for(seconds)):
                return False
            return litert.conversion_bytes(model) <= self.session.limit.room()

        def with_forms(x: tf.Tensor) -> Any:
            with kernels.faster(model, self.forms):
                return forward(x)

        if self.session.plan.optional(f"{name} in LiteRT", pays):
            console.say("Converting to LiteRT, which is faster here.")
            if converted := litert.accelerated(model, forward, self.anatomy.inputs):
                memory.release()
                return converted
        return compiled(with_forms, self.xla)

    def first(
        self,
        head: keras.Layer,
        order: np.ndarray,
        earlier: Cut | None,
        cached: tuple[Cut, Cache] | None,
        out_of_time: Callable[[], bool],
    ) -> Features:
        """One pass for the head's inputs, the pooled features at `earlier`, and a cache's first view."""
        width, classes = head.kernel.shape[-2:]
        widths = {"final": width, "output": classes, **({"earlier": earlier.shape[-1]} if earlier else {})}
        tables = {
            name: self.storage.table(f"features-{name}", (len(self.examples), size), np.float32)
            for name, size in widths.items()
        }
        done = np.all([table.filled for table in tables.values()], axis=0)
        if len(missing := self.examples.without_skipped(order[~done[order]])):
            function = self._tapped(head, earlier, cached[0] if cached else None)
            outlets = {**tables, **({"cached": cached[1].view(0)} if cached else {})}
            with console.progress("Features", len(order), "image", len(order) - len(missing)) as bar:
                for indices, x in self.examples.batches(missing, self.anatomy.batch_size):
                    self._check_precision(function, x)
                    found = run_padded(function, x, self.anatomy.inputs)
                    if not (finite := np.isfinite(found["final"]).all(axis=1)).all():
                        name = self.examples.names[indices[finite.argmin()]]
                        raise ElasticError(
                            f"The model's features are NaN for {name}. Check it, and the weights."
                        )
                    for name, table in outlets.items():
                        table.write(indices, found[name])
                    bar.update(len(indices))
                    self.session.safe_point()
                    if out_of_time():
                        break
        seen = np.all([table.filled for table in tables.values()], axis=0)
        scores = tables["output"].values[seen]
        softmax = bool(scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-2))
        return Features(tables["final"].values, tables["earlier"].values if earlier else None, seen, softmax)

    def _check_precision(self, function: Forward, x: np.ndarray) -> None:
        """Once: go back to float32 if bfloat16 changes the features, since the saved model will use that."""
        check = partial(bfloat16.agrees, lambda: run_padded(function, x, self.anatomy.inputs)["final"])
        if bfloat16.is_on() and not self.session.plan.optional(BFLOAT16_AGREES, check):
            console.say("This model's features are too far off in bfloat16, so the run uses float32.")
            bfloat16.turn(False)

    def _tapped(self, head: keras.Layer, earlier: Cut | None, cached: Cut | None) -> Any:
        taps = [cut for cut in (earlier, cached) if cut and cut.tensor is not None]
        model = self.sections.tapped(taps) or self.anatomy.model
        width, classes = head.kernel.shape[-2:]

        def forward(x: tf.Tensor) -> dict[str, tf.Tensor]:
            found: dict[str, tf.Tensor] = {}

            def listen(_: keras.Layer, call: Callable[..., Any]) -> Callable[..., Any]:
                return lambda inputs, *args, **kwargs: call(
                    found.setdefault("final", inputs), *args, **kwargs
                )

            with replaced("call", [head], listen):
                outputs = keras.tree.flatten(model(x, training=False))
            one_score_per_class = len(outputs) == len(taps) + 1 and outputs[-1].shape[1:] == [classes]
            if not one_score_per_class or found["final"].shape[1:].num_elements() != width:
                raise not_a_classifier()
            found["final"], found["output"] = tf.reshape(found["final"], [-1, width]), outputs[-1]
            if earlier:
                found["earlier"] = tf.reduce_mean(outputs[0], axis=list(range(1, len(earlier.shape))))
            if cached:
                found["cached"] = x if cached.tensor is None else outputs[-2]
            return found

        return self._fastest("first pass", model, forward, len(self.examples))

    def fill(
        self, cut: Cut, cache: Cache, wanted: list[np.ndarray], seed: int, out_of_time: Callable[[], bool]
    ) -> int:
        """Fill one view for each entry of `wanted`, which lists the examples that it needs.

        Returns the number of whole views. One that time runs out on is dropped.
        """
        missing = [order[~cache.view(number).filled[order]] for number, order in enumerate(wanted)]
        if not (count := sum(map(len, missing))):
            return len(wanted)
        function = None
        if prefix := self.sections.prefix(cut):
            work = count * self.share_ahead(cut)
            function = self._fastest(cache.name, prefix, lambda x: {"y": prefix(x, training=False)}, work)
        with console.progress("Caching", count, "image") as bar:
            for number, order in enumerate(missing):
                draws = np.random.default_rng([seed, number]).random((len(self.examples), 2))
                for indices, x in self.examples.batches(order, self.anatomy.batch_size):
                    if out_of_time():
                        cache.keep_views(number)
                        return number
                    x = view(x, number, draws[indices])
                    values = run_padded(function, x, self.anatomy.inputs)["y"] if function else x
                    cache.view(number).write(indices, values)
                    bar.update(len(indices))
                    self.session.safe_point()
        return len(wanted)
