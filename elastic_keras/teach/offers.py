"""What "Label next" offers: mostly the photos that the model is least sure of, and some that are drawn.

Hard photos make a score look too low. So do photos that have helped to choose them, since the choices fill
in all around such a photo and leave a hole when it is left out. So some labels are hidden from the model that
chooses, and only those are scored. The settings were chosen on training images.
"""

from collections.abc import Sequence
from typing import NamedTuple

from elastic_keras.data.readers.formats.taught import CHOSEN, DRAWN
from elastic_keras.teach.labelling import Labelling

_LEAST_HIDDEN = 20
_HIDDEN_SHARE = 0.1
_FEWEST_TO_CHOOSE = 10  # labels that the choosing model knows
_LEAST_RESERVED = 40
_RESERVED_SHARE = 0.05


class Offer(NamedTuple):
    """`origin` is what the photo's label will have. With None, it counts as picked by the user."""

    name: str
    origin: str | None


def draws(labelling: Labelling, by_lot: Sequence[str], count: int) -> list[Offer]:
    return [Offer(name, DRAWN) for name in filter(labelling.is_open, by_lot)][:count]


def offers(labelling: Labelling, by_lot: Sequence[str], unsure: Sequence[str], count: int) -> list[Offer]:
    """`by_lot` names the usable photos. `unsure` has those that the model asks for, the most wanted first."""
    waiting = list(filter(labelling.is_open, by_lot))
    if labelling.has_boxes:  # all are drawn, but for those that have been begun
        waiting.sort(key=lambda name: not labelling.rows[name].draft)
        return [Offer(name, None) for name in waiting[:count]]
    labels = len(labelling.labelled)
    hidden = sum(row.is_hidden for row in labelling.labelled)
    reserved = min(max(_LEAST_RESERVED, int(_RESERVED_SHARE * len(waiting))), len(waiting) // 3)
    free = set(waiting[reserved:])
    chosen = [Offer(name, CHOSEN) for name in unsure if name in free]
    if labels - hidden < _FEWEST_TO_CHOOSE or not chosen:
        chosen = [Offer(name, None) for name in reversed(waiting[-count:])]
    drawn = [Offer(name, DRAWN) for name in waiting[:count]]

    found: dict[str, Offer] = {}
    while len(found) < min(count, len(waiting)):
        is_due = (labels + len(found)) % 2 == 0 and hidden < max(_LEAST_HIDDEN, _HIDDEN_SHARE * labels)
        offer = next(each for each in (drawn if is_due else [*chosen, *drawn]) if each.name not in found)
        found[offer.name] = offer
        hidden += offer.origin == DRAWN
    return list(found.values())
