"""Check real step times against the profile."""

import statistics
from collections.abc import Callable

_FIRST_WINDOW = 5
_LAST_WINDOW = 320
_PAIRS = 7


class StepWatch:
    """Tells a wrong profile from a device that has slowed down.

    rho is a ratio, and a busy or hot device slows full training as much as ours. So when steps stray from
    their prediction, the next few are each paired with a forward pass, whose time shows the device's
    present speed. Checks that find nothing come ever more rarely, because the extra passes cost time.
    """

    def __init__(self, inference_seconds: float) -> None:
        self._inference_seconds = inference_seconds
        self._slowdown = 1.0
        self.restart()

    def restart(self) -> None:
        self._window = _FIRST_WINDOW
        self._steps: list[float] = []
        self._passes: list[float] | None = None

    def observe(self, seconds: float, predicted: float, time_inference: Callable[[], float]) -> float | None:
        """At the end of a check: what a step would take on the device as it was profiled."""
        self._steps.append(seconds)
        if self._passes is None:
            if len(self._steps) >= self._window:
                ratio = statistics.median(self._steps) / self._slowdown / predicted
                self._steps = []
                if not 0.85 <= ratio <= 1.07:
                    self._passes = []
            return None

        self._passes.append(time_inference() / self._inference_seconds)
        if len(self._passes) < _PAIRS:
            return None
        self._slowdown = statistics.median(self._passes)
        measured = statistics.median(
            step / speed for step, speed in zip(self._steps, self._passes, strict=True)
        )
        self._steps = []
        self._passes = None
        self._window = min(4 * self._window, _LAST_WINDOW)
        return measured
