"""Does the profile predict real steps, and does a step keep to rho? About ten minutes on two cores.

Every step is a real `train_on_batch`, timed in turns with a stock Keras full step on a copy of the model.
Times are compared as shares of that step, so that the machine's drift cancels.
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from benchmarks.stock import freeze_statistics
from elastic_keras import solver
from elastic_keras.backbones import vit
from elastic_keras.backbones.build import build_classifier
from elastic_keras.backbones.records import find_record
from elastic_keras.engine.elastic_model import with_policy
from elastic_keras.engine.policies import ElasticPolicy, Policy, make_policy
from elastic_keras.graph.anatomy import dissect
from elastic_keras.kernels.updates import priced_as
from elastic_keras.planning.planner import Costs
from elastic_keras.planning.schemes import SCHEMES
from elastic_keras.profiling.profiler import Profiler, default_xla, forms_of
from elastic_keras.profiling.timing import interleaved, noise
from elastic_keras.recipes.options import Options
from elastic_keras.recipes.paper import make_optimizer

BATCH, CLASSES, AT_ONCE = 4, 37, 5
RHOS = (0.4, 0.5, 0.7)


def named(model: str, weights: str) -> keras.Model:
    return build_classifier(find_record(model, weights), "none", 224, CLASSES)


def transformer() -> keras.Model:
    pixels = keras.Input((160, 160, 3))
    features = vit.transformer(pixels, vit.PATCH, width=384, depth=6, heads=6)
    return keras.Model(pixels, keras.layers.Dense(CLASSES)(features), name="transformer")


MODELS: dict[str, Callable[[], keras.Model]] = {
    "resnet50": partial(named, "resnet50", "hub"),
    "mobilenetv2": partial(named, "mobilenetv2", "keras"),
    "transformer": transformer,
}


def optimizer() -> keras.Optimizer:
    """The paper recipe's, at a rate too low to diverge."""
    return make_optimizer(Options(), 1e-9, 10**6)


def measure(make: Callable[[], keras.Model], profile_dir: str, selections: int) -> dict[str, Any]:
    model, stock = make(), make()
    batch = noise([BATCH, *model.input_shape[1:]], 60), tf.range(BATCH)
    anatomy = dissect(model, tf.TensorSpec(batch[0].shape))
    profile = Profiler(profile_dir, xla=default_xla(anatomy.model)).obtain(anatomy)
    costs = Costs.of(profile, priced_as(optimizer(), fused=True))
    yardstick = profile.yardstick(priced_as(optimizer(), fused=False))

    def step_of(trainer: keras.Model) -> Callable[[], Any]:
        trainer.compile(optimizer(), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        return partial(trainer.train_on_batch, *batch)

    freeze_statistics(stock)
    stock_step, stock_seconds = step_of(stock), []

    def shares(policies: list[Policy], rounds: int) -> tuple[np.ndarray, np.ndarray]:
        steps = [step_of(with_policy(model, policy)) for policy in policies]
        times = np.array(interleaved([stock_step, *steps], rounds, fill_seconds=12))
        stock_seconds.extend(times[0])
        return np.median(times[1:] / times[0], axis=1), np.median(times[1:], axis=1)

    rng, count = np.random.default_rng(0), len(anatomy.tensors)
    errors, raw_errors = [], []
    for _ in range(selections // AT_ONCE):
        depths, densities = rng.integers(3, count + 1, AT_ONCE), rng.uniform(0.1, 1, AT_ONCE)
        masks = [
            anatomy.head | ((np.arange(count) < d) & (rng.random(count) < p))
            for d, p in zip(depths, densities, strict=True)
        ]
        share, seconds = shares([Policy(anatomy.tensors, mask, forms_of(profile)) for mask in masks], 5)
        predicted = np.array([costs.step(mask) for mask in masks])
        errors += list(predicted / yardstick / share - 1)
        raw_errors += list(predicted / seconds - 1)

    policies = [make_policy(SCHEMES["elastic_training"], anatomy, rho, optimizer(), profile) for rho in RHOS]
    for policy in policies:
        if isinstance(policy, ElasticPolicy):
            policy.importance = rng.uniform(0.1, 1, count)
            policy.inference_seconds = None  # no corrections: the first selection has to keep to rho
    everything = Policy(anatomy.tensors, np.ones(count, dtype=bool), forms_of(profile))
    share = shares([*policies, everything], 14)[0]
    full_step = statistics.median(stock_seconds)
    problem = np.sort(rng.random(214)), rng.random(214) / 107, rng.random(214), 1.0
    return {
        "stock_step_seconds": full_step,
        "our_full_step_share": share[-1],
        "profiling_in_full_steps": (profile.profile_seconds + anatomy.trace_seconds) / full_step,
        "solving_214_in_full_steps": statistics.median(interleaved([partial(solver.select, *problem)], 9)[0])
        / full_step,
        "median_error": np.median(np.abs(errors)) if errors else None,
        "worst_error": max(map(abs, errors), default=None),
        "median_error_in_seconds": np.median(np.abs(raw_errors)) if errors else None,
        "errors": np.round(errors, 3).tolist(),
        "rho": {
            str(rho): {
                "step_over_ceiling": measured / rho,
                "backward_budget_used": (costs.step(policy.mask) - costs.forward)
                / (rho * yardstick - costs.forward),
                "tensors": f"{policy.mask.sum()} of {count}",
            }
            for rho, policy, measured in zip(RHOS, policies, share, strict=False)
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--selections", type=int, default=20, help="random ones; 0 checks only rho")
    parser.add_argument("--out", type=Path, default=Path("runs/step_time.json"))
    arguments = parser.parse_args()
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {"format_version": 1}
    with tempfile.TemporaryDirectory() as profile_dir:
        for name in arguments.models:
            results[name] = measure(MODELS[name], profile_dir, arguments.selections)
            print(name, json.dumps(results[name]), flush=True)
            arguments.out.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
