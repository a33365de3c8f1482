"""Training behind a cut: the layers ahead of it run once for each view of an image, into a cache."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.common import console
from elastic_keras.data.pipeline import run_padded
from elastic_keras.engine.epochs import Batches
from elastic_keras.errors import DivergedError
from elastic_keras.features.cache import Cache, Storage
from elastic_keras.features.traced import TracedPass
from elastic_keras.graph.cuts import Cut, Sections
from elastic_keras.graph.head import final_activation
from elastic_keras.heads.head import HeldOut
from elastic_keras.kernels import bfloat16
from elastic_keras.profiling.profiler import forms_of
from elastic_keras.profiling.steps import inference
from elastic_keras.recipes.problem import Problem
from elastic_keras.recipes.round_settings import LABEL_SMOOTHING


class CachedModel:
    """The problem's model, with the examples that have the indices `trained` and `held` cached at one cut."""

    def __init__(self, problem: Problem, trained: np.ndarray, held: np.ndarray) -> None:
        anatomy = problem.anatomy
        self._problem = problem
        self._trained = trained
        self._held = held
        self._sections = Sections(anatomy)
        self._suffixes: dict[int, tuple[keras.Model, Any]] = {}
        self._weights = np.ones(len(problem.train), np.float32)
        self._weights[trained] = problem.task.weights(problem.train.labels[trained])
        self.cuts = self._sections.cuts
        self.forms = forms_of(problem.profile())
        self.gives_logits = not problem.network.in_place or final_activation(anatomy) not in (
            "softmax",
            "sigmoid",
        )
        self.storage = Storage(problem.options.cache_dir, problem.session.limit, problem.session)
        # The cache is in half precision, except for inputs other than images, which may need every digit.
        kinds = [np.dtype(np.float16) for _ in self.cuts]
        if not anatomy.takes_images:
            kinds[0] = np.dtype(anatomy.inputs.dtype.as_numpy_dtype)
        shapes = [(len(problem.train), *cut.shape) for cut in self.cuts]
        self.cache = Cache(self.storage, list(zip(shapes, kinds, strict=True)))
        problem.session.attach("cache", self.cache)

    @property
    def cut(self) -> Cut:
        assert self.cache.cut is not None
        return self.cuts[self.cache.cut]

    @property
    def suffix(self) -> keras.Model:
        """The layers behind the cut."""
        return self._suffix()[0]

    def _suffix(self) -> tuple[keras.Model, Any]:
        """With the function that runs it."""
        assert self.cache.cut is not None
        if self.cache.cut not in self._suffixes:
            model = self._sections.suffix(self.cut)
            self._suffixes = {self.cache.cut: (model, inference(model, self.forms, self._problem.xla))}
        return self._suffixes[self.cache.cut]

    @property
    def _inputs(self) -> tf.TensorSpec:
        anatomy = self._problem.anatomy
        source = anatomy.inputs if self.cut.tensor is None else self.cut.tensor
        return tf.TensorSpec([anatomy.batch_size, *self.cut.shape], source.dtype)

    def fill(self, views: list[int], in_litert: bool, out_of_time: Callable[[], bool]) -> int:
        """Bring the cache to the views with these numbers, or as many as there is time and room for.

        Returns how many that is. One that is cut short is dropped.
        """
        self.cache.keep_views(len(views))
        views = views[: self.cache.room_for(len(views))]
        wanted = [np.concatenate([self._trained, self._held]), *(self._trained for _ in views[1:])]
        missing = [wanted[slot][~self.cache.view(slot).filled[wanted[slot]]] for slot in range(len(views))]
        if not sum(map(len, missing)):
            return len(views)
        running = self._prefix(in_litert)
        with console.progress("Caching", sum(map(len, missing)), "image") as bar:
            for slot, view in enumerate(views):
                for indices, values in running.batches(self._problem.train, missing[slot], view):
                    if out_of_time():
                        self.cache.keep_views(slot)
                        return slot
                    self.cache.view(slot).write(indices, values)
                    bar.update(len(indices))
                    self._problem.session.safe_point()
        return len(views)

    def _prefix(self, in_litert: bool) -> TracedPass:
        problem = self._problem
        model = self._sections.prefix(self.cut)
        forward = inference(model, self.forms, problem.xla) if model else tf.identity
        running = TracedPass(forward, problem.anatomy.inputs, bfloat16.is_on(), problem.options.seed)
        if model and in_litert:
            running.move_to_litert(model)
        return running

    def batch(self, indices: np.ndarray, x: Any, kind: tf.DType) -> tuple[tf.Tensor, ...]:
        """The inputs, the targets and the examples' weights."""
        problem = self._problem
        targets = problem.task.targets(problem.train.labels[indices], problem.outputs, LABEL_SMOOTHING)
        return tf.cast(x, kind), tf.constant(targets), tf.constant(self._weights[indices])

    def batches(self, epochs: int, seed: int) -> tuple[Batches, tuple[tf.TensorSpec, ...]]:
        """Shuffled from the cache; and what describes each."""
        size = self._problem.anatomy.batch_size
        batch = partial(self.batch, kind=self._inputs.dtype)

        def starting_at(step: int) -> Iterator[tuple[tf.Tensor, ...]]:
            return (batch(indices, x) for indices, x in self.cache.shuffled(self._trained, size, seed, step))

        specs = tuple(map(tf.type_spec_from_value, next(starting_at(0))))
        return Batches(starting_at, math.ceil(len(self._trained) / size), epochs), specs

    def scores(self) -> HeldOut:
        """Of the held examples, with the model's present weights."""
        task = self._problem.task
        size = self._problem.anatomy.batch_size
        batches = (self.cache.view(0).read(self._held[i : i + size]) for i in range(0, len(self._held), size))
        outputs = np.concatenate([run_padded(self._suffix()[1], x, self._inputs) for x in batches])
        if not np.isfinite(outputs).all():
            raise DivergedError
        outputs = outputs.astype(np.float32)
        logits = outputs if self.gives_logits else task.logits(outputs)
        return HeldOut(self._held, logits, self._problem.train.labels[self._held])
