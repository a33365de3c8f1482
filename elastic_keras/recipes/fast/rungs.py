"""The rungs of the ladder. Each leaves the best head so far in the state, and a row in the result."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from elastic_keras.common import console
from elastic_keras.data.splits import group_numbers
from elastic_keras.errors import warn
from elastic_keras.features.classifier import Classifier
from elastic_keras.graph.modes import restore, snapshot
from elastic_keras.heads.leave_out import clearly_better
from elastic_keras.heads.sums import ANCHORS, MOST_ROWS
from elastic_keras.recipes import short_path
from elastic_keras.recipes.fast.decisions import Decisions
from elastic_keras.recipes.fast.one_pass import HELD_OUT, OnePass, order_of
from elastic_keras.recipes.in_place import recipe as in_place
from elastic_keras.recipes.in_place.job import settings_of
from elastic_keras.recipes.options import FAST_RHO
from elastic_keras.recipes.problem import Problem
from elastic_keras.recipes.state import Result, State, TappedHead
from elastic_keras.tasks.task import Task

_SHIFTED, _MIRRORED, _BOTH, _SHIFTED_AGAIN = 2, 1, 3, 4
_VIEW_NAMES = {
    _SHIFTED: "shifted",
    _MIRRORED: "mirrored",
    _BOTH: "mirrored and shifted",
    _SHIFTED_AGAIN: "shifted again",
}
_ROUNDS = "elastic rounds"
_OWN_HEAD_EXAMPLES = 256
_FEW_PER_CLASS = 5


def one_pass(first: OnePass, state: State) -> None:
    if not state.result.rungs:
        problem, result = first.problem, state.result
        head = first.head()
        _record(problem, state, "one pass", head, kept=True)
        result.head_validation_accuracy = result.estimated_accuracy
        first.close(keep=("features",))
        if len(head.examples) < problem.train.readable:
            warn(f"Time ran out: the head was fitted on {len(head.examples)} of {len(first.order)} images.")


def keeps_own_head(first: OnePass, state: State) -> bool:
    """A trained head stays if it is clearly better, and has learnt from more images than these.

    One that has learnt from no more has probably seen them, which would flatter it.
    """
    problem, head, result = first.problem, state.tapped, state.result

    def compare() -> bool:
        assert head
        examples = problem.train.subset(head.examples[: min(len(head.left_out), _OWN_HEAD_EXAMPLES)])
        classify = Classifier(problem.anatomy.model, first.inputs, None, problem.profiler.xla)
        indices, logits = classify(examples, "The model's own head")
        return clearly_better(logits, head.left_out[indices], examples.labels[indices], problem.task)

    may_stay = problem.head_examples > len(problem.train) and not problem.options.max_latency
    keeps = may_stay and problem.session.choices.decide("own head", compare)
    if keeps and head:  # its score is not reported, as it may have seen these images
        console.say("The model's own head does better on these images, and stays.")
        state.tapped, state.widest, result.rungs[0]["kept"] = None, None, False
        result.estimated_accuracy = result.estimated_accuracy_interval = result.head_validation_accuracy = (
            None
        )
    return keeps


def more_views(first: OnePass, state: State, turns: int = 3) -> None:
    """A view stays if it helps. So mirror images are not learnt from where they would change the class."""
    kept: list[int] = []
    augment = first.problem.options.augment
    start = (_MIRRORED, _SHIFTED) if augment == "mirror" else (_SHIFTED, _MIRRORED)
    for turn in range(turns if first.problem.anatomy.takes_images and augment != "none" else 0):
        view = (*start, _BOTH if _MIRRORED in kept else _SHIFTED_AGAIN)[turn]
        name, rows = f"{_VIEW_NAMES[view]} images", len(first.order) * (len(kept) + 2)
        if rows > MOST_ROWS or (view == _SHIFTED_AGAIN and not kept):
            return
        if not _row(state.result, name):
            assert state.tapped
            head = first.decide.time_for_view(view, rows, first.taps.widths) and first.with_views(
                state.tapped, [*kept, view]
            )
            if not head:
                return
            asked_for = (view, augment) == (_MIRRORED, "mirror")
            _record(
                first.problem, state, name, head, asked_for or _beats_best(first.problem, state, name, head)
            )
        if _row(state.result, name)["kept"]:
            kept.append(view)


def rounds(problem: Problem, decide: Decisions, state: State) -> str:
    """Train the backbone without the first examples, and solve the head again. Those examples then judge it.

    Returns the reason to stop.
    """
    decide.profile_the_device()
    floor, tensors, session = state.tapped, problem.anatomy.tensors, problem.session
    assert floor
    held = floor.examples[: min(int(HELD_OUT * len(floor.examples)), ANCHORS)]
    others = np.setdiff1d(floor.examples, [*held, *floor.copies[: len(held)].ravel()])
    if (groups := group_numbers(problem.train)) is not None:
        others = others[~np.isin(groups[others], groups[held])]
    options = problem.options if problem.options.has_ceiling else replace(problem.options, rho=FAST_RHO)
    train, validation = problem.train.subset(others), problem.train.subset(held)
    if not len(others):
        return "there are too few distinct images to validate deeper training on"

    trained = replace(problem, train=train, validation=validation, options=options, head_examples=0)
    if (depth := decide.exit()) is not None:
        trained = short_path.ending_at(trained, depth)
    places = short_path.positions_in(problem.anatomy, trained.anatomy)
    if session.choices.selections:
        session.choices.selections = _moved(session.choices.selections, places.index)

    before, inner, lasting = snapshot(tensors), State(), session.attached()
    session.attach("rounds", inner)
    if inner.finished:
        inner.put_back(trained.anatomy.tensors)
    else:
        with session.reserving(decide.seconds_for_the_head_again()):
            in_place.train(trained, inner, sets_deadline=False)
        inner.finished = True
        session.keep_only(lasting | {"rounds"})

    reason, kept = inner.result.stop_reason, False
    if inner.weights:
        judged = int(np.isin(order_of(problem), held).nonzero()[0][-1]) + 1
        head = OnePass(problem, decide, "head again", judged, depth).head()
        if len(head.examples) < problem.train.readable:
            reason = "time ran out before the trained backbone could be judged"
        else:
            _record(problem, state, _ROUNDS, head, kept := _beats_best(problem, state, _ROUNDS, head))
            reason = reason if kept else "training the backbone did not beat the one-pass head"
    if not kept:
        restore(before)
    inner.result.selections = _moved(inner.result.selections, places.__getitem__)
    _merge(inner.result, state.result, kept)
    return reason


def describe(first: OnePass, state: State, stop_reason: str) -> None:
    """Complete the result."""
    problem, result, head = first.problem, state.result, state.tapped
    result.stop_reason = stop_reason
    result.chosen = {**settings_of(problem), "precision": first.decide.precision()}
    if head is None:
        result.train_examples = problem.train.readable
        return
    if np.median(np.unique(problem.train.strata, return_counts=True)[1]) < _FEW_PER_CLASS:
        warn("With so few images in each class, the estimated accuracy is likely to be too low.")
    result.train_examples, result.validation_accuracy = len(head.examples), result.estimated_accuracy
    result.chosen["head_penalty"] = head.penalty
    note_estimates(result, problem.task, head, problem.train.labels[head.judged])
    weights = head.weights + [0.0] * (len(first.taps.depths) - len(head.weights))
    alone = head.accuracy_alone + [None] * (len(weights) - len(head.accuracy_alone))
    rows = zip(first.taps.names, first.taps.widths, alone, weights, strict=True)
    result.depths = [
        {"last_layer": name, "features": sum(widths), "accuracy_alone": alone, "weight": weight}
        for name, widths, alone, weight in rows
    ]


def note_estimates(result: Result, task: Task, head: TappedHead, labels: np.ndarray) -> None:
    result.thresholds = task.thresholds(head.left_out, labels)
    result.estimated_scores = task.summary(head.left_out, labels, result.thresholds)


def _row(result: Result, name: str) -> dict[str, Any]:
    return next((row for row in result.rungs if row["name"] == name), {})


def _beats_best(problem: Problem, state: State, name: str, head: TappedHead) -> bool:
    def test() -> bool:
        assert state.tapped
        both, new, old = np.intersect1d(head.judged, state.tapped.judged, return_indices=True)
        return clearly_better(
            head.left_out[new], state.tapped.left_out[old], problem.train.labels[both], problem.task
        )

    return problem.session.choices.decide(f"{name} kept", test)


def _record(problem: Problem, state: State, name: str, head: TappedHead, kept: bool) -> None:
    result, labels = state.result, problem.train.labels[head.judged]
    score, now = problem.task.score(head.left_out, labels), problem.session.clock()
    row = {
        "name": name,
        "seconds": now,
        "estimated_accuracy": score.accuracy,
        "examples": len(labels),
        "kept": kept,
    }
    verdict = "" if not result.rungs else "; kept" if kept else "; no clear gain, so not kept"
    console.say(
        f"{name.capitalize()}: {problem.task.shown(score.accuracy)} in cross-validation on "
        f"{len(labels)} images{verdict}."
    )
    result.rungs.append(row)
    if kept:
        state.tapped, result.estimated_accuracy = head, score.accuracy
        result.estimated_accuracy_interval = problem.task.interval(head.left_out, labels)
        if not state.widest or len(labels) >= len(state.widest["examples"]):
            state.widest = {"examples": head.judged, "left_out": head.left_out}
        result.history.append(
            {"round": 0, "seconds": now, "validation_accuracy": score.accuracy, "validation_loss": score.loss}
        )


def _moved(selections: list[dict[str, Any]], place: Callable[[int], int]) -> list[dict[str, Any]]:
    """With their tensors numbered for another model."""
    return [
        {
            **selection,
            "positions": list(map(place, selection["positions"])),
            "joined": [[place(position), size] for position, size in selection["joined"]],
        }
        for selection in selections
    ]


def _merge(rounds: Result, result: Result, kept: bool) -> None:
    """The rounds' own validation scores are of another head, so they stay out of the history."""
    result.rounds = [{**done, "kept": done["kept"] and kept} for done in rounds.rounds]
    result.selections = rounds.selections
    epochs = [
        {k: v for k, v in row.items() if "validation" not in k} for row in rounds.history if row["round"]
    ]
    result.history = sorted(result.history + epochs, key=lambda row: row["seconds"])
    for phase, seconds in rounds.planned_phases.items():
        result.expect(phase, seconds)
