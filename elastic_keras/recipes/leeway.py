"""What a run may choose, where the user has named no model or no size, and what it starts with."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from elastic_keras.backbones.records import DEFAULT_INPUT_SIZE, find_record
from elastic_keras.networks.network import Network
from elastic_keras.planning import estimates
from elastic_keras.recipes.options import Options
from elastic_keras.records.plan import Backbone

SIDES = (64, 96, 128, 160, 192, 224, 320, 448)
# A backbone was pretrained on large objects, so tiny photos gain from being enlarged, but only so far.
_MOST_ENLARGED = 2
_ENOUGH_ENLARGED = 160
_SHARE_OF_BUDGET = 0.5  # for the first pass, as estimated


@dataclass(frozen=True, kw_only=True)
class Leeway:
    """`photo_side` is that of the usual photo, before any resizing. `open` may have to convert a backbone."""

    start: Backbone
    any_model: bool
    any_size: bool
    photo_side: float
    open: Callable[[Backbone], Network]
    is_stored: Callable[[Backbone], bool]


def effort(backbone: Backbone) -> float:
    """Of one image, in the units of a record's."""
    return find_record(backbone.model, None).effort * (backbone.input_size / DEFAULT_INPUT_SIZE) ** 2


def first_side(model: str, photo_side: float, photos: int, options: Options) -> int:
    """About the photos' own, up to that of the pretraining. A budget or a limit on latency may lower it."""
    wanted = max(photo_side, min(_MOST_ENLARGED * photo_side, _ENOUGH_ENLARGED))
    nearest = min(SIDES, key=lambda side: abs(side - min(wanted, DEFAULT_INPUT_SIZE)))
    return affordable_side(model, [side for side in SIDES if side <= nearest], photos, options)


def affordable_side(model: str, sides: Sequence[int], photos: int, options: Options) -> int:
    """The largest that a budget and a limit on latency allow, as estimated; or else the smallest."""
    allowed = min(_SHARE_OF_BUDGET * (options.budget or math.inf) / photos, options.max_latency or math.inf)

    def is_quick(side: int) -> bool:
        return estimates.forward_seconds(effort(Backbone(model, side))) <= allowed

    return max(filter(is_quick, sides), default=min(sides))
