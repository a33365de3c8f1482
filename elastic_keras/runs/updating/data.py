"""What an update is to learn from and be tested on, given the earlier run and the user's data and wishes."""

from dataclasses import dataclass, replace

import numpy as np

from elastic_keras.common import console
from elastic_keras.data import classes
from elastic_keras.data.classes import REMOVED, ClassChanges
from elastic_keras.data.corrections import rows_by_digest
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.known import (
    EARLIER,
    TAUGHT,
    TEST,
    TRAIN,
    VALIDATION,
    KnownImages,
    by_digest,
    roles_like,
)
from elastic_keras.data.readers.entry import restore
from elastic_keras.data.revision import Revision, revised
from elastic_keras.data.survey import TINY_CLASS, warn_of_duplicates
from elastic_keras.errors import ElasticError, some, warn
from elastic_keras.heads.statistics import Statistics
from elastic_keras.runs.data import numbered_for
from elastic_keras.runs.images import known_images
from elastic_keras.runs.results import Run
from elastic_keras.runs.sample import read_sample
from elastic_keras.tasks import TASKS


@dataclass(frozen=True)
class UpdateData:
    """`fates` has the new name of each of the parent's classes, and `given` is the user's data, renumbered.

    `training` has the indices of the known images to train on. The first have the `rows` of the parent's
    statistics, and the others have to be read.
    """

    names: list[str]
    fates: list[str]
    given: Dataset
    revision: Revision
    training: np.ndarray
    rows: np.ndarray

    @property
    def known(self) -> KnownImages:
        return self.revision.known

    @property
    def train(self) -> Examples:
        return self.known.examples.subset(self.training)

    def without_unreadable_news(self, known: KnownImages) -> KnownImages:
        """`known` is a later state of its own images. An old one stays, even if it can no longer be read."""
        examples = known.examples
        is_readable = np.array([name not in examples.ledger.skipped for name in examples.names], bool)
        return known.where(is_readable | ~self.revision.is_new)


def update_data(parent: Run, stored: Statistics, given: Dataset | None, changes: ClassChanges) -> UpdateData:
    known = _with_rows(known_images(parent), stored)
    with_rows = stored.digests.tolist()
    pooled = {*known.having(TRAIN, EARLIER).digests} - set(with_rows) if stored.pooled else set()
    return revised_data(parent, known, with_rows, pooled, given, changes)


def revised_data(
    parent: Run,
    known: KnownImages,
    with_rows: list[str],
    pooled: set[str],
    given: Dataset | None,
    changes: ClassChanges,
    needs_news: bool = True,
    settled: frozenset[str] = frozenset(),
) -> UpdateData:
    """The parent has a row of features for the digests `with_rows`, and only sums of the `pooled` ones.

    The `settled` ones are read again only if their labels are corrected.
    """
    result = parent.result
    old_names = result.class_names
    restore(known.examples.names)
    if given is None:
        given = Dataset(
            old_names, known.examples.where([]), None, None, task=result.task, normal=result.normal
        )
    names = fates = old_names
    if TASKS[given.task].has_classes:
        given, fates, known = _with_classes(given, known, old_names, changes)
        names = given.class_names
    elif changes:
        raise ElasticError(
            f"{parent.folder} gives a number, so it has no classes to remove, rename or merge."
        )
    else:
        given = numbered_for(given, names)

    revision = revised(known, given, pooled)
    training, rows = _training(revision, with_rows, pooled | (settled - revision.corrections.corrected))
    found = UpdateData(names, fates, given, revision, training, rows)
    if needs_news and fates == old_names and not _has_news(found, known):
        raise _nothing_to_learn(parent, found)
    _tell(parent, found)
    return found


def sample_of(parent: Run, data: UpdateData) -> Examples | None:
    """A run that was made from arrays hands its sample on, and the new images join it."""
    earlier = read_sample(parent)
    if earlier is None:
        return None
    kept = numbered_for(Dataset(data.fates, earlier, None, None, task=data.given.task), data.names)
    return kept.train + data.given.train.without_unreadable()


def _with_rows(known: KnownImages, stored: Statistics) -> KnownImages:
    """What a run of an earlier release has lost of its training images is still in the rows of its head."""
    if (known.roles == EARLIER).all():
        blank = np.zeros((len(known.roles), *stored.labels.shape[1:]), stored.labels.dtype)
        known = replace(known, examples=replace(known.examples, labels=blank))
    rows = rows_by_digest(stored.digests.tolist())
    lost = by_digest(set(rows) - set(known.having(TRAIN, VALIDATION, TAUGHT).digests))
    lost = replace(lost, labels=stored.labels[[rows[digest][0] for digest in lost.digests]])
    known = known.where((known.roles != EARLIER) | ~np.isin(known.examples.digests, stored.digests))
    examples = known.examples + lost
    examples.ledger.adopt(lost.ledger)
    roles = np.concatenate([known.roles, roles_like(TRAIN, len(lost))])
    for index, (name, digest) in enumerate(zip(examples.names, examples.digests, strict=True)):
        if roles[index] == TRAIN and len(rows.get(digest, ())) == 1:
            [row] = rows[digest]
            examples.labels[index] = stored.labels[row]
            if stored.groups[row]:
                examples.ledger.groups.setdefault(name, str(stored.groups[row]))
    return replace(known, examples=examples, roles=roles)


def _with_classes(
    given: Dataset, known: KnownImages, old_names: list[str], changes: ClassChanges
) -> tuple[Dataset, list[str], KnownImages]:
    """The data and the known images in the new run's classes, and what becomes of each old class."""
    task = TASKS[given.task]
    given = replace(given, class_names=known.present_names(given.class_names, old_names))
    if task.has_good_class:  # any kind of fault can be tested, whether it is trained on or not
        brought = sorted(set(given.class_names) - set(old_names))
    else:
        brought = _brought(given, known, old_names)
    everything = [*old_names, *brought]
    all_fates = changes.fates(everything)
    fates = all_fates[: len(old_names)]
    names = classes.remaining(everything, all_fates)
    if len(names) < (2 if task.is_one_class and not task.has_good_class else 1):
        raise ElasticError(f"That would leave the model {len(names)} class(es). Remove or merge fewer.")
    _tell_of_classes(everything, all_fates, old_names)

    fate_of = dict(zip(everything, all_fates, strict=True))
    normal = None if given.normal is None else fate_of[given.normal]
    if normal is not None and (normal == REMOVED or all_fates.count(normal) > 1):
        raise ElasticError(
            f"'{given.normal}' is the good class, so it can be renamed, but not removed or merged."
        )
    given = replace(
        given, class_names=[fate_of.get(name, REMOVED) for name in given.class_names], normal=normal
    )
    given = numbered_for(given, names)
    counts = dict(zip(names, given.counts(given.train), strict=True))
    tiny = [name for name in names if name not in fates and counts[name] < TINY_CLASS]
    if tiny and not task.has_good_class:
        warn(f"{some(tiny)} has fewer than {TINY_CLASS} training images, too few to learn or to score.")

    labels = task.renumbered(known.examples.labels, fates, names)
    is_gone = ~task.has_output(labels) & (known.roles != EARLIER)
    is_forgotten = is_gone & np.isin(known.roles, [TEST, TAUGHT])
    roles = np.where(is_gone, EARLIER, known.roles)
    labels[roles == EARLIER] = 0
    renumbered = [(digest, task.renumbered(label[None], fates, names)) for digest, label in known.replaced]
    known = replace(
        known,
        examples=replace(known.examples, labels=labels),
        roles=roles,
        replaced=[(digest, label[0]) for digest, label in renumbered if task.has_output(label)[0]],
        renamed=classes.former_names(known.renamed, everything, all_fates),
        forgotten=sorted({*known.forgotten, *known.examples.where(is_forgotten).digests}),
    )
    return given, fates, known.where(~is_forgotten)


def _brought(given: Dataset, known: KnownImages, old_names: list[str]) -> list[str]:
    """The new classes. One that was removed comes back only with photos that the run has never had."""

    def shown_by(examples: Examples) -> set[str]:
        return {name for name, count in zip(given.class_names, given.counts(examples), strict=True) if count}

    had = {*known.examples.digests, *known.forgotten}
    unseen = given.train.where([digest not in had for digest in given.train.digests])
    learnable = shown_by(given.train) - set(old_names)
    if removed := (learnable & set(known.renamed)) - shown_by(unseen):
        console.say(console.printable(f"Left out {some(sorted(removed))}, which an earlier update removed."))
    if untrained := sorted(set(given.class_names) - set(old_names) - learnable):
        warn(f"{some(untrained)} has no training images, so it cannot be learnt, and is not tested.")
    return sorted(learnable - removed)


def _tell_of_classes(names: list[str], fates: list[str], old_names: list[str]) -> None:
    for name, fate in zip(names, fates, strict=True):
        if fate == REMOVED:
            console.say(console.printable(f"Removed the class {name}."))
        elif fate != name:
            change = "Merged {} into {}." if fates.count(fate) > 1 else "Renamed {} to {}."
            console.say(console.printable(change.format(name, fate)))
    if added := sorted(set(fates[len(old_names) :]) - {*fates[: len(old_names)], REMOVED}):
        console.say(console.printable(f"New classes: {some(added, 8)}."))


def _training(revision: Revision, with_rows: list[str], pooled: set[str]) -> tuple[np.ndarray, np.ndarray]:
    """An old training image without a row lies in sums. Or time ran out, and it is read if it is given."""
    known = revision.known
    is_trained = np.isin(known.roles, [TRAIN, TAUGHT])
    free_rows = rows_by_digest(with_rows)
    row_of = {}
    for index, digest in enumerate(known.examples.digests):
        if is_trained[index] and free_rows.get(digest):
            row_of[index] = free_rows[digest].pop(0)
    with_row = sorted(row_of, key=row_of.__getitem__)
    is_unread = is_trained & revision.is_at_hand
    is_unread[with_row] = False
    is_unread &= ~np.isin(known.examples.digests, list(pooled))
    training = np.array([*with_row, *np.flatnonzero(is_unread)], int)
    return training, np.array([row_of[index] for index in with_row], int)


def _has_news(data: UpdateData, before: KnownImages) -> bool:
    revision = data.revision
    corrections = revision.corrections
    is_changed = revision.before != data.known.roles
    is_regrouped = _groups(data.known.examples) - _groups(before.examples)
    has_unread = len(data.training) > len(data.rows)
    return bool(
        is_changed.any() or is_regrouped or has_unread or corrections.corrected or corrections.completed
    )


def _groups(examples: Examples) -> set[tuple[str, str]]:
    groups = examples.ledger.groups
    pairs = zip(examples.digests, examples.names, strict=True)
    return {(digest, groups[name]) for digest, name in pairs if name in groups}


def _nothing_to_learn(parent: Run, data: UpdateData) -> ElasticError:
    if unheeded := _unheeded(parent, data):
        return ElasticError(" ".join(["This update would change nothing.", *unheeded]))
    if not data.given.splits:
        return ElasticError(
            "The data has no labelled image of a class that the model is to know. Give it some."
        )
    tested = (data.revision.is_given & (data.known.roles == TEST)).sum()
    if tested:
        return ElasticError(
            f"{parent.folder} has seen all of these photos already, {tested} of them as test images. Give it "
            "new ones. To have it learn some test images, give those on their own."
        )
    return ElasticError(f"{parent.folder} has seen all of these photos already. Give it new ones.")


def _unheeded(parent: Run, data: UpdateData) -> list[str]:
    """A sentence for each kind of thing that the data says in vain."""
    corrections = data.revision.corrections
    given = data.given.whole()

    def files(digests: set[str]) -> str:
        names = [name for name, digest in zip(given.names, given.digests, strict=True) if digest in digests]
        return f"{len(digests)} photo(s), such as {some(names, 2)},"

    sentences = []
    if corrections.outdated:
        sentences.append(
            f"{files(corrections.outdated)} have a label that an earlier update corrected, and stay "
            "corrected. To change them back, give them on their own."
        )
    if corrections.ambiguous:
        sentences.append(f"{files(corrections.ambiguous)} are given under several labels. Keep one of each.")
    if corrections.fixed:
        sentences.append(
            f"The labels of {files(corrections.fixed)} cannot be changed, since {parent.folder} keeps only "
            "sums of them. To correct them, train on all the photos again."
        )
    if data.revision.untested:
        sentences.append(
            f"Left {data.revision.untested} image(s) out of the test split, because the model has met them, "
            "their near-copies or their group."
        )
    return sentences


def _tell(parent: Run, data: UpdateData) -> None:
    revision = data.revision
    roles = data.known.roles
    is_new = revision.is_new
    was_taught_now = (roles == TAUGHT) & (revision.before != TAUGHT)
    corrections = revision.corrections
    lines = {
        "{} photo(s) are known already.": (revision.is_given & ~is_new).sum(),
        "{} of those have another label now, which replaces the old one.": len(corrections.corrected),
        "{} of those have labels now that were unknown.": len(corrections.completed),
        "{} new photo(s) are trained on.": (is_new & (roles == TRAIN)).sum(),
        "{} new photo(s) join the test images.": (is_new & (roles == TEST)).sum(),
        "{} test image(s) are taught. Each is scored by a prediction made without it and its group.": (
            was_taught_now.sum()
        ),
    }
    for line, count in lines.items():
        if count:
            console.say(line.format(count))
    new = data.known.examples.where(is_new)
    warn_of_duplicates(Dataset(data.names, new, None, None, task=data.given.task))
    for sentence in _unheeded(parent, data):
        warn(sentence)
    if is_new.any() and (roles[is_new] == TEST).all() and not was_taught_now.any() and len(data.given.train):
        warn(
            "All the new photos resemble test images or share their group, so they are tested on, and the "
            "model learns nothing from them. To have it learn them, give those test images too."
        )
