"""Save the frames that would teach a model most: those that it doubts, and those that look new to it."""

import math
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from elastic_keras.common.console import printable, tell
from elastic_keras.common.crop import Crop
from elastic_keras.common.files import replacing
from elastic_keras.common.geometry import Size
from elastic_keras.data.decode import UnreadableImageError, decode
from elastic_keras.data.deep import Ranges
from elastic_keras.errors import ElasticError
from elastic_keras.live.watching import Sighting

_OUR_NAME = re.compile(r"\d{8}-\d{6}-\d{3}-\d+-(doubtful|unknown)\.\w+")
_PAUSE_SECONDS = 1.0  # of a video, between two kept frames
_RETRY_SECONDS = 30.0
_SPARE_BYTES = 10**8
_REMEMBERED = 1000
_GRID = Size(12, 12)
_MOST_GLARE = 32  # of 255 levels: a change in brightness that does not make another picture
_TOLERANCE = (6, 24)  # between those, a cell may change by as much as the cells differ among themselves


class Keeper:
    """It writes whole frames into `folder`, until its files there take `limit` bytes. It removes nothing."""

    def __init__(self, folder: Path, limit: float, ranges: Ranges, crop: Crop | None) -> None:
        """The frames that are there already are looked at with these `ranges` and this `crop`."""
        self._folder = folder
        self._limit = limit
        try:
            folder.mkdir(parents=True, exist_ok=True)
            files = self._files()
        except OSError as error:
            raise ElasticError(f"Cannot use {folder}: {error.strerror}. Choose another --keep.") from error
        self._used = sum(files.values())
        self._grids = np.empty((0, 3 * _GRID.pixels), np.float32)
        for file in sorted(files)[-_REMEMBERED:]:
            with suppress(UnreadableImageError):
                self._remember(decode(file, _GRID, ranges, crop))
        self._last_seconds = -math.inf
        self._retry_at: float | None = None

    def consider(self, sighting: Sighting) -> Path | None:
        """The file that its frame was saved as, if it was."""
        frame = sighting.frame
        is_too_soon = not frame.picture.file and abs(frame.seconds - self._last_seconds) < _PAUSE_SECONDS
        if is_too_soon or time.monotonic() < (self._retry_at or 0):
            return None
        if not (sighting.prediction.unknown or sighting.is_doubtful):
            return None
        grid = frame.picture.fitted(_GRID, sighting.model.about.pixel_ranges, sighting.crop)
        if self._has_near_copy(grid):
            return None
        try:
            file = self._save(sighting)
        except OSError as error:
            self._pause(error.strerror or str(error))
            return None
        self._remember(grid)
        self._last_seconds = frame.seconds
        self._retry_at = None
        return file

    def _save(self, sighting: Sighting) -> Path:
        content, suffix = sighting.frame.picture.encoded()
        self._folder.mkdir(parents=True, exist_ok=True)
        if self._used + len(content) > self._limit:
            self._used = sum(self._files().values())  # the user may have taken some away
        if self._used + len(content) > self._limit:
            raise OSError("they have reached --keep_limit")
        if shutil.disk_usage(self._folder).free < len(content) + _SPARE_BYTES:
            raise OSError("its disk is nearly full")
        when = f"{sighting.time:%Y%m%d-%H%M%S}-{sighting.time.microsecond // 1000:03d}"
        reason = "unknown" if sighting.prediction.unknown else "doubtful"
        file = self._folder / f"{when}-{sighting.frame.number:06d}-{reason}{suffix}"
        with replacing(file) as partial:
            partial.write_bytes(content)
        self._used += len(content)
        return file

    def _pause(self, cause: str) -> None:
        if self._retry_at is None:
            tell(
                printable(f"warning: Keeping no frames in {self._folder} for now: {cause}. Make room there.")
            )
        self._retry_at = time.monotonic() + _RETRY_SECONDS

    def _files(self) -> dict[Path, int]:
        """Ours, with their sizes. The user may have sorted some into subfolders."""
        ours = (file for file in self._folder.rglob("*") if _OUR_NAME.fullmatch(file.name))
        return {file: file.lstat().st_size for file in ours}

    def _remember(self, grid: np.ndarray) -> None:
        self._grids = np.vstack([self._grids[1 - _REMEMBERED :], grid.ravel()])

    def _has_near_copy(self, grid: np.ndarray) -> bool:
        """Each cell counts, since a fixed camera's frames agree in all but the place where something is."""
        changes = self._grids - grid.ravel()
        changes -= changes.mean(axis=1, keepdims=True).clip(-_MOST_GLARE, _MOST_GLARE)
        tolerance = np.clip(grid.std(axis=(0, 1)).max(), *_TOLERANCE)
        return bool((np.abs(changes).max(axis=1) <= tolerance).any())
