"""NVIDIA's tegrastats, for a Jetson whose sensor files cannot be read."""

import re
import subprocess
import threading
import time

from elastic_keras.device.power import Meter, counted_rails

_INTERVAL_SECONDS = 1


def rails(line: str) -> dict[str, float]:
    """Watts by rail, with or without averages. `RAM 2100/7850MB` has another unit, and does not match."""
    found = re.findall(r"\b([A-Z]\w*) (\d+)(?:mW|(?:mW)?(?:/\d+(?:mW)?){1,2})(?=\s|$)", line)
    return {name: int(milliwatts) / 1e3 for name, milliwatts in found}


def gpu_percent(line: str) -> float | None:
    found = re.search(r"GR3D_FREQ (\d+)%", line)
    return float(found[1]) if found else None


class Tegrastats:
    """Runs the program until `close`. Raises OSError where there is none."""

    def __init__(self) -> None:
        command = ["tegrastats", "--interval", str(1000 * _INTERVAL_SECONDS)]
        self._process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, errors="replace"
        )
        self._latest = ("", 0.0)
        self._heard = threading.Event()
        threading.Thread(target=self._listen, daemon=True).start()
        self._heard.wait(3 * _INTERVAL_SECONDS)

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                self._latest = line, time.monotonic()
                self._heard.set()
        self._heard.set()

    def line(self) -> str:
        """Empty once the program has fallen silent."""
        line, when = self._latest
        return line if time.monotonic() - when < 5 * _INTERVAL_SECONDS else ""

    def meter(self) -> Meter | None:
        names = counted_rails(list(rails(self.line())))
        if not names:
            return None
        return Meter(
            f"tegrastats rails {' + '.join(names)}", lambda: sum(rails(self.line())[n] for n in names)
        )

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
