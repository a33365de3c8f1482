"""The scores of single photos, as the server collects them from the boards."""

import math
import zlib

import numpy as np

from elastic_keras.federation.agreement import MOST_EXAMPLES, Agreement
from elastic_keras.federation.messages import Scores
from elastic_keras.federation.wire import ANY_FINITE, Refusal, at_most, checked
from elastic_keras.heads.head import HeldOut
from elastic_keras.tasks.detection.boxes import equally_long

JUDGED = 4096  # held-out scores that the server takes, from all the boards together

ScoresByBoard = dict[str, Scores]


def share_of(total: int, photos: Agreement, agreement: Agreement) -> int:
    """The part of a `total`, which bounds what the server holds, that goes to the board with these photos."""
    return math.ceil(total * photos.examples / max(agreement.examples, photos.examples))


def checked_scores(
    answer: Scores, agreement: Agreement, most: int, row_shape: tuple[int, ...] | None = None
) -> Scores:
    """By default a photo has one logit for each output."""
    row_shape = row_shape or (agreement.outputs,)
    rows = at_most(answer.logits.size // math.prod(row_shape), "number of scores", most)
    largest = 1e6 if agreement.task.has_classes else ANY_FINITE
    logits = checked(answer.logits, "scores", (rows, *row_shape), largest)
    if agreement.task.has_boxes and not ((logits >= 0) & (logits <= [agreement.outputs - 1, *[1] * 5])).all():
        raise Refusal("its finds have other classes than the agreed ones, or lie outside their images")
    groups = np.arange(rows) if answer.groups is None else answer.groups
    return Scores(
        logits.astype(np.float32),
        agreement.checked_labels(answer.labels, rows),
        groups=checked(groups, "groups", (rows,), MOST_EXAMPLES),
    )


def joined(scores: ScoresByBoard) -> HeldOut:
    """In the order of the boards' names, so that it does not matter who answered first.

    A photo is named by its board, its place there and all that board's labels. So two sets of scores are
    paired only where a board has scored the same photos for both.
    """
    boards = sorted(scores)
    names = []
    for board in boards:
        labels = scores[board].labels
        prefix = f"{board} {zlib.crc32(labels.tobytes())}"
        names += [f"{prefix} {place}" for place in range(len(labels))]
    logits = np.concatenate([scores[board].logits for board in boards])
    all_labels = np.concatenate(equally_long([scores[board].labels for board in boards]))
    return HeldOut(np.array(names, str), logits, all_labels)


def groups_of(scores: ScoresByBoard) -> np.ndarray:
    """A number for each of the `joined` photos, which it shares with related ones on its board."""
    names = []
    for board, each in sorted(scores.items()):
        groups = range(len(each.labels)) if each.groups is None else each.groups
        names += [f"{board} {group}" for group in groups]
    return np.unique(names, return_inverse=True)[1]
