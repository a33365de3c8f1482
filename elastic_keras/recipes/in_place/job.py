"""What the stages share: the pooled examples, the model's parts, the cache and the defaults."""

import math
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from elastic_keras.data.splits import VALIDATION_SHARE, hold_out, related
from elastic_keras.features.cache import Cache, Storage
from elastic_keras.features.passes import Passes
from elastic_keras.graph.cuts import Sections
from elastic_keras.graph.head import head_layer, installed
from elastic_keras.heads.logistic import Regression, bytes_to_fit
from elastic_keras.kernels import bfloat16
from elastic_keras.kernels.updates import hasten_vectors
from elastic_keras.planning.schemes import in_fast_recipe
from elastic_keras.profiling.profiler import forms_of
from elastic_keras.recipes.options import PAPER_EPOCHS
from elastic_keras.recipes.problem import Problem
from elastic_keras.recipes.state import State

# For Adam. A run of a hundred steps cannot wait for the usual momentum of 0.9 to turn. And biases and
# normalisations' tensors are few and each moves a whole channel, so they take, and repay, larger steps.
MOMENTUM, VECTOR_FACTOR = 0.7, 10.0


@dataclass(frozen=True, eq=False)
class Split:
    """Positions in the pooled examples, where the training ones come first."""

    train: np.ndarray
    validation: np.ndarray


def settings_of(problem: Problem) -> dict[str, Any]:
    """What rounds train with."""
    options, record, size = problem.options, problem.record, problem.anatomy.batch_size
    usual_rate = 8 * record.sgd_rate if options.optimizer == "sgd" else record.adam_rate  # at batch 32
    return {
        "batch_size": size,
        "optimizer": options.optimizer or "adam",
        "learning_rate": options.learning_rate or usual_rate * math.sqrt(size / 32),
        "weight_decay": options.weight_decay or 0.0,
    }


class Job:
    """Its fields are set once. What changes as the recipe goes on is in the state and in the cache."""

    def __init__(self, problem: Problem) -> None:
        anatomy, options, session = problem.anatomy, problem.options, problem.session
        self.problem, self.anatomy, self.options, self.session = problem, anatomy, options, session
        self.layer, self.sections = head_layer(anatomy), Sections(anatomy)
        self.own_head, train, validation = installed(self.layer), problem.train, problem.validation
        if validation is None:
            together = anatomy.takes_images and not session.choices.follow_first_release
            with session.clock.during("reading"):
                groups = related(train) if together else None
            train, validation = hold_out(train, VALIDATION_SHARE, options.seed, groups)
        self.examples = train + validation
        self.is_validation = np.arange(len(self.examples)) >= len(train)
        problem.task.check_outputs(self.examples.labels, self.layer.kernel.shape[-1])

        profile = problem.profile()
        session.clock.enter("first pass")
        self.yardstick = profile.full_training_seconds(len(problem.train), options.num_epochs or PAPER_EPOCHS)
        remedy = "use a smaller batch size, input size or model"
        session.limit.require(anatomy.footprint.forward, "One pass over the data", remedy)
        width, classes = self.layer.kernel.shape[-2:]
        needed = bytes_to_fit(len(self.examples), width, classes)
        if not session.choices.made.get("ladder"):
            session.limit.require(needed, f"The head for {classes} classes", "use fewer classes or images")
        self.storage = Storage(options.cache_dir, session.limit, session)
        kernels = forms_of(profile), profile.conditions.xla
        self.passes = Passes(
            anatomy, self.sections, self.examples, *kernels, self.storage, session.safe_point
        )
        self.cuts = self.sections.cuts if problem.variant.cache else self.sections.cuts[:1]
        # The cache is in half precision, except for inputs other than images, which may need every digit.
        raw = np.dtype(np.float16 if anatomy.takes_images else anatomy.inputs.dtype.as_numpy_dtype)
        kinds = [raw] + [np.dtype(np.float16)] * len(self.cuts[1:])
        shapes = [(len(self.examples), *cut.shape) for cut in self.cuts]
        self.cache = Cache(self.storage, list(zip(shapes, kinds, strict=True)))
        session.attach("cache", self.cache)

        self.rate, tuned = settings_of(problem)["learning_rate"], problem.variant.tuned_adam
        self.momentum = MOMENTUM if tuned else 0.9
        self.vector_factor = VECTOR_FACTOR if tuned and not options.learning_rate else 1.0
        # Adam's first step is the gradient's sign, so the first-order drop in loss is sum(abs(gradient)).
        scheme = in_fast_recipe(options.train_type)
        self.metric, self.rule = scheme.metric or "gradient", scheme.rule

    def split(self, among: np.ndarray) -> Split:
        return Split(np.flatnonzero(among & ~self.is_validation), np.flatnonzero(among & self.is_validation))

    def short_of(self, seconds: float) -> bool:
        return self.session.seconds_left() < seconds

    def regression(self) -> Regression:
        outputs = self.layer.kernel.shape[-1]
        return Regression(self.problem.task, outputs, self.layer.use_bias, lambda: self.short_of(0))

    def optimizer(self, momentum: float | None = None, vector_factor: float | None = None) -> keras.Optimizer:
        decay = self.options.weight_decay or None
        if self.options.optimizer == "sgd":
            return keras.optimizers.SGD(0.0, momentum=0.9, weight_decay=decay)
        optimizer = keras.optimizers.Adam(0.0, momentum or self.momentum, weight_decay=decay)
        hasten_vectors(optimizer, vector_factor or self.vector_factor)
        return optimizer

    def describe(self, state: State, split: Split, stop_reason: str) -> None:
        """Complete the result."""
        result = state.result
        result.train_examples, result.validation_examples = len(split.train), len(split.validation)
        result.stop_reason, result.yardstick_estimated = stop_reason, self.problem.profile().pieces > 1
        result.chosen = {
            **settings_of(self.problem),
            "head_penalty": state.head and state.head.penalty,
            "precision": "bfloat16" if bfloat16.is_on() else "float32",
        }
