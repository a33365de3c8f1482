"""Which images must stay together: a stated group, identical files, and a family of near-duplicates."""

import re
from collections import Counter
from pathlib import PurePath

import numpy as np

from elastic_keras.common.links import joined
from elastic_keras.data.examples import Examples
from elastic_keras.data.likeness import near_duplicates, pairs_sharing
from elastic_keras.errors import some, warn
from elastic_keras.heads.linear import one_thread

SMALLEST_SPLITTABLE = 4
_AUGMENTED_NAME = re.compile(r"(.+_\w{3,4})\.rf\.[0-9a-f]{16,}\.\w+")  # as Roboflow names a photo's copies


def find_families(
    examples: Examples, tolerance: float = 1.0, *, for_split: bool = False, with_bursts: bool = True
) -> None:
    """Put each image into a family in the ledger. Only those that have none yet cost any work.

    A new family that is most of a class could not be held out, so `for_split` it is broken up.
    """
    ledger = examples.ledger
    names = examples.names
    is_settled = np.array([name in ledger.families for name in names], bool)
    if is_settled.all():
        return
    with one_thread():
        alike = near_duplicates(examples, tolerance, with_bursts)
    links = np.concatenate([pairs_sharing(map(_original, names)), alike])
    families = joined(len(names), links, pairs_sharing(map(ledger.families.get, names)))
    if for_split:
        inseparable = _dominant(families, examples.strata) & ~np.isin(families, families[is_settled])
        if inseparable.any():
            warn(
                f"{inseparable.sum()} images, such as {names[int(inseparable.argmax())]}, look alike and "
                "make up most of a class, so they cannot be kept in one split. Scores may flatter. Add "
                "varied images, or give a test split from another occasion."
            )
        families = _broken_up(families, inseparable)
    first_digests: dict[int, str] = {}
    for name, family, digest in zip(names, families.tolist(), examples.digests, strict=True):
        ledger.families[name] = first_digests.setdefault(family, digest)


def relations(examples: Examples) -> np.ndarray:
    """A number for each example, shared with all that the ledger ties it to. This decodes nothing."""
    ledger = examples.ledger
    return _tied(examples, ledger.groups, ledger.families, ledger.digests)


def related(examples: Examples) -> np.ndarray:
    """The `relations`, once near-duplicates have been looked for."""
    find_families(examples, for_split=True)
    return relations(examples)


def group_numbers(examples: Examples) -> np.ndarray | None:
    """What cross-validation leaves out whole: the `relations` that a class can spare, if any are known."""
    ledger = examples.ledger
    if not ledger.groups and not ledger.families:
        return None
    groups = relations(examples)
    too_large = _dominant(groups, examples.strata)
    if too_large.any():
        stated = {ledger.groups.get(name, "") for name in examples.where(too_large).names} - {""}
        if stated:
            warn(
                f"The group(s) {some(sorted(stated))} hold over half of a class's training images, so "
                "cross-validation has to divide them, which flatters the estimated accuracy. Add images of "
                "other groups."
            )
        families = _tied(examples, ledger.families, ledger.digests)
        families = _broken_up(families, _dominant(families, examples.strata))
        groups = np.where(too_large, len(groups) + families, groups)
    distinct, numbers = np.unique(groups, return_inverse=True)
    return numbers if ledger.groups or len(distinct) < len(groups) else None


def _tied(examples: Examples, *ties: dict[str, str]) -> np.ndarray:
    return joined(len(examples), *(pairs_sharing(map(tie.get, examples.names)) for tie in ties))


def _broken_up(groups: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return np.where(chosen, len(groups) + np.arange(len(groups)), groups)


def _original(name: str) -> str | None:
    found = _AUGMENTED_NAME.fullmatch(PurePath(name).name)
    return found[1] if found else None


def _dominant(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which examples are in a group that holds over half of a class, and so cannot be held out."""
    sizes = np.bincount(labels)
    counts = Counter(zip(groups.tolist(), labels.tolist(), strict=True))
    large = [group for (group, label), n in counts.items() if 2 * n > sizes[label] >= SMALLEST_SPLITTABLE]
    return np.isin(groups, large)
