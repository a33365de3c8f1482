"""The model that the server and every board hold a copy of, for a task that looks at each place."""

from dataclasses import replace
from typing import Any

import numpy as np

from elastic_keras.common.tiles import Tiles
from elastic_keras.federation.agreement import MOST_EXAMPLES, Agreement
from elastic_keras.federation.backbone import SharedModel
from elastic_keras.federation.messages import PRETRAINED, Finish, Layout, Terms, Weights
from elastic_keras.federation.sharing import Sharing, sharing_of
from elastic_keras.heads.linear import Linear, one_thread
from elastic_keras.heads.tuning import Tuning
from elastic_keras.networks.place_model import PlaceModel
from elastic_keras.recipes.places.method import Learnt, SolvedHead, method_of
from elastic_keras.runs.places import noting
from elastic_keras.runs.places_file import PlacesFile
from elastic_keras.runs.pretrained import Pretrained
from elastic_keras.runs.settings import Settings
from elastic_keras.tasks import TASKS


def layout_of(pretrained: Pretrained) -> Layout:
    assert pretrained.places
    tiles = pretrained.places.tiles
    strides: list[Any] = list(pretrained.places.strides)
    return Layout(
        pretrained.side, *pretrained.image_size, strides, [tiles.rows, tiles.columns] if tiles else None
    )


class PlaceBackbone(SharedModel):
    """Its layers are never trained. Its `Weights` are the boards' merged statistics."""

    def __init__(self, settings: Settings, terms: Terms) -> None:
        layout = terms.layout
        assert layout
        task = TASKS.of(terms)
        self.method = method_of(task)
        tiles = Tiles.of_image(layout.size, *layout.tiles) if layout.tiles else None
        self.taps = replace(self.method.taps(task), strides=tuple(layout.strides), tiles=tiles)
        pretrained = Pretrained.open(settings)
        pretrained = replace(pretrained, shape=tiles.tile if tiles else layout.size, places=self.taps)
        super().__init__(noting(self.taps, settings.for_input(pretrained.side, layout.size)), pretrained)
        self.network = pretrained.network(["", " "], self.settings)
        self.extractor = self.network.place_extractor(self.taps, max(self.network.outline.batch_size, 8))
        self.digest = f"{self.network.checksum()} {np.ravel(self.extractor.shapes)}"
        self._weights = PRETRAINED
        self._solved: SolvedHead | None = None

    def sharing(self, agreement: Agreement) -> Sharing[Any]:
        return sharing_of(agreement.task)(agreement, self.extractor.shapes)

    def use(self, weights: Weights) -> None:
        if weights.name != self._weights.name:
            self._weights = weights
            self._solved = None

    def statistics(self, agreement: Agreement) -> Any:
        return self.sharing(agreement).unpacked(self._weights.arrays, MOST_EXAMPLES**2)

    def solved(self, agreement: Agreement) -> SolvedHead:
        if not self._solved:
            with one_thread():
                self._solved = self.method.solve(
                    self.statistics(agreement), agreement.task, agreement.outputs
                )
        return self._solved

    def row_shape(self, agreement: Agreement) -> tuple[int, ...]:
        blank = [np.zeros((1, *shape), np.float32) for shape in self.extractor.shapes]
        return agreement.task.from_outputs(self.solved(agreement).head(blank)).shape[1:]

    def classifier(self, head: Linear | None, tuning: Tuning | None, agreement: Agreement) -> PlaceModel:
        return PlaceModel(
            self.network, self.taps, self.extractor, self.solved(agreement).head, agreement.task
        )

    def head_file(self, finish: Finish, agreement: Agreement) -> PlacesFile:
        return PlacesFile(Learnt(self.statistics(agreement), finish.trained_on))
