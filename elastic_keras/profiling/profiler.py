"""Make a profile, or find the stored one that fits."""

import math
import time
import warnings
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.common import console
from elastic_keras.common.clock import PROFILING
from elastic_keras.common.files import plain
from elastic_keras.common.units import format_duration
from elastic_keras.device import memory
from elastic_keras.device.monitor import Monitor
from elastic_keras.errors import brief, warn
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.graph.cuts import Sections
from elastic_keras.kernels import bfloat16
from elastic_keras.planning import profiles
from elastic_keras.planning.profiles import Conditions, LayerCost, Profile, StepSamples, TensorCost
from elastic_keras.profiling.estimated import estimated_profile
from elastic_keras.profiling.forms import choose_forms
from elastic_keras.profiling.pieces import boundaries, measure_in_pieces
from elastic_keras.profiling.precision import time_bfloat16
from elastic_keras.profiling.steps import WholeSteps
from elastic_keras.profiling.stopwatch import Parts, time_parts
from elastic_keras.profiling.timing import interleaved, made_up_weights, seconds_of
from elastic_keras.profiling.updates import time_updates

_NO_LIMIT = memory.Limit()
_STEP_TRACES = 7  # tracing a full step, in traces of the forward pass
_ROUNDS = 6
_WARM_UP = 5  # for a stated number of rounds, which is meant for comparing boards


@dataclass(frozen=True)
class Profiler:
    """Where profiles live, and the mode that training will run in."""

    directory: str | Path | None = None
    device_name: str | None = None
    xla: bool = False
    kernels: str = "measured"
    memory_limit: float | None = None

    def conditions(self, anatomy: Anatomy, yardstick_batch_size: int | None = None) -> Conditions:
        gpus = tf.config.get_visible_devices("GPU")
        gpu = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "GPU") if gpus else None
        of_the_work = Conditions(
            device="",
            hardware="",
            gpu=gpu,
            threads="",
            tensorflow=tf.__version__,
            keras=keras.__version__,
            onednn="",
            xla=self.xla,
            kernels=self.kernels,
            fingerprint=anatomy.fingerprint,
            input_shapes=[list(spec.shape[1:]) for spec in keras.tree.flatten(anatomy.inputs)],
            batch_size=anatomy.batch_size,
            yardstick_batch_size=yardstick_batch_size or anatomy.batch_size,
        )
        intra_op = tf.config.threading.get_intra_op_parallelism_threads()
        inter_op = tf.config.threading.get_inter_op_parallelism_threads()
        return profiles.on_this_device(of_the_work, self.device_name, intra_op, inter_op)

    def find(self, anatomy: Anatomy, yardstick_batch_size: int | None = None) -> Profile | None:
        conditions = self.conditions(anatomy, yardstick_batch_size)
        if found := profiles.find(profiles.directory(self.directory), anatomy.model.name, conditions):
            path, profile = found
            if (len(profile.tensors), len(profile.layers)) != (len(anatomy.tensors), len(anatomy.layers)):
                raise profiles.damaged(path, "it does not list this model's layers and tensors")
            if profile.pool:
                console.say(f"Using {path}, pooled from {len(profile.pool.step_seconds)} sibling boards.")
            return replace(profile, conditions=conditions)
        return None

    def obtain(
        self, anatomy: Anatomy, yardstick_batch_size: int | None = None, within: float = math.inf
    ) -> Profile:
        """The stored one, or a new one. Where measuring does not fit `within` those seconds, an estimate."""
        if stored := self.find(anatomy, yardstick_batch_size):
            return stored
        conditions = self.conditions(anatomy, yardstick_batch_size)
        if within < math.inf:
            estimate = estimated_profile(anatomy, conditions)
            step = estimate.measured("stock")
            needed = _measuring_seconds(anatomy, conditions, _STEP_TRACES * anatomy.trace_seconds, step)
            if needed > within:
                console.say(
                    f"Profiling would take about {format_duration(needed)}, which is too much of this "
                    "budget. Planning on estimates."
                )
                return estimate
        profile = self.measure(anatomy, conditions)
        try:
            console.say(f"Saved the profile as {self.save(profile)}.")
        except OSError as error:
            warn(f"The profile was not saved ({brief(error)}). Name a writable profile_dir to reuse it.")
        return profile

    def measure(
        self, anatomy: Anatomy, conditions: Conditions, rounds: int | None = None, watts: float | None = None
    ) -> Profile:
        return measure(anatomy, conditions, rounds, watts, memory.Limit(self.memory_limit))

    def save(self, profile: Profile) -> Path:
        path = profiles.path_for(profiles.directory(self.directory), profile.model, profile.conditions)
        profiles.save(profile, path)
        return path


def default_xla(model: keras.Model) -> bool:
    """What Keras's jit_compile="auto" comes to: XLA on a GPU, if every layer supports it."""
    if not tf.config.get_visible_devices("GPU"):
        return False
    holder = keras.Model()  # so that the user's own model is not compiled
    holder.model = model
    holder.compile(optimizer=None, jit_compile=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Keras warns as it turns XLA down
        holder.jit_compile = True
    return bool(holder.jit_compile)


def forms_of(profile: Profile) -> profiles.Forms | None:
    return profile.forms if profile.conditions.kernels == "measured" else None


def measure(
    anatomy: Anatomy,
    conditions: Conditions,
    rounds: int | None = None,
    watts: float | None = None,
    limit: memory.Limit = _NO_LIMIT,
) -> Profile:
    """With `rounds`, each whole step is timed exactly that often. `watts` is a stated power."""
    footprint = anatomy.footprint
    with Monitor(watts) as monitor:
        monitor.enter(PROFILING)
        on_cpu = conditions.kernels == "measured" and not (conditions.gpu or conditions.xla)
        mixed = on_cpu and anatomy.takes_images and bfloat16.is_native()
        whole = partial(_measure, conditions=conditions, rounds=rounds, monitor=monitor, mixed=mixed)
        starts = []
        need = footprint.profiling
        if need > (room := limit.room()) and isinstance(anatomy.inputs, tf.TensorSpec):
            sections = Sections(anatomy)
            starts = boundaries(anatomy, sections.cuts, room)
            depths = [*(cut.behind for cut in starts), 0]
            need = max(footprint.between(first, end).profiling for end, first in pairwise(depths))
        limit.require(
            need, f"Profiling {anatomy.model.name}", "use a smaller batch size, input size or model"
        )
        if starts[1:]:
            console.say(
                f"Profiling {anatomy.model.name} on {conditions.device}, once, in {len(starts)} pieces, "
                "since a full step would not fit in memory. Full training's time will be an estimate."
            )
            profile = measure_in_pieces(anatomy, sections, starts, whole)
        else:
            profile = whole(anatomy)
    memory.release()
    monitor.warn_of_trouble()
    return replace(profile, telemetry={**plain(monitor.summary()), "train_watt_hours": None})


def _measure(
    anatomy: Anatomy, conditions: Conditions, rounds: int | None, monitor: Monitor, mixed: bool
) -> Profile:
    """Time the parts of a step, then scale them to add up to whole steps. `mixed` tries bfloat16 too."""
    start = time.perf_counter()
    memory.keep_freed()
    model = anatomy.model
    faster = conditions.kernels == "measured"
    console.say(f"Profiling {model.name} on {conditions.device}, once, with made-up inputs and weights.")
    with made_up_weights(model), console.progress("Profiling", 4, "stage") as bar:
        stock = WholeSteps(anatomy, None, conditions.xla).stock(conditions.yardstick_batch_size)
        first = seconds_of(stock)
        second = seconds_of(stock)
        seconds = _measuring_seconds(anatomy, conditions, first - second, second, rounds)
        console.say(f"This takes about {format_duration(seconds)}.")
        bar.update()

        # Under XLA the compiler picks the convolution algorithms, and timing single ops would mislead.
        forms: profiles.Forms | None = None
        if faster:
            forms = {} if conditions.xla else choose_forms(anatomy)
        updates = time_updates(anatomy.tensors)
        bar.update()
        parts = time_parts(anatomy, forms, rounds=3, fence=conditions.gpu is not None)
        bar.update()

        steps = WholeSteps(anatomy, forms, conditions.xla)
        masks = _calibration_masks(anatomy.head)
        works = [stock, steps.inference(), *map(steps.elastic, masks)]
        interleaved(works, _WARM_UP - 1 if rounds else 0)
        monitor.enter(profiles.TIMING_PHASE)
        samples = interleaved(works, rounds or _ROUNDS, fill_seconds=0 if rounds else 3, warm=True)
        monitor.enter(PROFILING)
        shares = time_bfloat16(works[1], works[-1]) if mixed else None
        bar.update()

    update = updates["fused_sgd" if faster else "sgd"]
    forward, reach, gradient = _scales(parts, update, masks, profiles.typical(samples)[2:])
    trained = [np.ones_like(anatomy.head), np.zeros_like(anatomy.head), *masks]
    kinds = ["stock", "inference"] + ["elastic"] * len(masks)
    return Profile(
        model=model.name,
        conditions=conditions,
        profile_seconds=round(time.perf_counter() - start, 2),
        steps=[
            StepSamples(kind, np.flatnonzero(mask).tolist(), [_short(s) for s in seconds])
            for kind, mask, seconds in zip(kinds, trained, samples, strict=True)
        ],
        forms=forms or {},
        bfloat16=shares,
        layers=[
            LayerCost(layer.name, _short(forward * parts.forward[i]), _short(reach * parts.input_gradient[i]))
            for i, layer in enumerate(anatomy.layers)
        ],
        tensors=[
            TensorCost(
                name=tensor.path,
                shape=list(tensor.shape),
                head=bool(anatomy.head[i]),
                reach=_short(reach * parts.reach[i]),
                gradient=_short(gradient * parts.gradient[i]),
                update={kind: _short(seconds[i]) for kind, seconds in updates.items()},
            )
            for i, tensor in enumerate(anatomy.tensors)
        ],
    )


def _measuring_seconds(
    anatomy: Anatomy, conditions: Conditions, tracing: float, stepping: float, rounds: int | None = None
) -> float:
    """From the times of tracing a stock step, and of taking one."""
    batches = max(1.0, (anatomy.batch_size / conditions.yardstick_batch_size) ** 0.5)
    steps = 12 + 3 * (rounds + _WARM_UP if rounds else _ROUNDS)
    return 3 + 5 * tracing + steps * stepping * batches


def _short(seconds: float) -> float:
    return float(f"{seconds:.5g}")


def _calibration_masks(head: np.ndarray) -> list[np.ndarray]:
    """Three steps, each dominated by one kind of work: the forward pass, the reach, and the gradients."""
    position = np.arange(len(head))
    deep_and_sparse = (np.random.default_rng(0).random(len(head)) < 0.15) | (position == len(head) * 9 // 10)
    return [head, head | deep_and_sparse, head | (position < len(head) * 2 // 3)]


def _scales(parts: Parts, update: np.ndarray, masks: list[np.ndarray], total: np.ndarray) -> np.ndarray:
    """The factors on forward, reach and gradient times that best explain the measured steps.

    Ops in a real step overlap and fuse, so their separate times do not add up to it. A weak pull toward one
    common factor keeps the fit sane when the steps cannot tell the three apart, as in a tiny model.
    """
    work = np.array([[parts.forward.sum(), parts.reach[m].max(), parts.gradient[m].sum()] for m in masks])
    target = np.maximum(total - [update[mask].sum() for mask in masks], total / 4)
    common = target.sum() / work.sum()
    pull = 0.05
    rows = np.vstack([work * common / total[:, None], pull * np.eye(3)])
    factors = np.linalg.lstsq(rows, np.concatenate([target / total, np.full(3, pull)]), rcond=None)[0]
    return common * np.clip(factors, 0.25, 4)
