"""The clock, the sensors and the warnings of one piece of work."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from elastic_keras.common.clock import START_UP, Clock
from elastic_keras.common.files import scratch_in
from elastic_keras.device.monitor import Monitor
from elastic_keras.errors import recording_warnings


@dataclass(frozen=True)
class Recording:
    clock: Clock
    monitor: Monitor
    warnings: list[str]


@contextmanager
def recording(scratch: str | Path | None, watts: float | None = None) -> Iterator[Recording]:
    """Inside, large temporary files go to `scratch`. `watts` is a power that the user has stated."""
    with recording_warnings() as warnings:
        with Monitor(watts) as monitor, scratch_in(scratch):
            yield Recording(Clock(START_UP, monitor.enter), monitor, warnings)
        monitor.warn_of_trouble()
