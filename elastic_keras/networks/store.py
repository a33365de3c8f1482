"""Named backbones that have been converted, in the user's cache folder. Each is one zip file.

They see none of the user's images, and any of them can be deleted: it is then made again.
"""

import hashlib
import os
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import msgspec
from msgspec import Struct

import elastic_keras
from elastic_keras.backbones.records import Record
from elastic_keras.common.files import user_cache
from elastic_keras.common.geometry import Size
from elastic_keras.features.places import PlaceTaps, Shapes
from elastic_keras.heads.scaling import Widths
from elastic_keras.networks.network import Outline
from elastic_keras.records.conditions import Conditions

FORMAT_VERSION = 1
ABOUT = "about.json"
EXTRACTOR = "extractor.tflite"
WEIGHTS = "model.weights.h5"
METADATA = "metadata.json"
_MOST_BYTES = 10**9
_ABANDONED_SECONDS = 24 * 3600
DAMAGE = OSError, EOFError, KeyError, RuntimeError, ValueError, zipfile.BadZipFile, msgspec.DecodeError


def signature_name(depth: int) -> str:
    """Each depth of the extractor takes `x`, and gives `features` and the next depth's input, `onward`."""
    return f"depth{depth}"


def config_name(depths: range) -> str:
    """Of the Keras configuration of a classifier whose head takes these depths."""
    return f"configs/{depths.start}-{depths.stop}.json"


class About(Struct, kw_only=True):
    """The extractor takes batches of `batch_size`. The `outline` and the weights are for two outputs.

    An extractor of maps has their `shapes`, and no classifier's parts are stored with it.
    """

    format_version: int = FORMAT_VERSION
    outline: Outline
    conditions: Conditions
    checksum: int
    names: list[str]
    widths: Widths
    batch_size: int
    seconds_to_keras: float
    seconds_to_make: float
    shapes: Shapes = []


@dataclass(frozen=True)
class StoredBackbone:
    """Its `archive` stays open, so that it outlasts its removal from the cache."""

    archive: zipfile.ZipFile
    about: About


def path_for(record: Record, weights: str | None, size: Size | int, places: PlaceTaps | None = None) -> Path:
    """A file of `weights` counts by its place, its size and its date."""
    key: list[object] = [FORMAT_VERSION, elastic_keras.__version__, metadata.version("keras"), record]
    if weights not in (None, "none", record.source):
        file = Path(str(weights)).expanduser().resolve()
        key += [file, file.stat().st_size, file.stat().st_mtime_ns]
    if places:
        key.append(places)
    return user_cache() / "backbones" / f"{record.model}-{size}px-{_digest(key)}.zip"


def path_beside(backbone: StoredBackbone, key: object) -> Path:
    path = Path(str(backbone.archive.filename))
    return path.with_stem(f"{path.stem}-{_digest(key)}")


def _digest(key: object) -> str:
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:12]


def is_whole(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return not archive.testzip()
    except DAMAGE:
        return False


def find(path: Path) -> StoredBackbone | None:
    """None if it is missing or damaged."""
    try:
        archive = zipfile.ZipFile(path)
        about = msgspec.json.decode(archive.read(ABOUT), type=About)
        if archive.testzip():
            return None
    except DAMAGE:
        return None
    with suppress(OSError):  # a cache that cannot be written is still of use
        os.utime(path)
    return StoredBackbone(archive, about)


def make_room(newest: Path) -> None:
    """Remove those that have gone unused the longest, and whatever a killed conversion has left."""
    with suppress(OSError):  # another run may be doing the same
        kept = 0
        for path in sorted(newest.parent.glob("*.zip"), key=lambda path: -path.stat().st_mtime):
            if path.name.startswith("."):
                is_stale = time.time() - path.stat().st_mtime > _ABANDONED_SECONDS
            else:
                kept += path.stat().st_size
                is_stale = kept > _MOST_BYTES and path != newest
            if is_stale:
                path.unlink()
