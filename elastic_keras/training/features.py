"""Passes over the data through the frozen part of the model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras import console, kernels
from elastic_keras.data.examples import Examples
from elastic_keras.data.pipeline import run_padded, view
from elastic_keras.errors import ElasticError
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.graph.cuts import Cut, Sections
from elastic_keras.graph.modes import replaced
from elastic_keras.graph.trace import compiled
from elastic_keras.profiles import Forms
from elastic_keras.profiling.steps import inference
from elastic_keras.training.cache import Cache
from elastic_keras.training.head import not_a_classifier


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
    forms: Forms | None
    xla: bool

    def first(
        self,
        head: keras.Layer,
        order: np.ndarray,
        earlier: Cut | None,
        cached: tuple[Cut, Cache] | None,
        out_of_time: Callable[[], bool],
    ) -> Features:
        """One pass for the head's inputs, the pooled features at `earlier`, and a cache's first view."""
        taps = [cut for cut in (earlier, cached and cached[0]) if cut and cut.tensor is not None]
        model = self.sections.tapped(taps) or self.anatomy.model
        width, classes = head.kernel.shape[-2:]

        @tf.autograph.experimental.do_not_convert
        def forward(x: tf.Tensor) -> dict[str, tf.Tensor]:
            found: dict[str, tf.Tensor] = {}

            def listen(_: keras.Layer, call: Callable[..., Any]) -> Callable[..., Any]:
                return lambda inputs, *args, **kwargs: call(
                    found.setdefault("final", inputs), *args, **kwargs
                )

            with replaced("call", [head], listen), kernels.faster(model, None, self.forms):
                outputs = keras.tree.flatten(model(x, training=False))
            one_score_per_class = len(outputs) == len(taps) + 1 and outputs[-1].shape[1:] == [classes]
            if not one_score_per_class or found["final"].shape[1:].num_elements() != width:
                raise not_a_classifier()
            found["final"], found["output"] = tf.reshape(found["final"], [-1, width]), outputs[-1]
            if earlier:
                found["earlier"] = tf.reduce_mean(outputs[0], axis=list(range(1, len(earlier.shape))))
            if cached:
                found["cached"] = x if cached[0].tensor is None else outputs[-2]
            return found

        function = compiled(forward, self.xla)
        count = len(self.examples)
        final = np.zeros((count, width), np.float32)
        pooled = np.zeros((count, earlier.shape[-1]), np.float32) if earlier else None
        seen, softmax = np.zeros(count, dtype=bool), True
        if cached:
            cached[1].add_view(count)
        with console.progress("Features", count, "image") as bar:
            for indices, x in self.examples.batches(order, self.anatomy.batch_size):
                found = run_padded(function, x, self.anatomy.inputs)
                if not np.isfinite(found["final"]).all():
                    name = self.examples.names[indices[np.isfinite(found["final"]).all(axis=1).argmin()]]
                    raise ElasticError(f"The model's features are NaN for {name}. Check it, and the weights.")
                final[indices], seen[indices] = found["final"], True
                scores = found["output"].astype(np.float32)
                softmax &= bool(scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-2))
                if pooled is not None:
                    pooled[indices] = found["earlier"]
                if cached:
                    cached[1].write(indices, found["cached"])
                bar.update(len(indices))
                if out_of_time():
                    break
        return Features(final, pooled, seen, softmax)

    def fill(
        self, cut: Cut, cache: Cache, wanted: list[np.ndarray], seed: int, out_of_time: Callable[[], bool]
    ) -> None:
        """Add views until there is one for each entry of `wanted`, which lists the examples that it needs.

        A view that time runs out on is dropped.
        """
        missing = list(enumerate(wanted))[len(cache.views) :]
        if not missing:
            return
        prefix = self.sections.prefix(cut)
        function = inference(prefix, self.forms, self.xla) if prefix else None
        with console.progress("Caching", sum(len(order) for _, order in missing), "image") as bar:
            for number, order in missing:
                rng = np.random.default_rng([seed, number])
                cache.add_view(order.max() + 1)
                for indices, x in self.examples.batches(order, self.anatomy.batch_size):
                    if out_of_time():
                        cache.drop_view()
                        return
                    x = view(x, number, rng)
                    cache.write(indices, run_padded(function, x, self.anatomy.inputs) if function else x)
                    bar.update(len(indices))
