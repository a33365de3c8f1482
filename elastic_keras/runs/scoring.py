"""From a model's outputs on labelled images to its scores, its mistakes and the labels that it doubts."""

import base64
import io
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from elastic_keras.data.examples import Examples
from elastic_keras.data.families import relations
from elastic_keras.data.pixels import in_bytes
from elastic_keras.data.readers.names import as_cell
from elastic_keras.records.scores import Mistake, Scorecard
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.task import Task, Thresholds


@dataclass(frozen=True)
class Doubts:
    """The training images whose labels cross-validation most disagrees with, and the rows of doubts.csv."""

    worst: list[Mistake] = field(default_factory=list)
    table: list[list[object]] = field(default_factory=list)


def scorecard(
    task: Task, names: list[str], thresholds: Thresholds, examples: Examples, logits: np.ndarray
) -> Scorecard:
    """With the images of the worst mistakes."""
    card = task.scorecard(logits, examples.labels, names, thresholds, relations(examples))
    card.mistakes = _worst(task, names, thresholds, examples, logits)
    return card


def doubted(
    names: list[str], trained: Task, thresholds: Thresholds, examples: Examples, left_out: np.ndarray
) -> Doubts:
    """`left_out` has each example's logits, in the units of training, from a head fitted without it."""
    task = trained if trained.method else TASKS[trained.name]
    factor, offset = trained.units
    logits = left_out * factor + offset
    with examples.ledger.lenient():
        worst = _worst(task, names, thresholds, examples, logits)
    are_files = bool(examples.ledger.digests)
    return Doubts(worst, _ranked(task, names, thresholds, examples, logits) if are_files else [])


def _ranked(
    task: Task, names: list[str], thresholds: Thresholds, examples: Examples, logits: np.ndarray
) -> list[list[object]]:
    losses = task.losses(logits, examples.labels)
    given = task.texts(examples.labels, names)
    found = task.texts(_answers(task, logits, thresholds), names)
    rows: list[list[object]] = [
        [Path(examples.names[i]).absolute(), as_cell(given[i]), as_cell(found[i]), f"{losses[i]:.4g}"]
        for i in np.argsort(-losses, kind="stable")
    ]
    return [["path", "label", "predicted", "loss"], *rows]


def _answers(task: Task, logits: np.ndarray, thresholds: Thresholds) -> np.ndarray:
    """Numbers keep only the digits that a model's output has."""
    found = task.answers(logits, thresholds)
    if found.dtype.kind != "f" or task.has_boxes:
        return found
    return np.vectorize(lambda value: float(f"{value:.7g}"), "d")(found)


def _worst(
    task: Task, names: list[str], thresholds: Thresholds, examples: Examples, logits: np.ndarray
) -> list[Mistake]:
    if not len(examples):
        return []
    labels = examples.labels
    answers = _answers(task, logits, thresholds)
    sureness = task.top_probabilities(logits)
    worst = task.worst_mistakes(logits, answers, labels)

    def mistake(index: int, pixels: np.ndarray) -> Mistake:
        label = task.stored(labels[index], names)
        predicted = task.stored(answers[index], names)
        return Mistake(
            file=examples.names[index],
            label=label,
            predicted=predicted,
            label_name=task.in_words(label, names),
            predicted_name=task.in_words(predicted, names),
            probability=None if sureness is None else float(sureness[index]),
            description=task.mistake_in_words(answers[index], labels[index], names),
            thumbnail=_encoded(
                task.thumbnail(Image.fromarray(in_bytes(pixels)), answers[index], labels[index])
            ),
        )

    return [mistake(index, pixels) for [index], [pixels] in examples.batches(worst, 1)]


def _encoded(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=80)
    return base64.b64encode(buffer.getvalue()).decode()
