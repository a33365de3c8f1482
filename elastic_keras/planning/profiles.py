"""The profile: what one model's training step costs on one device, and the JSON file that holds it."""

import hashlib
import json
import math
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from elastic_keras.common import console
from elastic_keras.common.files import read_document, user_cache, write_document
from elastic_keras.device import boards
from elastic_keras.device.boards import slug
from elastic_keras.errors import ElasticError, brief
from elastic_keras.records.conditions import Conditions

FORMAT_VERSION = 3
POOLED = "pooled"
# Up to this many outputs a head is a negligible part of a step, so class counts can share a profile.
NARROW_HEAD = 1024
TIMING_PHASE = "whole steps"
UPDATE_KINDS = ("sgd", "adam", "fused_sgd", "fused_adam", "decay")
PASSES = ("forward", "input_gradient", "kernel_gradient")
CONV_FORMS = {
    "forward": ("stock", "matmul", "taps"),
    "input_gradient": ("stock", "matmul", "taps", "conv"),
    "kernel_gradient": ("stock", "matmul", "taps"),
}
_FIX = "Delete it, and the next run measures a new one."

Updates = tuple[str, ...]
"""The UPDATE_KINDS that add up to one optimizer's update."""

Forms = dict[str, dict[str, str]]
"""For each convolution's signature, the form that computes each of its passes."""


@dataclass(frozen=True)
class LayerCost:
    name: str
    forward: float
    input_gradient: float


@dataclass(frozen=True)
class TensorCost:
    name: str
    shape: list[int]
    head: bool
    reach: float
    gradient: float
    update: dict[str, float]

    def updating(self, updates: Updates) -> float:
        return sum(self.update[kind] for kind in updates)


@dataclass(frozen=True)
class StepSamples:
    """Raw timings of one whole step, and the positions in `Profile.tensors` that it trained."""

    kind: str
    tensors: list[int]
    seconds: list[float]


@dataclass(frozen=True)
class LiteRT:
    """What converting the model took, and a pass's time there as a share of TensorFlow's.

    Some stored profiles have this. Nothing depends on it.
    """

    conversion_seconds: float
    share: float


@dataclass(frozen=True)
class BFloat16:
    """The times of a forward pass and of a training step in bfloat16, as shares of those in float32."""

    forward: float
    step: float

    @property
    def pays(self) -> bool:
        """A small gain is not worth the lost digits."""
        return max(self.forward, self.step) < 1 and (self.forward + self.step) / 2 < 0.85


@dataclass(frozen=True)
class Pool:
    """Where a pooled profile comes from. Its times are `slow_factor` times those of the mean board."""

    members: list[Conditions]
    quantile: float
    slow_factor: float
    step_seconds: dict[str, float]
    rmse: dict[str, float]


@dataclass(frozen=True)
class Profile:
    """Times are in seconds per batch. Layers are in call order; tensors are output-most first.

    With more than one of `pieces`, a full step did not fit in memory, and whole steps are sums of pieces.
    """

    model: str
    conditions: Conditions
    profile_seconds: float
    steps: list[StepSamples]
    forms: Forms
    layers: list[LayerCost]
    tensors: list[TensorCost]
    telemetry: dict[str, Any] | None = None
    pool: Pool | None = None
    pieces: int = 1
    litert: LiteRT | None = None
    bfloat16: BFloat16 | None = None

    @property
    def is_estimate(self) -> bool:
        """Whether a full step's time is one."""
        return self.pieces > 1

    def in_bfloat16(self) -> "Profile":
        """With the times that our passes take in that precision. The yardstick stays as it is."""
        assert self.bfloat16 is not None
        forward = self.bfloat16.forward
        step = self.bfloat16.step
        return replace(
            self,
            steps=[
                replace(s, seconds=[forward * t for t in s.seconds]) if s.kind == "inference" else s
                for s in self.steps
            ],
            layers=[LayerCost(x.name, forward * x.forward, step * x.input_gradient) for x in self.layers],
            tensors=[replace(t, reach=step * t.reach, gradient=step * t.gradient) for t in self.tensors],
        )

    def measured(self, kind: str) -> float:
        return float(typical([step.seconds for step in self.steps])[[s.kind for s in self.steps].index(kind)])

    def yardstick(self, updates: Updates = ("sgd",)) -> float:
        """A stock Keras full step. It was timed with plain SGD; dearer updates add the difference."""
        return self.measured("stock") + sum(t.updating(updates) - t.update["sgd"] for t in self.tensors)

    def full_training_seconds(self, examples: int, epochs: int, updates: Updates = ("sgd",)) -> float:
        """For a pool, on its mean board: planning for a slow one must not raise the ceiling that rho sets."""
        steps = epochs * math.ceil(examples / self.conditions.yardstick_batch_size)
        return steps * self.yardstick(updates) / (self.pool.slow_factor if self.pool else 1)


def typical(samples: list[list[float]]) -> np.ndarray:
    """The usual time of each of several works that took turns, with each round's own speed divided out."""
    times = np.array(samples)
    speed = np.median(times / np.median(times, axis=1, keepdims=True), axis=0)
    return np.median(times / speed, axis=1) * np.median(speed)


def load(path: Path) -> Profile:
    """Later versions have only added fields, whose defaults stand for 'not measured'. So none is migrated."""
    content = read_document(path, FORMAT_VERSION, "profile", _FIX)
    try:
        profile = msgspec.convert(content, Profile)
        _validate(profile)
    except KeyError as error:
        raise damaged(path, f"{error} is missing") from error
    except ValueError as error:
        raise damaged(path, brief(error)) from error
    return profile


def damaged(path: Path, cause: str) -> ElasticError:
    return ElasticError(f"The profile {path} is damaged: {cause}. {_FIX}")


def _validate(profile: Profile) -> None:
    positive: list[Any] = [seconds for step in profile.steps for seconds in step.seconds]
    positive += [tensor.update[kind] for tensor in profile.tensors for kind in UPDATE_KINDS]
    positive.append(sum(layer.forward for layer in profile.layers))
    positive += [profile.pool.slow_factor] if profile.pool else []
    positive += [x for timed in (profile.litert, profile.bfloat16) if timed for x in vars(timed).values()]
    others = [seconds for tensor in profile.tensors for seconds in (tensor.reach, tensor.gradient)]
    others += [seconds for layer in profile.layers for seconds in (layer.forward, layer.input_gradient)]
    if not all(0 < s < math.inf for s in positive) or not all(0 <= s < math.inf for s in others):
        raise ValueError("a time is negative, zero or not a number")
    if profile.pool and not profile.pool.members:
        raise ValueError("its pool has no members")
    if not profile.tensors or not {"stock", "inference"} <= {s.kind for s in profile.steps if s.seconds}:
        raise ValueError("its tensors or whole-step samples are missing")
    if len({len(step.seconds) for step in profile.steps}) > 1:
        raise ValueError("its steps have unequal numbers of samples")
    if any(choice[name] not in CONV_FORMS[name] for choice in profile.forms.values() for name in PASSES):
        raise ValueError("it names an unknown kernel form")


def save(profile: Profile, path: Path) -> None:
    write_document(path, FORMAT_VERSION, asdict(profile))


def directory(chosen: str | Path | None) -> Path:
    if chosen:
        return Path(chosen).expanduser()
    return Path("profiles") if Path("profiles").is_dir() else user_cache() / "profiles"


def on_this_device(
    conditions: Conditions, name: str | None, intra_op: int = 0, inter_op: int = 0
) -> Conditions:
    """With the device's part filled in. The numbers of threads are those that a program has set."""
    intra = intra_op or os.environ.get("TF_NUM_INTRAOP_THREADS") or "auto"
    inter = inter_op or os.environ.get("TF_NUM_INTEROP_THREADS") or "auto"
    return replace(
        conditions,
        device=name or boards.default_device_name(),
        hardware=boards.hardware(),
        threads=f"{boards.usable_cores()} cores, intra-op {intra}, inter-op {inter}",
        onednn=os.environ.get("TF_ENABLE_ONEDNN_OPTS", "default"),
        power_mode=boards.power_mode(),
        clocks=boards.clocks(),
    )


def _digest(conditions: Conditions) -> str:
    """It is part of a stored file's name, so it must not change for a device without a mode or clocks."""
    known = {
        k: v for k, v in asdict(conditions).items() if v is not None or k not in ("power_mode", "clocks")
    }
    return hashlib.sha256(json.dumps(known, sort_keys=True).encode()).hexdigest()[:10]


def path_for(directory: Path, model: str, conditions: Conditions) -> Path:
    shape = "x".join(map(str, conditions.input_shapes[0])) or "scalar"
    name = f"{slug(model)}-{shape}-b{conditions.batch_size}-{_digest(conditions)}.json"
    return directory / slug(conditions.device) / name


def find(directory: Path, model: str, conditions: Conditions) -> tuple[Path, Profile] | None:
    """The device's own profile for `conditions`, or else a pooled one. Says why a near one is stale."""
    wanted = path_for(directory, model, conditions)
    # Keras numbers unnamed models as they are made, so one model can have several names.
    own = {*wanted.parent.glob(f"*-{_digest(conditions)}.json"), *wanted.parent.glob(f"{slug(model)}-*")}
    stale = []
    for path in [*sorted(own), *sorted((directory / POOLED).glob("*.json"))]:
        try:
            profile = load(path)
        except ElasticError as error:
            if path.stem.endswith(_digest(conditions)):
                raise
            console.say(f"Passed over: {error}")
            continue
        differences = profile.conditions.differences(conditions)
        if profile.pool:
            siblings = [member.of_any_sibling() for member in profile.pool.members]
            differences = min((s.differences(conditions.of_any_sibling()) for s in siblings), key=len)
        if not differences:
            return path, profile
        if path in own or profile.model == model:
            stale.append((len(differences), path, "; ".join(differences)))
    if stale:
        _, path, reasons = min(stale)
        console.say(f"Passed over the profile {path}: {reasons}.")
    return None
