"""Run `elastic-keras` in turns with other such commands, on a clock that stops while they have theirs.

A shared machine's speed can halve within minutes. Commands that take turns every few seconds all meet the
same slow spells, so their times can be compared.
"""

import argparse
import fcntl
import signal
import time
from pathlib import Path
from typing import IO

_HANDING_OVER = 0.01  # seconds, in which a command that waits takes the lock


class Turns:
    """Whoever has locked the `baton` runs, for so many `seconds` at a time."""

    def __init__(self, baton: IO[str], seconds: float) -> None:
        self._baton = baton
        self._seconds = seconds
        self._real_clock = time.perf_counter
        self._waited = 0.0

    def clock(self) -> float:
        return self._real_clock() - self._waited

    def wait_for_next(self, *_: object) -> None:
        """As a signal's handler it runs between Python's statements, so a step is never cut in two."""
        start = self._real_clock()
        fcntl.flock(self._baton, fcntl.LOCK_UN)
        time.sleep(_HANDING_OVER)
        fcntl.flock(self._baton, fcntl.LOCK_EX)
        self._waited += self._real_clock() - start
        signal.setitimer(signal.ITIMER_REAL, self._seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baton", type=Path, help="a file that all the commands name")
    parser.add_argument("seconds", type=float, help="the length of this command's turns")
    parser.add_argument("words", nargs=argparse.REMAINDER, help="for elastic-keras")
    given = parser.parse_args()
    with given.baton.open("a") as baton:
        turns = Turns(baton, given.seconds)
        time.perf_counter = turns.clock
        signal.signal(signal.SIGALRM, turns.wait_for_next)
        turns.wait_for_next()
        from elastic_keras import cli

        try:
            cli.main(given.words)
        finally:
            signal.signal(signal.SIGALRM, signal.SIG_IGN)


if __name__ == "__main__":
    main()
