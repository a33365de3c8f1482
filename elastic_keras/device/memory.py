"""How much memory the process uses, and may still use. Pages backed by files do not count."""

import ctypes
import gc
import os
import platform
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import psutil

from elastic_keras.common.units import format_size
from elastic_keras.device.boards import kind, read
from elastic_keras.errors import ElasticError, warn

# For cgroups v2 and v1: the controller, where it is mounted, its limit, and its own pages in memory.stat.
_CGROUPS = (
    ("", "sys/fs/cgroup", "memory.max", ("anon", "shmem")),
    ("memory", "sys/fs/cgroup/memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
)


@dataclass(frozen=True)
class Limit:
    """`ceiling` is the user's limit in bytes. What the device has available applies in any case."""

    ceiling: float | None = None

    def room(self) -> int:
        """The bytes that may still be allocated."""
        trim()
        return max(int(min(available(), self.ceiling - used() if self.ceiling else float("inf"))), 0)

    def require(self, size: int, purpose: str, remedy: str) -> None:
        """Refuse to break a stated limit. Without one, refuse only the hopeless, as `size` is an estimate."""
        if size <= self.room():
            return
        needs = f"{purpose} needs about {format_size(used() + size)} of memory"
        if self.ceiling and used() + size > self.ceiling:
            raise ElasticError(
                f"{needs}, and the limit is {format_size(self.ceiling)}. Raise it, or {remedy}."
            )
        refuse_hopeless(size, purpose, remedy)
        warn(f"{needs}, and {format_size(used() + available())} is available. If it is killed, {remedy}.")


def refuse_hopeless(size: int, purpose: str, remedy: str) -> None:
    """TensorFlow may crash on a request that is this large."""
    if size > 2 * (total := psutil.virtual_memory().total + psutil.swap_memory().total):
        raise ElasticError(
            f"{purpose} needs about {format_size(size)} of memory, and the device has {format_size(total)}. "
            f"To fit, {remedy}."
        )


def used(process: psutil.Process | None = None) -> int:
    info = (process or psutil.Process()).memory_info()
    return int(info.rss - getattr(info, "shared", 0))


def available(root: Path = Path("/")) -> int:
    """What the device has left, or any control group that the process is in, if that has less."""
    room = [int(psutil.virtual_memory().available) + _idle_gpu_pool(root)]
    lines = [line.split(":", 2) for line in read(root / "proc/self/cgroup").splitlines()]
    groups = {name: line[2] for line in lines if len(line) == 3 for name in line[1].split(",")}
    for controller, mount, limit_file, counted in _CGROUPS:
        own = PurePosixPath(groups.get(controller, "").lstrip("/"))
        for folder in (root / mount / group for group in (own, *own.parents)):
            if (limit := read(folder / limit_file)).isdigit():
                stat = dict(line.partition(" ")[::2] for line in read(folder / "memory.stat").splitlines())
                room.append(int(limit) - (sum(int(stat.get(name, 0)) for name in counted) or used()))
    return max(min(room), 0)


def _idle_gpu_pool(root: Path) -> int:
    """On a Jetson, TensorFlow keeps the memory of its GPU's peak, and can use all of it again."""
    tf = sys.modules.get("tensorflow")
    if tf is None or kind(root) != "jetson" or not tf.config.get_visible_devices("GPU"):
        return 0
    info = tf.config.experimental.get_memory_info("GPU:0")
    return int(info["peak"] - info["current"])


def release() -> None:
    """Give back what discarded traces held. Their objects refer to each other, and so linger."""
    gc.collect()
    trim()


def keep_freed() -> None:
    """Ask glibc to keep freed memory for reuse, in one heap, unless the environment has tuned it.

    Left alone, it may hand a step's activations back to the kernel and fault them in again at the next step.
    Whether it does depends on the heap's history, and it can add half to a step's time, so that no profile
    would hold. And each thread would have a heap of its own, whose free space the others cannot use.
    """
    if _glibc() and not any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ):
        # From malloc.h
        trim_threshold = -1
        top_pad = -2
        mmap_threshold = -3
        arenas = -8
        for setting in ((trim_threshold, 2**30), (top_pad, 2**26), (mmap_threshold, 2**25), (arenas, 1)):
            _glibc().mallopt(*setting)


def trim() -> None:
    if _glibc():
        _glibc().malloc_trim(0)


@cache
def _glibc() -> Any:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
