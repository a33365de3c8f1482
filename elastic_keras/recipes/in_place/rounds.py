"""The second stage of training in place: rounds of elastic training behind the cache."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.common import console
from elastic_keras.common.units import format_duration
from elastic_keras.data.pipeline import run_padded
from elastic_keras.data.splits import balanced_order
from elastic_keras.engine.epochs import Batches, Epochs
from elastic_keras.engine.importance import Probe
from elastic_keras.engine.policies import ElasticPolicy, Policy
from elastic_keras.errors import DivergedError, warn
from elastic_keras.features.passes import Features, InLiteRT
from elastic_keras.graph.head import install
from elastic_keras.graph.modes import restore, snapshot
from elastic_keras.graph.trace import compiled
from elastic_keras.heads.logistic import softened
from elastic_keras.heads.symmetry import mirroring_matters
from elastic_keras.planning.deadline import DeadlineSchedule
from elastic_keras.planning.planner import Costs
from elastic_keras.profiling.steps import inference
from elastic_keras.recipes.in_place.job import Job, Split
from elastic_keras.recipes.state import State
from elastic_keras.tasks.task import Score

PROBE_EXAMPLES = 16
LABEL_SMOOTHING = 0.1
_MIRRORED_PER_CLASS, _MIRRORED = 12, (64, 256)


@dataclass(frozen=True)
class RoundPlan:
    """`phases` are the seconds that each should take. The defaults are what older plans meant."""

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


def probes_eagerly(job: Job) -> bool:
    """One short batch does not repay a trace. Untraced, an example needs about twice the memory."""
    return job.anatomy.batch_size >= 2 * PROBE_EXAMPLES


class Rounds:
    def __init__(self, job: Job, state: State, features: Features, split: Split) -> None:
        self._job, self._state, self._task, self.split = job, state, job.problem.task, split
        self.steps_per_epoch = math.ceil(len(split.train) / job.anatomy.batch_size)
        self._from_logits = self._task.are_logits(features.outputs[features.seen])
        self._objective = self._task.keras_objective(LABEL_SMOOTHING, self._from_logits)
        assert state.head
        self._features = features
        x, y = features.final[split.train], job.examples.labels[split.train]
        fitted = job.problem.variant.fitted_head
        self._first_head = softened(state.head, self._task, x, y, LABEL_SMOOTHING) if fitted else job.own_head

    @property
    def next_number(self) -> int:
        return len(self._state.result.rounds) + 1

    def _targets(self, indices: np.ndarray) -> np.ndarray:
        labels, outputs = self._job.examples.labels[indices], self._job.layer.kernel.shape[-1]
        return self._task.targets(labels, outputs, LABEL_SMOOTHING)

    def probe(self, depth: int) -> list[float]:
        """Score the first `depth` tensors, on fresh batches, through the whole model."""
        job, anatomy, train, loss = (
            self._job,
            self._job.anatomy,
            self.split.train,
            keras.losses.get(self._objective[0]),
        )
        size = PROBE_EXAMPLES if probes_eagerly(job) else anatomy.batch_size
        order = train[balanced_order(job.examples.strata[train], job.options.seed + self.next_number)]
        batches = [
            (tf.cast(x, anatomy.inputs.dtype), tf.constant(self._targets(indices)))
            for indices, x in job.examples.batches(
                np.resize(order, math.ceil(PROBE_EXAMPLES / size) * size), size
            )
        ]
        probe = Probe(
            anatomy.model,
            anatomy.tensors,
            lambda batch: loss(batch[1], anatomy.model(batch[0], training=True)),
            job.optimizer(),
            job.passes.forms,
            (lambda function: function) if probes_eagerly(job) else partial(compiled, xla=job.passes.xla),
        )
        return probe.score(job.metric, batches, np.arange(len(anatomy.tensors)) < depth).importance.tolist()

    def open(self, plan: RoundPlan) -> None:
        cut = self._job.cuts[plan.cut]
        self._job.cache.open(plan.cut, f"round-{self.next_number}")
        console.say(
            f"Plan, round {self.next_number}: cache {plan.views} view(s) after {cut.name}, then train "
            f"{len(plan.positions)} of the {cut.behind} tensors behind it for {plan.epochs} epoch(s) "
            f"at rate {plan.rate:.1e}; about {format_duration(sum(plan.phases.values()))}."
        )
        self._job.session.clock.enter("caching")

    def mirroring_matters(self) -> bool:
        job, strata = self._job, self._job.examples.strata
        count = np.clip(_MIRRORED_PER_CLASS * len(np.unique(strata)), *_MIRRORED)
        order = self.split.train[balanced_order(strata[self.split.train], job.options.seed)[:count]]
        indices, features, thumbnails = job.passes.mirrored(order)
        pairs = (self._features.final[indices], features), (thumbnails[:, :, ::-1], thumbnails)
        return any(mirroring_matters(plain, mirrored, strata[indices]) for plain, mirrored in pairs)

    def fill(
        self,
        views: int,
        in_litert: InLiteRT,
        mirrors: Callable[[], bool],
        out_of_time: Callable[[], bool] = lambda: False,
    ) -> int:
        """Bring the cache to that many views, or to as many as there is time for, and return their number."""
        job, split = self._job, self.split
        job.cache.keep_views(views)
        views = job.cache.room_for(views)
        wanted = [np.concatenate([split.train, split.validation])] + [split.train] * (views - 1)
        step = 1 if views < 2 or mirrors() else 2  # the odd views are the mirrored ones
        return job.passes.fill(job.cache, wanted[:views], job.options.seed, out_of_time, in_litert, step)

    def train(
        self, plan: RoundPlan, costs: Costs, rates: DeadlineSchedule, keep: Callable[[Score], bool]
    ) -> None:
        """Train as planned and validate. The model goes back to what it was unless `keep` says otherwise."""
        state, tensors, number = self._state, self._job.anatomy.tensors, self.next_number
        before, kept = snapshot(tensors), False
        choices, diverged = self._job.session.choices.made, f"round {number} diverged"
        try:
            if diverged in choices:  # in the run that this one repeats
                raise DivergedError
            if not state.weights:
                install(self._first_head, self._job.layer)
            score, logits = self._train(plan, costs, rates)
            kept = keep(score)
        except DivergedError:
            choices[diverged] = True
            return self._note_divergence(plan)
        finally:
            if not kept:
                restore(before)
        state.result.rounds[-1]["kept"] = kept
        console.say(
            f"Round {number}: {self._task.shown(score.accuracy)} on validation; "
            f"{'kept' if kept else 'undone'}."
        )
        if kept:
            state.best, state.validation_logits, state.result.validation_accuracy = (
                score,
                logits,
                score.accuracy,
            )
            state.keep(tensors, state.result.trained_positions())

    def _note_divergence(self, plan: RoundPlan) -> None:
        warn(f"Round {self.next_number} diverged at rate {plan.rate:.1e}, and is undone. Use a lower rate.")
        self._job.session.detach("epochs")
        self._state.result.rounds.append({**self._row(plan, None, None), "kept": False})

    def _row(self, plan: RoundPlan, steps: int | None, accuracy: float | None) -> dict[str, Any]:
        job, cut, history = self._job, self._job.cuts[plan.cut], self._state.result.history
        started = next(row["seconds"] for row in reversed(history) if "validation_accuracy" in row)
        return {
            "cut": cut.name,
            "tensors_behind_cut": cut.behind,
            "views": len(job.cache.views),
            "cache_mb": round(sum(view.values.nbytes for view in job.cache.views) / 2**20, 1),
            "cache_on_disk": any(view.mapped for view in job.cache.views),
            "epochs": plan.epochs,
            "steps": steps,
            "learning_rate": plan.rate,
            "planned_seconds": sum(plan.phases.values()),
            "seconds": job.session.clock() - started,
            "validation_accuracy": accuracy,
        }

    def _train(self, plan: RoundPlan, costs: Costs, rates: DeadlineSchedule) -> tuple[Score, np.ndarray]:
        job, result, number, cut = self._job, self._state.result, self.next_number, self._job.cuts[plan.cut]
        suffix, size, seed = job.sections.suffix(cut), job.anatomy.batch_size, job.options.seed
        inputs = tf.TensorSpec(
            [size, *cut.shape], (job.anatomy.inputs if cut.tensor is None else cut.tensor).dtype
        )
        mask = np.isin(np.arange(cut.behind), plan.positions)
        policy = Policy(job.anatomy.tensors[: cut.behind], mask, job.passes.forms, costs)
        if not mask.all():
            scores = np.array(self._state.importance or mask)[: cut.behind]
            policy = ElasticPolicy(
                **vars(policy), metric=job.metric, step_seconds=plan.step_seconds, importance=scores
            )
        optimizer = job.optimizer(plan.momentum, plan.vector_factor)
        epochs = Epochs(
            suffix,
            policy,
            optimizer,
            self._objective,
            job.passes.xla,
            plan.epochs,
            plan.interval,
            seed,
            number,
        )
        shuffled = partial(job.cache.shuffled, self.split.train, size, seed + number)
        batches = Batches(shuffled, self._targets, inputs, self.steps_per_epoch)
        journal = epochs.run(
            job.session, batches, rates, lambda row: result.history.append({"round": number, **row})
        )
        logits = self._validation_logits(suffix, inputs)
        score = self._task.score(logits, job.examples.labels[self.split.validation])

        result.rounds.append(self._row(plan, journal.steps, score.accuracy))
        now = job.session.clock()
        result.history[-1].update(seconds=now, validation_accuracy=score.accuracy, validation_loss=score.loss)
        result.selections += [{"round": number, **selection} for selection in journal.selections()]
        for phase, seconds in plan.phases.items():
            result.expect(phase, seconds)
        return score, logits

    def _validation_logits(self, suffix: keras.Model, inputs: tf.TensorSpec) -> np.ndarray:
        job, indices, size = self._job, self.split.validation, self._job.anatomy.batch_size
        job.session.clock.enter("validation")
        function = inference(suffix, job.passes.forms, job.passes.xla)
        batches = (job.cache.view(0).read(indices[i : i + size]) for i in range(0, len(indices), size))
        outputs = np.concatenate([run_padded(function, x, inputs) for x in batches]).astype(np.float32)
        if not np.isfinite(outputs).all():
            raise DivergedError
        return outputs if self._from_logits else self._task.logits(outputs)
