"""A board's photos as a federation uses them: in the agreed classes, and less those that count elsewhere."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.families import related
from elastic_keras.data.known import KnownImages
from elastic_keras.data.sizes import at_size
from elastic_keras.data.splits import balanced_order, hold_out
from elastic_keras.errors import some, warn
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.disclosure import FEWEST_LEFT_IN_CLASS
from elastic_keras.recipes.problem import HELD_OUT
from elastic_keras.runs import data as run_data
from elastic_keras.tasks.names import spelled_like

if TYPE_CHECKING:
    from elastic_keras.federation.backbone import SharedModel


@dataclass(frozen=True, eq=False)
class Parts:
    """Positions among the training photos. The `held` ones are in a balanced order."""

    fitted: np.ndarray
    held: np.ndarray

    @property
    def both(self) -> np.ndarray:
        return np.concatenate([self.fitted, self.held])


class Photos:
    """`groups` has a number for each training photo, which it shares with its near-copies and its group."""

    def __init__(self, own: Dataset, agreement: Agreement, backbone: "SharedModel") -> None:
        own.train.ledger.ranges.update(agreement.ranges)
        unknown = sorted(set(spelled_like(own.class_names, agreement.classes)) - set(agreement.classes))
        if unknown and agreement.task.has_classes:
            warn(f"The boards have agreed on their classes without {some(unknown)}, which is left out.")
        sized = own.map(partial(at_size, size=backbone.settings.size))
        self.data = run_data.numbered_for(sized, agreement.classes)
        self.train = self.data.train
        self.digests = np.array(self.train.digests, str)
        self.groups = related(self.train) if len(self.train) else np.empty(0, int)
        self._seed = backbone.settings.seed
        self._met_earlier = backbone.met

    def parts(self, counted_elsewhere: Collection[str], fewest: int) -> Parts:
        """Both are empty if under `fewest` photos are left, since their sums would say much about each."""
        is_elsewhere = np.isin(self.digests, list(counted_elsewhere))
        is_left = ~is_elsewhere
        strata = self.train.strata
        for stratum in np.unique(strata[is_elsewhere]):
            if np.count_nonzero(is_left[strata == stratum]) < min(fewest, FEWEST_LEFT_IN_CLASS):
                is_left[strata == stratum] = False
        if len(set(self.digests[is_left])) < fewest:
            return Parts(np.empty(0, int), np.empty(0, int))

        held_names = set(hold_out(self.train, HELD_OUT, self._seed, self.groups)[1].names)
        is_held = is_left & np.array([name in held_names for name in self.train.names])
        is_held &= ~np.isin(self.groups, self.groups[is_elsewhere])  # another board fits a near-copy
        held = np.flatnonzero(is_held)
        return Parts(np.flatnonzero(is_left & ~is_held), held[balanced_order(strata[held], 0)])

    def unmet_test(self, met: Collection[str]) -> Examples:
        """The test photos, less those with these digests, their near-copies and their groups.

        So too for those that the backbone has met in an earlier run.
        """
        test = self.data.test or self.train.subset(np.empty(0, int))
        is_met = np.isin(np.array(test.digests, str), list(met))
        if len(test) and len(self._met_earlier):
            is_met |= KnownImages.of_earlier(self._met_earlier).has_met(test)
        if not is_met.any():
            return test
        groups = related(test)
        return test.subset(np.flatnonzero(~np.isin(groups, groups[is_met])))


def fingerprint(data: Dataset) -> str:
    """It changes with any training photo, and with any label."""
    digest = hashlib.sha256(ascii([data.class_names, data.train.digests]).encode())
    digest.update(data.train.labels.tobytes())
    return digest.hexdigest()
