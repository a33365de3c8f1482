"""Checkpoints of versions 1 to 3. A run keeps its weights, its split and its time, and goes on as today's do.

Its cached features are of no use any more, and a round that was under way starts again from its weights.
"""

from typing import Any

import msgspec
import numpy as np

from elastic_keras.common.packing import as_tree
from elastic_keras.data.splits import hold_out
from elastic_keras.errors import ElasticError
from elastic_keras.heads.head import Head, HeldOut
from elastic_keras.heads.linear import Linear
from elastic_keras.heads.tuning import Tuning
from elastic_keras.migrations import head_files, plans
from elastic_keras.migrations.splits import related
from elastic_keras.recipes import ladder
from elastic_keras.recipes.problem import Problem
from elastic_keras.recipes.progress import PART, Progress, RoundsProgress, Timing, Weights
from elastic_keras.records.training import Rung, Training
from elastic_keras.session.checkpoints import FORMAT_VERSION, Checkpoint, Saved, checksum

_EARLIER = "earlier progress"
_UNCHANGED = ("telemetry", "seeds")
_VALIDATION_SHARE = 0.1  # of the examples, in training in place
_HELD_SHARE = 0.2  # in the ladder's rounds
_MOST_HELD = 512


def parts_of(checkpoint: Checkpoint) -> dict[str, Saved]:
    """As the present version has them, but for the recipe's progress, which waits for `adopt`."""
    if checkpoint.version == FORMAT_VERSION or "session" not in checkpoint.parts:
        return checkpoint.parts
    old = _from_version_1(checkpoint.parts) if checkpoint.version == 1 else checkpoint.parts
    recipe = old.get("recipe", {"result": {}})
    identity = old["identity"]
    model = identity["settings"]["model"]
    plan = plans.settings_of(old["session"]["plan"], model, recipe["result"].get("rungs", []))
    parts = {name: old[name] for name in _UNCHANGED if name in old}
    parts["session"] = {"phases": old["session"]["phases"], "plan": as_tree(plan)}
    parts["identity"] = {**identity, "weights": None}
    parts[_EARLIER] = {"recipe": recipe, "rounds": old.get("rounds"), "checksum": identity["weights"]}
    assert plan.made_for
    if plan.made_for.recipe == "paper" and "epochs" in old:
        parts["epochs"] = old["epochs"]
    elif "epochs" in old:
        weights = {
            key.removeprefix("weight-"): old["epochs"][key] for key in old["epochs"] if "weight-" in key
        }
        parts[_EARLIER]["unfinished"] = weights
    return parts


def _from_version_1(parts: dict[str, Saved]) -> dict[str, Saved]:
    """It spread the recipe's state over four parts."""
    found = {"epochs" if name == "spell" else name: part for name, part in parts.items()}
    if "result" in parts:
        best = {position: value for position, value in parts.get("best", {}).items() if position != "score"}
        found["recipe"] = {
            "result": parts["result"],
            "weights": parts.get("trained") or best,
            "finished": bool(parts.get("trained")),
            "head": parts.get("head"),
        }
    return found


def adopt(problem: Problem) -> None:
    """Put an earlier version's progress into the session. That needs the examples, which it did not store."""
    earlier = problem.session.take(_EARLIER)
    if earlier is None:
        return
    _check_weights(earlier["checksum"], problem)
    recipe = earlier["recipe"]
    training = msgspec.convert(recipe["result"], Training)
    timing = Timing(
        pace=recipe.get("pace", 0.0), seconds=training.rungs[0].seconds if training.rungs else 0.0
    )
    progress = Progress(
        training=training,
        timings={ladder.ONE_PASS: timing},
        finished=recipe.get("finished", False),
    )
    if recipe.get("tapped"):
        progress.head = _head(recipe["tapped"], problem)
        widest = recipe.get("widest")
        progress.most_held_out = (
            _held_out(widest["examples"], widest["left_out"], problem) if widest else None
        )
        ladder.describe(progress.head, problem.task, progress.training)
    if progress.finished:
        progress.weights = Weights(recipe["weights"])
    elif progress.head:
        _adopt_rounds(progress, earlier, problem)
    elif problem.options.recipe == "fast":
        _adopt_in_place(progress, earlier, problem)
    problem.session.put(PART, progress.state())


def _check_weights(then: int, problem: Problem) -> None:
    """Its checksum covered a new head too, which was not scaled. A power of two is undone exactly."""
    model = problem.anatomy.model
    scale = problem.network.record.head_scale
    head = set(map(id, model.layers[-1].weights))
    arrays = (weight.numpy() / scale if id(weight) in head else weight.numpy() for weight in model.weights)
    if then != checksum(np.array(list(map(checksum, arrays)))):
        raise ElasticError(
            "Cannot resume with different weights: those of the model have changed. Undo the change, or "
            "start afresh with another --out."
        )


def _held_out(examples: np.ndarray, logits: np.ndarray, problem: Problem) -> HeldOut:
    return HeldOut(examples[: len(logits)], logits, problem.train.labels[examples[: len(logits)]])


def _head(tapped: dict[str, Any], problem: Problem) -> Head:
    """Version 2 kept nothing to solve it from again."""
    indices = tapped["examples"]
    held_out = _held_out(indices, tapped["left_out"], problem)
    groups = np.arange(len(indices)) if problem.groups is None else problem.groups[indices]
    statistics = None
    if evidence := tapped.get("evidence"):
        rows = problem.train.subset(indices[: len(evidence["codes"])])
        statistics = head_files.of_checkpoint(evidence, rows, problem.train, problem.task, held_out, groups)
    linear = Linear(tapped["kernel"], tapped["bias"])
    tuning = Tuning(tapped["weights"], tapped["penalty"])
    return Head(linear, tuning, held_out, statistics, indices, groups, tapped["copies"])


def _adopt_rounds(progress: Progress, earlier: Saved, problem: Problem) -> None:
    """The exit is scaled otherwise now, so its head is solved again."""
    inner = earlier["rounds"]
    if not inner:
        return
    floor = progress.head
    assert floor and floor.examples is not None and floor.copies is not None
    held = floor.examples[: min(int(_HELD_SHARE * len(floor.examples)), _MOST_HELD)]
    trained = np.setdiff1d(floor.examples, [*held, *floor.copies[: len(held)].ravel()])
    if problem.groups is not None:
        trained = trained[~np.isin(problem.groups[trained], problem.groups[held])]
    weights = {**inner["weights"], **earlier.get("unfinished", {})}
    backbone = {key: value for key, value in weights.items() if not problem.anatomy.head[int(key)]}
    progress.rounds = RoundsProgress(trained, held, Weights(backbone), has_trained=bool(backbone))
    if inner["finished"]:
        problem.session.plan.stop_after_rounds = inner["result"]["stop_reason"]
        progress.training.rounds = msgspec.convert(inner["result"], Training).rounds


def _adopt_in_place(progress: Progress, earlier: Saved, problem: Problem) -> None:
    """The last layer that it had fitted counts as the model's own head."""
    recipe = earlier["recipe"]
    plan = problem.session.plan
    score = progress.training.head_validation_accuracy or 0.0
    progress.training = Training(history=progress.training.history)
    if not recipe.get("head"):
        return
    anatomy = problem.anatomy
    from elastic_keras.graph.head import head_layer, install  # it needs TensorFlow

    install(Linear(recipe["head"]["kernel"], recipe["head"]["bias"]), head_layer(anatomy))
    weights = Weights({**recipe["weights"], **earlier.get("unfinished", {})})
    weights.put_back(anatomy.tensors)
    weights.keep(anatomy.tensors, weights.positions | set(np.flatnonzero(anatomy.head).tolist()))

    groups = None if plan.split_by_position else related(problem.train)
    _, validation = hold_out(problem.train, _VALIDATION_SHARE, problem.options.seed, groups)
    is_held = np.isin(problem.train.names, validation.names)
    progress.rounds = RoundsProgress(
        np.flatnonzero(~is_held), np.flatnonzero(is_held), weights, has_trained=True
    )
    seconds = problem.session.clock()
    first = Rung(
        name=ladder.ONE_PASS, seconds=seconds, estimated_accuracy=score, examples=len(validation), kept=False
    )
    progress.training.rungs = [first]
    plan.kept[ladder.ONE_PASS] = False
