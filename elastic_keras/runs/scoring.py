"""From a model's outputs on labelled images to a result's scores, its mistakes and doubted labels."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from elastic_keras.common.files import write_table
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.readers.names import as_cell
from elastic_keras.data.targets import texts_of
from elastic_keras.runs.results import DOUBTS, UNTESTED
from elastic_keras.tasks.choice import TASKS
from elastic_keras.tasks.task import Task, Thresholds

_SHOWN, _THUMBNAIL = 24, 112


def scores(
    task: Task, names: list[str], thresholds: Thresholds, examples: Examples, logits: np.ndarray
) -> dict[str, Any]:
    """The result's fields about a test."""
    found = metrics(task, names, thresholds, examples.labels, logits)
    return {**found, "mistakes": _worst(task, thresholds, examples, logits)} if len(examples) else found


def metrics(
    task: Task, names: list[str], thresholds: Thresholds, labels: np.ndarray, logits: np.ndarray
) -> dict[str, Any]:
    """Those of them that need no image."""
    if not len(labels):
        return dict(UNTESTED)
    summary = {**task.summary(logits, labels, thresholds), "loss": task.loss(logits, labels)}
    return {
        **UNTESTED,
        **{f"test_{name}": value for name, value in summary.items()},
        "test_examples": len(labels),
        **task.details(logits, labels, names, thresholds),
    }


def doubts(
    data: Dataset,
    trained: Task,
    thresholds: Thresholds,
    examples: Examples,
    left_out: np.ndarray,
    folder: Path,
) -> list[dict[str, Any]]:
    """The training images whose labels cross-validation most disagrees with. A table lists all of them."""
    task, logits = TASKS[trained.name], left_out * trained.units[0] + trained.units[1]
    if examples.ledger.digests:
        losses = task.losses(logits, examples.labels)
        given, found = (
            texts_of(y, task.name, data.class_names)
            for y in (examples.labels, _answers(task, logits, thresholds))
        )
        rows = [
            [Path(examples.names[i]).absolute(), as_cell(given[i]), as_cell(found[i]), f"{losses[i]:.4g}"]
            for i in np.argsort(-losses, kind="stable")
        ]
        write_table(folder / DOUBTS, [["path", "label", "predicted", "loss"], *rows])
    with examples.ledger.lenient():
        return _worst(task, thresholds, examples, logits)


def _answers(task: Task, logits: np.ndarray, thresholds: Thresholds) -> np.ndarray:
    found = task.answers(logits, thresholds)
    return np.vectorize(lambda value: float(f"{value:.6g}"), "d")(found) if found.dtype.kind == "f" else found


def _worst(
    task: Task, thresholds: Thresholds, examples: Examples, logits: np.ndarray
) -> list[dict[str, Any]]:
    """The wrong answers with the greatest loss."""
    labels, answers = examples.labels, _answers(task, logits, thresholds)
    wrong = np.flatnonzero((answers != labels).reshape(len(labels), labels[:1].size).any(axis=1))
    worst = wrong[np.argsort(-task.losses(logits[wrong], labels[wrong]), kind="stable")[:_SHOWN]]

    def stored(label: np.ndarray) -> Any:
        return np.flatnonzero(label).tolist() if task.name == "multilabel" else label.item()

    return [
        {
            "file": examples.names[index],
            "label": stored(labels[index]),
            "predicted": stored(answers[index]),
            "probability": float(task.probabilities(logits[[index]]).max())
            if task.name == "multiclass"
            else None,
            "thumbnail": _thumbnail(pixels),
        }
        for [index], [pixels] in examples.batches(worst, 1)
    ]


def _thumbnail(pixels: np.ndarray) -> str:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(buffer, "JPEG", quality=80)
    return base64.b64encode(buffer.getvalue()).decode()
