"""What device this is, and how much of it the process may use."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import psutil

from elastic_keras.records.telemetry import Board


def slug(text: str) -> str:
    """`text` as a safe file name."""
    return re.sub(r"[^\w.]+", "-", text.lower()).strip("-.") or "unnamed"


def read(path: Path) -> str:
    """A small system file, or '' if it cannot be read."""
    try:
        # Device-tree files end in a NUL, which strip() would keep.
        return path.read_text(errors="replace").replace("\0", " ").strip()
    except (OSError, TypeError):  # an idle sensor's EAGAIN comes out of read_text() as a TypeError
        return ""


def command_output(*command: str) -> str:
    """What it prints, or '' if it is missing or hangs."""
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=5).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _device_tree(root: Path, name: str) -> str:
    return read(root / "proc/device-tree" / name) or read(root / "sys/firmware/devicetree/base" / name)


def _cpu_info(root: Path, field: str) -> str:
    found = re.search(rf"^{field}\s*:\s*(.+)$", read(root / "proc/cpuinfo"), re.MULTILINE)
    return found[1] if found else ""


def hardware(root: Path = Path("/")) -> str:
    """The board's model, or else the processor's. Docker hides the device tree, but a Pi has it twice."""
    names = _device_tree(root, "model"), _cpu_info(root, "Model"), _cpu_info(root, "model name")
    return next(filter(None, names), platform.machine())


def default_device_name(root: Path = Path("/")) -> str:
    """Boards of one model differ in speed, so the end of the serial number is part of the name."""
    serial = _device_tree(root, "serial-number") or _cpu_info(root, "Serial")
    return slug(f"{hardware(root)} {serial[-6:]}")


def kind(root: Path = Path("/")) -> str:
    """'jetson', 'pi' or 'other'. Not by a Jetson's name, in which a carrier board may leave that out."""
    compatible = _device_tree(root, "compatible")
    if "nvidia,tegra" in compatible or read(root / "etc/nv_tegra_release"):
        return "jetson"
    return "pi" if "raspberrypi," in compatible or "Raspberry Pi" in _cpu_info(root, "Model") else "other"


def power_mode(root: Path = Path("/")) -> str | None:
    """A Jetson's, by number: the name is not always to be had, and must not make a profile stale."""
    if kind(root) != "jetson":
        return None
    found = re.search(r"pmode:(\d+)", read(root / "var/lib/nvpmodel/status")) or re.search(
        r"NV Power Mode:.*\n\s*(\d+)", command_output("nvpmodel", "-q")
    )
    return str(int(found[1])) if found else None


def cpu_folders(root: Path) -> list[Path]:
    """The cpufreq folders of the cores that are online."""
    folders = sorted((root / "sys/devices/system/cpu").glob("cpu[0-9]*/cpufreq"))
    return [folder for folder in folders if read(folder.parent / "online") != "0"]


def gpu_folders(root: Path) -> list[Path]:
    """Thor's gpu-nvd is its video decoder."""
    engines = sorted((root / "sys/class/devfreq").glob("*"))
    return [folder for folder in engines if re.search("gpu(?!-nvd)|gp10b|gv11b|ga10b", folder.name)]


def clocks(root: Path = Path("/")) -> str | None:
    """The limits that the clocks are set to. A range with equal ends is pinned, whatever its governor."""
    settings = []
    for name, folders, prefix, per_mhz in (
        ("cpu", cpu_folders, "scaling_", 1e3),
        ("gpu", gpu_folders, "", 1e6),
    ):
        for folder in folders(root):
            low, high, governor = (
                read(folder / f"{prefix}{x}") for x in ("min_freq", "max_freq", "governor")
            )
            if low.isdigit() and high.isdigit():
                top = f"{int(high) / per_mhz:.0f} MHz"
                span = f"{top} pinned" if low == high else f"{int(low) / per_mhz:.0f}-{top} {governor}"
                settings.append(f"{name} {span}".strip())
    return ", ".join(dict.fromkeys(settings)) or None


def identity(root: Path = Path("/")) -> Board:
    chip = re.search(r"\b(?:bcm\d+|tegra\d+x?)\b", _device_tree(root, "compatible"))
    release = re.match(r"# R(\d+) .*?REVISION: ([\d.]+)", read(root / "etc/nv_tegra_release"))
    mode = (
        re.search(r"NV Power Mode: *(\S+)", command_output("nvpmodel", "-q"))
        if kind(root) == "jetson"
        else None
    )
    return Board(
        hardware=hardware(root),
        kind=kind(root),
        chip=chip[0] if chip else None,
        l4t=f"{release[1]}.{release[2]}" if release else None,
        cores=usable_cores(),
        memory_mb=round(psutil.virtual_memory().total / 2**20),
        power_mode=power_mode(root),
        power_mode_name=mode[1] if mode else None,
        clocks=clocks(root),
    )


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def peak_rss_mb() -> float:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 2**20
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
