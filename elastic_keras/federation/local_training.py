"""A board's part of an elastic round, after FedEL (arXiv 2509.16902).

It trains a *window* of depths through the exit of the last one. The window is as long as this board can
afford, and slides on between rounds, so that a slow board trains the early layers too. Within it, the solver
goes by a blend of this board's own scores and of how far all the boards moved each tensor in the last round.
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
from elastic_keras.device.memory import Limit
from elastic_keras.engine.elastic_model import ElasticModel
from elastic_keras.engine.importance import Probe
from elastic_keras.engine.journal import Journal
from elastic_keras.engine.loop import Loop
from elastic_keras.engine.policies import Policy, depth_within
from elastic_keras.errors import DivergedError
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.backbone import Backbone, tensor_key
from elastic_keras.federation.messages import Fields, Message
from elastic_keras.federation.rounds import LARGEST_CHANGE, exit_keys
from elastic_keras.graph.modes import all_layers
from elastic_keras.heads.scaling import Scaling, columns
from elastic_keras.kernels import bfloat16
from elastic_keras.kernels.updates import hasten_vectors, priced_as
from elastic_keras.planning.planner import Costs
from elastic_keras.profiling.profiler import forms_of
from elastic_keras.recipes.in_place.job import MOMENTUM, VECTOR_FACTOR
from elastic_keras.recipes.in_place.rounds import LABEL_SMOOTHING, PROBE_EXAMPLES
from elastic_keras.recipes.short_path import EXIT_NORM, with_exit

_OWN_SCORES = 0.6  # FedEL's weight for them in the blend
_VIEWS = {"none": (0,), "auto": (0, 2), "mirror": (0, 1, 2, 3)}
_LEAST_STEPS, _WARM_UP_STEPS = 8, 4


def _exit_inputs(backbone: Backbone, weights: Message, depth: int) -> tuple[slice, np.ndarray, np.ndarray]:
    """Where a depth's features are, their mean, and their factor."""
    widths, moments = backbone.taps.widths, weights.array("moments", (2, backbone.width), 1e9)
    taps, scaling = columns(widths)[depth], Scaling.of_moments(moments, widths)
    place = slice(taps[0].start, taps[-1].stop)
    return place, scaling.mean[place], EXIT_NORM * scaling.factor[place]


def _exits(backbone: Backbone, weights: Message, outputs: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return [
        (weights.array(kernel, (sum(widths), outputs)), weights.array(bias, (outputs,)))
        for depth, widths in enumerate(backbone.taps.widths)
        for kernel, bias in [exit_keys(depth)]
        if kernel in weights
    ]


def exit_scores(backbone: Backbone, weights: Message, held: Examples, outputs: int) -> Fields:
    """The logits of the deepest exit that has been trained."""
    exits = _exits(backbone, weights, outputs)
    depth = max((depth for depth, (kernel, _) in enumerate(exits) if kernel.any()), default=0)
    (place, mean, factor), (kernel, bias) = _exit_inputs(backbone, weights, depth), exits[depth]
    rows, scores = [np.empty(0, int)], [np.empty((0, outputs), np.float32)]
    for found, x in backbone.features(held):
        rows.append(found)
        scores.append((x[:, place] - mean) * factor @ kernel + bias)
    return {"scores": np.vstack(scores), "labels": held.labels[np.concatenate(rows)]}


def _batches(examples: Examples, size: int, request: Message, agreement: Agreement) -> Iterator[tuple]:
    """Of images in a random view, their targets and their weights, for ever."""
    seed, views = request.count("round"), _VIEWS[request.text("augment", tuple(_VIEWS))]
    rng = np.random.default_rng(seed)
    for indices, x in examples.batches(endless_shuffle(np.arange(len(examples)), seed), size):
        labels = examples.labels[indices]
        yield (
            tf.constant(view(x, rng.choice(views), rng.random((size, 2))), tf.float32),
            tf.constant(agreement.task.targets(labels, agreement.outputs, LABEL_SMOOTHING)),
            tf.constant(agreement.weights(labels), tf.float32),
        )


@dataclass(frozen=True, eq=False)
class _Traced:
    """A step, with the layer that is its exit. `key` says what it was traced for."""

    key: object
    loop: Loop
    optimizer: keras.Optimizer
    exit: keras.layers.Dense


class LocalTraining:
    """Making one profiles the device, unless a profile is stored."""

    def __init__(self, backbone: Backbone) -> None:
        anatomy, settings, taps = backbone.anatomy, backbone.settings, backbone.taps
        profile = backbone.profiler.obtain(anatomy, settings.yardstick_batch_size)
        self._backbone, self._forms, self._inference = (
            backbone,
            forms_of(profile),
            profile.measured("inference"),
        )
        self._mixed = bool(profile.bfloat16 and profile.bfloat16.pays and settings.record.suits_bfloat16)
        profile = profile.in_bfloat16() if self._mixed else profile
        reachable = depth_within(anatomy, Limit(settings.memory_limit).room())
        self._costs = Costs.of(profile, priced_as(keras.optimizers.Adam(), self._forms is not None))
        self._most_bytes = anatomy.footprint.by_depth[max(reachable, 1) - 1]
        depth_of = {
            id(layer): depth
            for depth in range(len(taps.depths))
            for call in taps.stretch(depth)[1]
            if isinstance(call.operation, keras.Layer)
            for layer in all_layers(call.operation)
        }
        self._depths = np.array([depth_of.get(id(owner), math.inf) for owner in anatomy.owners])
        layers = [depth_of.get(id(layer), len(taps.depths)) for layer in anatomy.layers]
        self._forward = np.bincount(
            layers, [cost.forward for cost in profile.layers], len(taps.depths)
        ).cumsum()
        self._first, self._slowdown = 0, 0.0
        self._traced: _Traced | None = None
        self._chosen: tuple[int, np.ndarray] | None = None
        self._owed = 0.0  # seconds that choosing and tracing those tensors took, less those of their steps

    def forget(self) -> None:
        """The last step's trace, and its optimizer's state."""
        self._traced = None

    def _through(self, last: int) -> Costs:
        """The costs of a step that ends at this depth's exit."""
        costs, ahead = self._costs, self._depths <= last
        reach = np.maximum(costs.reach - costs.reach[ahead].min(initial=math.inf), 0)
        return replace(costs, forward=self._forward[last], reach=reach, head=np.zeros_like(ahead))

    def _window(self, exits: int, seconds: float) -> tuple[int, np.ndarray]:
        """Its last depth and its tensors. It is the shortest that takes a step's `seconds` or more."""
        footprint = self._backbone.anatomy.footprint
        if self._first >= exits or 1.2 * self._forward[self._first] > seconds:
            self._first = 0
        for last in range(self._first, exits):
            mask = (self._first <= self._depths) & (self._depths <= last)
            longer = np.flatnonzero((self._first <= self._depths) & (self._depths <= last + 1))
            is_full = (
                len(longer) and footprint.between(longer[0], longer[-1] + 1).by_depth[-1] > self._most_bytes
            )
            if is_full or self._through(last).step(mask) >= seconds:
                break
        self._first = last + 1
        return last, mask

    def train(self, request: Message, weights: Message, examples: Examples, agreement: Agreement) -> Fields:
        """For the request's `seconds`. Tensors are chosen so that those last for one epoch or more.

        They stay until they have trained for as long as it took to choose and trace them.
        """
        start, backbone = time.perf_counter(), self._backbone
        end, size = start + request.number("seconds"), backbone.anatomy.batch_size
        self._slowdown = self._slowdown or max(backbone.pace * size / self._inference, 1)
        steps = max(len(examples) / size, _LEAST_STEPS)
        allowed = 0.8 * (end - start) / steps / self._slowdown  # the rest is for a trace
        exits = _exits(backbone, weights, agreement.outputs)
        kept = self._chosen if self._traced and self._owed > 0 else None
        last, mask = kept or self._window(len(exits), allowed)
        costs, batches = (
            self._through(last),
            _batches(examples.without_unreadable(), size, request, agreement),
        )
        with bfloat16.turned(self._mixed):
            batch = next(batches)
            if not kept and costs.step(mask) > allowed:
                mask = costs.choose(self._scores(request, weights, last, mask, batch, agreement), allowed)
            traced = self._trace(weights, last, exits[last], mask, batch, agreement)
            rate, times, journal = request.number("rate") * math.sqrt(size / 32), [0.0], Journal()
            first_end = 0.0
            while not journal.steps or time.perf_counter() + statistics.median(times) / 2 < end:
                traced.optimizer.learning_rate.assign(rate * min((journal.steps + 1) / _WARM_UP_STEPS, 1))
                before = time.perf_counter()
                traced.loop.step(next(batches), False, journal)
                times = [*times[-20:], time.perf_counter() - before]
                first_end = first_end or time.perf_counter()
        self._chosen = last, mask
        self._owed = (self._owed if kept else first_end - start) - (time.perf_counter() - first_end)
        if times[2:]:  # the first step includes its trace
            self._slowdown = statistics.median(times[2:]) / costs.step(mask)

        changes = dict(
            zip(exit_keys(last), map(np.subtract, traced.exit.get_weights(), exits[last]), strict=True)
        )
        for position in np.flatnonzero(mask).tolist():
            old = weights.fields.get(key := tensor_key(position), backbone.pretrained(position))
            changes[key] = backbone.anatomy.tensors[position].numpy() - old
        if not all(np.abs(change).max() <= LARGEST_CHANGE for change in changes.values()):
            raise DivergedError
        sent = {key: change.astype(np.float16) for key, change in changes.items()}
        return {"trained": list(sent), "steps": journal.steps, **sent}

    def _model(self, weights: Message, depth: int, exit: tuple[np.ndarray, np.ndarray]) -> keras.Model:
        taps, (_, mean, factor) = self._backbone.taps, _exit_inputs(self._backbone, weights, depth)
        model = with_exit(taps, depth, mean, factor, len(exit[1]))
        model.layers[-1].set_weights(exit)
        return model

    def _scores(
        self,
        request: Message,
        weights: Message,
        depth: int,
        mask: np.ndarray,
        batch: tuple,
        agreement: Agreement,
    ) -> np.ndarray:
        """An exit that is still zero passes no gradient on, so there is nothing to probe."""
        exit, own = _exits(self._backbone, weights, agreement.outputs)[depth], np.zeros(mask.shape)
        if exit[0].any():
            model = self._model(weights, depth, exit)
            loss = keras.losses.get(agreement.task.keras_objective(LABEL_SMOOTHING, True)[0])
            probe = Probe(
                model,
                self._backbone.anatomy.tensors,
                lambda b: loss(b[1], model(b[0], training=True)),
                self._optimizer(),
                None,
                lambda f: f,
            )
            own = probe.score("gradient", [[part[:PROBE_EXAMPLES] for part in batch]], mask).importance
        shared = mask * request.array("importance", mask.shape, 1e30).clip(0)
        return mask * (
            1e-9 + _OWN_SCORES * own / (own.sum() or 1) + (1 - _OWN_SCORES) * shared / (shared.sum() or 1)
        )

    def _optimizer(self) -> keras.Optimizer:
        hasten_vectors(optimizer := keras.optimizers.Adam(0.0, MOMENTUM), VECTOR_FACTOR)
        return optimizer

    def _trace(
        self,
        weights: Message,
        depth: int,
        exit: tuple[np.ndarray, np.ndarray],
        mask: np.ndarray,
        batch: tuple,
        agreement: Agreement,
    ) -> _Traced:
        """The last round's, if that trained the same tensors."""
        key = depth, mask.tobytes(), weights.fields["moments"].tobytes(), agreement.outputs
        if not self._traced or self._traced.key != key:
            self._traced, model = None, self._model(weights, depth, exit)
            trainer, optimizer, layer = ElasticModel(model), self._optimizer(), model.layers[-1]
            loss = keras.losses.get(agreement.task.keras_objective(LABEL_SMOOTHING, True)[0])
            trainer.compile(optimizer, loss, jit_compile=self._backbone.profiler.xla)
            tensors = [*layer.weights, *(self._backbone.anatomy.tensors[i] for i in np.flatnonzero(mask))]
            policy = Policy(tensors, np.ones(len(tensors), bool), self._forms)
            loop = Loop(trainer, policy, tuple(map(tf.type_spec_from_value, batch)), math.inf, 0)
            self._traced = _Traced(key, loop, optimizer, layer)
        self._traced.exit.set_weights(exit)
        return self._traced
