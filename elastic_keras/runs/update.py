"""A new run from an earlier one and more photos. The earlier run's folder is only read."""

from collections import Counter
from dataclasses import asdict, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.common import console
from elastic_keras.common.clock import START_UP, TESTING, Clock
from elastic_keras.common.files import scratch_in
from elastic_keras.data import sources
from elastic_keras.data.examples import Dataset, Examples, Ledger
from elastic_keras.data.survey import TINY_CLASS, warn_of_near_duplicates
from elastic_keras.data.targets import renumbered, spelled_like, warn_of_other_targets
from elastic_keras.device.monitor import Monitor
from elastic_keras.errors import ElasticError, recording_warnings, some, warn
from elastic_keras.features.classifier import Classifier
from elastic_keras.features.reader import Reader
from elastic_keras.features.tapped import TappedPass
from elastic_keras.graph.taps import Taps
from elastic_keras.heads import unknown
from elastic_keras.heads.logistic import Linear
from elastic_keras.heads.scaling import width_of
from elastic_keras.kernels import bfloat16
from elastic_keras.migrations.models import with_recorded_taps
from elastic_keras.recipes import assembly
from elastic_keras.recipes.fast.rungs import note_estimates
from elastic_keras.recipes.state import Result, TappedHead
from elastic_keras.recipes.update import Update
from elastic_keras.runs import data as run_data
from elastic_keras.runs import saving, scoring
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.images import known_images
from elastic_keras.data.known import have_files
from elastic_keras.runs.kept import Kept
from elastic_keras.runs.model import load_classifier
from elastic_keras.runs.results import HEAD, FinishedRun, write_result
from elastic_keras.runs.settings import Settings
from elastic_keras.tasks.balanced import class_weights, for_counts
from elastic_keras.tasks.choice import TASKS
from elastic_keras.tasks.regression import Regression
from elastic_keras.tasks.task import Task

_BATCH_SIZE = 8
_MOST_COMPARED = 5000  # old photos that are decoded to look for copies among the new test images
_OF_THE_DATA = ("dataset", "data_dir", "path_column", "label_column", "split_column", "group_column")


def update(parent: FinishedRun, settings: Settings, outputs: Outputs) -> dict[str, Any]:
    """Returns the content of result.json."""
    with recording_warnings() as warnings, Monitor() as monitor, scratch_in(outputs.cache):
        content = _update(parent, settings, outputs, Clock(START_UP, monitor.enter))
    content.update(telemetry=monitor.summary(), warnings=warnings)
    write_result(outputs.folder, content)
    return content


def _update(parent: FinishedRun, settings: Settings, outputs: Outputs, clock: Clock) -> dict[str, Any]:
    model, kept, then = load_classifier(parent), Kept.read(parent.folder), parent.result
    model = with_recorded_taps(model, kept.evidence.widths)
    if model.layers[-1].input.shape[-1] != width_of(kept.evidence.widths):
        raise ElasticError(f"{parent.folder / HEAD} belongs to another model. Put the run's own file back.")
    outputs.check_room(4 * model.count_params() + (parent.folder / HEAD).stat().st_size)
    data = _new_data(parent, settings, clock)
    old, new = _old_and_new(parent, kept, data)
    counts = np.pad(kept.counts, (0, len(data.class_names) - len(kept.counts)))
    before, counts = counts, counts + data.counts(new)
    counts += data.counts(old) - data.counts(replace(old, labels=_widened(kept.labels, parent, data)))
    task, weights = _task(parent, kept, counts, np.concatenate([old.labels, new.labels]))
    everything = _joined(old, new)

    clock.enter("one pass")
    side = settings.side
    inputs = tf.TensorSpec([_BATCH_SIZE, side, side, 3])
    tapped = TappedPass(Taps.recorded(model, tf.TensorSpec([side, side, 3])), xla=False)
    reader = Reader(tapped, new, np.arange(len(new)), inputs, settings.seed)
    if len(new):  # in the parent's precision, or its rounding would tell the old photos from the new
        reader.start(then["chosen"].get("precision") == "bfloat16" and bfloat16.is_native())
    each = weights[everything.labels] if task.name == "multiclass" else np.ones(len(everything))
    job = Update(kept.evidence, kept.judged, everything, each, reader, task, len(data.class_names), clock)
    head = job.head(settings.seed)
    unread = new.subset(np.flatnonzero([new.is_skipped(index) for index in range(len(new))]))
    counts -= data.counts(unread)
    result = _result(parent, head, task, everything, new.readable, clock)

    clock.enter(TESTING)
    updated = _with_head(model, Linear(head.kernel, head.bias).then(*task.units))
    now = Kept.of(head, everything, task, counts, weights)
    if "calibration" in (kept.evidence.totals or {}):
        now = _after_federation(now, kept, result, then["thresholds"])
    saving.save(updated, now, outputs)
    data = _with_earlier_images(parent, data)
    tested, by_test = _test(data, parent, model, updated, result, inputs)
    fresh = head.judged >= len(old)
    doubted = scoring.doubts(
        data,
        task,
        result.thresholds,
        new.subset(head.judged[fresh] - len(old)),
        head.left_out[fresh],
        outputs.folder,
    )
    data.train.ledger.warn_of_skipped()
    columns = {
        "examples_before": before.tolist(),
        "examples_after": counts.tolist(),
        "estimated_before": kept.cross_validated,
        "estimated_after": now.cross_validated,
        **by_test,
    }
    changes = [
        {"name": name, **{key: found[i] if i < len(found) else None for key, found in columns.items()}}
        for i, name in enumerate(data.class_names)
    ]
    flags = {name: getattr(settings, name) for name in (*_OF_THE_DATA, "out", "seed")}
    return {
        **tested,
        **saving.facts(settings, data, parent, outputs.folder),
        "settings": {
            **then["settings"],
            **flags,
            "num_classes": len(data.class_names),
            "budget": None,
            "rho": None,
        },
        **{key: then[key] for key in ("conditions", "tensor_names")},
        **asdict(result),
        **dict.fromkeys(("plan", "latency_seconds", "federation")),
        "candidates": [],
        "update": {"parent": str(parent.folder.resolve()), "new_examples": new.readable, "classes": changes},
        "doubted": doubted,
    }


def _new_data(parent: FinishedRun, settings: Settings, clock: Clock) -> Dataset:
    """With the parent's numbers for its classes, and the new ones after them."""
    then, known = parent.result, parent.result["class_names"]
    columns = replace(run_data.columns_of(settings), task=then["task"])
    data = sources.load(
        *(settings.dataset, settings.data_dir, settings.side, None, columns),
        known=known_images(parent),
        ranges=then["pixel_ranges"] or None,
        needs_classes=False,
        clock=clock,
    )
    if not len(data.train):
        raise ElasticError(f"'{settings.dataset}' has no labelled training images. Give it some.")
    run_data.describe(data)
    warn_of_other_targets(data, known)
    if then.get("federation"):
        warn("The boards' photos are in this run already. Any from another machine would now count twice.")
    if data.task == "regression":
        return replace(data, class_names=known)
    spelled = spelled_like(data.class_names, known)
    learnt = [name for name, count in zip(spelled, data.counts(data.train), strict=True) if count]
    added = sorted(set(learnt) - set(known))
    if odd := sorted(set(spelled) - {*known, *added}):
        warn(f"{some(odd)} has no training images, so it cannot be learnt, and is not tested.")
    if added:
        console.say(f"New classes: {some(added, 8)}.")
    if data.task == "multilabel" and added:
        warn(f"The earlier photos count as not showing {some(added)}. If some do, train on all the photos.")
    if tiny := [
        name
        for name, count in zip(spelled, data.counts(data.train), strict=True)
        if name in added and count < TINY_CLASS
    ]:
        warn(f"{some(tiny)} has fewer than {TINY_CLASS} training images, too few to learn or to score.")
    return run_data.numbered_for(data, known + added)


def _widened(labels: np.ndarray, parent: FinishedRun, data: Dataset) -> np.ndarray:
    return renumbered(labels, data.task, parent.result["class_names"], data.class_names)


def _old_and_new(parent: FinishedRun, kept: Kept, data: Dataset) -> tuple[Examples, Examples]:
    """The examples that the parent has rows for, and those that it has not seen. A label may be corrected."""
    labels, digests, given = (
        _widened(kept.labels, parent, data).copy(),
        kept.digests.tolist(),
        data.train.digests,
    )
    seen = parent.trained_on if kept.evidence.totals else set(digests)
    is_seen, uses, corrected = np.array([digest in seen for digest in given]), Counter(given), set()
    stated = {
        digest: label for digest, label in zip(given, data.train.labels, strict=True) if uses[digest] == 1
    }
    for row, digest in enumerate([] if kept.evidence.totals else digests):
        if digest in stated and not np.array_equal(stated[digest], labels[row]):
            labels[row] = stated[digest]
            corrected.add(digest)
    if is_seen.all() and not corrected:
        raise ElasticError(
            f"{parent.folder} has seen all of these training photos already. Give it new ones."
        )
    if is_seen.any():
        console.say(f"Passed over {is_seen.sum()} photo(s) that {parent.folder} has seen already.")
    if corrected:
        console.say(f"{len(corrected)} of those have another label now, which replaces the old one.")
    ledger = Ledger(
        digests={d: d for d in digests},
        groups={d: g for d, g in zip(digests, kept.groups.tolist(), strict=True) if g},
    )
    return Examples(digests, [], labels, ledger), data.train.subset(np.flatnonzero(~is_seen))


def _joined(old: Examples, new: Examples) -> Examples:
    """They cannot be read through this."""
    ledger = Ledger(
        digests=old.ledger.digests | new.ledger.digests, groups=old.ledger.groups | new.ledger.groups
    )
    names = [*old.names, *new.names]
    return Examples(names, [np.empty] * len(names), np.concatenate([old.labels, new.labels]), ledger)  # type: ignore[list-item]


def _task(parent: FinishedRun, kept: Kept, counts: np.ndarray, labels: np.ndarray) -> tuple[Task, np.ndarray]:
    """Also what an image of each class counts for in sums. Sums that exist keep their units and weights."""
    name, has_totals = parent.result["task"], kept.evidence.totals is not None
    if name == "regression":
        task: Task = Regression(*map(np.array, kept.units[::-1])) if has_totals else Regression.of(labels)
    else:
        task = (
            for_counts(counts, parent.result["settings"]["balance"]) if name == "multiclass" else TASKS[name]
        )
    weights = class_weights(counts) if task.is_balanced else np.ones(len(counts))
    if has_totals:
        weights[: len(kept.class_weights)] = kept.class_weights
    return task, weights


def _result(
    parent: FinishedRun, head: TappedHead, task: Task, examples: Examples, added: int, clock: Clock
) -> Result:
    then, labels, phases = parent.result, examples.labels[head.judged], clock.training_phases()
    score, seconds, count = (
        task.main_score(head.left_out, labels),
        sum(phases.values()),
        then["train_examples"] + added,
    )
    weights = iter(head.weights)
    result = Result(
        train_seconds=seconds,
        rho_achieved=seconds / then["train_seconds"] * then["rho_achieved"] * then["train_examples"] / count,
        yardstick_estimated=True,
        train_examples=count,
        estimated_accuracy=score,
        validation_accuracy=score,
        estimated_accuracy_interval=task.interval(head.left_out, labels),
        stop_reason="an update solves only the head; training the backbone again needs the old photos too",
        chosen={**then["chosen"], "head_penalty": head.penalty},
        history=[{"round": 0, "seconds": seconds, "validation_accuracy": score}],
        phases=phases,
        rungs=[
            {
                "name": "update",
                "seconds": seconds,
                "estimated_accuracy": score,
                "examples": len(labels),
                "kept": True,
            }
        ],
        depths=[
            {**row, "accuracy_alone": None, "weight": row["weight"] and next(weights)}
            for row in then["depths"]
        ],
    )
    note_estimates(result, task, head, labels)
    assembly.conclude(result, task, examples)
    result.pixel_ranges = then["pixel_ranges"]
    return result


def _after_federation(now: Kept, kept: Kept, result: Result, thresholds: list[float] | None) -> Kept:
    """The boards' photos left no features here, so what they have set must stay."""
    warn("The estimates cover only photos that were added after the boards' run. Use evaluate for the rest.")
    if thresholds and result.thresholds:
        result.thresholds[: len(thresholds)] = thresholds
    features = now.evidence.features(slice(unknown.EXAMPLES))
    return replace(now, familiar=kept.familiar and kept.familiar.covering(features))


def _with_head(model: keras.Model, head: Linear) -> keras.Model:
    old = model.layers[-1]
    layer = keras.layers.Dense(len(head.bias), name=old.name, dtype="float32")
    updated = keras.Model(model.input, layer(old.input), name=model.name)
    layer.set_weights([head.kernel, head.bias])
    return updated


def _listed_again(parent: FinishedRun) -> Dataset:
    known = known_images(parent)
    known = known.where(have_files(known.examples))
    return Dataset([], known.having("train"), None, known.having("test") or None)


def _with_earlier_images(parent: FinishedRun, data: Dataset) -> Dataset:
    """Those of the parent's that are still in their place. None that trained either model is tested on."""
    earlier, ledger = _listed_again(parent), data.train.ledger
    ledger.digests.update(earlier.train.ledger.digests)
    given = {digest for part in data.splits.values() for digest in part.digests}

    def others(part: Examples | None, taken: set[str]) -> Examples:
        part = part or earlier.train.subset(np.empty(0, int))
        part = part.subset(np.flatnonzero([digest not in taken for digest in part.digests]))
        return replace(part, labels=_widened(part.labels, parent, data), ledger=ledger)

    old, test = others(earlier.train, given), others(earlier.test, given | parent.trained_on)
    if data.test and 0 < len(old) <= _MOST_COMPARED:
        warn_of_near_duplicates(Dataset(data.class_names, old, None, data.test))
    return replace(data, train=data.train + old, test=(data.test + test if data.test else test) or None)


def _test(
    data: Dataset,
    parent: FinishedRun,
    before: keras.Model,
    after: keras.Model,
    result: Result,
    inputs: tf.TensorSpec,
) -> tuple[dict[str, Any], dict[str, list]]:
    """The result's fields, and each class's score on the same test images with both heads."""
    task, known, test = (
        TASKS[data.task],
        before.output_shape[-1],
        data.test or data.train.subset(np.empty(0, int)),
    )
    again = keras.layers.Dense(known, name=f"{after.layers[-1].name}-before", dtype="float32")
    both = keras.Model(after.input, keras.layers.Concatenate()([again(after.layers[-1].input), after.output]))
    again.set_weights(before.layers[-1].get_weights())
    with test.ledger.lenient():
        indices, logits = Classifier(both, inputs, None, False)(test, "Testing")
    if not len(indices):
        return scoring.scores(task, [], None, test.subset(indices), logits), {
            "test_before": [],
            "test_after": [],
        }
    old, new, labels = logits[:, :known], logits[:, known:], test.labels[indices]
    scores = {
        "test_before": task.by_output(old, labels if labels.ndim == 1 else labels[:, :known])[:known],
        "test_after": task.by_output(new, labels),
    }
    missing = [
        name for name, score in zip(data.class_names, scores["test_after"], strict=True) if score is None
    ]
    if missing:
        warn(f"There are no test images of {some(missing)}, so the test scores cover only the other classes.")
    result.history.append({"seconds": result.train_seconds, "test_accuracy": task.main_score(new, labels)})
    return scoring.scores(task, data.class_names, result.thresholds, test.subset(indices), new), scores
