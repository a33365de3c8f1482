"""Rounds of elastic training behind a cached prefix: the second half of the fast recipe."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras import console
from elastic_keras.data.pipeline import as_dataset, run_padded
from elastic_keras.graph.cuts import Cut
from elastic_keras.graph.trace import compiled
from elastic_keras.kernels.updates import priced_as
from elastic_keras.options import Clock, Options, Result
from elastic_keras.planner import Costs, CutCost, Round, Workload, plan_round
from elastic_keras.profiles import Profile
from elastic_keras.profiling.steps import inference
from elastic_keras.schemes import find_scheme
from elastic_keras.training.cache import Cache, Storage
from elastic_keras.training.callbacks import Progress, RateUntilDeadline
from elastic_keras.training.elastic_model import with_policy
from elastic_keras.training.features import Passes
from elastic_keras.training.importance import Probe
from elastic_keras.training.policies import ElasticPolicy, Policy
from elastic_keras.training.scoring import Score
from elastic_keras.units import format_duration

LABEL_SMOOTHING = 0.1
_PROBE_EXAMPLES = 16
# Someone who states a budget is willing to spend it. Otherwise the last of the gain is not worth its time.
_GOOD_ENOUGH = {True: 0.93, False: 0.9}
# Tracing a full step takes about this many times as long as tracing the model's forward pass alone.
STEP_TRACE_FACTOR = 7


@dataclass(frozen=True, eq=False)
class Split:
    """Positions in the pooled examples, where the training ones come first."""

    train: np.ndarray
    validation: np.ndarray


class Rounds:
    """Plans and runs rounds, and keeps the cache from one to the next. `deadline` is on the `clock`."""

    def __init__(
        self,
        passes: Passes,
        profile: Profile,
        options: Options,
        clock: Clock,
        deadline: float,
        read_seconds: float,
    ) -> None:
        self._passes, self._options, self._clock, self._deadline = passes, options, clock, deadline
        self._anatomy, self._profile, self._read_seconds = passes.anatomy, profile, read_seconds
        self._storage = Storage(options.cache_dir)
        self._costs = Costs.of(profile, priced_as(self._optimizer(1.0), fused=passes.forms is not None))
        self._images = len(shape := self._anatomy.inputs.shape) == 4 and shape[-1] <= 4
        # Adam's first step is the gradient's sign, so the first-order drop in loss is sum(abs(gradient)).
        self._metric = "weight" if find_scheme(options.train_type).metric == "weight" else "gradient"
        self.importance = np.ones(len(self._anatomy.tensors))  # until probed
        self.cached: tuple[Cut, Cache] | None = None
        self.softmax_output = False
        self.slowdown = 1.0

    def share_ahead(self, cut: Cut) -> float:
        """The share of the forward pass that lies ahead of `cut`."""
        pairs = zip(self._anatomy.layers, self._profile.layers, strict=True)
        return (
            sum(cost.forward for layer, cost in pairs if id(layer) in cut.layers_ahead) / self._costs.forward
        )

    def plan(
        self, split: Split, seconds: float, epochs: list[int], *, first_view_free: bool = False
    ) -> Round | None:
        costs, cuts, work = self._prices(split, first_view_free)
        return plan_round(
            costs, cuts, self.importance, work, seconds, epochs, _GOOD_ENOUGH[self._options.stated]
        )

    def affordable_depth(self, split: Split, epochs: int) -> int | None:
        """How many tensors are worth probing: those behind the deepest cut that leaves time to train."""
        costs, cuts, work = self._prices(split, first_view_free=False)
        for cut in cuts:
            left = self._deadline - self._clock() - self.probe_seconds(cut.tensors)
            deepest = np.arange(len(self.importance)) == cut.tensors - 1
            if plan_round(costs, [cut], deepest.astype(float), work, left, [epochs]):
                return cut.tensors
        return None

    def _prices(self, split: Split, first_view_free: bool) -> tuple[Costs, list[CutCost], Workload]:
        batch_size = self._anatomy.batch_size
        per_example = self._profile.measured("inference") / batch_size * self.slowdown
        cuts = []
        for cut in self._passes.sections.cuts:
            held = len(self.cached[1].views) if self.cached and self.cached[0] is cut else 0
            ahead = self.share_ahead(cut)
            cuts.append(
                CutCost(
                    tensors=cut.behind,
                    forward=(1 - ahead) * self._costs.forward * self.slowdown,
                    fill_seconds=ahead * per_example + self._read_seconds,
                    bytes=math.prod(cut.shape) * self._dtype(cut).itemsize,
                    views_filled=1 if first_view_free else held,
                )
            )
        tracing = STEP_TRACE_FACTOR * self._anatomy.trace_seconds
        views = 4 if self._images else 1
        work = Workload(
            len(split.train), len(split.validation), batch_size, views, self._storage.capacity, tracing
        )
        return self._costs.with_backward_times(self.slowdown), cuts, work

    def open_cache(self, plan: Round) -> tuple[Cut, Cache]:
        cut = self._passes.sections.cuts[plan.cut]
        if not self.cached or self.cached[0] is not cut:
            self.cached = cut, Cache(self._storage, cut.shape, self._dtype(cut))
        return self.cached

    def fits_in_memory(self, plan: Round) -> bool:
        cut = self._passes.sections.cuts[plan.cut]
        size = len(self._passes.examples) * math.prod(cut.shape) * self._dtype(cut).itemsize
        return size <= min(self._storage.memory, 2**29)

    def probe_seconds(self, depth: int) -> float:
        among = np.arange(len(self.importance)) < depth
        batches = math.ceil(_PROBE_EXAMPLES / self._anatomy.batch_size)
        tracing = STEP_TRACE_FACTOR * self._anatomy.trace_seconds * (0.4 + 0.4 * among.mean())
        return tracing + batches * self._costs.step(among) * self.slowdown

    def probe(self, split: Split, depth: int) -> None:
        """Score the first `depth` tensors on fresh shuffled batches, through the whole model."""
        model, examples, size = self._anatomy.model, self._passes.examples, self._anatomy.batch_size
        order = np.random.default_rng(self._options.seed).permutation(split.train)
        order = np.resize(order, math.ceil(_PROBE_EXAMPLES / size) * size)
        batches = [
            (tf.cast(x, self._anatomy.inputs.dtype), tf.constant(examples.labels[indices]))
            for indices, x in examples.batches(order, size)
        ]
        probe = Probe(
            model,
            self._anatomy.tensors,
            lambda batch: tf.reduce_mean(self._loss(batch[1], model(batch[0], training=True))),
            None,
            self._passes.forms,
            lambda function: compiled(tf.autograph.experimental.do_not_convert(function), self._passes.xla),
        )
        self.importance = probe.score(
            self._metric, batches, np.arange(len(self.importance)) < depth
        ).importance

    def run(self, plan: Round, split: Split, rate: float, result: Result) -> Score | None:
        """Train as planned and validate. None if time ran out before training could start."""
        cut, cache = self.open_cache(plan)
        number, started = len(result.rounds) + 1, self._clock()
        console.say(
            f"Plan, round {number}: cache {plan.views} view(s) after {cut.name}, then train "
            f"{plan.mask.sum()} of the {cut.behind} tensors behind it for {plan.epochs} epoch(s) "
            f"at rate {rate:.1e}; about {format_duration(plan.seconds)}."
        )
        last_step = self._deadline - plan.closing_seconds
        last_fill = last_step - 2 * plan.closing_seconds - (last_step - started) / 5
        wanted = [np.concatenate([split.train, split.validation])] + [split.train] * (plan.views - 1)
        self._passes.fill(cut, cache, wanted, self._options.seed, lambda: self._clock() > last_fill)
        if not cache.views or self._clock() + plan.seconds / 20 > last_step:
            return None

        suffix = self._passes.sections.suffix(cut)
        dtype = self._anatomy.inputs.dtype if cut.tensor is None else cut.tensor.dtype
        inputs = tf.TensorSpec([self._anatomy.batch_size, *cut.shape], dtype)
        selections, steps = self._fit(
            suffix,
            inputs,
            plan,
            split,
            RateUntilDeadline(rate, self._clock, last_step),
            lambda row: result.history.append({"round": number, **row}),
            seed=self._options.seed + number,
        )
        score = self._validate(suffix, inputs, split.validation)
        result.history[-1].update(
            seconds=self._clock(), validation_accuracy=score.accuracy, validation_loss=score.loss
        )
        result.selections += [{"round": number, **selection} for selection in selections]
        result.rounds.append(
            {
                "cut": cut.name,
                "tensors_behind_cut": cut.behind,
                "views": len(cache.views),
                "cache_mb": round(sum(view.nbytes for view in cache.views) / 2**20, 1),
                "cache_on_disk": any(isinstance(view, np.memmap) for view in cache.views),
                "epochs": plan.epochs,
                "steps": steps,
                "learning_rate": rate,
                "planned_seconds": plan.seconds,
                "seconds": self._clock() - started,
                "validation_accuracy": score.accuracy,
            }
        )
        return score

    def _fit(
        self,
        suffix: keras.Model,
        inputs: tf.TensorSpec,
        plan: Round,
        split: Split,
        rate: RateUntilDeadline,
        on_epoch: Callable[[dict[str, Any]], None],
        seed: int,
    ) -> tuple[list[dict[str, Any]], int]:
        assert self.cached is not None
        cut, cache = self.cached
        options, size = self._options, self._anatomy.batch_size
        steps = math.ceil(len(split.train) / size)
        policy = Policy(self._anatomy.tensors[: cut.behind], plan.mask, self._passes.forms, plan.costs)
        if not plan.mask.all():
            policy = ElasticPolicy(
                **vars(policy),
                metric=self._metric,
                step_seconds=plan.step_seconds,
                importance=self.importance[: cut.behind],
            )
        # Reselecting costs two traces, so by default it waits until they are a twentieth of the time.
        worthwhile = 20 * 6 * plan.closing_seconds / plan.costs.step(plan.mask)
        interval = options.interval_steps or math.ceil(max(options.interval * steps, worthwhile))
        elastic = with_policy(suffix, policy, interval_steps=interval, seed=options.seed)
        metrics = [keras.metrics.SparseCategoricalAccuracy("accuracy")]
        elastic.compile(self._optimizer(0.0), self._loss, metrics=metrics, jit_compile=self._passes.xla)

        def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for indices, x in cache.shuffled(split.train, size, seed):
                yield x, self._passes.examples.labels[indices]

        with as_dataset(batches, inputs) as data, Progress("Training", self._clock, on_epoch) as progress:
            limits = {"epochs": plan.epochs, "steps_per_epoch": steps}
            elastic.fit(data.prefetch(1), **limits, shuffle=False, verbose=0, callbacks=[rate, progress])
        return elastic.selections, progress.steps

    def _validate(self, suffix: keras.Model, inputs: tf.TensorSpec, indices: np.ndarray) -> Score:
        assert self.cached is not None
        function, size = inference(suffix, self._passes.forms, self._passes.xla), self._anatomy.batch_size
        batches = (self.cached[1].read(0, indices[i : i + size]) for i in range(0, len(indices), size))
        outputs = np.concatenate([run_padded(function, x, inputs) for x in batches]).astype(np.float32)
        logits = np.log(np.maximum(outputs, 1e-30)) if self.softmax_output else outputs
        return Score.of(logits, self._passes.examples.labels[indices])

    def _loss(self, labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        targets = tf.one_hot(tf.reshape(tf.cast(labels, tf.int32), [-1]), outputs.shape[-1])
        return keras.losses.categorical_crossentropy(
            targets, outputs, not self.softmax_output, LABEL_SMOOTHING
        )

    def _optimizer(self, rate: float) -> keras.Optimizer:
        decay = self._options.weight_decay or None
        if self._options.optimizer == "sgd":
            return keras.optimizers.SGD(rate, momentum=0.9, weight_decay=decay)
        return keras.optimizers.Adam(rate, weight_decay=decay)

    def _dtype(self, cut: Cut) -> np.dtype:
        """Half precision, except for inputs other than images, which may need every digit."""
        raw = cut.tensor is None and not self._images
        return np.dtype(self._anatomy.inputs.dtype.as_numpy_dtype if raw else np.float16)
