"""Turn a failure into one message and an exit status."""

import io
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from tqdm import tqdm

from elastic_keras.common.console import printable
from elastic_keras.errors import ElasticError, ElasticWarning, Stopped


def guarded(command: Callable[[], None]) -> None:
    """Run `command`. Set ELASTIC_KERAS_DEBUG=1 for tracebacks and other libraries' warnings."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may hold anything
        sys.stdout.reconfigure(errors="backslashreplace")
    if os.environ.get("ELASTIC_KERAS_DEBUG"):
        return command()
    with warnings.catch_warnings():
        warnings.showwarning = _show_ours
        try:
            command()
        except ElasticError as error:
            _fail(str(error))
        except Stopped as stop:
            print(stop, file=sys.stderr)
            sys.exit(128 + stop.signal_number)
        except BrokenPipeError:  # the reader, such as head, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)  # as after SIGPIPE: the command did not finish
        except KeyboardInterrupt:
            _fail("Interrupted.", 130)
        except OSError as error:
            _fail(f"{error}. Check the path, its permissions and the free space.")
        except Exception as error:
            if not isinstance(error, MemoryError) and type(error).__name__ != "ResourceExhaustedError":
                raise
            _fail("Out of memory. Use a smaller --batch_size, --input_size or --model.")


def _show_ours(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    if issubclass(category, ElasticWarning):
        tqdm.write(f"warning: {printable(message)}", file=sys.stderr)


def _fail(message: str, status: int = 1) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
