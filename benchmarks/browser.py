"""`teach` as a user starts it, and a real browser for its page. The tests use these too."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from playwright.sync_api import Browser, sync_playwright

from elastic_keras.errors import ElasticError

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class Server(NamedTuple):
    address: str
    process: "subprocess.Popen[str]"


@contextmanager
def teaching(folder: Path, *flags: object) -> Iterator[Server]:
    command = [sys.executable, "-m", "elastic_keras", "teach", str(folder), "--port", "0", *map(str, flags)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            line = process.stdout.readline()
            if not line:
                raise ElasticError("teach did not start. The output above says why.")
            yield Server(line.split()[-1], process)
        finally:
            process.terminate()


@contextmanager
def chromium() -> Iterator[Browser]:
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        raise ElasticError("There is no chromium on the PATH. Install it, as with: apt install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)
