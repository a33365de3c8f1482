"""A learning rate that reaches zero at the last step or at the deadline, whichever is first."""

import math
import statistics
from collections import deque
from collections.abc import Callable
from itertools import pairwise

_WARM_UP = 0.1
_TOLERANCE = 0.04  # of the steps left; a smaller change in the forecast is not acted on


class DeadlineSchedule:
    """A short warm-up and a cosine decay over up to `steps` steps.

    The rate depends only on `ends`, a list of [from this step on, the number of steps in all]. Entries are
    added as `seconds_left` changes the forecast. Without `seconds_left`, the list is followed as it is.
    """

    def __init__(
        self, peak: float, steps: int, ends: list[list[int]], seconds_left: Callable[[], float] | None
    ) -> None:
        self._peak = peak
        self._steps = steps
        self._ends = ends
        self._seconds_left = seconds_left
        self._left: deque[float] = deque(maxlen=10)

    def rate(self, step: int) -> float | None:
        """For the step that is about to run, or None if it must not."""
        if self._seconds_left and step:
            self._forecast(step, self._seconds_left())
        start = 0
        end = self._steps
        progress = 0.0
        for since, new_end in self._ends:
            if since <= step:
                progress += (1 - progress) * (since - start) / max(end - start, 1)
                start = since
                end = new_end
        if step >= end:
            return None
        middle = progress + (1 - progress) * (step + 0.5 - start) / (end - start)
        return self._peak * min(middle / _WARM_UP, 1) * (1 + math.cos(math.pi * middle)) / 2

    def _forecast(self, step: int, left: float) -> None:
        end = self._ends[-1][1] if self._ends else self._steps
        self._left.append(left)
        if step >= end or math.isinf(left) or (left > 0 and len(self._left) < 4):
            return
        # The median, since a step now and then includes a trace or a checkpoint.
        each = statistics.median([a - b for a, b in pairwise(self._left)] or [0])
        affordable = 0 if left <= 0 else int(left / each) if each > 0 else self._steps
        forecast = min(self._steps, step + affordable)
        if abs(forecast - end) > _TOLERANCE * (end - step):
            self._ends.append([step, forecast])
