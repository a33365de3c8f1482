"""Progress and notices, on standard error so that results can be piped."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

_verbose = ContextVar("verbose", default=True)


@contextmanager
def verbosity(verbose: bool) -> Iterator[None]:
    token = _verbose.set(verbose and _verbose.get())
    try:
        yield
    finally:
        _verbose.reset(token)


def say(message: str) -> None:
    if _verbose.get():
        tqdm.write(message, file=sys.stderr)


def progress(label: str, total: int, unit: str) -> tqdm:
    """A bar with the time left. It redraws rarely when it goes to a log file."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        disable=not _verbose.get(),
        mininterval=interval,
        maxinterval=2 * interval + 10,
        smoothing=0.05,
        dynamic_ncols=True,
    )
