"""Start Flower's processes, perhaps in a second environment, and talk to them."""

import json
import os
import queue
import re
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from elastic_keras.errors import ElasticError

VERSION = "1.42"
_QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "NO_PROXY": "*", "no_proxy": "*"}
_ASK_VERSION = "import importlib.metadata as m; print(m.version('flwr'))"


class RelayEnded(ElasticError):
    pass


class Event(msgspec.Struct):
    """From the relay: the `nodes` that are online, with their keys' names; or a message's `file`.

    On the server, a message is the answer to a `ticket`. One that did not come says how it was `lost`.
    """

    nodes: dict[str, str] | None = None
    ticket: int | None = None
    file: str = ""
    lost: str | None = None


@dataclass(frozen=True)
class Flower:
    python: str

    @classmethod
    def find(cls, python: str | None) -> "Flower":
        """`python` is an interpreter or an environment's folder. None means this one."""
        path = Path(python or sys.executable).expanduser().absolute()
        path = path / "bin" / "python" if path.is_dir() else path
        if not (path.is_file() and os.access(path, os.X_OK)):
            raise ElasticError(
                f"There is no program {path}. Give --flower_python the Python that has Flower."
            )
        found = subprocess.run([path, "-c", _ASK_VERSION], capture_output=True, text=True).stdout.strip()
        if not found.startswith(f"{VERSION}."):
            raise ElasticError(
                f"Federating needs Flower {VERSION}, and {path} has {found or 'none'}. Install the extra "
                f"'flower'. With Python 3.10, install 'flwr=={VERSION}.*' in a second environment with "
                "Python 3.11 or later, and name that with --flower_python."
            )
        return cls(str(path))

    def command(self, script: str) -> list[str]:
        return [self.python, "-P", str(Path(__file__).with_name(script))]


class Relay:
    """A running `relay.py`, which keeps its files in `folder`. Use it as a context manager."""

    def __init__(
        self, flower: Flower, folder: Path, words: Sequence[object], settings: dict[str, Any]
    ) -> None:
        self._log = folder / "flower.log"
        self._events: queue.Queue[str] = queue.Queue()
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*flower.command("relay.py"), *map(str, words)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                cwd=folder,
                env={**os.environ, **_QUIET, "FLWR_HOME": str(folder.absolute() / "flower")},
                pass_fds=[settings["socket"]] if "socket" in settings else [],
                start_new_session=True,  # Ctrl-C is for the parent, which then ends this
            )
        threading.Thread(target=self._listen, daemon=True).start()
        self.order(**settings)

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self._events.put(line)
        self._events.put("")

    def order(self, **fields: Any) -> None:
        with suppress(BrokenPipeError):  # the next event says so
            print(json.dumps(fields), file=self._process.stdin, flush=True)

    def event(self, seconds: float) -> Event | None:
        """None if there was none in that time."""
        try:
            line = self._events.get(timeout=min(max(seconds, 0), threading.TIMEOUT_MAX))
        except queue.Empty:
            return None
        if not line:
            raise RelayEnded(f"Flower has stopped: {self._last_words()}")
        return msgspec.json.decode(line, type=Event)

    def _last_words(self) -> str:
        lines = re.sub(r"\x1b\[\d+m", "", self._log.read_text(errors="replace")).splitlines()
        errors = [line for line in lines if re.match(r"ERROR|[\w.]+(Error|Exception)\b", line)]
        return " ".join((errors or lines or ["it left no message"])[-1].split())[:300]

    def __enter__(self) -> "Relay":
        return self

    def __exit__(self, *_: object) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._process.kill()
        self._process.wait()
