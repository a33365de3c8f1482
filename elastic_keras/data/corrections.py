"""What an update's data says about the images that the earlier run knows already."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from elastic_keras.data.examples import Examples
from elastic_keras.data.known import EARLIER, TRAIN, VALIDATION, KnownImages
from elastic_keras.tasks.detection.boxes import equally_long
from elastic_keras.tasks.task import Task


@dataclass
class Corrections:
    """`known` has the labels as they are now. The sets hold digests.

    The data `is_collection` if it is mostly training images that are given again as they were, and so is not
    a choice of images to put right. An `outdated` label is one that an earlier correction has replaced. An
    image that is `fixed` lies in sums, which cannot be taken apart.
    """

    known: KnownImages
    is_collection: bool
    corrected: set[str] = field(default_factory=set)
    completed: set[str] = field(default_factory=set)
    outdated: set[str] = field(default_factory=set)
    ambiguous: set[str] = field(default_factory=set)
    fixed: set[str] = field(default_factory=set)


def rows_by_digest(digests: list[str], chosen: np.ndarray | None = None) -> dict[str, list[int]]:
    rows = defaultdict(list)
    for row, digest in enumerate(digests):
        if chosen is None or chosen[row]:
            rows[digest].append(row)
    return dict(rows)


def corrected(known: KnownImages, given: Examples, task: Task, pooled: set[str]) -> Corrections:
    """The `given` labels replace the known ones, wherever they state anything. `pooled` digests are fixed."""
    earlier = [label[None] for _, label in known.replaced]
    labels, given_labels, *earlier = equally_long([known.examples.labels.copy(), given.labels, *earlier])
    replaced = [(digest, label) for (digest, _), [label] in zip(known.replaced, earlier, strict=True)]
    known_rows = rows_by_digest(known.examples.digests, known.roles != EARLIER)
    offers = {
        digest: given_labels[rows]
        for digest, rows in rows_by_digest(given.digests).items()
        if digest in known_rows
    }
    agreeing = sum(
        known.roles[known_rows[digest][0]] in (TRAIN, VALIDATION)
        and not _contradict(task, offered, labels[known_rows[digest][0]]).all()
        for digest, offered in offers.items()
    )
    formerly = defaultdict(list)
    for digest, label in replaced:
        formerly[digest].append(label)

    found = Corrections(known, is_collection=2 * agreeing > len(offers))
    for digest, offered in offers.items():
        rows = known_rows[digest]
        if len(offered) > 1:
            offered = np.unique(offered, axis=0)
        if digest in formerly and (found.is_collection or len(offered) > 1):
            is_outdated = _agree(task, offered, formerly[digest]) & ~_agree(task, offered, labels[rows])
            if is_outdated.all():
                found.outdated.add(digest)
            offered = offered[~is_outdated]
        if len(offered) > 1:  # a copy was put where it belongs, and the original was left
            offered = offered[~_agree(task, offered, labels[rows])]
        if len(offered) > 1:
            found.ambiguous.add(digest)
        if len(offered) != 1:
            continue
        is_wrong = _contradict(task, labels[rows], offered[0])
        merged = np.where(_stated(task, offered), offered, labels[rows])
        if not is_wrong.any() and np.array_equal(_stated(task, merged), _stated(task, labels[rows])):
            continue
        if digest in pooled:
            found.fixed.add(digest)
            continue
        (found.corrected if is_wrong.any() else found.completed).add(digest)
        replaced += [(digest, label) for label in labels[rows][is_wrong]]
        labels[rows] = merged
    found.known = replace(known, examples=replace(known.examples, labels=labels), replaced=replaced)
    return found


def _stated(task: Task, labels: np.ndarray) -> np.ndarray:
    known = task.known(labels)
    return np.ones(labels.shape, bool) if known is None else known


def _contradict(task: Task, labels: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Which of the labels differ from the `other` in something that both state."""
    other = np.asarray(other)[None]
    differ = np.abs(labels - other) > 1e-9 * np.abs(other)
    return (differ & _stated(task, labels) & _stated(task, other)).reshape(len(labels), -1).any(axis=1)


def _agree(task: Task, labels: np.ndarray, others: np.ndarray | list[np.ndarray]) -> np.ndarray:
    """Which of the labels agree with one of the `others`."""
    return ~np.all([_contradict(task, labels, other) for other in others], axis=0)
