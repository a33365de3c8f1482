"""The part that each image has after an update, so that the score stays about images that were not met.

Related images share their part. Those that are related to a training image are trained on, and those that
are related to a test image are tested on. A test image that the user wants learnt is taught, with all its
relations. The others draw lots, as in a first run.
"""

from dataclasses import dataclass, replace

import numpy as np

from elastic_keras.data.corrections import Corrections, corrected, rows_by_digest
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.families import related
from elastic_keras.data.known import (
    EARLIER,
    ROLES,
    TAUGHT,
    TEST,
    TRAIN,
    VALIDATION,
    KnownImages,
    apart_from,
    at_hand,
    path_of,
    under_lasting_names,
    with_names,
)
from elastic_keras.data.splits import drawn_for_test
from elastic_keras.tasks import TASKS

_NEW = "new"
_DROPPED = "dropped"


@dataclass(frozen=True)
class Revision:
    """The arrays have an entry for each of the `known` images. A new one had no part `before`.

    `is_at_hand` says of an image that is scored whether it can be read. `untested` counts the test images
    that had to be left out, because the model has met them or their relations.
    """

    known: KnownImages
    before: np.ndarray
    is_given: np.ndarray
    is_at_hand: np.ndarray
    corrections: Corrections
    untested: int

    @property
    def is_new(self) -> np.ndarray:
        return self.before == _NEW


def revised(known: KnownImages, data: Dataset, pooled: set[str]) -> Revision:
    """The `data` has the class numbers of the `known` images. The model has `pooled` digests only as sums."""
    given = under_lasting_names(data.whole())
    splits = np.array([split for split, part in data.splits.items() for _ in range(len(part))], ROLES.dtype)
    corrections = corrected(known, given, TASKS[data.task], pooled)
    known = corrections.known
    has_part = known.roles != EARLIER
    old_digests = np.array(known.examples.digests, str)
    given_digests = np.array(given.digests, str)
    is_new = ~np.isin(given_digests, [*old_digests[has_part], *pooled])
    examples = _joined(known.examples, given, is_new, data)

    def of_old(chosen: np.ndarray) -> np.ndarray:
        return np.concatenate([chosen, np.zeros(is_new.sum(), bool)])

    before = np.concatenate([known.roles, np.full(is_new.sum(), _NEW)])
    is_given = (before == _NEW) | of_old(has_part & np.isin(old_digests, given_digests))
    is_given_to_train = of_old(np.isin(old_digests, given_digests[splits == TRAIN]))
    wishes = np.concatenate([known.roles, splits[is_new]])
    if not data.test:
        wishes[(before == _NEW) & (wishes == TRAIN) & ~_is_meant_to_mend(examples, before, data)] = _NEW
    wishes[is_given_to_train & (before == VALIDATION)] = TRAIN
    is_picked = of_old(_picked(known, given, corrections)) | bool(data.test)
    wishes[is_given_to_train & (before == TEST) & is_picked] = TAUGHT

    roles = _placed(examples, before, wishes)
    roles[is_given_to_train & (roles == _DROPPED)] = TRAIN
    is_at_hand = is_given.copy()
    is_elsewhere = np.isin(roles, [TEST, TAUGHT]) & ~is_given
    is_at_hand[is_elsewhere] = at_hand(examples.where(is_elsewhere))
    roles[(roles == TAUGHT) & (before == TEST) & ~is_at_hand] = TEST

    was_met = np.isin(before, [TRAIN, VALIDATION, TAUGHT]) & (roles != TAUGHT)
    is_misplaced = np.isin(given_digests[splits == TEST], np.array(examples.digests, str)[was_met])
    is_back = (roles == EARLIER) & of_old(np.isin(old_digests, given_digests[is_new & (splits != TEST)]))
    is_unreadable = np.array([name in examples.ledger.skipped for name in examples.names], bool)
    kept = (roles != _DROPPED) & ~is_back & ~is_unreadable
    return Revision(
        replace(known, examples=examples, roles=roles).where(kept),
        before[kept],
        is_given[kept],
        is_at_hand[kept],
        corrections,
        untested=int((roles == _DROPPED).sum() + is_misplaced.sum()),
    )


def _is_meant_to_mend(examples: Examples, before: np.ndarray, data: Dataset) -> np.ndarray:
    """New good parts are often false alarms, so none is set aside where there are test images already."""
    if data.normal is None or TEST not in before:
        return np.zeros(len(examples), bool)
    return examples.labels == data.class_names.index(data.normal)


def _joined(old: Examples, given: Examples, is_new: np.ndarray, data: Dataset) -> Examples:
    """The old images and then the new. An old one that is given again is read from its new place."""
    places = rows_by_digest(given.digests)
    moved = apart_from(old, given)
    names = list(moved.names)
    loaders = list(moved.loaders)
    for row, digest in enumerate(old.digests):
        if digest in places:
            place = next((p for p in places[digest] if given.names[p] == old.names[row]), places[digest][0])
            if path_of(given, place) or not path_of(moved, row):
                names[row] = given.names[place]
                loaders[row] = given.loaders[place]
    examples = with_names(moved, names, loaders) + given.where(is_new)
    ledger = examples.ledger
    ledger.adopt(given.ledger)
    ledger.groups.update(given.ledger.groups)
    for name in set(given.names) - set(ledger.looks):
        ledger.families.pop(name, None)
    ledger.skipped = data.train.ledger.skipped
    ledger.total = data.train.ledger.total
    ledger.is_strict = True
    return examples


def _picked(known: KnownImages, given: Examples, corrections: Corrections) -> np.ndarray:
    """Which known images were singled out, and have not just come along with the whole collection again."""
    digests = known.examples.digests
    if not corrections.is_collection:
        return np.ones(len(digests), bool)
    places = set(known.examples.names)
    elsewhere = {
        digest for name, digest in zip(given.names, given.digests, strict=True) if name not in places
    }
    again = set(digests) & set(given.digests)
    has_stayed = 2 * len(again & elsewhere) < len(again)
    picked = corrections.corrected | (elsewhere if has_stayed else set())
    return np.array([digest in picked for digest in digests], bool)


def _placed(examples: Examples, before: np.ndarray, wishes: np.ndarray) -> np.ndarray:
    """Each image's part. Its wish is the part that it had, or that the data gives it, if any."""
    groups = related(examples)

    def related_to(chosen: np.ndarray) -> np.ndarray:
        return np.isin(groups, groups[chosen])

    is_met = related_to(np.isin(before, [TRAIN, VALIDATION, EARLIER]))
    is_tested = related_to(wishes == TEST) & ~is_met
    is_trained = related_to(wishes == TRAIN)
    roles = wishes.copy()
    roles[is_met & np.isin(wishes, [_NEW, TAUGHT])] = TRAIN
    roles[is_met & (wishes == TEST)] = _DROPPED
    roles[is_tested] = TEST
    roles[(related_to(wishes == TAUGHT) & ~is_met) | (is_tested & is_trained)] = TAUGHT
    roles[(roles == _NEW) & related_to(np.isin(wishes, [TRAIN, VALIDATION]))] = TRAIN

    counted = ~np.isin(roles, [EARLIER, _DROPPED])
    free = roles[counted] == _NEW
    tested = np.isin(roles[counted], [TEST, TAUGHT])
    drawn = drawn_for_test(examples.where(counted), groups[counted], free, tested)
    roles[np.flatnonzero(counted)[drawn]] = TEST
    roles[roles == _NEW] = TRAIN
    return roles
