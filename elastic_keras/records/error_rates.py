"""An inspection model's misses and false alarms on some images. docs/formats.md describes the fields."""

from msgspec import Struct


class Tally(Struct, kw_only=True):
    """So many of the `examples` got the wrong verdict. The 95% `interval` is for that share."""

    examples: int
    errors: int
    interval: list[float] | None = None

    @property
    def share(self) -> float:
        return self.errors / self.examples


class ErrorRates(Struct, kw_only=True):
    """`trade_off` has rows of a threshold, its false alarm rate and its miss rate."""

    misses: Tally
    false_alarms: Tally
    by_class: list[Tally]
    trade_off: list[list[float]]
