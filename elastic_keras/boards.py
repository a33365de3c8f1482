"""What device this is, and how much of it the process may use."""

import os
import platform
import re
import sys
from pathlib import Path

import psutil


def slug(text: str) -> str:
    """`text` as a safe file name."""
    return re.sub(r"[^\w.]+", "-", text.lower()).strip("-.") or "unnamed"


def _read(path: Path) -> str:
    try:
        # Device-tree files end in a NUL, which strip() would keep.
        return path.read_text(errors="replace").replace("\0", " ").strip()
    except OSError:
        return ""


def hardware(root: Path = Path("/")) -> str:
    """The board's model where a device tree names one, else the processor's."""
    cpu = re.search(r"^model name\s*:\s*(.+)$", _read(root / "proc/cpuinfo"), re.MULTILINE)
    return _read(root / "proc/device-tree/model") or (cpu.group(1) if cpu else platform.machine())


def default_device_name(root: Path = Path("/")) -> str:
    """Boards of one model differ in speed, so the end of the serial number is part of the name."""
    return slug(f"{hardware(root)} {_read(root / 'proc/device-tree/serial-number')[-6:]}")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def available_memory(root: Path = Path("/")) -> int:
    """Bytes that can still be allocated, within the container's limit if there is one."""
    available = int(psutil.virtual_memory().available)
    for name in ("sys/fs/cgroup/memory.max", "sys/fs/cgroup/memory/memory.limit_in_bytes"):
        if (limit := _read(root / name)).isdigit():
            available = min(available, int(limit) - psutil.Process().memory_info().rss)
    return max(available, 0)


def peak_rss_mb() -> float:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 2**20
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
