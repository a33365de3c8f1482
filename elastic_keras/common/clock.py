"""The clock that counts `train_seconds`, phase by phase."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

START_UP = "start-up"
PROFILING = "profiling"
TESTING = "testing"
NOT_TRAINING = (START_UP, PROFILING, TESTING)


class Clock:
    """Calling it gives the seconds of training so far. `on_phase` hears of every change of phase."""

    def __init__(self, phase: str = START_UP, on_phase: Callable[[str], None] = lambda _: None) -> None:
        self._on_phase = on_phase
        self._seconds: dict[str, float] = {}
        self._phase = phase
        self._since = time.perf_counter()
        on_phase(phase)

    def __call__(self) -> float:
        return sum(self.training_phases().values())

    def phases(self) -> dict[str, float]:
        running = self._seconds.get(self._phase, 0) + time.perf_counter() - self._since
        return {**self._seconds, self._phase: running}

    def training_phases(self) -> dict[str, float]:
        return {name: seconds for name, seconds in self.phases().items() if name not in NOT_TRAINING}

    def enter(self, phase: str) -> None:
        self._seconds = self.phases()
        self._phase = phase
        self._since = time.perf_counter()
        self._on_phase(phase)

    @contextmanager
    def during(self, phase: str) -> Iterator[None]:
        before = self._phase
        self.enter(phase)
        try:
            yield
        finally:
            self.enter(before)

    def add(self, phases: dict[str, float]) -> None:
        """Count time that an earlier process spent."""
        for name, seconds in phases.items():
            self._seconds[name] = self._seconds.get(name, 0) + seconds
