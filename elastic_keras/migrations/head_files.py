"""head.npz of version 1. Beyond 4,096 images it had sums, and rows for only the first images."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.linalg import lapack

from elastic_keras.data.examples import Examples
from elastic_keras.heads import unknown
from elastic_keras.heads.equations import NormalEquations, Projection, weighted_rows
from elastic_keras.heads.head import HeldOut
from elastic_keras.heads.leave_out import Calibration
from elastic_keras.heads.scaling import Scaling, Widths
from elastic_keras.heads.statistics import Codes, Pooled, Statistics
from elastic_keras.heads.tuning import Tuning
from elastic_keras.heads.unknown import Novelty
from elastic_keras.tasks.task import Task

Fields = Mapping[str, Any]


def _part(about: Fields, arrays: Fields, name: str) -> dict[str, Any]:
    keys = [key for key in {*about, *arrays} if key.startswith(f"{name}.")]
    return {key.partition(".")[2]: about[key] if key in about else arrays[key] for key in keys}


def widths_of_version_1(about: Fields) -> Widths:
    return about["evidence.widths"]


def novelty_of_version_1(about: Fields, arrays: Fields) -> Novelty | None:
    found = _part(about, arrays, "familiar")
    return Novelty(**found) if found else None


def from_version_1(
    about: Fields, arrays: Fields, task: Task
) -> tuple[Statistics, list[int], list[float | None]]:
    """Also each output's count and its cross-validated score."""
    counts = about["counts"]
    statistics = _statistics(
        {**_part(about, arrays, "evidence"), "totals": _part(about, arrays, "totals")},
        task.for_counts(np.array(counts), "off", tuple(about["units"])),
        labels=task.labels(arrays["labels"], "the run") if len(arrays["labels"]) else arrays["labels"],
        digests=arrays["digests"],
        groups=arrays["groups"],
        judged=about["judged"],
        class_weights=np.array(about["class_weights"], float),
        novelty=novelty_of_version_1(about, arrays),
    )
    return statistics, counts, about["cross_validated"]


def of_checkpoint(
    evidence: Fields, rows: Examples, train: Examples, task: Task, held_out: HeldOut, groups: np.ndarray
) -> Statistics:
    """`rows` are the examples that `evidence` has the features of, and `groups` numbers theirs."""
    first = Codes(evidence["codes"][None], evidence["low"], evidence["step"]).read(slice(unknown.EXAMPLES))
    tuning = Tuning(evidence["weights"], evidence["penalty"])
    top = task.top_probabilities(held_out.logits)
    return _statistics(
        evidence,
        task,
        labels=rows.labels,
        digests=np.array(rows.digests, str),
        groups=np.array([rows.ledger.groups.get(name, "") for name in rows.names], str),
        judged=len(held_out),
        class_weights=task.class_weights(task.counts(train.labels, held_out.logits.shape[1])),
        novelty=Novelty.of(first, groups[: len(first)], evidence["widths"], tuning, top),
    )


def _statistics(
    evidence: Fields,
    task: Task,
    *,
    labels: np.ndarray,
    digests: np.ndarray,
    groups: np.ndarray,
    judged: int,
    class_weights: np.ndarray,
    novelty: Novelty | None,
) -> Statistics:
    """From `evidence`, as that version and its checkpoints had it. The other arrays are those of its rows."""
    features = Codes(evidence["codes"][None], evidence["low"], evidence["step"])
    trained_backbone = np.arange(len(labels)) >= judged
    projection = None
    pooled = None
    if totals := evidence["totals"]:
        projection = projection_of(Scaling(evidence["widths"], totals["mean"], totals["factor"]), totals)
        features = Codes.of([projection(features.read(slice(None)))], np.arange(len(labels)))
        pooled = pooled_of(totals, class_weights, task)
        targets = task.encoded(labels, len(class_weights))
        weights = class_weights[labels] if labels.ndim == 1 else np.ones(len(labels))
        pooled.equations.subtract(weighted_rows(features.read(slice(None)), targets, weights), len(labels))
    tuning = Tuning(evidence["weights"], evidence["penalty"])
    rows = features, labels, digests, groups, trained_backbone
    return Statistics(evidence["widths"], tuning, *rows, [], projection, pooled, novelty)


def projection_of(scaling: Scaling, totals: Fields) -> Projection:
    """It was not stored, but drawn from NumPy's generator. A test tells if that ever draws otherwise."""
    width = len(totals["products"]) - 1
    used = np.flatnonzero(scaling.factor)
    generator = np.random.default_rng(0)
    signs = np.zeros(len(scaling.factor), np.int8)
    places = np.zeros(len(scaling.factor), np.int32)
    signs[used] = generator.choice(np.array([-1, 1], np.int8), len(used))
    places[used] = generator.permutation(len(used)) % max(width, 1)
    return Projection(scaling, places, signs, width)


def pooled_of(totals: Fields, class_weights: np.ndarray, task: Task) -> Pooled:
    """The upper triangle of its `squares` was packed."""
    squares = lapack.stpttr(len(totals["products"]), totals["squares"])[0]
    equations = NormalEquations(squares, np.array(totals["products"]), 0.0, int(totals["count"]))
    calibration = Calibration(*totals["calibration"]) if "calibration" in totals else None
    return Pooled(equations, class_weights, np.array(task.units, float), calibration)
