"""Passes over the data through the frozen part of the model. They skip rows that are already there."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras import kernels
from elastic_keras.common import console
from elastic_keras.data.examples import Examples
from elastic_keras.data.pipeline import run_padded, view
from elastic_keras.device import memory
from elastic_keras.errors import ElasticError
from elastic_keras.features.cache import Cache, Storage
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.graph.cuts import Cut, Sections
from elastic_keras.graph.head import head_layer, not_a_classifier
from elastic_keras.graph.modes import replaced
from elastic_keras.graph.trace import compiled
from elastic_keras.kernels import litert
from elastic_keras.kernels.litert import Forward
from elastic_keras.planning.profiles import Forms

_THUMBNAIL = 12, 12

InLiteRT = Callable[[keras.Model, int], bool]
"""Whether to run a model in LiteRT, for so many examples."""


@dataclass(frozen=True, eq=False)
class Features:
    """One row per example; `seen` marks those that were read. `earlier` is pooled from inside the model."""

    final: np.ndarray
    earlier: np.ndarray | None
    outputs: np.ndarray
    seen: np.ndarray


@dataclass(frozen=True, eq=False)
class Passes:
    """`safe_point` is called after each batch."""

    anatomy: Anatomy
    sections: Sections
    examples: Examples
    forms: Forms | None
    xla: bool
    storage: Storage
    safe_point: Callable[[], None]

    def _compiled(self, model: keras.Model, forward: Forward, in_litert: bool) -> Forward:
        def with_forms(x: tf.Tensor) -> Any:
            with kernels.faster(model, self.forms):
                return forward(x)

        if in_litert:
            console.say("Converting to LiteRT, which is faster here.")
            if converted := litert.accelerated(model, forward, self.anatomy.inputs):
                memory.release()
                return converted
        return compiled(with_forms, self.xla)

    def first(
        self,
        order: np.ndarray,
        earlier: Cut | None = None,
        cache: Cache | None = None,
        out_of_time: Callable[[], bool] = lambda: False,
        in_litert: InLiteRT = lambda *_: False,
        before_batch: Callable[[Callable[[], np.ndarray]], None] = lambda _: None,
    ) -> Features:
        """One pass for the head's inputs, the pooled features at `earlier`, and the cache's first view.

        `before_batch` gets a function that computes the batch's features.
        """
        width, classes = head_layer(self.anatomy).kernel.shape[-2:]
        widths = {"final": width, "output": classes, **({"earlier": earlier.shape[-1]} if earlier else {})}
        tables = {
            name: self.storage.table(f"features-{name}", (len(self.examples), size), np.float32)
            for name, size in widths.items()
        }
        done = np.all([table.filled for table in tables.values()], axis=0)
        if len(missing := self.examples.without_skipped(order[~done[order]])):
            function = self._tapped(earlier, self._cut_of(cache) if cache else None, in_litert)
            outlets = {**tables, **({"cached": cache.view(0)} if cache else {})}
            with console.progress("Features", len(order), "image", len(order) - len(missing)) as bar:
                for indices, x in self.examples.batches(missing, self.anatomy.batch_size):
                    before_batch(lambda: run_padded(function, x, self.anatomy.inputs)["final"])  # noqa: B023
                    found = run_padded(function, x, self.anatomy.inputs)
                    if not (finite := np.isfinite(found["final"]).all(axis=1)).all():
                        name = self.examples.names[indices[finite.argmin()]]
                        raise ElasticError(
                            f"The model's features are NaN for {name}. Check it, and the weights."
                        )
                    for name, table in outlets.items():
                        table.write(indices, found[name])
                    bar.update(len(indices))
                    self.safe_point()
                    if out_of_time():
                        break
        seen = np.all([table.filled for table in tables.values()], axis=0)
        pooled = tables["earlier"].values if earlier else None
        return Features(tables["final"].values, pooled, tables["output"].values, seen)

    def mirrored(self, order: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The readable examples, with the head's inputs and a thumbnail of each mirror image."""
        function, found = self._tapped(None, None, lambda *_: False), []
        for indices, x in self.examples.batches(order, self.anatomy.batch_size):
            x = x[:, :, ::-1]
            small = tf.image.resize(x, _THUMBNAIL, "area").numpy()
            found.append((indices, run_padded(function, x, self.anatomy.inputs)["final"], small))
        indices, features, thumbnails = map(np.concatenate, zip(*found, strict=True))
        return indices, features, thumbnails

    def _cut_of(self, cache: Cache) -> Cut:
        assert cache.cut is not None
        return self.sections.cuts[cache.cut]

    def _tapped(self, earlier: Cut | None, cached: Cut | None, in_litert: InLiteRT) -> Forward:
        head = head_layer(self.anatomy)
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

        return self._compiled(model, forward, in_litert(model, len(self.examples)))

    def fill(
        self,
        cache: Cache,
        wanted: list[np.ndarray],
        seed: int,
        out_of_time: Callable[[], bool],
        in_litert: InLiteRT,
        step: int = 1,
    ) -> int:
        """Fill one view for each entry of `wanted`, which lists the examples that it needs.

        Their numbers are `step` apart. Returns the number of whole views. One that is cut short is dropped.
        """
        missing = [order[~cache.view(number).filled[order]] for number, order in enumerate(wanted)]
        if not (count := sum(map(len, missing))):
            return len(wanted)
        function = None
        if prefix := self.sections.prefix(self._cut_of(cache)):
            function = self._compiled(
                prefix, lambda x: {"y": prefix(x, training=False)}, in_litert(prefix, count)
            )
        with console.progress("Caching", count, "image") as bar:
            for number, order in enumerate(missing):
                draws = np.random.default_rng([seed, number]).random((len(self.examples), 2))
                for indices, x in self.examples.batches(order, self.anatomy.batch_size):
                    if out_of_time():
                        cache.keep_views(number)
                        return number
                    x = view(x, step * number, draws[indices])
                    values = run_padded(function, x, self.anatomy.inputs)["y"] if function else x
                    cache.view(number).write(indices, values)
                    bar.update(len(indices))
                    self.safe_point()
        return len(wanted)
