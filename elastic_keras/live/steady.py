"""A state that one odd frame does not flip."""

import statistics
from collections import deque
from dataclasses import dataclass
from typing import Any

from elastic_keras.tasks.forms import Reading

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Verdict:
    """What one frame says. Without `readings`, its `answer` has no parts, and is steadied as a whole."""

    answer: str
    readings: list[Reading]
    is_unknown: bool

    @property
    def state(self) -> str:
        return UNKNOWN if self.is_unknown else self.answer

    @property
    def parts(self) -> list[Any]:
        return [self.is_unknown, *([reading.value for reading in self.readings] or [self.answer])]

    @property
    def parts_that_show(self) -> list[Any]:
        return [True] if self.is_unknown else self.parts


class Steadier:
    """It holds one frame's verdict, until the last so many `frames` all speak against one part of it."""

    def __init__(self, frames: int) -> None:
        self._recent: deque[Verdict] = deque(maxlen=frames)
        self._held: Verdict | None = None

    def reset(self) -> None:
        self._recent.clear()
        self._held = None

    def add(self, verdict: Verdict) -> Verdict:
        """The verdict that holds now."""
        self._recent.append(verdict)
        columns = list(zip(*(each.parts for each in self._recent), strict=True))
        if self._held is None or any(map(_is_outvoted, self._held.parts_that_show, columns)):
            usual = [_usual(column) for column in columns]
            self._held = max(reversed(self._recent), key=lambda each: _likeness(each.parts, usual))
        return self._held


def _is_outvoted(held: Any, recent: tuple[Any, ...]) -> bool:
    """A measured number never repeats, so its frames must be further from it than from each other."""
    if isinstance(held, str):
        return held not in recent
    margin = max(recent) - min(recent) if isinstance(held, float) else 0
    return not min(recent) - margin <= held <= max(recent) + margin


def _usual(recent: tuple[Any, ...]) -> Any:
    return statistics.mode(recent[::-1]) if isinstance(recent[0], str) else statistics.median_low(recent)


def _likeness(parts: list[Any], usual: list[Any]) -> tuple[bool, int]:
    """Being unknown or not comes first."""
    same = [part == value for part, value in zip(parts, usual, strict=True)]
    return same[0], sum(same)
