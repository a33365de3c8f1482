"""Which photos must not judge each other: those of a group, and near-copies."""

from dataclasses import replace

from elastic_keras.common.geometry import Size
from elastic_keras.data.examples import Ledger
from elastic_keras.data.families import find_families, relations
from elastic_keras.teach.labelling import Labelling
from elastic_keras.teach.photos import Framing, Photo

_SIZE = Size(64, 64)


class Kinship:
    """Only new photos are compared with the others. All are once they have doubled, since few tell little."""

    def __init__(self, framing: Framing) -> None:
        self._framing = framing
        self._ledger = Ledger(is_strict=False)
        self._compared = 0
        self._order: list[Photo] = []

    def groups(self, photos: list[Photo], labelling: Labelling) -> dict[Photo, str]:
        """For images, and not videos. A group is named after its earliest photo, so new ones rename none."""
        wanted = set(photos)
        self._order = [photo for photo in dict.fromkeys([*self._order, *photos]) if photo in wanted]
        if len(photos) >= 2 * self._compared:
            self._ledger.families = {}
            self._compared = len(photos)
        self._ledger.groups = {str(photo.file): labelling.rows[photo.name].group for photo in photos}
        files = [photo.file for photo in self._order]
        examples = replace(self._framing.examples(files, _SIZE), ledger=self._ledger)
        find_families(examples)
        names: dict[int, str] = {}
        pairs = zip(self._order, relations(examples).tolist() if photos else [], strict=True)
        return {photo: names.setdefault(number, photo.name) for photo, number in pairs}
