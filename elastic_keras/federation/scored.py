"""The scores of single photos, as the server collects them from the boards."""

import math
from collections.abc import Iterable

import numpy as np

from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.messages import Scores
from elastic_keras.federation.wire import ANY_FINITE, at_most, checked

JUDGED = 4096  # held-out scores that the server takes, from all the boards together

ScoresByBoard = dict[str, Scores]


def share_of(total: int, photos: Agreement, agreement: Agreement) -> int:
    """The part of a `total`, which bounds what the server holds, that goes to the board with these photos."""
    return math.ceil(total * photos.examples / max(agreement.examples, photos.examples))


def checked_scores(answer: Scores, agreement: Agreement, most: int) -> Scores:
    rows = at_most(answer.logits.size // agreement.outputs, "number of scores", most)
    largest = 1e6 if agreement.task.has_classes else ANY_FINITE
    logits = checked(answer.logits, "scores", (rows, agreement.outputs), largest)
    return Scores(logits.astype(np.float32), agreement.checked_labels(answer.labels, rows))


def joined(scores: ScoresByBoard, boards: Iterable[str] | None = None) -> Scores:
    """In the order of the boards' names, so that it does not matter who answered first."""
    parts = [scores[name] for name in sorted(scores if boards is None else boards)]
    return Scores(
        np.concatenate([part.logits for part in parts]), np.concatenate([part.labels for part in parts])
    )


def paired(new: ScoresByBoard, old: ScoresByBoard) -> tuple[Scores, Scores] | None:
    """Both, for the boards that scored the same photos each time."""
    same = [name for name in new if name in old and np.array_equal(new[name].labels, old[name].labels)]
    if not any(len(new[name].labels) for name in same):
        return None
    return joined(new, same), joined(old, same)
