"""A board's part of an elastic round: train a window for so many seconds, and say what has changed.

Where a whole window is too dear, the solver goes by a blend of this board's own scores and of how far all the
boards moved each tensor in the last round, as in FedEL (arXiv 2509.16902).
"""

import math
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.data.examples import Examples
from elastic_keras.data.pipeline import view
from elastic_keras.data.splits import endless_shuffle
from elastic_keras.engine.elastic_model import ElasticModel
from elastic_keras.engine.importance import Probe
from elastic_keras.engine.journal import Journal
from elastic_keras.engine.loop import Loop
from elastic_keras.engine.policies import Policy
from elastic_keras.errors import DivergedError
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.backbone import Backbone, tensor_key
from elastic_keras.federation.exits import Exits
from elastic_keras.federation.messages import AskToTrain, Changes, Weights
from elastic_keras.federation.rounds import LARGEST_CHANGE, exit_keys
from elastic_keras.federation.windows import Window, Windows
from elastic_keras.federation.wire import ANY_FINITE, checked
from elastic_keras.kernels import bfloat16
from elastic_keras.kernels.updates import hasten_vectors, priced_as
from elastic_keras.planning.planner import Costs
from elastic_keras.profiling.profiler import forms_of
from elastic_keras.recipes.in_place.job import MOMENTUM, VECTOR_FACTOR
from elastic_keras.recipes.in_place.rounds import LABEL_SMOOTHING, PROBE_EXAMPLES

_OWN_SCORES = 0.6  # FedEL's weight for them in the blend
_VIEWS = {"none": (0,), "auto": (0, 2), "mirror": (0, 1, 2, 3)}
_LEAST_STEPS = 8
_WARM_UP_STEPS = 4
_FOR_STEPS = 0.8  # of a round. The rest is for a trace


def _batches(examples: Examples, size: int, question: AskToTrain, agreement: Agreement) -> Iterator[tuple]:
    """Of images in a random view, their targets and their weights, for ever."""
    rng = np.random.default_rng(question.number)
    for indices, x in examples.batches(endless_shuffle(np.arange(len(examples)), question.number), size):
        labels = examples.labels[indices]
        yield (
            tf.constant(view(x, rng.choice(_VIEWS[question.augment]), rng.random((size, 2))), tf.float32),
            tf.constant(agreement.task.targets(labels, agreement.outputs, LABEL_SMOOTHING)),
            tf.constant(agreement.weights(labels), tf.float32),
        )


def _optimizer() -> keras.Optimizer:
    optimizer = keras.optimizers.Adam(0.0, MOMENTUM)
    hasten_vectors(optimizer, VECTOR_FACTOR)
    return optimizer


def _loss(agreement: Agreement) -> keras.Loss:
    return keras.losses.get(agreement.task.keras_objective(LABEL_SMOOTHING, True)[0])


@dataclass(frozen=True, eq=False)
class _Traced:
    """A step, with the layer that is its exit. `key` says what it was traced for."""

    key: object
    window: Window
    loop: Loop
    optimizer: keras.Optimizer
    exit: keras.layers.Dense


class LocalTraining:
    """Making one profiles the device, unless a profile is stored."""

    def __init__(self, backbone: Backbone) -> None:
        settings = backbone.settings
        profile = backbone.profiler.obtain(backbone.anatomy, settings.yardstick_batch_size)
        self._backbone = backbone
        self._forms = forms_of(profile)
        self._inference = profile.measured("inference")
        self._mixed = bool(profile.bfloat16 and profile.bfloat16.pays and settings.record.suits_bfloat16)
        if self._mixed:
            profile = profile.in_bfloat16()
        costs = Costs.of(profile, priced_as(keras.optimizers.Adam(), self._forms is not None))
        self.windows = Windows(backbone, profile, costs)
        self._slowdown = 0.0  # of real steps, against the profile
        self._traced: _Traced | None = None
        self._owed = 0.0  # seconds that choosing and tracing its window took, less those of its steps

    def forget(self) -> None:
        """The last step's trace, and its optimizer's state."""
        self._traced = None

    def train(
        self, question: AskToTrain, weights: Weights, examples: Examples, agreement: Agreement
    ) -> Changes:
        """Tensors are chosen so that the time lasts for one epoch or more.

        They stay until they have trained for as long as it took to choose and trace them.
        """
        start = time.perf_counter()
        end = start + question.seconds
        size = self._backbone.anatomy.batch_size
        exits = Exits(self._backbone, weights, agreement.outputs)
        batches = _batches(examples.without_unreadable(), size, question, agreement)
        with bfloat16.turned(self._mixed):
            batch = next(batches)
            stays = self._traced is not None and self._owed > 0
            if self._traced and stays:
                window = self._traced.window
            else:
                window = self._next_window(question, exits, len(examples), batch, agreement)
            traced = self._trace(window, exits, batch, agreement)
            rate = question.learning_rate * math.sqrt(size / 32)
            times = [0.0]
            journal = Journal()
            first_end = 0.0
            while not journal.steps or time.perf_counter() + statistics.median(times) / 2 < end:
                traced.optimizer.learning_rate.assign(rate * min((journal.steps + 1) / _WARM_UP_STEPS, 1))
                before = time.perf_counter()
                traced.loop.step(next(batches), False, journal)
                times = [*times[-20:], time.perf_counter() - before]
                first_end = first_end or time.perf_counter()
        if not stays:
            self._owed = first_end - start
        self._owed -= time.perf_counter() - first_end
        if times[2:]:  # the first step includes its trace
            self._slowdown = statistics.median(times[2:]) / window.step_seconds
        return Changes(journal.steps, time.perf_counter() - start, self._changes(traced, exits, weights))

    def _changes(self, traced: _Traced, exits: Exits, weights: Weights) -> dict[str, np.ndarray]:
        last = traced.window.last
        changes = {
            key: new - old
            for key, new, old in zip(
                exit_keys(last), traced.exit.get_weights(), exits.arrays[last], strict=True
            )
        }
        for position in np.flatnonzero(traced.window.mask).tolist():
            key = tensor_key(position)
            old = weights.arrays.get(key, self._backbone.pretrained(position))
            changes[key] = self._backbone.anatomy.tensors[position].numpy() - old
        if not all(np.abs(change).max() <= LARGEST_CHANGE for change in changes.values()):
            raise DivergedError
        return {key: change.astype(np.float16) for key, change in changes.items()}

    def _next_window(
        self, question: AskToTrain, exits: Exits, examples: int, batch: tuple, agreement: Agreement
    ) -> Window:
        size = self._backbone.anatomy.batch_size
        self._slowdown = self._slowdown or max(self._backbone.pace * size / self._inference, 1)
        steps = max(examples / size, _LEAST_STEPS)
        allowed = _FOR_STEPS * question.seconds / steps / self._slowdown
        window = self.windows.slide(len(exits.arrays), allowed)
        if window.step_seconds <= allowed:
            return window
        own = self._own_scores(window, exits, batch, agreement)
        shared = window.mask * checked(
            np.array(question.importance), "importance", window.mask.shape, ANY_FINITE
        )
        blend = _OWN_SCORES * own / (own.sum() or 1) + (1 - _OWN_SCORES) * shared / (shared.sum() or 1)
        return replace(window, mask=window.costs.choose(window.mask * (blend + 1e-9), allowed))

    def _own_scores(self, window: Window, exits: Exits, batch: tuple, agreement: Agreement) -> np.ndarray:
        if not exits.is_trained(window.last):  # an exit of zeros passes no gradient on
            return np.zeros(window.mask.shape)
        model = exits.model(window.last)
        loss = _loss(agreement)
        probe = Probe(
            model,
            self._backbone.anatomy.tensors,
            lambda batch: loss(batch[1], model(batch[0], training=True)),
            _optimizer(),
            None,
            lambda function: function,
        )
        return probe.score("gradient", [[part[:PROBE_EXAMPLES] for part in batch]], window.mask).importance

    def _trace(self, window: Window, exits: Exits, batch: tuple, agreement: Agreement) -> _Traced:
        """The last round's, if that trained the same tensors."""
        key = window.last, window.mask.tobytes(), exits.moments.tobytes(), agreement.outputs
        if not self._traced or self._traced.key != key:
            self._traced = None
            model = exits.model(window.last)
            exit_layer = model.layers[-1]
            optimizer = _optimizer()
            trainer = ElasticModel(model)
            trainer.compile(optimizer, _loss(agreement), jit_compile=self._backbone.profiler.xla)
            body = [self._backbone.anatomy.tensors[i] for i in np.flatnonzero(window.mask)]
            tensors = [*exit_layer.weights, *body]
            policy = Policy(tensors, np.ones(len(tensors), bool), self._forms)
            loop = Loop(trainer, policy, tuple(map(tf.type_spec_from_value, batch)), math.inf, 0)
            self._traced = _Traced(key, window, loop, optimizer, exit_layer)
        self._traced.exit.set_weights(exits.arrays[window.last])
        return self._traced
