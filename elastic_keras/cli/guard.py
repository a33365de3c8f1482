"""Turn a failure into one message and an exit status."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from elastic_keras.common.console import printable, tell
from elastic_keras.errors import ElasticError, ElasticWarning, Stopped


def guarded(command: Callable[[], None]) -> None:
    """Run `command`. Set ELASTIC_KERAS_DEBUG=1 for tracebacks and other libraries' warnings."""
    _replace_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may hold anything
        sys.stdout.reconfigure(errors="backslashreplace")
    if os.environ.get("ELASTIC_KERAS_DEBUG"):
        return command()
    with warnings.catch_warnings():
        warnings.showwarning = _show_ours
        try:
            command()
            sys.stdout.flush()
        except ElasticError as error:
            _fail(str(error))
        except Stopped as stop:
            tell(str(stop))
            sys.exit(128 + stop.signal_number)
        except BrokenPipeError:  # the reader, such as head, has seen enough
            _discard_output()
            sys.exit(141)  # as after SIGPIPE: the command did not finish
        except KeyboardInterrupt:
            _fail("Interrupted.", 130)
        except OSError as error:
            try:
                sys.stdout.flush()
            except OSError:
                _discard_output()
                _fail(f"Could not write to standard output: {error.strerror}. Redirect it elsewhere.")
            _fail(f"{error}. Check the path, its permissions and the free space.")
        except Exception as error:
            if not isinstance(error, MemoryError) and type(error).__name__ != "ResourceExhaustedError":
                raise
            if "No space left" in str(error):  # TensorFlow has one error for memory and for the disk
                _fail("The disk is full. Free some space, or choose another --out.")
            _fail("Out of memory. Use a smaller --batch_size, --input_size or --model.")


class _Terminated(BaseException):
    """No handler of errors may take it for one."""


@contextmanager
def ending_on_sigterm() -> Iterator[None]:
    """For a command that runs until it is stopped, so that it can close what it has opened."""

    def terminate(*_: object) -> None:
        raise _Terminated

    before = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    except _Terminated:
        raise Stopped("Stopped.", signal.SIGTERM) from None
    finally:
        signal.signal(signal.SIGTERM, before)


def _replace_closed_streams() -> None:
    """Or the next file to be opened would get a stream's number, and its output."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            setattr(sys, name, os.fdopen(number, "w" if number else "r", closefd=False))


def _discard_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _show_ours(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    if issubclass(category, ElasticWarning):
        tell(f"warning: {printable(message)}")


def _fail(message: str, status: int = 1) -> NoReturn:
    tell(f"error: {message}")
    sys.exit(status)
