"""Which altered views of the images may be learnt from: by a head, in a round, and on a board."""

from collections.abc import Callable

import numpy as np

from elastic_keras.common import console
from elastic_keras.data.examples import Examples
from elastic_keras.data.splits import balanced_order
from elastic_keras.data.thumbnails import shrunk
from elastic_keras.features.extractor import Extractor
from elastic_keras.heads.scaling import columns_of
from elastic_keras.heads.symmetry import mirroring_matters

MIRRORED = 1
NAMES = {
    MIRRORED: "mirrored",
    2: "shifted",
    3: "mirrored and shifted",
    4: "shifted again",
    6: "shifted a third time",
}
"""By their numbers in `data.altering.view`."""

_CHECKED_PER_CLASS = 12
_FEWEST_CHECKED = 64
_MOST_CHECKED = 256
_THUMBNAIL_SIDE = 12


def altered_views(augment: str, may_mirror: Callable[[], bool]) -> list[int]:
    """In the order in which to add them. `may_mirror` is asked only where the user left it open."""
    if augment == "none":
        return []
    return [MIRRORED, 2, 3] if augment == "mirror" or may_mirror() else [2, 4, 6]


def checked_count(examples: Examples) -> int:
    """How many of them the check of mirroring runs through the model, once plain and once mirrored."""
    wanted = np.clip(_CHECKED_PER_CLASS * len(np.unique(examples.strata)), _FEWEST_CHECKED, _MOST_CHECKED)
    return min(int(wanted), len(examples))


def mirroring_keeps_labels(extractor: Extractor, depths: int, examples: Examples, seed: int) -> bool:
    """As far as some of the examples show: in their thumbnails, and at the last of so many depths."""
    order = balanced_order(examples.strata, seed)[: checked_count(examples)]
    indices, plain = extractor.through(depths).read(examples, order, "Checking")
    _, mirrored = extractor.through(depths).read(examples, indices, "Mirroring", MIRRORED)
    small = np.concatenate([shrunk(x, _THUMBNAIL_SIDE) for _, x in examples.batches(indices, 8)])
    deepest = columns_of(extractor.widths, range(depths - 1, depths))
    pairs = (plain[:, deepest], mirrored[:, deepest]), (small, small[..., ::-1])
    if any(mirroring_matters(*pair, examples.strata[indices]) for pair in pairs):
        console.say("Mirroring changes what tells these images apart, so they are not mirrored.")
        return False
    return True
