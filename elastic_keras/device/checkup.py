"""What `doctor` finds out about this device and this installation. It does not import TensorFlow."""

import json
import platform
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from elastic_keras.common.files import nearest_existing, user_cache
from elastic_keras.common.units import format_size
from elastic_keras.device import boards, memory
from elastic_keras.device.sensors import Sensors

_LEAST_MEMORY = 1.2e9
_LEAST_DISK = 1e9
_IMPORT_SECONDS = 180
# In a process of its own, since a broken TensorFlow can crash the one that imports it.
_PROBE = """
import json, os
os.environ["KERAS_BACKEND"] = "tensorflow"
import keras, tensorflow as tf
print(json.dumps([tf.__version__, keras.__version__, len(tf.config.list_physical_devices("GPU"))]))
"""
_POWER_FIXES = {
    "jetson": "Make the INA3221's files readable, or run as root. Or state the power with --watts.",
    "pi": "On a Pi 5, join the group video. Older ones have no sensor, so state the power with --watts.",
    "other": "RAPL needs root, and an NVIDIA card the extra 'nvml'. Or state the power with --watts.",
}


class Finding(NamedTuple):
    """One with a `fix` is a problem, and one that is `fatal` stops all training."""

    topic: str
    text: str
    fix: str = ""
    fatal: bool = False


def examine(root: Path = Path("/")) -> Iterator[Finding]:
    board = boards.identity(root)
    facts = {"L4T": board.l4t, "power mode": board.power_mode_name or board.power_mode}
    details = [f"{board.cores} cores", *(f"{name} {value}" for name, value in facts.items() if value)]
    yield Finding("Board", ", ".join([board.hardware, *details]))
    fix = "" if sys.maxsize > 2**32 else "TensorFlow has no 32-bit wheels. Install a 64-bit system."
    yield Finding("Python", f"{platform.python_version()} on {platform.machine()}", fix, bool(fix))
    yield from _tensorflow(board.kind)
    yield from _sensors(root, board.kind)

    free = memory.available(root)
    fix = "TensorFlow alone takes 0.7GB. Close other programs, and use --model resnet18."
    yield Finding("Memory", f"{format_size(free)} available", fix if free < _LEAST_MEMORY else "")
    for topic, folder, flag in (("Disk", Path.cwd(), "--out"), ("Cache", user_cache(), "--cache_dir")):
        free = shutil.disk_usage(nearest_existing(folder)).free
        fix = f"Free some space, or point {flag} at another disk."
        yield Finding(topic, f"{format_size(free)} free in {folder}", fix if free < _LEAST_DISK else "")


def _tensorflow(kind: str) -> Iterator[Finding]:
    try:
        done = subprocess.run(
            [sys.executable, "-c", _PROBE],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_IMPORT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        yield Finding("TensorFlow", f"did not load in {_IMPORT_SECONDS} s", "Close other programs.", True)
        return
    if done.returncode:
        lines = done.stderr.strip().splitlines() if done.returncode > 0 else []
        cause = lines[-1][:200] if lines else f"it crashed, with signal {-done.returncode}"
        yield Finding("TensorFlow", f"does not load: {cause}", _import_fix(kind, done.returncode), True)
        return
    tensorflow, keras, gpus = json.loads(done.stdout.splitlines()[-1])
    yield Finding("TensorFlow", f"{tensorflow}, with Keras {keras}")
    fix = "Install NVIDIA's TensorFlow, as docs/install-jetson.md says. In Docker, add --runtime nvidia."
    yield Finding("GPU", f"{gpus} visible" if gpus else "none", fix if kind == "jetson" and not gpus else "")


def _import_fix(kind: str, status: int) -> str:
    versions = (found.version for found in metadata.distributions(name="flatbuffers"))
    if any(len(version.partition(".")[0]) > 4 for version in versions):
        return "piwheels has installed a flatbuffers from 2018. Run: pip install 'flatbuffers<2000'"
    if status == -signal.SIGILL:
        return "This TensorFlow uses instructions that the processor lacks. Install a build for this one."
    if kind == "other":
        return "Install elastic-keras again in a new virtual environment."
    return f"Install it again in a new environment, as docs/install-{kind}.md says."


def _sensors(root: Path, kind: str) -> Iterator[Finding]:
    sensors = Sensors(root)
    try:
        values = sensors.values()
        causes = sensors.throttling()
    finally:
        sensors.close()
    if sensors.meter and "watts" in values:
        yield Finding("Power", f"{values['watts']:.1f} W, from {sensors.meter.source}")
    else:
        yield Finding("Power", "no sensor answers, which only energy figures need", _POWER_FIXES[kind])
    forms = {"temperature_c": "{:.0f} C", "cpu_mhz": "CPU at {:.0f} MHz", "gpu_percent": "GPU {:.0f}% busy"}
    readings = [form.format(values[name]) for name, form in forms.items() if name in values]
    yield Finding("Sensors", ", ".join(readings) or "none for heat, clocks or the GPU")
    if causes:
        yield Finding("Throttled", f"by {' and '.join(causes)}", "Check the cooling and the power supply.")
    else:
        yield Finding("Throttled", "cannot tell" if causes is None else "no")
