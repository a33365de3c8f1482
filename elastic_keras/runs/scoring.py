"""From a model's outputs on labelled images to its scores, its mistakes and the labels that it doubts."""

import base64
import io
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from elastic_keras.common.files import write_table
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.readers.names import as_cell
from elastic_keras.records.scores import Mistake, Scorecard
from elastic_keras.runs.results import DOUBTS
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.task import Task, Thresholds

_SHOWN = 24
_THUMBNAIL = 112


def scorecard(
    task: Task, names: list[str], thresholds: Thresholds, examples: Examples, logits: np.ndarray
) -> Scorecard:
    """With the images of the worst mistakes."""
    card = task.scorecard(logits, examples.labels, names, thresholds)
    card.mistakes = _worst(task, names, thresholds, examples, logits)
    return card


def scores(
    task: Task, names: list[str], thresholds: Thresholds, examples: Examples, logits: np.ndarray
) -> dict[str, Any]:
    return scorecard(task, names, thresholds, examples, logits).as_fields()


def metrics(
    task: Task, names: list[str], thresholds: Thresholds, labels: np.ndarray, logits: np.ndarray
) -> dict[str, Any]:
    return task.scorecard(logits, labels, names, thresholds).as_fields()


def doubts(data: Dataset, *others: Any) -> list[dict[str, Any]]:
    return msgspec.to_builtins(doubted(data.class_names, *others))


def doubted(
    names: list[str],
    trained: Task,
    thresholds: Thresholds,
    examples: Examples,
    left_out: np.ndarray,
    folder: Path,
) -> list[Mistake]:
    """The training images whose labels cross-validation most disagrees with. A table lists all of them."""
    task = TASKS[trained.name]
    factor, offset = trained.units
    logits = left_out * factor + offset
    if examples.ledger.digests:
        _write_doubts(task, names, thresholds, examples, logits, folder / DOUBTS)
    with examples.ledger.lenient():
        return _worst(task, names, thresholds, examples, logits)


def _write_doubts(
    task: Task, names: list[str], thresholds: Thresholds, examples: Examples, logits: np.ndarray, path: Path
) -> None:
    losses = task.losses(logits, examples.labels)
    given = task.texts(examples.labels, names)
    found = task.texts(_answers(task, logits, thresholds), names)
    rows = [
        [Path(examples.names[i]).absolute(), as_cell(given[i]), as_cell(found[i]), f"{losses[i]:.4g}"]
        for i in np.argsort(-losses, kind="stable")
    ]
    write_table(path, [["path", "label", "predicted", "loss"], *rows])


def _answers(task: Task, logits: np.ndarray, thresholds: Thresholds) -> np.ndarray:
    """Numbers keep only the digits that a model's output has."""
    found = task.answers(logits, thresholds)
    if found.dtype.kind != "f":
        return found
    return np.vectorize(lambda value: float(f"{value:.7g}"), "d")(found)


def _worst(
    task: Task, names: list[str], thresholds: Thresholds, examples: Examples, logits: np.ndarray
) -> list[Mistake]:
    """The wrong answers with the greatest loss."""
    if not len(examples):
        return []
    labels = examples.labels
    answers = _answers(task, logits, thresholds)
    sureness = task.top_probabilities(logits)
    wrong = np.flatnonzero(task.are_wrong(answers, labels))
    worst = wrong[np.argsort(-task.losses(logits, labels)[wrong], kind="stable")[:_SHOWN]]
    return [
        Mistake(
            file=examples.names[index],
            label=task.stored(labels[index], names),
            predicted=task.stored(answers[index], names),
            probability=None if sureness is None else float(sureness[index]),
            thumbnail=_thumbnail(pixels),
        )
        for [index], [pixels] in examples.batches(worst, 1)
    ]


def _thumbnail(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=80)
    return base64.b64encode(buffer.getvalue()).decode()
