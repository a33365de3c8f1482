"""From a model's outputs on labelled images to its scores, its mistakes and the labels that it doubts."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from elastic_keras.data.examples import Examples
from elastic_keras.data.families import relations
from elastic_keras.data.fault_masks import fault_masks
from elastic_keras.data.pixels import in_bytes
from elastic_keras.data.readers.names import as_cell
from elastic_keras.records.scores import Mistake, Scorecard
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.heat import Heat
from elastic_keras.tasks.task import Task, Thresholds


@dataclass(frozen=True)
class Doubts:
    """The training images whose labels cross-validation most disagrees with, and the rows of doubts.csv."""

    worst: list[Mistake] = field(default_factory=list)
    table: list[list[object]] = field(default_factory=list)


def scorecard(
    task: Task,
    names: list[str],
    thresholds: Thresholds,
    examples: Examples,
    logits: np.ndarray,
    maps: Mapping[int, Heat] | None = None,
) -> Scorecard:
    """With the images of the worst mistakes. `maps` has the model's heat maps, by the examples' indices."""
    card = task.scorecard(logits, examples.labels, names, thresholds, relations(examples))
    if maps:
        card.metrics |= task.map_scores(maps, examples.labels, partial(fault_masks, examples))
    if len(examples):
        worst = task.worst_mistakes(logits, _answers(task, logits, thresholds), examples.labels)
        card.mistakes = _shown(task, names, thresholds, examples, logits, worst, maps or {})
    return card


def doubted(
    names: list[str],
    trained: Task,
    thresholds: Thresholds,
    examples: Examples,
    left_out: np.ndarray,
    set_aside: Sequence[str] = (),
) -> Doubts:
    """`left_out` has each example's logits, in the units of training, from a head fitted without it.

    Training has itself doubted the images whose digests are `set_aside`.
    """
    if not len(examples):
        return Doubts()
    task = trained if trained.method else TASKS[trained.name]
    factor, offset = trained.units
    logits = left_out * factor + offset
    is_set_aside = np.isin(examples.digests, set_aside) if set_aside else np.zeros(len(examples), bool)
    worst = task.worst_doubts(logits, _answers(task, logits, thresholds), examples.labels, is_set_aside)
    with examples.ledger.lenient():
        shown = _shown(task, names, thresholds, examples, logits, worst, {})
    are_files = bool(examples.ledger.digests)
    return Doubts(shown, _ranked(task, names, thresholds, examples, logits) if are_files else [])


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


def _shown(
    task: Task,
    names: list[str],
    thresholds: Thresholds,
    examples: Examples,
    logits: np.ndarray,
    worst: np.ndarray,
    maps: Mapping[int, Heat],
) -> list[Mistake]:
    labels = examples.labels
    answers = _answers(task, logits, thresholds)
    sureness = task.top_probabilities(logits)

    def mistake(index: int, pixels: np.ndarray) -> Mistake:
        label = task.stored(labels[index], names)
        predicted = task.stored(answers[index], names)
        answer = task.answer(logits[index], names, thresholds, top=1)
        thumbnail = task.thumbnail(Image.fromarray(in_bytes(pixels)), answers[index], labels[index])
        if index in maps:
            thumbnail = task.marked(thumbnail, answer, maps[index], names, thresholds)
        return Mistake(
            file=examples.names[index],
            label=label,
            predicted=predicted,
            label_name=task.in_words(label, names),
            predicted_name=task.in_words(predicted, names),
            probability=None if sureness is None else float(sureness[index]),
            fault_score=answer.fault_score,
            description=task.mistake_in_words(answers[index], labels[index], names),
            thumbnail=_encoded(thumbnail),
        )

    return [mistake(index, pixels) for [index], [pixels] in examples.batches(worst, 1)]


def _encoded(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=80)
    return base64.b64encode(buffer.getvalue()).decode()
