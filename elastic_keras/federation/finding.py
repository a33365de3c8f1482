"""How boards share what their objects look like: as the sums of two ridge regressions, which add up."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import msgspec
import numpy as np

from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.messages import Arrays, Layout, Scores
from elastic_keras.federation.roster import none_answered
from elastic_keras.federation.scored import checked_scores
from elastic_keras.federation.sharing import Folds, Sharing, Visit, Wish, taken
from elastic_keras.federation.wire import ANY_FINITE, Refusal
from elastic_keras.heads.finding.statistics import MOST_JUDGED, Statistics, joined
from elastic_keras.heads.finding.sums import Products, Sums
from elastic_keras.heads.head import HeldOut
from elastic_keras.tasks.detection import DETECTION, boxes
from elastic_keras.tasks.detection.maps import SHAPE, finds_in

_LARGEST_SUM = 1e-6 * ANY_FINITE  # so that those of all the boards fit into single precision


class SharedFinding(Sharing[Statistics]):
    most_scored = MOST_JUDGED

    @classmethod
    def layout(cls, wishes: Sequence[Wish]) -> Layout:
        """The smallest objects of any board set the size, and every board gets the strides that it needs."""
        side = max(wish.layout.side for wish in wishes)
        found = super().layout([wish for wish in wishes if wish.layout.side == side])
        strides = sorted({stride for wish in wishes for stride in wish.layout.strides})
        return msgspec.structs.replace(found, strides=strides)

    def _empty(self) -> Statistics:
        return Statistics.empty([channels for _, _, channels in self.shapes], self.agreement.outputs)

    def offered(self, own: Statistics) -> Arrays:
        return self.packed(Statistics(own.sums, own.images, self._empty().left_out))

    def packed(self, statistics: Statistics) -> Arrays:
        arrays = {"count": np.array(statistics.images)}
        for name, products in (("centres", statistics.sums.centres), ("shapes", statistics.sums.shapes)):
            arrays[f"{name} sums"] = products.gram[np.tri(len(products.gram), dtype=bool)]
            arrays[f"{name} moments"] = products.moments
        if len(statistics.left_out):
            arrays |= {"finds": statistics.left_out.logits, "labels": statistics.left_out.labels}
        return arrays

    def unpacked(self, arrays: Arrays, most: int) -> Statistics:
        empty = self._empty()
        count = int(taken(arrays, "count", (), most, 1))
        centres = _products(arrays, "centres", empty.sums.centres)
        sums = Sums(empty.sums.widths, centres, _products(arrays, "shapes", empty.sums.shapes))
        rows, columns, _ = self.shapes[0]
        if not 0 <= centres.gram[-1, -1] <= 1.01 * count * rows * columns:  # the constant counts the places
            raise Refusal(f"its sums are not those of the {count} photos that it claims")
        try:
            sums.solved()
        except np.linalg.LinAlgError as error:
            raise Refusal("its sums are not those of any photos") from error
        [visit] = self.visits()
        return Statistics(sums, count, visit.read(arrays, most) if "finds" in arrays else empty.left_out)

    def visits(self) -> list[Visit[Statistics]]:
        rows, columns, _ = self.shapes[0]
        row_shape = finds_in(np.full((1, rows, columns, 1 + SHAPE), -np.inf, np.float32)).shape[1:]
        return [_Finds(self.agreement, row_shape)]


def _products(arrays: Arrays, name: str, like: Products) -> Products:
    is_lower = np.tri(len(like.gram), dtype=bool)
    gram = np.empty_like(like.gram)
    gram[is_lower] = gram.T[is_lower] = taken(arrays, f"{name} sums", (int(is_lower.sum()),), _LARGEST_SUM)
    moments = taken(arrays, f"{name} moments", like.moments.shape, _LARGEST_SUM)
    return Products(gram, moments.astype(np.float32))


@dataclass(frozen=True)
class _Finds(Visit[Statistics]):
    agreement: Agreement
    row_shape: tuple[int, ...]

    def answer(self, total: Statistics, folds: Folds) -> Arrays:
        finds = [np.empty((0, *self.row_shape), np.float32)]
        labels = [boxes.padded([])]
        for fold in folds.learnt:
            own = Sums.none(total.sums.widths, total.sums.classes)
            own.add(fold.maps, fold.labels, fold.digests.tolist())
            finds.append(DETECTION.from_outputs((total.sums - own).solved()(fold.maps)))
            labels.append(fold.labels)
        return {"finds": np.concatenate(finds), "labels": np.concatenate(boxes.equally_long(labels))}

    def read(self, answer: Arrays, most: int) -> HeldOut:
        """A photo goes by a digest of its finds. Its own would tell other boards whose boxes these are."""
        sent = Scores(taken(answer, "finds", (-1, *self.row_shape)), taken(answer, "labels", (-1, -1, 5)))
        scores = checked_scores(sent, self.agreement, most, self.row_shape)
        names = [hashlib.sha256(finds.tobytes()).hexdigest()[:12] for finds in scores.logits]
        return HeldOut(np.array(names, str), scores.logits, scores.labels)

    def applied(self, total: Statistics, answers: Sequence[HeldOut]) -> Statistics:
        left_out = reduce(joined, answers, total.left_out)
        if not len(left_out):
            raise none_answered("score their photos")
        return replace(total, left_out=left_out)
