"""The selection schemes against each other, at equal measured time, where the step's budget binds.

All run the paper recipe with Adam, at 64 px and batch size 32, and mirror their images.
"""

import statistics
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from scipy import stats

from benchmarks.arena import Arena, Row
from benchmarks.contest import SEEDS
from benchmarks.tasks import COFFEE, EUROSAT, SOLAR, Task
from elastic_keras import runtime
from elastic_keras.backbones.build import build_classifier
from elastic_keras.backbones.records import find_record
from elastic_keras.common import console
from elastic_keras.common.clock import Clock
from elastic_keras.data import sources
from elastic_keras.data.examples import Dataset
from elastic_keras.engine.policies import PLANNED_SHARE
from elastic_keras.features.classifier import Classifier
from elastic_keras.planning.planner import Costs
from elastic_keras.recipes import assembly
from elastic_keras.recipes.options import Options
from elastic_keras.session.session import Session
from elastic_keras.tasks.multiclass import MULTICLASS

OURS, SIMPLE = "elastic_training_auto", ("last_k_training", "random_training")
SCHEMES = (OURS, "elastic_training", *SIMPLE)
_RECORD, _EXAMPLE = find_record("resnet18", None), tf.TensorSpec([64, 64, 3])
_BACKWARD_SHARES = {"fifth": 1 / 5, "third": 1 / 3}
_STEPS = 100  # at rho, which sets the time that every scheme gets
_REDRAWN_EVERY = 15  # steps, so that one trace serves all of random's sets
_MIDDLE_RATE, _MOST_RATES = 2e-3, 5


@cache
def _data(folder: Path) -> Dataset:
    return sources.load(str(folder), None, _EXAMPLE.shape[0])


def _run(folder: Path, options: Options) -> Row:
    data = _data(folder)
    assert data.test
    keras.backend.clear_session()
    keras.utils.set_random_seed(options.seed)
    model = build_classifier(_RECORD, None, _EXAMPLE.shape[0], len(data.class_names))
    with console.verbosity(False):
        session = Session(Clock())
        problem = assembly.prepare(
            model, _EXAMPLE, (data.train, None), MULTICLASS, options, session, record=_RECORD
        )
        model, state = assembly.train(problem)
        indices, logits = Classifier(model, problem.anatomy.inputs, None, False)(data.test, "Testing")
    score = MULTICLASS.score(logits, data.test.labels[indices])
    return {
        **{"accuracy": score.accuracy, "loss": score.loss, "seconds": state.result.train_seconds},
        **{"tensors": state.result.backbone_tensors_trained, "exit": session.choices.made.get("exit")},
        "epochs": len(state.result.history),
    }


def _rate(arena: Arena, task: Task, options: Options) -> float:
    """The best on held-out training images. The search goes on for as long as that is at its edge."""

    def trial(step: int) -> tuple[float, float]:
        tried = replace(options, learning_rate=_MIDDLE_RATE * 2**step)
        name = f"selection-tuning-{task.name}-{options.train_type}-{step}"
        row = arena.once(name, partial(_run, arena.folders.tuning(task), tried))
        return row["accuracy"], -row["loss"]

    scores = {step: trial(step) for step in (0, 1, -1)}
    while (best := max(scores, key=scores.__getitem__)) in (min(scores), max(scores)) and len(
        scores
    ) < _MOST_RATES:
        scores[best + int(np.sign(best))] = trial(best + int(np.sign(best)))
    return _MIDDLE_RATE * 2**best


def _paired(differences: list[float]) -> Row:
    """With a 95% interval, from the differences between runs of the same seed and rho."""
    mean = statistics.mean(differences)
    half = stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
    return {"mean": mean, "interval": [mean - half, mean + half]}


def contest(arena: Arena) -> Row:
    runtime.start_quietly()
    shared = Options("paper", batch_size=32, optimizer="adam", augment="mirror", num_epochs=100)
    shared = replace(shared, profile_dir=str(arena.folders.work / "profiles"), interval=1)
    anatomy, profiler = assembly.examine(build_classifier(_RECORD, "none", 64, 2), _EXAMPLE, shared)
    profile = profiler.obtain(anatomy)
    costs, stock = Costs.of(profile, ("fused_adam", "decay")), profile.yardstick(("adam", "decay"))
    steps = {
        name: (costs.forward + share * (costs.full - costs.forward)) / PLANNED_SHARE
        for name, share in _BACKWARD_SHARES.items()
    }

    def options(scheme: str, share: str) -> Options:
        every = _REDRAWN_EVERY if scheme == "random_training" else 4 * _STEPS
        return replace(
            shared,
            train_type=scheme,
            rho=steps[share] / stock,
            budget=_STEPS * steps[share],
            interval_steps=every,
        )

    found: Row = {"rho": {share: step / stock for share, step in steps.items()}}
    leads: dict[str, list[float]] = {scheme: [] for scheme in SCHEMES[:2]}
    for task in (SOLAR, EUROSAT, COFFEE):
        rates = {scheme: _rate(arena, task, options(scheme, "third")) for scheme in SCHEMES}
        runs: dict[str, list[Row]] = {scheme: [] for scheme in SCHEMES}
        for share, seed, scheme in ((a, b, c) for a in steps for b in SEEDS for c in SCHEMES):
            given = replace(options(scheme, share), seed=seed, learning_rate=rates[scheme])
            name = f"selection-{task.name}-{scheme}-{share}-{seed}"
            runs[scheme].append(
                {"share": share, **arena.once(name, partial(_run, arena.folders.final(task), given))}
            )
        accuracies = {scheme: np.array([row["accuracy"] for row in rows]) for scheme, rows in runs.items()}
        rival = max(SIMPLE, key=lambda scheme: accuracies[scheme].mean())
        ahead = {scheme: (accuracies[scheme] - accuracies[rival]).tolist() for scheme in leads}
        leads = {scheme: leads[scheme] + ahead[scheme] for scheme in leads}
        found[task.name] = {
            "accuracy": {scheme: values.mean() for scheme, values in accuracies.items()},
            **{
                "rates": rates,
                "rival": rival,
                "lead": {s: _paired(d) for s, d in ahead.items()},
                "runs": runs,
            },
        }
    return {**found, "lead": {scheme: _paired(differences) for scheme, differences in leads.items()}}
