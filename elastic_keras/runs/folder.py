"""Where a run's files go, and its sole claim to them."""

import hashlib
import itertools
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from elastic_keras.common.files import check_writable, nearest_existing, remove_partial_files, replacing
from elastic_keras.errors import ElasticError
from elastic_keras.runs import identity
from elastic_keras.runs.results import (
    CHECKPOINTS,
    DOUBTS,
    HEAD,
    IMAGES,
    MODEL,
    PLACES,
    RESULT,
    SAMPLE,
    SPLITS,
)
from elastic_keras.runs.settings import AUTO, Settings
from elastic_keras.session.checkpoints import Checkpoints

_LOCK = ".elastic-keras.lock"
_SAVING = ".elastic-keras.saving"
_SMALL_FILES_BYTES = 2**21


@dataclass(frozen=True)
class Outputs:
    """`models` are the files to save the model in. `tensorboard` and `text` are None when not wanted."""

    folder: Path
    models: list[Path]
    tensorboard: Path | None = None
    text: Path | None = None
    cache_dir: str | None = None

    @property
    def tag(self) -> str:
        """Marks this run's files in folders that it may share with others."""
        return hashlib.sha256(bytes(self.folder.resolve())).hexdigest()[:12]

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder / CHECKPOINTS)

    @property
    def cache(self) -> Path:
        """For this run's cached features alone."""
        if self.cache_dir is None:
            return self.folder / CHECKPOINTS / "cached-features"
        return Path(self.cache_dir).expanduser() / f"elastic-keras-{self.tag}"

    @property
    def files(self) -> list[Path]:
        """All that saving the run may write, but for the report, which finds a free name itself."""
        inside = [self.folder / name for name in (RESULT, HEAD, PLACES, IMAGES, SAMPLE, SPLITS, DOUBTS)]
        text = [self.text] if self.text else []
        return [*inside, *self.models, *text]

    def check_room(self, model_bytes: int) -> None:
        """Now, and not after hours of training. The last checkpoint may be as large as the model."""
        copies = Counter([self.folder, *(path.parent for path in self.models)])
        for folder, count in copies.items():
            needed = count * model_bytes + _SMALL_FILES_BYTES
            free = shutil.disk_usage(nearest_existing(folder)).free
            if free < needed:
                raise ElasticError(
                    f"The disk of {folder} has {free / 1e6:.0f} MB free, and this run needs at least "
                    f"{needed / 1e6:.0f} MB there. Free some space, or choose another --out."
                )

    @contextmanager
    def saving(self) -> Iterator[None]:
        """If the block is cut short, a note stays, by which the next attempt knows its own files."""
        note = self.folder / _SAVING
        with replacing(note) as partial:
            partial.write_bytes(b"\0".join(map(self._as_noted, self.files)))
        yield
        note.unlink()

    def half_saved(self) -> list[Path]:
        """The files of an attempt to save this run that was cut short."""
        note = self.folder / _SAVING
        noted = note.read_bytes().split(b"\0") if note.exists() else []
        return [path for path in self.files if self._as_noted(path) in noted]

    def _as_noted(self, path: Path) -> bytes:
        is_inside = path.parent == self.folder
        return os.fsencode(path.name if is_inside else path.resolve())


def plan_outputs(settings: Settings, root: Path) -> Outputs:
    parent = root / ("logs" if settings.original else "runs")
    name = settings.run_name if settings.run_name != "auto" else None
    if name is None and settings.resume and not settings.out:
        name = _latest_unfinished(settings, parent)
    name = name or _fresh_name(settings)
    folder = Path(settings.out).expanduser() if settings.out else parent / name
    models = []
    if settings.out or not settings.original:
        models.append(folder / MODEL)
    if settings.save_model:
        models.append(root / "saved_models" / f"{name}.keras")
    tensorboard = root / "logs" / name if settings.original or settings.run_name else None
    text = root / "logs" / f"{name}.txt" if settings.save_txt else None
    return Outputs(folder, models, tensorboard, text, settings.cache_dir)


def _fresh_name(settings: Settings) -> str:
    model = AUTO if settings.auto_model else Path(settings.model).stem
    stem = f"{model}-{datetime.now():%Y%m%d-%H%M%S}"
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return next(name for name in names if not any(Path(root, name).exists() for root in ("runs", "logs")))


def _latest_unfinished(settings: Settings, parent: Path) -> str | None:
    for folder in sorted(parent.glob(f"*/{CHECKPOINTS}"), key=lambda path: -path.stat().st_mtime):
        found = Checkpoints(folder).peek(identity.PART)
        if found and not identity.setting_differences(found["settings"], settings):
            return folder.parent.name
    return None


@contextmanager
def claimed(outputs: Outputs, settings: Settings) -> Iterator[None]:
    """Keep other runs out of the folder, and check that the files can be written and replace nothing.

    The lock is the operating system's, so it goes with the process. Afterwards, checkpoints and cached
    features remain only if there is something to resume.
    """
    folder = outputs.folder
    for path in outputs.files:
        check_writable(path.parent)
    made = [path for path in [folder, *folder.parents] if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise ElasticError(
            f"Another live run is using {folder}. Wait for it, or choose another --out."
        ) from None
    try:
        with lock:
            try:
                _make_way(outputs, settings)
                remove_partial_files(folder)
                remove_partial_files(outputs.checkpoints.folder)
                yield
            finally:
                if (folder / RESULT).exists() or not outputs.checkpoints.numbers():
                    shutil.rmtree(outputs.cache, ignore_errors=True)
                    outputs.checkpoints.remove()
                with suppress(OSError):  # Windows cannot remove an open file
                    (folder / _LOCK).unlink()
    finally:
        for path in made:
            with suppress(OSError):  # it is not empty
                path.rmdir()


def _make_way(outputs: Outputs, settings: Settings) -> None:
    """Refuse to replace any file but those of this run's own attempt to save itself, which are removed."""

    def flag_for(path: Path) -> str:
        return "--out" if settings.out and path.parent == outputs.folder else "--run_name"

    result = outputs.folder / RESULT
    if result.exists():
        if settings.resume:
            return
        raise ElasticError(
            f"{result} holds an earlier run's work. Choose another {flag_for(result)}, or remove its folder."
        )
    is_started = bool(outputs.checkpoints.numbers())
    if is_started and not settings.resume:
        raise ElasticError(
            f"{outputs.folder} holds an unfinished run. Add --resume to carry on with it, "
            f"choose another {flag_for(result)}, or remove the folder."
        )
    ours = outputs.half_saved()
    if is_started and not ours and any(path.exists() for path in outputs.models):
        # Earlier releases left no note. They saved the model first.
        ours = outputs.files
    for path in outputs.files:
        if os.path.lexists(path) and path not in ours:
            raise ElasticError(
                f"{path} is an earlier run's or your own, and this run would replace it. "
                f"Choose another {flag_for(path)}, or move the file."
            )
    for path in [*ours, outputs.folder / _SAVING]:
        path.unlink(missing_ok=True)
