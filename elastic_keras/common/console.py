"""Progress and notices go to standard error, so that results can be piped."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import zip_longest
from typing import Any

from tqdm import tqdm

_verbose = ContextVar("verbose", default=True)


@contextmanager
def verbosity(verbose: bool) -> Iterator[None]:
    token = _verbose.set(verbose and _verbose.get())
    try:
        yield
    finally:
        _verbose.reset(token)


class _Unbreakable:
    """Standard error, whose reader may go away, as when SSH drops. That must not stop the work."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)

    def write(self, text: str) -> None:
        try:
            sys.stderr.write(text)
            sys.stderr.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


_STDERR: Any = _Unbreakable()


def tell(message: str) -> None:
    """Whatever the verbosity."""
    tqdm.write(message, file=_STDERR)


def say(message: str) -> None:
    if _verbose.get():
        tell(message)


def progress(label: str, total: int, unit: str, done: int = 0) -> tqdm:
    """A bar with the time left. It redraws rarely when it goes to a log file."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=label,
        file=_STDERR,
        total=total,
        initial=done,
        unit=unit,
        disable=not _verbose.get(),
        mininterval=interval,
        maxinterval=2 * interval + 10,
        smoothing=0.05,
        dynamic_ncols=True,
    )


def printable(text: object) -> str:
    """With control characters and undecodable bytes spelled out, so that a name stays text."""
    return re.sub(
        "[\\x00-\\x1f\\x7f-\\x9f\\u2028-\\u202e\\ud800-\\udfff\\ufffe\\uffff]",
        lambda found: found[0].encode("unicode_escape").decode(),
        str(text),
    )


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    """Lines with aligned columns."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(*cells, fillvalue="")]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """To standard output."""
    for line in table(rows):
        print(line)
