"""A board's part of an elastic round: train a window for so many seconds, and say what has changed.

Where a whole window is too dear, the solver goes by a blend of this board's own scores and of how far all the
boards moved each tensor in the last round, as in FedEL (arXiv 2509.16902).
"""

import math
import statistics
import sys
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.common.clock import Clock
from elastic_keras.data.altering import view
from elastic_keras.data.examples import Examples
from elastic_keras.data.splits import endless_shuffle
from elastic_keras.engine.epochs import Batches, Epochs
from elastic_keras.engine.importance import Probe
from elastic_keras.engine.policies import Policy
from elastic_keras.errors import DivergedError
from elastic_keras.features import views
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.backbone import Backbone, tensor_key
from elastic_keras.federation.exits import Exits
from elastic_keras.federation.messages import AskToTrain, Changes, Weights
from elastic_keras.federation.rounds import LARGEST_CHANGE, exit_keys
from elastic_keras.federation.windows import Window, Windows
from elastic_keras.federation.wire import ANY_FINITE, checked
from elastic_keras.kernels import bfloat16
from elastic_keras.kernels.updates import priced_as
from elastic_keras.planning.planner import Costs
from elastic_keras.profiling.profiler import forms_of
from elastic_keras.recipes.round_settings import LABEL_SMOOTHING, PROBE_EXAMPLES, round_optimizer
from elastic_keras.session.session import Session

_OWN_SCORES = 0.6  # FedEL's weight for them in the blend
_LEAST_STEPS = 8
_WARM_UP_STEPS = 4
_FOR_STEPS = 0.8  # of a round. The rest is for a trace
_MOST_EPOCHS = 100  # in one round, however long it is


class _UntilDeadline:
    """A short warm-up, and then a steady rate. The server lowers it from round to round.

    A round has at least one step. `first_end` is when that ended, and so its trace too.
    """

    def __init__(self, peak: float, end: float) -> None:
        self.first_end: float | None = None
        self.times: deque[float] = deque(maxlen=20)
        self._peak = peak
        self._end = end
        self._last = 0.0

    def rate(self, step: int) -> float | None:
        now = time.perf_counter()
        if step == 1:
            self.first_end = now
        elif step:
            self.times.append(now - self._last)
        self._last = now
        if step and now + statistics.median(self.times or [0]) / 2 >= self._end:
            return None
        return self._peak * min((step + 1) / _WARM_UP_STEPS, 1)


@dataclass(frozen=True, eq=False)
class _Traced:
    """A window's step, with the layer that is its exit. `key` says what it was traced for."""

    key: object
    window: Window
    epochs: Epochs
    exit: keras.layers.Dense


class LocalTraining:
    """Making one profiles the device, unless a profile is stored."""

    def __init__(self, backbone: Backbone) -> None:
        settings = backbone.settings
        profile = backbone.profiler.obtain(backbone.anatomy, settings.yardstick_batch_size)
        self._backbone = backbone
        self._size = backbone.anatomy.batch_size
        self._forms = forms_of(profile)
        self._inference = profile.measured("inference")
        self._mixed = bool(profile.bfloat16 and profile.bfloat16.pays and settings.record.suits_bfloat16)
        if self._mixed:
            profile = profile.in_bfloat16()
        costs = Costs.of(profile, priced_as(round_optimizer(settings), self._forms is not None))
        self.windows = Windows(backbone, profile, costs)
        self._may_mirror: bool | None = None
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
        exits = Exits(self._backbone, weights, agreement.outputs)
        stream = self._batches(examples.without_unreadable(), question, agreement, len(exits.arrays))
        batches = Batches(lambda _: stream, max(len(examples) // self._size, _LEAST_STEPS), _MOST_EPOCHS)
        rates = _UntilDeadline(question.learning_rate * math.sqrt(self._size / 32), start + question.seconds)
        batch = next(stream)
        staying = self._traced.window if self._traced and self._owed > 0 else None
        with bfloat16.turned(self._mixed):
            window = staying or self._next_window(question, exits, batches.per_epoch, batch, agreement)
            traced = self._trace(window, exits, batch, agreement)
            steps = traced.epochs.run(Session(Clock("training")), batches, rates).steps
        end = time.perf_counter()
        assert rates.first_end
        if not staying:
            self._owed = rates.first_end - start
        self._owed -= end - rates.first_end
        if rates.times:
            self._slowdown = statistics.median(rates.times) / window.step_seconds
        return Changes(steps, end - start, self._changes(traced, exits, weights))

    def _batches(
        self, examples: Examples, question: AskToTrain, agreement: Agreement, depths: int
    ) -> Iterator[tuple]:
        """Of images in a random view, their targets and their weights, for ever."""

        def may_mirror() -> bool:
            if self._may_mirror is None:
                extractor = self._backbone.extractor()
                self._may_mirror = views.mirroring_keeps_labels(
                    extractor, depths, examples, self._backbone.settings.seed
                )
            return self._may_mirror

        allowed = [0, *views.altered_views(question.augment, may_mirror)]
        rng = np.random.default_rng(question.number)
        for indices, x in examples.batches(
            endless_shuffle(np.arange(len(examples)), question.number), self._size
        ):
            labels = examples.labels[indices]
            yield (
                tf.constant(view(x, rng.choice(allowed), rng.random((self._size, 2))), tf.float32),
                tf.constant(agreement.task.targets(labels, agreement.outputs, LABEL_SMOOTHING)),
                tf.constant(agreement.weights(labels), tf.float32),
            )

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
        self, question: AskToTrain, exits: Exits, steps: int, batch: tuple, agreement: Agreement
    ) -> Window:
        self._slowdown = self._slowdown or max(self._backbone.pace * self._size / self._inference, 1)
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
        loss = keras.losses.get(agreement.task.keras_objective(LABEL_SMOOTHING, True)[0])
        probe = Probe(
            model,
            self._backbone.anatomy.tensors,
            lambda batch: loss(batch[1], model(batch[0], training=True), batch[2]),
            round_optimizer(self._backbone.settings),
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
            body = [self._backbone.anatomy.tensors[i] for i in np.flatnonzero(window.mask)]
            tensors = [*exit_layer.weights, *body]
            epochs = Epochs(
                model,
                Policy(tensors, np.ones(len(tensors), bool), self._forms),
                round_optimizer(self._backbone.settings),
                agreement.task.keras_objective(LABEL_SMOOTHING, True),
                tuple(map(tf.type_spec_from_value, batch)),
                xla=self._backbone.profiler.xla,
                interval=sys.maxsize,
                seed=self._backbone.settings.seed,
            )
            self._traced = _Traced(key, window, epochs, exit_layer)
        self._traced.exit.set_weights(exits.arrays[window.last])
        return self._traced
