"""The errors and the one warning that this package raises on purpose."""

import difflib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class ElasticError(ValueError):
    """Bad input or a failed run. The message names the cause and the fix."""


class DivergedError(ElasticError):
    """Training has produced NaN or infinity."""


class Stopped(Exception):  # not an ElasticError: nothing went wrong
    """A signal ended the run, after a checkpoint."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


class ElasticWarning(UserWarning):
    """The run goes on, but not quite as asked."""


_records: dict[int, list[str]] = {}


@contextmanager
def recording_warnings() -> Iterator[list[str]]:
    """Yields a list that gains each different warning, whatever Python's filters do with it."""
    record: list[str] = []
    _records[id(record)] = record
    try:
        yield record
    finally:
        del _records[id(record)]


def warn(message: str) -> None:
    for record in _records.values():
        record += [] if message in record else [message]
    warnings.warn(message, ElasticWarning, stacklevel=2)


def suggestion(name: str, known: Iterable[str]) -> str:
    """' Did you mean ...?' for a near miss, else ''."""
    close = difflib.get_close_matches(name.lower(), list(known), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""


def brief(error: BaseException) -> str:
    """The first line of somebody else's error, to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__


def some(names: Sequence[str], shown: int = 3) -> str:
    """The first few of `names`, for a message."""
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")
