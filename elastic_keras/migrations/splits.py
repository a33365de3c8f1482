"""The splits that a checkpoint of an earlier release has begun with, and must keep.

That release linked only the closest pairs of images, and knew an earlier run's images by their digests alone.
"""

from dataclasses import replace

import numpy as np

from elastic_keras.data import splits
from elastic_keras.data.examples import Examples
from elastic_keras.data.families import find_families, relations


def related(examples: Examples) -> np.ndarray:
    alone = replace(examples, ledger=replace(examples.ledger, families={}))
    find_families(alone, for_split=True, with_bursts=False)
    return relations(alone)


def chosen_for_test(examples: Examples, trained_on: frozenset[str]) -> np.ndarray:
    groups = related(examples)
    is_free = ~np.isin(groups, groups[[digest in trained_on for digest in examples.digests]])
    return splits.by_lot(examples, groups, is_free, splits.Quota.for_test(np.bincount(examples.strata)))
