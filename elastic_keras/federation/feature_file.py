"""The features of a board's training photos. They lie on its disk between the server's questions."""

from pathlib import Path

import numpy as np

from elastic_keras.common import console
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.backbone import Backbone
from elastic_keras.federation.board_head import LocalFeatures
from elastic_keras.federation.photos import Parts, Photos


class FeatureFile:
    """Making one runs the pass. It has a row for each photo that could be read, and that photo's `groups`."""

    def __init__(self, path: Path, backbone: Backbone, photos: Photos) -> None:
        path.unlink(missing_ok=True)
        positions = []
        with path.open("wb") as stream, console.progress("Features", len(photos.train), "image") as bar:
            for indices, x in backbone.features(photos.train):
                stream.write(x.tobytes())
                positions += indices.tolist()
                bar.update(len(x))
        self._x = np.asarray(np.memmap(path, np.float32, "r", shape=(len(positions), backbone.width)))
        self._positions = np.array(positions)
        self._labels = photos.train.labels[positions]
        self._widths = backbone.taps.widths
        self.groups = photos.groups[positions]

    def of(self, parts: Parts, agreement: Agreement) -> LocalFeatures:
        rows = Parts(self._rows(parts.fitted), self._rows(parts.held))
        return LocalFeatures(self._x, self._labels, rows, self._widths, agreement)

    def _rows(self, wanted: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._positions, wanted[np.isin(wanted, self._positions)])
