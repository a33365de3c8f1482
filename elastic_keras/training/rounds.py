"""Rounds of elastic training behind a cached prefix: the second half of the fast recipe."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from elastic_keras import console
from elastic_keras.checkpoints import State
from elastic_keras.data.pipeline import run_padded
from elastic_keras.data.splits import balanced_order
from elastic_keras.graph.cuts import Cut
from elastic_keras.graph.trace import compiled
from elastic_keras.kernels.updates import hasten_vectors, priced_as
from elastic_keras.options import Options, Result
from elastic_keras.planner import Costs, CutCost, Round, Workload, plan_round
from elastic_keras.profiling.steps import inference
from elastic_keras.schemes import find_scheme
from elastic_keras.training.cache import Cache
from elastic_keras.training.features import Passes
from elastic_keras.training.importance import Probe
from elastic_keras.training.journal import Journal
from elastic_keras.training.pace import Pace
from elastic_keras.training.policies import ElasticPolicy, Policy
from elastic_keras.training.scoring import Score
from elastic_keras.training.spell import Spell
from elastic_keras.units import format_duration

LABEL_SMOOTHING = 0.1
_PROBE_EXAMPLES = 16
# For Adam. A run of a hundred steps cannot wait for the usual momentum of 0.9 to turn. And biases and
# normalisations' tensors are few and each moves a whole channel, so they take, and repay, larger steps.
_MOMENTUM, _VECTOR_FACTOR = 0.7, 10.0
# The fewer the layers that move at once, the higher the rate that they bear and need. It is inversely
# proportional to the share of the tensors that training reaches, within these bounds on that share.
_LEAST_REACH, _MOST_REACH = 0.32, 0.8
# Someone who states a budget is willing to spend it. Otherwise the last of the gain is not worth its time.
_PRICE_OF_A_PASS = {True: 0.008, False: 0.03}
# Tracing a full step takes about this many times as long as tracing the model's forward pass alone.
STEP_TRACE_FACTOR = 7


@dataclass(frozen=True, eq=False)
class Split:
    """Positions in the pooled examples, where the training ones come first."""

    train: np.ndarray
    validation: np.ndarray


@dataclass(frozen=True)
class Order:
    """A round as the plan records it. `phases` are the seconds that it expects each to take.

    The defaults are what a plan of an earlier release meant.
    """

    cut: int
    views: int
    epochs: int
    positions: list[int]
    interval: int
    rate: float
    step_seconds: float
    phases: dict[str, float]
    momentum: float = 0.9
    vector_factor: float = 1.0


class Rounds:
    """Plans and runs rounds, and keeps the cache from one to the next."""

    def __init__(self, passes: Passes, options: Options, read_seconds: float) -> None:
        self._passes, self._options, self._session = passes, options, passes.session
        self._anatomy, self._profile, self._read_seconds = passes.anatomy, passes.profile, read_seconds
        self._vector_factor = 1.0 if options.learning_rate else _VECTOR_FACTOR  # a stated rate is for all
        updates = priced_as(self._optimizer(), fused=passes.forms is not None)
        self._costs = Costs.of(
            self._profile, updates, self._session.depth(self._anatomy, passes.storage.unspent)
        )
        # Adam's first step is the gradient's sign, so the first-order drop in loss is sum(abs(gradient)).
        self._metric = "weight" if find_scheme(options.train_type).metric == "weight" else "gradient"
        self._softmax_output, self._slowdown = False, 1.0
        self.cached: tuple[Cut, Cache] | None = None
        if (found := self._session.hold("cache", self._cache_state)) and found["views"]:
            self.open_cache(found["cut"], found["name"])[1].view(found["views"] - 1)

    def _cache_state(self) -> State:
        if not self.cached:
            return {"views": 0}
        cut, cache = self.cached
        return {"cut": self._passes.sections.cuts.index(cut), "name": cache.name, "views": len(cache.views)}

    def learn(self, softmax_output: bool, slowdown: float) -> None:
        """What the first pass showed: the kind of output, and the speed against the profile's."""
        self._softmax_output, self._slowdown = softmax_output, slowdown

    @property
    def importance(self) -> np.ndarray:
        """From the latest probe. Until there is one, a guess that favours the later tensors a little."""
        choices = self._session.plan.choices
        probes = [choices[name] for name in choices if name.startswith("importance")]
        return np.array(probes[-1]) if probes else np.linspace(1, 0.4, len(self._anatomy.tensors))

    def plan(
        self, split: Split, seconds: float, epochs: list[int], kept: int = 0, *, first_view_free: bool = False
    ) -> Round | None:
        """Each of the rounds that were `kept` so far halves the price of time."""
        costs, cuts, work = self._prices(split, first_view_free)
        price = _PRICE_OF_A_PASS[self._options.stated] / 2**kept
        return plan_round(costs, cuts, self.importance, work, seconds, epochs, price)

    def affordable_depth(self, split: Split, epochs: int) -> int | None:
        """How many tensors are worth probing: those behind the deepest cut that leaves time to train."""
        costs, cuts, work = self._prices(split, first_view_free=False)
        for cut in cuts:
            depth = cut.tensors if costs.depth is None else min(cut.tensors, costs.depth)
            left = self._session.seconds_left() - self.probe_seconds(depth)
            deepest = np.arange(len(self.importance)) == depth - 1
            if plan_round(costs, [cut], deepest.astype(float), work, left, [epochs]):
                return depth
        return None

    def _prices(self, split: Split, first_view_free: bool) -> tuple[Costs, list[CutCost], Workload]:
        batch_size = self._anatomy.batch_size
        per_example = self._profile.measured("inference") / batch_size * self._slowdown
        cuts = []
        for cut in self._passes.sections.cuts:
            held = len(self.cached[1].views) if self.cached and self.cached[0] is cut else 0
            ahead = self._passes.share_ahead(cut)
            cuts.append(
                CutCost(
                    tensors=cut.behind,
                    forward=(1 - ahead) * self._costs.forward * self._slowdown,
                    fill_seconds=ahead * per_example + self._read_seconds,
                    bytes=math.prod(cut.shape) * self._dtype(cut).itemsize,
                    views_filled=1 if first_view_free else held,
                )
            )
        tracing = STEP_TRACE_FACTOR * self._anatomy.trace_seconds
        views = 4 if self._anatomy.takes_images else 1
        work = Workload(
            len(split.train), len(split.validation), batch_size, views, self._passes.storage.capacity, tracing
        )
        return self._costs.with_backward_times(self._slowdown), cuts, work

    def open_cache(self, index: int, name: str) -> tuple[Cut, Cache]:
        """The cache at `cuts[index]`. If that is a new one, it gets `name` and the old one goes."""
        cut = self._passes.sections.cuts[index]
        if not self.cached or self.cached[0] is not cut:
            if self.cached:
                self.cached[1].keep_views(0)
            shape = (len(self._passes.examples), *cut.shape)
            self.cached = cut, Cache(self._passes.storage, name, shape, self._dtype(cut))
        return self.cached

    def fits_in_memory(self, plan: Round) -> bool:
        cut = self._passes.sections.cuts[plan.cut]
        size = len(self._passes.examples) * math.prod(cut.shape) * self._dtype(cut).itemsize
        return size <= min(self._passes.storage.memory, 2**29)

    @property
    def _probes_eagerly(self) -> bool:
        """One short batch does not repay a trace. Untraced, an example needs about twice the memory."""
        return self._anatomy.batch_size >= 2 * _PROBE_EXAMPLES

    def probe_seconds(self, depth: int) -> float:
        among = np.arange(len(self.importance)) < depth
        factor = STEP_TRACE_FACTOR / 2 if self._probes_eagerly else STEP_TRACE_FACTOR
        overhead = factor * self._anatomy.trace_seconds * (0.4 + 0.4 * among.mean())
        return (
            overhead + _PROBE_EXAMPLES / self._anatomy.batch_size * self._costs.step(among) * self._slowdown
        )

    def probe(self, split: Split, depth: int, number: int) -> list[float]:
        """Score the first `depth` tensors for round `number`, on fresh batches, through the whole model."""
        model, examples = self._anatomy.model, self._passes.examples
        size = _PROBE_EXAMPLES if self._probes_eagerly else self._anatomy.batch_size
        order = split.train[balanced_order(examples.labels[split.train], self._options.seed + number)]
        order = np.resize(order, math.ceil(_PROBE_EXAMPLES / size) * size)
        batches = [
            (tf.cast(x, self._anatomy.inputs.dtype), tf.constant(examples.labels[indices]))
            for indices, x in examples.batches(order, size)
        ]
        probe = Probe(
            model,
            self._anatomy.tensors,
            lambda batch: tf.reduce_mean(self._loss(batch[1], model(batch[0], training=True))),
            self._optimizer(),
            self._passes.forms,
            (lambda function: function) if self._probes_eagerly else partial(compiled, xla=self._passes.xla),
        )
        among = np.arange(len(self._anatomy.tensors)) < depth
        return probe.score(self._metric, batches, among).importance.tolist()

    def order(self, plan: Round, split: Split, rate: float) -> Order:
        steps = math.ceil(len(split.train) / self._anatomy.batch_size)
        positions = np.flatnonzero(plan.mask).tolist()
        if not self._options.learning_rate:
            reach = (positions[-1] + 1) / len(self._anatomy.tensors)
            rate *= _MOST_REACH / min(max(reach, _LEAST_REACH), _MOST_REACH)
        # Reselecting costs two traces, so by default it waits until they are a twentieth of the time.
        worthwhile = 20 * 6 * plan.closing_seconds / plan.costs.step(plan.mask)
        return Order(
            cut=plan.cut,
            views=plan.views,
            epochs=plan.epochs,
            positions=positions,
            interval=self._options.interval_steps
            or math.ceil(max(self._options.interval * steps, worthwhile)),
            rate=rate,
            step_seconds=plan.step_seconds,
            phases={
                "caching": plan.filling_seconds,
                "training": plan.seconds - plan.filling_seconds - plan.closing_seconds,
                "validation": plan.closing_seconds,
            },
            momentum=_MOMENTUM,
            vector_factor=self._vector_factor,
        )

    def run(self, order: Order, split: Split, result: Result) -> Score | None:
        """Train as ordered, validate, and add the round to `result`. None if time ran out before training."""
        number, session = len(result.rounds) + 1, self._session
        cut, cache = self.open_cache(order.cut, f"round-{number}")
        planned = sum(order.phases.values())
        console.say(
            f"Plan, round {number}: cache {order.views} view(s) after {cut.name}, then train "
            f"{len(order.positions)} of the {cut.behind} tensors behind it for {order.epochs} epoch(s) "
            f"at rate {order.rate:.1e}; about {format_duration(planned)}."
        )
        started = next(row["seconds"] for row in reversed(result.history) if "validation_accuracy" in row)
        if not self._fill(order, split, f"round {number} views"):
            return None

        suffix = self._passes.sections.suffix(cut)
        dtype = self._anatomy.inputs.dtype if cut.tensor is None else cut.tensor.dtype
        inputs = tf.TensorSpec([self._anatomy.batch_size, *cut.shape], dtype)
        journal = self._train(order, number, suffix, inputs, split, result)
        session.clock.enter("validation")
        score = self._validate(suffix, inputs, split.validation)

        now = session.clock()
        result.history[-1].update(seconds=now, validation_accuracy=score.accuracy, validation_loss=score.loss)
        result.selections += [{"round": number, **selection} for selection in journal.selections()]
        for phase, seconds in order.phases.items():
            result.planned_phases[phase] = result.planned_phases.get(phase, 0) + seconds
        result.rounds.append(
            {
                "cut": cut.name,
                "tensors_behind_cut": cut.behind,
                "views": len(cache.views),
                "cache_mb": round(sum(view.values.nbytes for view in cache.views) / 2**20, 1),
                "cache_on_disk": any(view.mapped for view in cache.views),
                "epochs": order.epochs,
                "steps": journal.steps,
                "learning_rate": order.rate,
                "planned_seconds": planned,
                "seconds": now - started,
                "validation_accuracy": score.accuracy,
            }
        )
        return score

    def _fill(self, order: Order, split: Split, choice: str) -> int:
        """Fill as many of the views as leave time to train, and return their number."""
        assert self.cached is not None
        (cut, cache), session = self.cached, self._session
        session.clock.enter("caching")
        closing = order.phases["validation"]
        reserve = 3 * closing + (session.seconds_left() - closing) / 5

        def fill(views: int, out_of_time: Callable[[], bool]) -> int:
            wanted = [np.concatenate([split.train, split.validation])] + [split.train] * (views - 1)
            return self._passes.fill(cut, cache, wanted[:views], self._options.seed, out_of_time)

        def choose() -> int:
            views = fill(max(order.views, len(cache.views)), lambda: session.seconds_left() < reserve)
            return views if session.seconds_left() > closing + sum(order.phases.values()) / 20 else 0

        views = session.plan.decide(choice, choose)
        cache.keep_views(views)
        return fill(views, lambda: False)  # nothing is missing, unless the choice is from another process

    def _train(
        self,
        order: Order,
        number: int,
        suffix: keras.Model,
        inputs: tf.TensorSpec,
        split: Split,
        result: Result,
    ) -> Journal:
        assert self.cached is not None
        (cut, cache), session, size = self.cached, self._session, self._anatomy.batch_size
        costs, cuts, _ = self._prices(split, first_view_free=False)
        mask = np.isin(np.arange(cut.behind), order.positions)
        behind = costs.behind(cut.behind, cuts[order.cut].forward)
        policy = Policy(self._anatomy.tensors[: cut.behind], mask, self._passes.forms, behind)
        if not mask.all():
            policy = ElasticPolicy(
                **vars(policy),
                metric=self._metric,
                step_seconds=order.step_seconds,
                importance=self.importance[: cut.behind],
            )

        def batches(first: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for indices, x in cache.shuffled(split.train, size, self._options.seed + number, first):
                yield x, self._passes.examples.labels[indices]

        steps = math.ceil(len(split.train) / size)
        pace = Pace(
            order.rate,
            order.epochs * steps,
            session.plan.decide(f"round {number} ends", list),
            None if session.plan.fixed else lambda: session.seconds_left() - order.phases["validation"],
        )
        spell = Spell(
            suffix,
            inputs,
            policy,
            self._optimizer(order.momentum, order.vector_factor),
            self._loss,
            self._passes.xla,
            order.epochs,
            steps,
            order.interval,
            self._options.seed,
            number,
        )
        return spell.run(session, batches, pace, lambda row: result.history.append({"round": number, **row}))

    def _validate(self, suffix: keras.Model, inputs: tf.TensorSpec, indices: np.ndarray) -> Score:
        assert self.cached is not None
        function, size = inference(suffix, self._passes.forms, self._passes.xla), self._anatomy.batch_size
        batches = (self.cached[1].view(0).read(indices[i : i + size]) for i in range(0, len(indices), size))
        outputs = np.concatenate([run_padded(function, x, inputs) for x in batches]).astype(np.float32)
        logits = np.log(np.maximum(outputs, 1e-30)) if self._softmax_output else outputs
        return Score.of(logits, self._passes.examples.labels[indices])

    def _loss(self, labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        targets = tf.one_hot(tf.reshape(tf.cast(labels, tf.int32), [-1]), outputs.shape[-1])
        return keras.losses.categorical_crossentropy(
            targets, outputs, not self._softmax_output, LABEL_SMOOTHING
        )

    def _optimizer(self, momentum: float = _MOMENTUM, vector_factor: float | None = None) -> keras.Optimizer:
        decay = self._options.weight_decay or None
        if self._options.optimizer == "sgd":
            return keras.optimizers.SGD(0.0, momentum=0.9, weight_decay=decay)
        optimizer = keras.optimizers.Adam(0.0, momentum, weight_decay=decay)
        hasten_vectors(optimizer, vector_factor or self._vector_factor)
        return optimizer

    def _dtype(self, cut: Cut) -> np.dtype:
        """Half precision, except for inputs other than images, which may need every digit."""
        raw = cut.tensor is None and not self._anatomy.takes_images
        return np.dtype(self._anatomy.inputs.dtype.as_numpy_dtype if raw else np.float16)
